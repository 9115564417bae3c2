"""Rules about the writes of one turn."""

from collections.abc import Iterator

from ..effects import is_unconfirmed
from ..text import format_duration
from ..turn import CallRecord, TurnRecord
from ..wording import Names, failure_of
from .definition import Case, rule
from .overlap import Interval, clashes, intervals_of, writes_ran_alone
from .protocol import MEND_THE_HISTORY

_CHECK_FIRST = "Check the system it writes to before any retry."
_FAIL_CLEANLY = "Raise ToolError for failures that change nothing."
_GIVE_A_KEY = "Give the write an idempotency key."


@rule(
    "error",
    fix="Run writes one at a time and skip the rest when one fails, as the planned policy does.",
)
def write_after_failure(turn: TurnRecord) -> Iterator[Case]:
    """A write ran although a write before it in call order failed."""
    failures: _Failures | None = None
    for write in (call for call in turn.calls if call.tags.writes):
        # An observed call that has no result yet may still turn out to be skipped.
        ran = write.started and (write.outcome or write.started_at is not None)
        if failures and ran and not write.reused and (failed := failures.ignored_by(write)):
            yield Case((write.position, failed.position), _despite(failures.names, write, failed))
        if write.failed:
            failures = failures or _Failures(turn)
            failures.add(write)


def _despite(names: Names, write: CallRecord, failed: CallRecord) -> str:
    failure = f"{names[failed.position]} {failure_of(failed)}"
    if write.started_at is None or failed.ended_at is None or write.started_at == failed.ended_at:
        return f"{names[write.position]} ran although {failure}"
    gap = write.started_at - failed.ended_at
    when = f"{format_duration(abs(gap))} {'after' if gap > 0 else 'before'}"
    return f"{names[write.position]} started {when} {failure}"


class _Failures:
    """The failed writes so far, kept so that a later write is checked against all at once."""

    def __init__(self, turn: TurnRecord) -> None:
        self.names = Names(turn)
        self._intervals = intervals_of(turn)
        self._latest: CallRecord | None = None
        self._unsafe: CallRecord | None = None
        self._first_to_end: Interval | None = None
        self._by_key: dict[str, CallRecord] = {}

    def add(self, call: CallRecord) -> None:
        self._latest = call
        self._by_key.update(dict.fromkeys(call.tags.touches, call))
        ran = self._intervals.get(call.position)
        if not call.tags.safe or not call.started:
            self._unsafe = call
        elif ran and (self._first_to_end is None or ran.end < self._first_to_end.end):
            self._first_to_end = ran

    def ignored_by(self, call: CallRecord) -> CallRecord | None:
        if not call.tags.safe:
            return self._latest
        for key in call.tags.touches:
            if key in self._by_key:
                return self._by_key[key]
        # Safe writes that were running together could not have known of each other's failure.
        ran, first = self._intervals.get(call.position), self._first_to_end
        return first.call if ran and first and first.end <= ran.start else self._unsafe


@rule("error", fix=f"{_CHECK_FIRST} {_FAIL_CLEANLY} {_GIVE_A_KEY}")
def unknown_effect(turn: TurnRecord) -> Iterator[Case]:
    """A write ended in a way that does not say whether it happened."""
    names = Names(turn)
    for call in turn.calls:
        if call.tags.writes and call.outcome != "ok" and is_unconfirmed(turn, call):
            message = _doubt(turn, call, names[call.position])
            yield Case((call.position,), message, _cure(turn, call))


def _doubt(turn: TurnRecord, call: CallRecord, name: str) -> str:
    if call.outcome == "lost" and turn.status == "lost":
        return f"The process died during {name}, which may or may not have taken effect"
    ending = "has no result" if call.outcome == "lost" else failure_of(call)
    if call.late and call.late.effect != "unknown":
        truth = "took effect" if call.late.effect == "done" else "changed nothing"
        return f"{name} {ending}, but ran on and {truth}, which the model was not told"
    return f"{name} {ending}, and may or may not have taken effect"


def _cure(turn: TurnRecord, call: CallRecord) -> str:
    if call.effect == "done":
        first = "It happened, so do not retry it."
    elif call.tags.idempotent:
        first = "Its tool is declared idempotent, so a retry can settle it."
    else:
        first = _CHECK_FIRST
    if call.outcome == "lost":
        died = "Find out why the process died. " if turn.status == "lost" else ""
        cure = f"{died}To go on, {MEND_THE_HISTORY}."
    else:
        cures = {"timeout": "Raise its timeout.", "cancelled": "Let it finish on an interrupt."}
        cure = cures.get(call.outcome or "", _FAIL_CLEANLY)
    return f"{first} {cure}" if call.tags.idempotent else f"{first} {cure} {_GIVE_A_KEY}"


@rule(
    "warning",
    fix="Run writes one at a time, as the planned policy does. If they are independent, "
    "declare them concurrency_safe and say what each touches.",
)
def overlapping_writes(turn: TurnRecord) -> Iterator[Case]:
    """Writes ran at the same time without being declared safe to."""
    if not writes_ran_alone(turn):
        writes = [ran for ran in intervals_of(turn).values() if ran.call.tags.writes]
        pairs = clashes(writes, writes)
        message = f"The writes {Names(turn).of(write for write, _ in pairs)} overlapped"
        yield from (Case(pair, message) for pair in pairs)


@rule("warning", fix="Keep reads and writes in the model's order, as the planned policy does.")
def read_during_write(turn: TurnRecord) -> Iterator[Case]:
    """A read ran during a write, so it may have seen half of it."""
    if not writes_ran_alone(turn):
        names, intervals = Names(turn), intervals_of(turn).values()
        reads = [ran for ran in intervals if ran.call.tags.mode == "read"]
        for read, write in clashes(reads, [ran for ran in intervals if ran.call.tags.writes]):
            yield Case((read, write), f"{names[read]} read while {names[write]} was writing")
