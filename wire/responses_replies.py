"""The reply item for each kind of call in OpenAI Responses."""

from collections.abc import Callable, Sequence
from typing import Any, Final, cast

from pydantic_core import from_json

from .format import Result
from .reader import Json

# A computer call can only be answered with a picture, so a failed one gets a blank pixel.
_BLANK_SCREEN: Final = (
    "data:image/png;base64,iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAAC0lEQVR4"
    "nGNgAAIAAAUAAXpeqz8AAAAASUVORK5CYII="
)
REPLY_TYPES: Final = {
    "function": "function_call_output",
    "custom": "custom_tool_call_output",
    "local_shell_call": "local_shell_call_output",
    "shell_call": "shell_call_output",
    "apply_patch_call": "apply_patch_call_output",
    "computer_call": "computer_call_output",
    "tool_search_call": "tool_search_output",
    "mcp_approval_request": "mcp_approval_response",
}


def replies(results: Sequence[Result]) -> list[Json]:
    return [_reply(result) for result in results]


def _reply(result: Result) -> Json:
    call = result.call
    id_field = "approval_request_id" if call.kind == "mcp_approval_request" else "call_id"
    fields = _FIELDS.get(call.kind, _content)(result)
    return {"type": REPLY_TYPES[call.kind], id_field: call.call_id, **fields, **(call.echo or {})}


def _content(result: Result) -> Json:
    if result.blocks is None:
        return {"output": result.text}
    return {"output": [_content_part(block) for block in result.blocks]}


def _content_part(block: Json) -> Json:
    if block["type"] == "text":
        return {"type": "input_text", "text": block["text"]}
    return {"type": "input_image", "image_url": _image_url(block)}


def _image_url(block: Json) -> str:
    source = block["source"]
    return source.get("url") or f"data:{source.get('media_type')};base64,{source.get('data')}"


def _objects(result: Result) -> list[Json] | None:
    """The list of objects that a handler returned, if it returned one."""
    try:
        value = None if result.is_error else from_json(result.text)
    except ValueError:
        return None
    if isinstance(value, list) and all(isinstance(v, dict) for v in cast("list[Any]", value)):
        return cast("list[Json]", value)
    return None


def _shell(result: Result) -> Json:
    outputs = _objects(result)
    if outputs and all("outcome" in output for output in outputs):
        return {"output": outputs}
    stdout, stderr = ("", result.text) if result.is_error else (result.text, "")
    outcome = {"type": "exit", "exit_code": int(result.is_error)}
    return {"output": [{"stdout": stdout, "stderr": stderr, "outcome": outcome}]}


def _screenshot(result: Result) -> Json:
    images = (_image_url(block) for block in result.blocks or () if block["type"] == "image")
    return {"output": {"type": "computer_screenshot", "image_url": next(images, _BLANK_SCREEN)}}


def _approval(result: Result) -> Json:
    return {"approve": True} if result.text == "true" else {"approve": False, "reason": result.text}


_FIELDS: Final[dict[str, Callable[[Result], Json]]] = {
    "local_shell_call": lambda result: {"output": result.text},
    "shell_call": _shell,
    "apply_patch_call": lambda result: {
        "status": "failed" if result.is_error else "completed",
        "output": result.text,
    },
    "computer_call": _screenshot,
    "tool_search_call": lambda result: {"execution": "client", "tools": _objects(result) or []},
    "mcp_approval_request": _approval,
}
