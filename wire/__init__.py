"""The vendors' formats: responses and histories in, messages out."""

from .exchange import Exchange
from .format import HistoryResult, Result
from .history import HistoryReader, Request, read_request
from .reader import Reader, WireCall
from .registry import FORMATS, NotAResponseError, format_named, read_whole, stream_in, stream_reader
from .repair import normalize
from .shapes import MALFORMED, Json, as_sent
from .stop_reasons import break_cause, stop_error, stop_reason_among
from .stored import assistant_messages, whole_response, wire_calls

__all__ = [
    "FORMATS",
    "MALFORMED",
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
    "stop_error",
    "stop_reason_among",
    "stream_in",
    "stream_reader",
    "whole_response",
    "wire_calls",
]
