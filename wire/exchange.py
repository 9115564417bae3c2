"""One response in a history, and the pairing of its calls with their results."""

from collections import deque

from ..model import HistoryFault, ResponseEnded
from ..model.events import FaultRule
from ..model.wording import shorten
from .flaws import Mend
from .format import Format, HistoryResult
from .reader import Reader, WireCall
from .shapes import Json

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
        self.said: list[tuple[int, Json]] = []
        """Its messages, each with its index."""
        self.results: list[HistoryResult] = []
        """Every result that was paired, with those that a later one replaced."""
        self.calls: list[WireCall] = []
        self.answers: dict[int, HistoryResult] = {}
        """By the call's position, in the order in which they came."""
        self.faults: list[HistoryFault] = []
        self.mends: list[Mend] = []
        """For the faults that a `Doctor` found."""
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

    @property
    def unanswered(self) -> list[int]:
        """The positions of the calls that need a result and have none."""
        calls = enumerate(self.calls)
        return [n for n, call in calls if n not in self.answers and not call.runs_async]

    @property
    def running(self) -> list[int]:
        """The positions of the calls that go on, and whose result a later message may hold."""
        answers, calls = self.answers, enumerate(self.calls)
        return [n for n, call in calls if (answers[n].running if n in answers else call.runs_async)]

    def add(self, message: Json, index: int) -> None:
        """Read the response's next message."""
        known = len(self.reader.drafts)
        self.reader.read_message(message)
        for draft in self.reader.drafts[known:]:
            draft.message = len(self.said)
        self.said.append((index, message))
        self.last_index = index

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
        position = sharing[0]
        if self._has_ended(position):
            detail = f"A second result was given for {_named(result)}"
            self.faults.append(_fault("duplicate_result", detail, result, position))
            return
        was_running = self.answers.pop(position, None)
        self.answers[position] = result
        self.results.append(result)
        result.call, result.position = self.calls[position], position
        result.in_place = not (was_running or self.followed_by)
        result.misplaced = not (was_running or result.in_place or result.call.runs_async)
        if result.misplaced and self.wire.results_follow_calls:
            detail = f"The result for {_named(result)} comes after {self.followed_by}"
            self.faults.append(_fault("misplaced_result", detail, result, position))

    def _has_ended(self, position: int) -> bool:
        return position in self.answers and not self.answers[position].running


def keys_of(result: HistoryResult) -> tuple[Key, ...]:
    if result.name is None:
        return (result.call_id,)
    return (result.call_id, (result.name,)) if result.call_id else ((result.name,),)


def orphan(result: HistoryResult, why: str = "answers no call") -> HistoryFault:
    detail = f"The result for {_named(result)} {why}"
    return _fault("orphan_result", detail, result)


def _fault(
    rule: FaultRule, detail: str, result: HistoryResult, position: int | None = None
) -> HistoryFault:
    return HistoryFault(None, rule, detail, result.call_id or None, position, result.index)


def _named(result: HistoryResult) -> str:
    return shorten(result.call_id or result.name or "", 80) or "a call with no ID"
