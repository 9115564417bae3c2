"""The vendors' formats: responses and histories in, messages out."""

from .doctor import Doctor
from .exchange import Exchange
from .flaws import Request
from .format import HistoryResult, Result
from .history import HistoryReader, read_request
from .reader import Reader, WireCall
from .references import references, references_in
from .registry import FORMATS, NotAResponseError, format_named, read_whole, stream_in, stream_reader
from .repair import normalize
from .shapes import MALFORMED, Json, as_sent
from .stop_reasons import break_cause, stop_error, stop_reason_among
from .stored import assistant_messages, whole_response, wire_calls

__all__ = [
    "FORMATS",
    "MALFORMED",
    "Doctor",
    "Exchange",
    "HistoryReader",
    "HistoryResult",
    "Json",
    "NotAResponseError",
    "Reader",
    "Request",
    "Result",
    "WireCall",
    "as_sent",
    "assistant_messages",
    "break_cause",
    "format_named",
    "normalize",
    "read_request",
    "read_whole",
    "references",
    "references_in",
    "stop_error",
    "stop_reason_among",
    "stream_in",
    "stream_reader",
    "whole_response",
    "wire_calls",
]
