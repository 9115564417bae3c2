"""Builds the Chat Completions messages to which the other forms are converted."""

from typing import Any, Final, Literal

from msgspec import Struct

from ....model import Usage
from ....wire import Json
from ....wire.arguments import as_text
from ....wire.shapes import text_of

Status = Literal["success", "error", "denied", "cancelled", "skipped"]
DETAILS: Final = "turnscope.details"
"""The key of a message's `Details`. It is taken out before the message is read."""


class Details(Struct, gc=False):
    """What a framework saves with a message, and for which Chat has no field."""

    at: int | None = None
    response_id: str | None = None
    model: str | None = None
    stop_reason: str | None = None
    usage: Usage | None = None
    latency: int | None = None


def said(role: str, text: str) -> list[Json]:
    return [{"role": role, "content": text}] if text else []


def call(call_id: Any, name: Any, arguments: Any) -> Json:
    function = {"name": text_of(name), "arguments": as_text(arguments)}
    return {"id": text_of(call_id), "type": "function", "function": function}


def response(text: str, calls: list[Json], details: Details | None = None) -> Json:
    message: Json = {"role": "assistant", "content": text or None}
    if calls:
        message["tool_calls"] = calls
    if details:
        message[DETAILS] = details
    return message


def result(call_id: Any, content: Any, status: Status | None, at: int | None = None) -> Json:
    """`status` is `None` where the framework has no flag for failure."""
    message = {"role": "tool", "tool_call_id": text_of(call_id), "content": content}
    return message | {"status": status, DETAILS: Details(at)}
