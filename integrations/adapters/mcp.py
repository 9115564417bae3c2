"""An MCP server's tools as tools of an `Executor`."""

import base64
import re
from collections import Counter
from collections.abc import AsyncIterator
from typing import Any, Final

from xxhash import xxh32_hexdigest

from ...model import TurnscopeError
from ...tracer import Image, Tool
from ...tracer.tools.tool import AnyTool, ToolOptions
from .extras import needs_extra
from .gate.modes import Modes, check_modes, options_for

with needs_extra("mcp"):
    from mcp import Client, types

_LONGEST_NAME: Final = 64


class MCPToolError(Exception):
    """A result marked `is_error`. Its effect is unknown, as it may stand for a crash."""


async def mcp_tools(
    client: Client,
    modes: Modes | None = None,
    *,
    trusted: bool = False,
    timeout: float | None = 60.0,
    prefix: str = "",
) -> list[AnyTool]:
    """Every tool of a connected client. A tool is a write unless `modes` says otherwise.

    `trusted` believes the server's `read_only_hint`. `prefix` goes before each name that the model
    sees, to keep servers apart; `modes` takes the server's own names. A name that vendors would
    refuse is changed to one that they accept.
    """
    check_modes(modes)
    listed = [tool async for tool in _all_pages(client)]
    if unknown := set(modes or ()) - {tool.name for tool in listed}:
        raise TurnscopeError(f"modes names {min(unknown)!r}, but the server has no such tool")
    tools: list[AnyTool] = []
    names = _vendor_names([prefix + tool.name for tool in listed])
    renamed = {
        tool.name: options_for(tool.name, modes).get("name", name)
        for tool, name in zip(listed, names, strict=True)
    }
    for tool, name in zip(listed, names, strict=True):
        read_only = trusted and tool.annotations and tool.annotations.read_only_hint
        options: ToolOptions = {
            "name": name,
            "description": tool.description or tool.title or "",
            "schema": tool.input_schema,
            "mode": "read" if read_only else "write",
            "timeout": timeout,
        }
        options |= options_for(tool.name, modes)
        forwarder = _forwarder(client, tool.name, options)
        if forwarder.requires:
            options["requires"] = [renamed.get(each, each) for each in forwarder.requires]
            forwarder = Tool(forwarder.handler, **options)
        tools.append(forwarder)
    return tools


def _vendor_names(names: list[str]) -> list[str]:
    """Keep valid names. One that would be too long or not unique gets a digest at its end."""
    plain = [re.sub(r"[^A-Za-z0-9_-]", "_", name) for name in names]
    uses = Counter(plain)
    return [
        new
        if 0 < len(new) <= _LONGEST_NAME and (new == old or uses[new] == 1)
        else f"{new[: _LONGEST_NAME - 9]}_{xxh32_hexdigest(old.encode())}"
        for old, new in zip(names, plain, strict=True)
    ]


async def _all_pages(client: Client) -> AsyncIterator[types.Tool]:
    cursor, seen = None, set[str]()
    while True:
        page = await client.list_tools(cursor=cursor)
        for tool in page.tools:
            yield tool
        if not (cursor := page.next_cursor):
            return
        if cursor in seen:
            raise TurnscopeError(f"the MCP server's list of tools comes back to page {cursor!r}")
        seen.add(cursor)


def _forwarder(client: Client, name: str, options: ToolOptions) -> AnyTool:
    async def forward(**arguments: Any) -> object:
        result = await client.call_tool(name, arguments)
        parts = [_part(block) for block in result.content]
        text = "\n".join(part for part in parts if isinstance(part, str))
        if result.is_error:
            raise MCPToolError(text)
        if any(isinstance(part, Image) for part in parts):
            return parts
        return text if parts or result.structured_content is None else result.structured_content

    return Tool(forward, **options)


def _part(block: types.ContentBlock) -> str | Image:
    match block:
        case types.TextContent(text=text):
            return text
        case types.ImageContent():
            return Image(base64.b64decode(block.data), block.mime_type)
        case types.EmbeddedResource(resource=types.TextResourceContents(text=text)):
            return text
        case types.ResourceLink():
            return block.model_dump_json(by_alias=True, exclude_none=True)
        case _:
            return f"[{block.type} content, which a tool result cannot carry]"
