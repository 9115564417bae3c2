"""What an engineer needs to know first about a turn, as data and in plain words.

Every string may hold recorded text: pass it to `printable` on its way to a terminal.
"""

from collections import Counter
from collections.abc import Sequence
from typing import Final

from msgspec import Struct

from .critical_path import Leg, critical_path
from .events import Effect
from .findings import Finding, Severity, check_turn, worst_first
from .findings.detect import left_in_doubt
from .narration import ending
from .record import CallRecord, TurnRecord
from .text import format_duration
from .wording import Names, count, failure_of, format_time, listing, shorten

EFFECTS: Final[dict[Effect, str]] = {
    "done": "happened",
    "none": "did not happen",
    "unknown": "unknown",
}
_CURED_BY_PLANNED: Final = {"write_after_failure", "overlapping_writes", "read_during_write"}


class WriteEffect(Struct, frozen=True):
    position: int
    name: str
    effect: Effect
    note: str
    """How the call ended, as a clause that follows its name."""


class Verdict(Struct, frozen=True):
    headline: str
    severity: Severity | None
    """Of the finding in the headline; `None` if the headline only says how the turn went."""
    findings: list[Finding]
    writes: list[WriteEffect]
    unknown_modes: int
    """How many calls may be writes, for all that an imported trace says."""
    fix: str | None
    policy_to_try: str | None
    """A preset worth a what-if."""
    critical_path: list[Leg]


def verdict_of(turn: TurnRecord, findings: Sequence[Finding] | None = None) -> Verdict:
    """Pass the stored `findings` to include those that span the conversation."""
    found = check_turn(turn) if findings is None else worst_first(findings)
    names = Names(turn)
    worst = found[0] if found and found[0].severity != "info" else None
    curable = any(finding.rule in _CURED_BY_PLANNED for finding in found)
    planned = turn.policy is not None and turn.policy.name == "planned"
    return Verdict(
        headline=worst.message if worst else _how_it_went(turn, names),
        severity=worst.severity if worst else None,
        findings=found,
        writes=[
            WriteEffect(at, names[at], effect_of(turn, call), ending(call, names))
            for at, call in enumerate(turn.calls)
            if call.tags.writes
        ],
        unknown_modes=sum(call.tags.mode is None for call in turn.calls),
        fix=worst.fix if worst else None,
        policy_to_try="planned" if curable and not planned else None,
        critical_path=critical_path(turn),
    )


def effect_of(turn: TurnRecord, call: CallRecord) -> Effect:
    """Whether the call did its work, allowing for what the record may have missed."""
    return "unknown" if not call.late and left_in_doubt(turn, call) else call.effect


def particulars(turn: TurnRecord) -> dict[str, str]:
    """The facts that identify a turn, by label. Those not known are left out."""
    opened = turn.opened
    facts = {
        "turn": turn.id,
        "response": turn.response_id,
        "conversation": opened.conversation,
        "parent": opened.parent and f"call #{opened.parent.position} of {opened.parent.turn_id}",
        "model": turn.response.model,
        "policy": turn.policy.name if turn.policy else "unknown (the turn was only observed)",
        "started": None if opened.started_at is None else format_time(opened.started_at),
        "took": None if turn.duration is None else format_duration(turn.duration),
        "status": None if turn.status == "complete" else turn.status,
        "host": opened.host,
        "attributes": ", ".join(f"{key}={value}" for key, value in opened.attributes.items()),
    }
    return {label: value for label, value in facts.items() if value}


def _how_it_went(turn: TurnRecord, names: Names) -> str:
    calls = turn.calls
    states = Counter(call.outcome for call in calls)
    if turn.status == "running":
        return f"Still running: {len(calls) - states[None]:,} of {count(len(calls), 'call')} ended"
    if states["ok"] == len(calls) and not turn.error:
        if len(calls) < 2:
            return f"{names[0]} succeeded" if calls else "The model called no tools"
        return f"{'Both' if len(calls) == 2 else f'All {len(calls):,}'} calls succeeded"
    causes = [f"The response broke ({shorten(turn.error, 80)})"] if turn.error else []
    if turn.interrupts:
        causes.append(f"{'the' if causes else 'The'} turn was interrupted")
    failed = [call for call in calls if call.failed]
    if len(failed) == 1:
        error = f" ({shorten(failed[0].error, 80)})" if failed[0].error else ""
        causes.append(f"{names[failed[0].position]} {failure_of(failed[0])}{error}")
    elif failed:
        causes.append(f"{names.of(call.position for call in failed)} failed")
    clauses = [listing(causes) or f"{count(states['ok'], 'call')} succeeded"]
    for fate, deferred in (("skipped", False), ("deferred to the model's next response", True)):
        stopped = [
            call.position
            for call in calls
            if call.outcome == "skipped" and (call.reason == "exclusive_collapsed") is deferred
        ]
        if stopped:
            clauses.append(f"{names.of(stopped)} {'was' if len(stopped) == 1 else 'were'} {fate}")
    return "; ".join(clauses)
