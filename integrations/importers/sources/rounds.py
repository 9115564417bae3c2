"""Pairs the calls and results of a history or transcript as they stream past."""

from collections import deque
from collections.abc import Callable, Iterator
from typing import Final, NamedTuple

from msgspec import Struct

from ....model import HistoryFault, ResponseEnded, WireFormat
from ....model.wording import shorten
from ....wire import MALFORMED, Json, read_whole
from ..observed import ObservedCall, ObservedResult, ObservedTurn, digest

# A result is looked for this far back; what is older has gone to the store.
_ROUNDS_HELD: Final = 1000
_CHARACTERS_HELD: Final = 16 * 2**20


class Sink(NamedTuple):
    """Where a reader puts what it finds."""

    turn: Callable[[ObservedTurn], None]
    problem: Callable[[int, str], None]
    key: bytes
    """The store's key, for turn IDs that depend on content."""


class Result(Struct, gc=False):
    call_id: str
    answer: ObservedResult
    misplaced: str | None = None
    """What is wrong with its place."""


class Round(Struct, gc=False):
    """One response's calls and the results seen so far, still in the vendor's shapes."""

    turn: ObservedTurn
    line: int
    parts: list[Json] = []
    """Content blocks, output items or choices, by the turn's format."""
    envelope: Json = {}
    """The response's other fields."""
    arrivals: dict[str, int | None] = {}
    """When each call was written down, by the ID that its result will give."""
    runs: dict[str, tuple[int | None, int]] = {}
    """The start and end of each call that the agent timed."""
    lines_seen: set[tuple[str, str]] = set()
    """Of results, by call and line ID: a transcript can hold one line twice."""
    results: list[Result] = []
    known_by_id: bool = False
    """Whether its first call's ID is enough to tell it from every other."""
    size: int = 0
    overdue: bool = False
    """Whether it has left the recent rounds."""
    followed_by: str | None = None
    """The first thing after the calls that was not a result."""

    def note_run(self, call_id: str, ended_at: int | None, took: int | None) -> None:
        if ended_at is not None:
            started_at = None
            if took and 0 < took < ended_at:
                started_at = min(max(ended_at - took, self.arrivals[call_id] or 0), ended_at)
            self.runs.setdefault(call_id, (started_at, ended_at))


class Rounds:
    """The latest rounds of one source. Each goes to the sink once no result can be expected."""

    def __init__(self, sink: Sink) -> None:
        self._sink = sink
        self._recent: deque[Round] = deque()
        self._overdue: deque[Round] = deque()
        self._by_call: dict[str, Round] = {}
        self._size = 0

    def open(self, opened: Round) -> Round:
        while len(self._recent) >= _ROUNDS_HELD or self._size > _CHARACTERS_HELD:
            oldest = self._recent.popleft()
            self._size -= oldest.size
            oldest.overdue = True
            if len(oldest.results) >= len(oldest.arrivals):
                self._settle(oldest)
                continue
            self._overdue.append(oldest)
            if len(self._overdue) > _ROUNDS_HELD:
                self._settle(self._overdue.popleft())
        self._recent.append(opened)
        return opened

    def expect(self, of: Round, call_id: str, at: int | None = None) -> None:
        """IDs may be used again: a result belongs to the latest call with its ID."""
        of.arrivals.setdefault(call_id, at)
        self._by_call[call_id] = of

    def owner(self, call_id: str) -> Round | None:
        return self._by_call.get(call_id)

    def answer(self, of: Round, result: Result) -> None:
        of.results.append(result)
        self.weigh(of, len(result.answer.output or ""))

    def weigh(self, of: Round, characters: int) -> None:
        if not of.overdue:
            of.size += characters
            self._size += characters

    def close(self) -> None:
        for rounds in (self._overdue, self._recent):
            while rounds:
                self._settle(rounds.popleft())
        self._size = 0

    def _settle(self, settled: Round) -> None:
        for call_id in settled.arrivals:
            if self._by_call.get(call_id) is settled:
                del self._by_call[call_id]
        try:
            _read_calls(settled)
        except MALFORMED as error:
            self._sink.problem(settled.line, f"a response that cannot be read: {error}")
        else:
            self._sink.turn(settled.turn)


def orphan(call_id: str, why: str = "answers no call") -> HistoryFault:
    detail = f"The result for {_named(call_id)} {why}"
    return HistoryFault(None, "orphan_result", detail, call_id or None)


def orphan_round(
    source: str, conversation: str | None, call_id: str, answer: ObservedResult, line: int
) -> Round:
    """A turn with no calls, to carry a transcript's result whose call is not in the file."""
    turn_id = digest(source, "result", conversation, call_id, answer.at)
    turn = ObservedTurn(turn_id, source, faults=[orphan(call_id)], seen_at=answer.at)
    turn.conversation = conversation
    return Round(turn, line)


def _named(call_id: str) -> str:
    return shorten(call_id, 80) or "a call with no ID"


_PARTS_FIELD: Final[dict[WireFormat | None, str]] = {
    "anthropic": "content",
    "openai-chat": "choices",
    "openai-responses": "output",
}


def _read_calls(of: Round) -> None:
    turn = of.turn
    if not of.arrivals:
        return
    reader = read_whole(of.envelope | {_PARTS_FIELD[turn.format]: of.parts})
    waiting: dict[str, list[int]] = {}
    for position, wire in enumerate(reader.end()):
        sent_as = wire.id if wire.original_id is None else wire.original_id
        if wire.kind == "legacy":
            sent_as, wire.id = wire.name, ""
        waiting.setdefault(sent_as, []).append(position)
        arrived_at = of.arrivals.get(sent_as)
        turn.calls.append(ObservedCall(wire.id, wire.name, wire.arguments, wire, arrived_at))
    turn.response_id, turn.model = reader.response_id, reader.model or turn.model
    turn.ended = ResponseEnded(None, reader.assistant(), reader.stop_reason, reader.error)
    turn.faults += _pair(turn, of.results, waiting)
    turn.went_on = of.followed_by is not None
    for call_id, (started_at, ended_at) in of.runs.items():
        for position in waiting.get(call_id, ())[:1]:
            _time(turn.calls[position], started_at, ended_at)


def _time(call: ObservedCall, started_at: int | None, ended_at: int) -> None:
    """A result may be held back until its siblings end, or be given while the command runs on."""
    call.started_at = started_at
    if answer := call.result:
        answer.at = min(answer.at or ended_at, ended_at)
        call.started_at = started_at and min(started_at, answer.at)


def _pair(
    turn: ObservedTurn, results: list[Result], positions: dict[str, list[int]]
) -> Iterator[HistoryFault]:
    """Calls that share an ID take its results in order."""
    taken: dict[str, int] = {}
    for result in results:
        call_id = result.call_id
        sharing, rank = positions.get(call_id, ()), taken.get(call_id, 0)
        taken[call_id] = rank + 1
        if not sharing:
            yield orphan(call_id)
        elif rank >= len(sharing):
            detail = f"A second result was given for {_named(call_id)}"
            yield HistoryFault(None, "duplicate_result", detail, call_id or None, sharing[-1])
        else:
            turn.calls[sharing[rank]].result = result.answer
            turn.answered.append(sharing[rank])
            if result.misplaced:
                detail = f"The result for {_named(call_id)} {result.misplaced}"
                yield HistoryFault(None, "misplaced_result", detail, call_id or None, sharing[rank])
