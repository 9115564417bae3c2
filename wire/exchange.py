"""One response in a history, and the pairing of its calls with their results."""

from collections import deque

from ..model import HistoryFault, ResponseEnded
from ..model.wording import shorten
from .format import Format, HistoryResult
from .reader import Reader, WireCall

Key = str | tuple[str]
"""What a result finds its call by: the call's ID, or the tool's name in a tuple."""


class Exchange:
    """Give `reader` the response, then `settle`. Results may come before that, or after."""

    def __init__(self, wire: Format, index: int = 0, reader: Reader | None = None) -> None:
        self.wire = wire
        self.format = wire.name
        self.reader = reader or wire.reader()
        self.index = self.last_index = index
        """Of its first message, and of its last."""
        self.calls: list[WireCall] = []
        self.answers: dict[int, HistoryResult] = {}
        """By the call's position, in the order in which they came."""
        self.faults: list[HistoryFault] = []
        self.ended = ResponseEnded(None)
        self.followed_by: str | None = None
        """The first thing after the calls that was not a result."""
        self.positions: dict[Key, deque[int]] = {}
        self._early: list[HistoryResult] | None = []

    @property
    def response_id(self) -> str | None:
        return self.reader.response_id

    @property
    def model(self) -> str | None:
        return self.reader.model

    @property
    def answered(self) -> bool:
        return sum(not result.running for result in self.answers.values()) == len(self.calls)

    def settle(self) -> None:
        """No more of the response will come."""
        if (early := self._early) is None:
            return
        self._early, self.calls = None, self.reader.end()
        self.ended = self.reader.ended(None)
        for position, call in enumerate(self.calls):
            for key in (call.sent_id, (call.name,)):
                self.positions.setdefault(key, deque()).append(position)
        for result in early:
            self.pair(result)

    def pair(self, result: HistoryResult) -> None:
        """Calls that share an ID, or that have none, take their results in order."""
        if self._early is not None:
            self._early.append(result)
            return
        sharing = next(filter(None, map(self.positions.get, keys_of(result))), None)
        if not sharing:
            self.faults.append(orphan(result))
            return
        while len(sharing) > 1 and self._has_ended(sharing[0]):
            sharing.popleft()
        position, call_id = sharing[0], result.call_id or None
        if self._has_ended(position):
            detail = f"A second result was given for {_named(result)}"
            self.faults.append(HistoryFault(None, "duplicate_result", detail, call_id, position))
            return
        was_running = self.answers.pop(position, None)
        self.answers[position] = result
        result.call, result.position = self.calls[position], position
        result.later = was_running is not None
        if self.followed_by and self.wire.results_follow_calls and not was_running:
            detail = f"The result for {_named(result)} comes after {self.followed_by}"
            self.faults.append(HistoryFault(None, "misplaced_result", detail, call_id, position))

    def _has_ended(self, position: int) -> bool:
        return position in self.answers and not self.answers[position].running


def keys_of(result: HistoryResult) -> tuple[Key, ...]:
    if result.name is None:
        return (result.call_id,)
    return (result.call_id, (result.name,)) if result.call_id else ((result.name,),)


def orphan(result: HistoryResult, why: str = "answers no call") -> HistoryFault:
    detail = f"The result for {_named(result)} {why}"
    return HistoryFault(None, "orphan_result", detail, result.call_id or None)


def _named(result: HistoryResult) -> str:
    return shorten(result.call_id or result.name or "", 80) or "a call with no ID"
