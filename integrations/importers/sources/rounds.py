"""Holds the latest responses of a history or transcript while their results may still come."""

from collections import deque
from collections.abc import Callable, Iterator
from typing import Final, NamedTuple

from msgspec import Struct

from ....wire import MALFORMED, Exchange, HistoryResult, Json
from ....wire.exchange import orphan
from ..observed import ObservedCall, ObservedResult, ObservedTurn, digest, result_of

# A result is looked for this far back; what is older has gone to the store.
_ROUNDS_HELD: Final = 1000
_CHARACTERS_HELD: Final = 16 * 2**20


class Sink(NamedTuple):
    """Where a reader puts what it finds."""

    turn: Callable[[ObservedTurn], None]
    problem: Callable[[int, str], None]
    key: bytes
    """The store's key, for turn IDs that depend on content."""


class Round(Struct, gc=False):
    """One response, with what its source says beyond the vendor's own messages."""

    turn: ObservedTurn
    line: int
    exchange: Exchange
    arrivals: dict[str, int | None] = {}
    """When each call was written down, by the ID that its result will give."""
    runs: dict[str, tuple[int | None, int]] = {}
    """The start and end of each call that the agent timed."""
    lines_seen: set[tuple[str, str]] = set()
    """Of results, by call and line ID: a transcript can hold one line twice."""
    results: list[tuple[HistoryResult, ObservedResult]] = []
    size: int = 0
    overdue: bool = False
    """Whether it has left the recent rounds."""

    def read(self, message: Json) -> Iterator[str]:
        """Add a message to the response, and give the ID of each call in it."""
        reader = self.exchange.reader
        known = len(reader.drafts)
        reader.read_message(message)
        return (draft.id or "" for draft in reader.drafts[known:])

    def note_run(self, call_id: str, ended_at: int | None, took: int | None) -> None:
        if ended_at is not None:
            started_at = None
            if took and 0 < took < ended_at:
                started_at = min(max(ended_at - took, self.arrivals[call_id] or 0), ended_at)
            self.runs.setdefault(call_id, (started_at, ended_at))


class Rounds:
    """The latest rounds of one source. Each goes to the sink once no result can be expected."""

    def __init__(self, sink: Sink, released: Callable[[Exchange], None] | None = None) -> None:
        self._sink, self._released = sink, released
        self._recent: deque[Round] = deque()
        self._overdue: deque[Round] = deque()
        self._by_call: dict[str, Round] = {}
        self._size = 0

    def open(self, opened: Round) -> Round:
        while len(self._recent) >= _ROUNDS_HELD or self._size > _CHARACTERS_HELD:
            oldest = self._recent.popleft()
            self._size -= oldest.size
            oldest.overdue = True
            if len(oldest.results) >= len(oldest.exchange.reader.drafts):
                self._release(oldest)
                continue
            self._overdue.append(oldest)
            if len(self._overdue) > _ROUNDS_HELD:
                self._release(self._overdue.popleft())
        self._recent.append(opened)
        return opened

    def expect(self, of: Round, call_id: str, at: int | None = None) -> None:
        of.arrivals.setdefault(call_id, at)
        self._by_call[call_id] = of

    def owner(self, call_id: str) -> Round | None:
        return self._by_call.get(call_id)

    def answer(self, of: Round, result: HistoryResult, observed: ObservedResult) -> None:
        if result.call is None:  # a history's reader has paired its own
            of.exchange.pair(result)
        of.results.append((result, observed))
        self.weigh(of, len(observed.output or ""))

    def orphan(self, turn: ObservedTurn, result: HistoryResult) -> None:
        """Give a turn with no calls a transcript's result whose call is not in the file."""
        turn.id = digest(turn.source, "result", turn.conversation, result.call_id, turn.seen_at)
        turn.faults.append(orphan(result))
        self._sink.turn(turn)

    def weigh(self, of: Round, characters: int) -> None:
        if not of.overdue:
            of.size += characters
            self._size += characters

    def close(self) -> None:
        for rounds in (self._overdue, self._recent):
            while rounds:
                self._release(rounds.popleft())
        self._size = 0

    def _release(self, released: Round) -> None:
        for call_id in released.arrivals:
            if self._by_call.get(call_id) is released:
                del self._by_call[call_id]
        if self._released:
            self._released(released.exchange)
        try:
            _fill_turn(released)
        except MALFORMED as error:
            self._sink.problem(released.line, f"a response that cannot be read: {error}")
        else:
            self._sink.turn(released.turn)


def observed_result(result: HistoryResult, at: int | None = None) -> ObservedResult:
    return result_of(result.content, failed=bool(result.failed), at=at)


def _fill_turn(of: Round) -> None:
    turn, exchange = of.turn, of.exchange
    turn.format, turn.faults = exchange.format, exchange.faults
    if not exchange.reader.drafts:
        return
    exchange.settle()
    turn.response_id, turn.model = exchange.response_id, exchange.model or turn.model
    turn.ended, turn.answered = exchange.ended, list(exchange.answers)
    turn.went_on = exchange.followed_by is not None
    for call in exchange.calls:
        call_id, arrived_at = (
            "" if call.kind == "legacy" else call.id,
            of.arrivals.get(call.sent_id),
        )
        turn.calls.append(ObservedCall(call_id, call.name, call.arguments, call, arrived_at))
    for result, observed in of.results:
        if result.position is not None:
            turn.calls[result.position].result = observed
    for call_id, (started_at, ended_at) in of.runs.items():
        _time(turn.calls[exchange.positions[call_id][0]], started_at, ended_at)


def _time(call: ObservedCall, started_at: int | None, ended_at: int) -> None:
    """A result may be held back until its siblings end, or be given while the command runs on."""
    call.started_at = started_at
    if answer := call.result:
        answer.at = min(answer.at or ended_at, ended_at)
        call.started_at = started_at and min(started_at, answer.at)
