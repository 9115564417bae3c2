"""The known formats, and which of them a response or a message is in."""

from typing import Final

from ..model import TurnscopeError
from . import anthropic, bedrock, chat, gemini, responses
from .format import Format
from .reader import Reader
from .shapes import MALFORMED, Json, as_sent, describe_error

_REGISTERED: Final = (
    anthropic.Anthropic(),
    chat.Chat(),
    responses.Responses(),
    gemini.Gemini(),
    bedrock.Bedrock(),
)
FORMATS: Final[dict[str, Format]] = {wire.name: wire for wire in _REGISTERED}
PLAIN: Final = FORMATS["openai-chat"]
"""Reads the messages that hold only text, which look alike in most formats."""


class NotAResponseError(TurnscopeError, TypeError, ValueError):
    def __init__(self, found: str) -> None:
        super().__init__(
            f"expected a model's response ({', '.join(FORMATS)}) as an SDK object, a dict, "
            f"or a sync or async iterable of its stream events; got {found}"
        )


def format_named(name: str) -> Format:
    if name not in FORMATS:
        raise ValueError(f"unknown format {name!r}; use one of {', '.join(FORMATS)}")
    return FORMATS[name]


def is_message(document: Json) -> bool:
    """Whether a file's record belongs in a history: it is a message, an item or a response."""
    return any(wire.is_entry(document) for wire in _REGISTERED)


def format_of_message(message: Json) -> Format | None:
    for wire in _REGISTERED:
        if wire.owns_message(message):
            return wire
    return None


def format_of_response(body: Json) -> Format:
    for wire in _REGISTERED:
        if wire.is_response(body):
            return wire
    raise NotAResponseError(_describe(body))


def read_whole(body: Json) -> Reader:
    reader = format_of_response(body).reader()
    try:
        reader.read_whole(body)
    except MALFORMED as error:
        raise NotAResponseError(f"a malformed {reader.format} reply ({error!r})") from error
    return reader


def stream_in(body: Json) -> object:
    """The stream of events that an SDK gives inside a dict, or `None` for a whole response."""
    for wire in _REGISTERED:
        if (stream := wire.stream_in(body)) is not None:
            return stream
    return None


def stream_reader(first: object) -> Reader | None:
    """The reader for a stream that opens with this event; `None` if only the next can tell."""
    event = as_sent(first)
    if event is None:
        raise NotAResponseError(f"an iterable of {type(first).__name__}")
    for wire in _REGISTERED:
        if wire.opens_stream(event):
            return wire.reader(streamed=True)
    if event.get("type") in ("ping", "keepalive"):
        return None
    raise NotAResponseError(f"a stream that opens with {_describe(event)}")


def _describe(body: Json) -> str:
    if body.get("error"):
        return f"an API error ({describe_error(body['error'])})"
    return f"a dict with the keys {list(body)[:8]}"
