"""Which rules a turn breaks. Each case of a rule is a tuple of positions, its subject first."""

from typing import Final

from ..turn import FAILED, CallRecord, TurnRecord
from .overlap import Span, clashes, spans_of, writes_ran_alone

Case = tuple[int, ...]

SLOW_QUEUE: Final = 1_000_000


def detect(turn: TurnRecord) -> dict[str, list[Case]]:
    """The cases of each rule that fires. `check_turn` puts them into words."""
    found: dict[str, list[Case]] = {}

    def note(rule: str, *positions: int) -> None:
        found.setdefault(rule, []).append(positions)

    writes = failures = changes = False
    for call in turn.calls:
        arrival, finish = call.arrival, call.finish
        if call.started and call.tags.writes:
            writes = True
        if finish and finish.change:
            changes = True
        if arrival.original_id is not None:
            note("bad_call_id", call.position)
        if arrival.defect == "truncated":
            note("truncated_call", call.position)
        if (call.started_at or 0) >= SLOW_QUEUE and _queued_long(turn, call):
            note("slow_queue", call.position)
        if call.outcome == "ok" or call.outcome is None:
            continue
        failures = failures or call.failed
        if call.outcome == "lost":
            note("missing_result", call.position)
        if call.stopped_by and call.reason == "sibling_failed":
            note("sibling_abort", call.position, *call.stopped_by.blockers)
        if call.tags.writes and left_in_doubt(turn, call):
            note("unknown_effect", call.position)

    for fault in turn.faults:
        note(fault.rule, *(() if fault.position is None else (fault.position,)))
    if _shows_result_order(turn) and turn.emitted != sorted(turn.emitted):
        note("result_order", *turn.emitted)
    if len(turn.calls) > 1 and (changes or (writes and (failures or not writes_ran_alone(turn)))):
        found.update((rule, cases) for rule, cases in _races(turn, changes) if cases)
    return found


def left_in_doubt(turn: TurnRecord, call: CallRecord) -> bool:
    """Whether the call ended with no word on whether it did its work."""
    if call.finish:
        return call.finish.effect == "unknown"
    # Only a whole record of the executor's proves that a call never started.
    unproven = turn.policy is None or turn.status == "incomplete"
    return call.outcome == "lost" and (call.started or unproven)


def time_behind_others(turn: TurnRecord, call: CallRecord) -> int:
    """A started call's queue time, less what it spent waiting for the response to end."""
    started, ready = call.started_at or 0, call.arrival.at or 0
    if turn.ended and turn.ended.at is not None and turn.ended.at <= started:
        ready = max(ready, turn.ended.at)
    return started - ready


def _queued_long(turn: TurnRecord, call: CallRecord) -> bool:
    if turn.policy is None or call.duration is None:
        return False
    return time_behind_others(turn, call) > max(SLOW_QUEUE, call.duration)


def _shows_result_order(turn: TurnRecord) -> bool:
    if turn.policy:
        return turn.policy.result_order == "completion"
    # A history has a format. Spans tell only when calls ended, not how their results went back.
    return turn.response.format is not None


def _races(turn: TurnRecord, changes: bool) -> list[tuple[str, list[Case]]]:
    spans = spans_of(turn)
    writes = [span for span in spans.values() if span.call.tags.writes]
    reads = [span for span in spans.values() if span.call.tags.mode == "read"]
    return [
        ("write_after_failure", _writes_after_failure(turn, spans)),
        ("overlapping_writes", [*clashes(writes, writes)] if len(writes) > 1 else []),
        ("read_during_write", [*clashes(reads, writes)]),
        ("context_conflict", _context_conflicts(turn, spans) if changes else []),
    ]


def _writes_after_failure(turn: TurnRecord, spans: dict[int, Span]) -> list[Case]:
    cases: list[Case] = []
    failures = _Failures(spans)
    for call in turn.calls:
        if not call.tags.writes:
            continue
        if call.started and (cause := failures.ignored_by(call)) is not None:
            cases.append((call.position, cause))
        if call.outcome in FAILED:
            failures.add(call)
    return cases


class _Failures:
    """The failed writes so far, kept so that a later write is checked against all at once."""

    def __init__(self, spans: dict[int, Span]) -> None:
        self._spans = spans
        self._latest: int | None = None
        self._unsafe: int | None = None
        self._first_to_end: Span | None = None
        self._by_key: dict[str, int] = {}

    def add(self, call: CallRecord) -> None:
        self._latest = call.position
        self._by_key.update(dict.fromkeys(call.tags.touches, call.position))
        span = self._spans.get(call.position)
        if not call.tags.safe or not call.started:
            self._unsafe = call.position
        elif span and (self._first_to_end is None or span.end < self._first_to_end.end):
            self._first_to_end = span

    def ignored_by(self, call: CallRecord) -> int | None:
        if not call.tags.safe or self._latest is None:
            return self._latest
        for key in call.tags.touches:
            if key in self._by_key:
                return self._by_key[key]
        # Safe writes that were running together could not have known of each other's failure.
        span, first = self._spans.get(call.position), self._first_to_end
        return first.call.position if span and first and first.end <= span.start else self._unsafe


def _context_conflicts(turn: TurnRecord, spans: dict[int, Span]) -> list[Case]:
    cases: list[Case] = []
    changed_by: dict[str, Span] = {}
    for position in turn.emitted:
        if span := spans.get(position):
            for key in changed_keys(span.call):
                earlier = changed_by.get(key)
                if earlier and earlier.overlaps(span):
                    cases.append((position, earlier.call.position))
                changed_by[key] = span
    return cases


def changed_keys(call: CallRecord) -> list[str]:
    change = call.finish.change if call.finish else None
    return list(dict.fromkeys([*change.set, *change.delete])) if change else []
