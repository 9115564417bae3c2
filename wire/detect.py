"""Tells a response's format from its shape."""

from collections.abc import Mapping
from typing import Any, Final, cast

from ..model import TurnscopeError
from .anthropic import AnthropicReader
from .chat import ChatReader
from .reader import Json, Reader, describe_error
from .responses import ResponsesReader

MALFORMED: Final = (AttributeError, LookupError, TypeError, ValueError, RecursionError)
"""What a reader raises on a shape that it did not expect."""


class NotAResponseError(TurnscopeError, TypeError, ValueError):
    def __init__(self, found: str) -> None:
        super().__init__(
            "expected an Anthropic Messages, OpenAI Chat Completions or OpenAI Responses reply, "
            "as an SDK object, a dict, or a sync or async iterable of its stream events; "
            f"got {found}"
        )


def as_sent(value: object) -> Json | None:
    """A dict or an SDK object as the JSON that the server sent; `None` for anything else."""
    if isinstance(value, dict):
        return cast(Json, value)
    if dump := getattr(value, "model_dump", None):
        return dump(mode="json", by_alias=True, exclude_unset=True, warnings=False)
    return dict(cast("Mapping[str, Any]", value)) if isinstance(value, Mapping) else None


def read_whole(body: Json) -> Reader:
    if "choices" in body:
        reader = ChatReader()
    elif "output" in body:
        reader = ResponsesReader()
    elif isinstance(body.get("content"), list) and body.get("role", "assistant") == "assistant":
        reader = AnthropicReader()
    else:
        raise NotAResponseError(_describe(body))
    try:
        reader.read_whole(body)
    except MALFORMED as error:
        raise NotAResponseError(f"a malformed {reader.format} reply ({error!r})") from error
    return reader


def stream_reader(first: object) -> Reader | None:
    """The reader for a stream that opens with this event; `None` if only the next can tell."""
    event = as_sent(first)
    if event is None:
        raise NotAResponseError(f"an iterable of {type(first).__name__}")
    kind = str(event.get("type"))
    if kind == "message_start":
        return AnthropicReader()
    if kind.startswith("response."):
        return ResponsesReader()
    if "choices" in event or kind == "chunk":
        return ChatReader()
    if kind == "error" or "error" in event:
        return AnthropicReader() if kind == "error" else ChatReader()
    if kind in ("ping", "keepalive"):
        return None
    raise NotAResponseError(f"a stream that opens with {_describe(event)}")


def _describe(body: Json) -> str:
    if body.get("error"):
        return f"an API error ({describe_error(body['error'])})"
    return f"a dict with the keys {list(body)[:8]}"
