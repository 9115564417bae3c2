"""The vendors' formats: responses in, messages out."""

from typing import Final

from ..model import TurnRecord, WireFormat
from .anthropic import ANTHROPIC
from .chat import CHAT
from .detect import MALFORMED, NotAResponseError, as_sent, read_whole, stream_reader
from .format import Format, Result
from .reader import Json, Reader, WireCall
from .responses import RESPONSES
from .stop_reasons import break_cause, stop_error, stop_reason_among

__all__ = [
    "FORMATS",
    "MALFORMED",
    "Json",
    "NotAResponseError",
    "Reader",
    "Result",
    "WireCall",
    "as_sent",
    "assistant_messages",
    "break_cause",
    "read_whole",
    "stop_error",
    "stop_reason_among",
    "stream_reader",
]

FORMATS: Final[dict[WireFormat, Format]] = {
    "anthropic": ANTHROPIC,
    "openai-chat": CHAT,
    "openai-responses": RESPONSES,
}


def assistant_messages(turn: TurnRecord) -> list[Json]:
    """The assistant's part as it goes into the history, with repaired IDs and arguments."""
    if turn.response.format is None or turn.ended is None or turn.ended.assistant is None:
        return []
    calls = [call.arrival for call in turn.calls]
    return FORMATS[turn.response.format].assistant(turn.ended.assistant, calls)
