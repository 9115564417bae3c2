"""What an engineer needs to know first about a turn, as data and in plain words.

Every string may hold recorded text: pass it to `printable` on its way to a terminal.
"""

from collections import Counter
from collections.abc import Sequence
from typing import Final

from msgspec import Struct

from ..effects import effect_in_words, effect_of
from ..events import CallRef, Effect
from ..findings import Finding, Severity, check_turn, worst_first
from ..labels import gist
from ..text import format_duration
from ..turn import CallRecord, TurnRecord
from ..wording import Names, count, failure_of, format_time, listing, shorten
from .critical_path import Leg, critical_path
from .narration import ending
from .sub_turns import Archive, SubTurn, sub_turns_of
from .timing import running_for

_CURED_BY_PLANNED: Final = {"write_after_failure", "overlapping_writes", "read_during_write"}
_AFTER_A_STRAY: Final = (
    "See how that write ended, then have the model send the skipped calls again. To keep it from "
    "becoming a stray write, raise its tool's timeout."
)


class WriteEffect(Struct, frozen=True):
    position: int
    name: str
    effect: Effect
    note: str
    """How the call ended, as a clause that follows its name."""
    effect_words: str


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
    sub_turns: list[SubTurn]
    blocked_by: CallRef | None
    """A stray write of another turn, for which calls of this one were skipped."""
    running_for: int | None
    """Microseconds since the turn opened, if it has not ended."""


def verdict_of(
    turn: TurnRecord,
    findings: Sequence[Finding] | None = None,
    sub_turns: Sequence[SubTurn] = (),
    now: int | None = None,
) -> Verdict:
    """Pass the stored `findings` to include those that span the conversation.

    `sub_turns` come worst first, and `now` is in microseconds since the epoch.
    """
    found = check_turn(turn) if findings is None else worst_first(findings)
    names, elapsed = Names(turn), running_for(turn, now)
    worst = found[0] if found and found[0].severity != "info" else None
    blocker = _blocker(turn, names)
    headline = worst.message if worst else _how_it_went(turn, names, elapsed, blocker)
    severity = worst.severity if worst else None
    if sub_turns and (below := sub_turns[0]).severity and severity not in ("error", below.severity):
        headline += f"; a sub-agent of {names[below.position]} has {below.findings[0]}"
        severity = below.severity
    curable = any(finding.rule in _CURED_BY_PLANNED for finding in found)
    planned = turn.policy is not None and turn.policy.name == "planned"
    return Verdict(
        headline=headline,
        severity=severity,
        findings=found,
        writes=[
            WriteEffect(
                at,
                names[at],
                effect_of(turn, call),
                ending(call, names),
                effect_in_words(turn, call),
            )
            for at, call in enumerate(turn.calls)
            if call.tags.writes
        ],
        unknown_modes=sum(call.tags.mode is None for call in turn.calls),
        fix=worst.fix if worst else _AFTER_A_STRAY if blocker else None,
        policy_to_try="planned" if curable and not planned else None,
        critical_path=critical_path(turn),
        sub_turns=list(sub_turns),
        blocked_by=blocker,
        running_for=elapsed,
    )


def stored_verdict(store: Archive, turn: TurnRecord, now: int) -> Verdict:
    """With all that the store knows beyond the turn's own record."""
    return verdict_of(turn, store.findings(turn.id), sub_turns_of(store, turn), now)


def particulars(turn: TurnRecord, verdict: Verdict) -> dict[str, str]:
    """The facts that identify a turn, by label. Those not known are left out."""
    opened, elapsed = turn.opened, verdict.running_for
    facts = {
        "turn": turn.id,
        "response": turn.response_id,
        "conversation": opened.conversation,
        "parent": opened.parent and f"call #{opened.parent.position} of {opened.parent.turn_id}",
        "model": turn.response.model,
        "policy": turn.policy.name if turn.policy else "unknown (the turn was only observed)",
        "started": None if opened.started_at is None else format_time(opened.started_at),
        "took": None if elapsed or turn.duration is None else format_duration(turn.duration),
        "running for": format_duration(elapsed) if elapsed else None,
        "status": None if turn.status == "complete" else turn.status,
        "host": opened.host,
        "attributes": ", ".join(
            f"{key}={value}" for key, value in opened.attributes.items() if key[:1] != "_"
        ),
    }
    return {label: value for label, value in facts.items() if value}


def took(call: CallRecord, elapsed: int | None) -> str:
    """For a column of durations. `elapsed` is how long the call's turn has been running."""
    if elapsed and call.state == "running" and call.started_at is not None:
        return f"{format_duration(elapsed - call.started_at)}+"
    return "" if call.duration is None else format_duration(call.duration)


def _blocker(turn: TurnRecord, names: Names) -> CallRef | None:
    ids = (call.stopped_by.stray for call in turn.calls if call.stopped_by)
    writes = (names.strays.get(call_id) for call_id in ids if call_id)
    return next((write for write in writes if write and write.turn_id != turn.id), None)


def _how_it_went(
    turn: TurnRecord, names: Names, elapsed: int | None, blocker: CallRef | None
) -> str:
    calls = turn.calls
    states = Counter(call.outcome for call in calls)
    if turn.status == "running" or states[None]:
        after = f" after {format_duration(elapsed)}" if elapsed else ""
        ended = f"{len(calls) - states[None]:,} of {count(len(calls), 'call')} ended"
        running = names.of(call.position for call in calls if call.state == "running")
        return f"Still running{after}: {ended}{running and f'; waiting for {running}'}"
    if states["ok"] == len(calls) and not turn.error:
        unflagged = any(call.finish and call.finish.evidence == "no_error" for call in calls)
        went = "returned no error" if unflagged else "succeeded"
        if len(calls) < 2:
            return f"{names[0]} {went}" if calls else "The model called no tools"
        return f"{'Both' if len(calls) == 2 else f'All {len(calls):,}'} calls {went}"
    causes = [f"The response broke ({shorten(turn.error, 80)})"] if turn.error else []
    if turn.interrupts:
        causes.append(f"{'the' if causes else 'The'} turn was interrupted")
    if blocker:
        write = f"stray write ({names.anywhere(blocker)}) was still running"
        causes.append(f"{'a' if causes else 'A'} {write}")
    failed = [call for call in calls if call.failed]
    if len(failed) == 1:
        error = f" ({shorten(gist(failed[0].error, failed=True), 80)})" if failed[0].error else ""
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
