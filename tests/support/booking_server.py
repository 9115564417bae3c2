"""An MCP server over stdio that lists one tool a page."""

import anyio
from mcp import types
from mcp.server.lowlevel import Server
from mcp.server.stdio import stdio_server

READS = ("find_seats", "seat_map", "emails_sent")
NAMES = (*READS, "reserve_seat", "charge_card", "send_confirmation", "stall")
emails, searches, both_searching = [], [], anyio.Event()


async def list_tools(_, params):
    page = int(params.cursor) if params and params.cursor else 0
    hints = types.ToolAnnotations(read_only_hint=True) if NAMES[page] in READS else None
    tool = types.Tool(name=NAMES[page], input_schema={"type": "object"}, annotations=hints)
    cursor = str(page + 1) if page + 1 < len(NAMES) else None
    return types.ListToolsResult(tools=[tool], next_cursor=cursor)


def said(text, **fields):
    return types.CallToolResult(content=[types.TextContent(text=text)], **fields)


async def call_tool(_, params):
    match params.name:
        case "find_seats":  # answers only once two searches run at once
            searches.append(params)
            if len(searches) == 2:
                both_searching.set()
            await both_searching.wait()
        case "seat_map":
            picture = types.ImageContent(data="aGk=", mime_type="image/png")
            return types.CallToolResult(content=[types.TextContent(text="Row 12"), picture])
        case "emails_sent":
            return types.CallToolResult(content=[], structured_content={"emails": len(emails)})
        case "reserve_seat" if "seat" not in params.arguments:
            return said("Which seat?", is_error=True)
        case "charge_card":
            return said("The card was declined.", is_error=True)
        case "send_confirmation":
            emails.append(params)
        case "stall":
            await anyio.sleep_forever()
    return said("done")


async def main():
    server = Server("booking", on_list_tools=list_tools, on_call_tool=call_tool)
    async with stdio_server() as streams:
        await server.run(*streams, server.create_initialization_options())


if __name__ == "__main__":
    anyio.run(main)
