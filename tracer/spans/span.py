"""A span as plain data, independent of any library, and the IDs of a turn's spans."""

import hashlib
import re
from typing import Any, Final

from msgspec import Struct

from ...model import TurnRecord
from ...model.content import Label

_HEX: Final = re.compile("0*[1-9a-f][0-9a-f]*")
_SPAN_IDS: Final = 2**64 - 1
"""How many span IDs exist, given that all zeros is not valid."""


class Span(Struct, gc=False):
    """IDs are lower-case hex, and times are nanoseconds since the epoch."""

    trace_id: Label[str]
    span_id: Label[str]
    parent_id: Label[str | None]
    name: str
    start: int
    end: int
    attributes: dict[str, Any] = {}
    error: str | None = None
    """The status message, perhaps empty, if the status is an error."""
    resource: dict[str, Any] = {}


class SpanIds:
    """A turn's recorded span IDs, or else IDs derived from its own. Every export gets the same."""

    __slots__ = ("_first", "_turn", "parent", "trace", "turn")

    def __init__(self, turn: TurnRecord) -> None:
        self._turn = turn
        self._first = _first_id(turn.id)
        self.trace = _valid_id(turn.trace_id, 32)
        ref, caller = turn.opened.trace, turn.opened.parent
        self.turn = _valid_id(ref.span_id, 16) if ref and ref.span_id else _nth_id(self._first, 0)
        self.parent = _valid_id(ref.parent_span_id, 16) if ref and ref.parent_span_id else None
        if caller and not ref:
            self.parent = _nth_id(_first_id(caller.turn_id), caller.position + 1)

    def call(self, position: int) -> str:
        closed = self._turn.closed
        if closed and position < len(closed.span_ids):
            return closed.span_ids[position]
        return _nth_id(self._first, position + 1)


def is_valid_id(identifier: str, digits: int) -> bool:
    """Whether OpenTelemetry allows it: so many hex digits, not all zeros."""
    return len(identifier) == digits and _HEX.fullmatch(identifier) is not None


def _valid_id(identifier: str, digits: int) -> str:
    """An imported file can hold an ID that OTLP cannot, and one such span would fail its batch."""
    if is_valid_id(identifier, digits):
        return identifier
    return hashlib.blake2b(identifier.encode(), digest_size=digits // 2).hexdigest()


def _first_id(turn_id: str) -> int:
    return int.from_bytes(hashlib.blake2b(turn_id.encode(), digest_size=8).digest())


def _nth_id(first: int, n: int) -> str:
    return f"{(first + n) % _SPAN_IDS + 1:016x}"
