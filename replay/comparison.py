"""Two turns side by side: their calls, schedules, outcomes, findings and latency."""

from collections import defaultdict, deque
from collections.abc import Sequence
from typing import Final, Self

from msgspec import Struct

from ..model import CallRecord, Mode, Outcome, Reason, TurnRecord
from ..model.findings import Finding, check_turn
from ..wire.arguments import parsed_or_empty

_COMPARED: Final = ("position", "mode", "group", "outcome", "reason", "output")


class CallSummary(Struct, frozen=True):
    position: int
    name: str
    mode: Mode | None
    group: int | None
    outcome: Outcome | None
    reason: Reason | None
    started_at: int | None
    duration: int | None
    arguments: str | None
    output: str | None
    error: str | None

    @classmethod
    def of(cls, call: CallRecord) -> Self:
        return cls(
            call.position,
            call.name,
            call.tags.mode,
            call.group,
            call.outcome,
            call.reason,
            call.started_at,
            call.duration,
            call.arguments,
            call.output,
            call.error,
        )


class CallDiff(Struct, frozen=True):
    before: CallSummary | None
    after: CallSummary | None
    changed: tuple[str, ...]
    """The fields that differ, times aside; `("call",)` if only one turn has the call."""


class TurnSummary(Struct, frozen=True):
    turn_id: str
    policy: str | None
    cap: int | None
    latency: int | None
    round_trips: int
    """Further model responses needed to send the deferred calls again."""
    emitted: list[int]
    findings: list[Finding]

    @classmethod
    def of(cls, turn: TurnRecord, findings: Sequence[Finding] | None) -> Self:
        policy = turn.policy
        return cls(
            turn.id,
            policy and policy.name,
            policy and policy.cap,
            turn.duration,
            round_trips(turn),
            turn.emitted,
            check_turn(turn) if findings is None else list(findings),
        )


class Diff(Struct, frozen=True):
    before: TurnSummary
    after: TurnSummary
    calls: list[CallDiff]
    gone: list[Finding]
    """Findings of the first turn whose rule the second does not break."""
    new: list[Finding]

    @property
    def same(self) -> bool:
        """Whether the turns differ in nothing but their times."""
        changed = self.gone or self.new or any(call.changed for call in self.calls)
        return not changed and self.before.emitted == self.after.emitted


def diff(
    before: TurnRecord,
    after: TurnRecord,
    findings: tuple[Sequence[Finding], Sequence[Finding]] | None = None,
) -> Diff:
    """The nth call to a tool in one turn is paired with the nth call to it in the other.

    Pass both turns' stored `findings` to include those that span a conversation.
    """
    partners: defaultdict[str, deque[CallSummary]] = defaultdict(deque)
    for call in after.calls:
        partners[call.name].append(CallSummary.of(call))
    pairs: list[tuple[CallSummary | None, CallSummary | None]] = [
        (CallSummary.of(call), partners[call.name].popleft() if partners[call.name] else None)
        for call in before.calls
    ]
    extra = sorted((call for rest in partners.values() for call in rest), key=lambda c: c.position)
    pairs += [(None, call) for call in extra]
    first = TurnSummary.of(before, findings and findings[0])
    second = TurnSummary.of(after, findings and findings[1])
    calls = [CallDiff(old, new, _changed(old, new)) for old, new in pairs]
    return Diff(first, second, calls, _only_in(first, second), _only_in(second, first))


def round_trips(turn: TurnRecord) -> int:
    """How many more responses it takes to run the deferred calls, if they are sent unchanged."""
    deferred = [call.tags.mode for call in turn.calls if call.reason == "exclusive_collapsed"]
    if not deferred:
        return 0
    exclusives = deferred.count("exclusive")
    alone = turn.policy is not None and turn.policy.exclusive == "alone"
    leftover = exclusives < len(deferred) if alone else deferred[-1] != "exclusive"
    return exclusives + leftover


def _only_in(one: TurnSummary, other: TurnSummary) -> list[Finding]:
    rules = {finding.rule for finding in other.findings}
    return [finding for finding in one.findings if finding.rule not in rules]


def _changed(old: CallSummary | None, new: CallSummary | None) -> tuple[str, ...]:
    if old is None or new is None:
        return ("call",)
    changed = [field for field in _COMPARED if getattr(old, field) != getattr(new, field)]
    if old.arguments != new.arguments:
        parsed = parsed_or_empty(old.arguments)
        if not parsed or parsed != parsed_or_empty(new.arguments):
            changed.append("arguments")
    return tuple(changed)
