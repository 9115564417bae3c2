"""What-if: the same turn under another policy, other tags or other outcomes."""

from collections.abc import Iterator, Sequence
from itertools import takewhile
from typing import Final, NamedTuple

from msgspec import Struct, structs

from ..model import CallArrived, CallFinished, CallRecord, Decision, TurnRecord
from ..model.findings import RULES, Finding, Severity, check_conversation, check_turn, worst_first
from ..model.wording import listing
from .changes import Changes
from .comparison import Diff, diff
from .guards import Past
from .scenario import Behaviour, Scenario
from .simulation import simulate


class _Label(NamedTuple):
    assumed: tuple[str, ...]
    unknown: tuple[str, ...]
    why: str


_LABELS: Final = {
    "reordered": _Label(
        ("outcome", "output"), (), "recorded result assumed to hold in the new order"
    ),
    "never_ran": _Label(("outcome",), ("output", "duration"), "never ran, so assumed to succeed"),
    "cut_short": _Label(
        ("outcome",), ("output", "duration"), "stopped in the record, so assumed to succeed"
    ),
    "lost": _Label(("outcome",), ("output", "duration"), "{}, so assumed to succeed"),
    "hangs": _Label((), ("outcome", "output", "duration"), "{}, so it never ends here"),
    "ran_on": _Label(
        ("outcome", "output"), (), "ends as its thread really did, after the turn stopped waiting"
    ),
    "timed_out": _Label(("outcome",), (), "assumed as slow as recorded, so over today's timeout"),
    "stretched": _Label(("duration",), (), "duration stretched, so as to end in this order"),
    "untimed": _Label(("outcome", "output"), ("duration",), "recorded without times"),
    "made_to_fail": _Label(("outcome", "duration"), (), "made to fail cleanly"),
    "made_to_succeed": _Label(("outcome", "duration"), ("output",), "made to succeed"),
    "stored": _Label(("outcome", "output"), (), "gives the result of its simulated earlier run"),
    "not_stored": _Label(
        ("outcome", "output"), ("duration",), "runs only now, and is assumed to end as recorded"
    ),
    "cancelled": _Label(("outcome",), (), "assumed to stop as soon as it is cancelled"),
    "approved": _Label(("outcome",), ("duration",), "no verdict on record, so assumed approved"),
    "required": _Label(
        ("outcome",), (), "earlier turns not given, so its requirement is assumed met"
    ),
    "mode": _Label((), ("mode",), "scheduled as a write"),
}


class Assumption(Struct, frozen=True):
    """Something about a simulated call that the record does not show."""

    position: int
    assumed: tuple[str, ...]
    """Among `outcome`, `output`, `duration` and `tags`."""
    unknown: tuple[str, ...]
    """Among `outcome`, `output`, `duration` and `mode`. An unknown duration is a lower bound."""
    why: str


class WhatIf(Struct, frozen=True):
    recorded: TurnRecord
    simulated: TurnRecord
    diff: Diff
    assumptions: list[Assumption]
    headline: str
    """What the change would have done, in a sentence that may hold recorded text."""
    severity: Severity | None
    """That of the worst finding that is left."""

    @property
    def latency_is_lower_bound(self) -> bool:
        return any("duration" in assumption.unknown for assumption in self.assumptions)


class Simulation(NamedTuple):
    scenario: Scenario
    changes: Changes
    recorded: TurnRecord
    simulated: TurnRecord

    @classmethod
    def of(cls, record: TurnRecord, changes: Changes, past: Past) -> "Simulation":
        scenario = Scenario.of(record, changes, past)
        return cls(scenario, changes, baseline(scenario), simulate(scenario, changes))

    @property
    def past(self) -> Past:
        """What the guards remember once this turn has ended."""
        return self.scenario.checks.past.after(self.scenario.record, self.simulated)


def what_if(
    record: TurnRecord,
    changes: Changes | None = None,
    *,
    earlier: Sequence[TurnRecord] | None = None,
) -> WhatIf:
    """Simulate a turn on a virtual clock. With no changes, the simulation is the record.

    `earlier` has the turns of its conversation that came before it. They stay as they went.
    """
    changes = changes or Changes()
    changes.check_against(record, earlier or ())
    retagged = [changes.retagged(turn) for turn in earlier or ()]
    run = Simulation.of(record, changes, Past.of(earlier, retagged))
    if earlier is None:
        return compare(run, check_turn(run.recorded), check_turn(run.simulated))
    known = [now if was.policy is None else was for was, now in zip(earlier, retagged, strict=True)]
    before = check_conversation([*known, run.recorded])[-1]
    return compare(run, before, check_conversation([*retagged, run.simulated])[-1])


def compare(run: Simulation, before: list[Finding], after: list[Finding]) -> WhatIf:
    """`before` and `after` are the findings of the recorded turn and of the simulated one."""
    before = [found for found in before if found.rule in RULES]  # users' rules are not run here
    assumptions = [*_assumptions(run)]
    difference = diff(run.recorded, run.simulated, (before, after))
    for at in {each.position for each in assumptions if "duration" in each.unknown}:
        pair = difference.calls[at]
        untimed = pair.after and structs.replace(pair.after, duration=None)
        difference.calls[at] = structs.replace(pair, after=untimed)
    change = run.changes.describe([run.scenario.record])
    headline, severity = judge(change, "turn", before, after, same=difference.same)
    return WhatIf(run.recorded, run.simulated, difference, assumptions, headline, severity)


def judge(
    change: str, subject: str, before: list[Finding], after: list[Finding], *, same: bool
) -> tuple[str, Severity | None]:
    """What a change would have done to a turn or a conversation, and how bad what is left is."""
    before, after = (
        [f for f in worst_first(side) if f.severity != "info"] for side in (before, after)
    )
    was, left = ([*dict.fromkeys(found.rule for found in side)] for side in (before, after))
    prevented = [rule for rule in was if rule not in left]
    if same:
        outcome = f"the {subject} would have gone as it did"
    elif caused := [rule for rule in left if rule not in was]:
        instead = f", in place of {listing(prevented)}" if prevented else ""
        outcome = f"this would have led to {listing(caused)}{instead}"
    elif prevented:
        but = f", but still {listing(left)}" if left else ""
        outcome = f"there would have been no {listing(prevented, 'or')}{but}"
    else:
        outcome = f"the {subject} would have gone differently"
    return f"{change}, {outcome}", after[0].severity if after else None


def _assumptions(run: Simulation) -> Iterator[Assumption]:
    scenario, record = run.scenario, run.scenario.record
    as_recorded = _ended_as_recorded(record, run.simulated)
    given = run.changes.forced_verdicts(record)
    called: set[str] = set()
    for call, was, behaviour in zip(
        run.simulated.calls, record.calls, scenario.behaviours, strict=True
    ):
        doubts = [*_doubts(call, behaviour, as_recorded)]
        if call.approval and not (was.approval or was.reason == "denied" or call.position in given):
            doubts.append("approved")
        unseen = {*call.tags.requires} - called - {*(was.checked.met if was.checked else ())}
        if unseen and call.started and not scenario.checks.past.is_known:
            doubts.append("required")
        called.add(call.name)
        yield from (_assumption(was, doubt) for doubt in doubts)
    for each in scenario.unverifiable:
        yield Assumption(each.position, ("tags",), (), f"kept as recorded: {each.what}")


def baseline(scenario: Scenario) -> TurnRecord:
    """The record to compare with. An observed turn has no tags of its own, so it takes the new."""
    record = scenario.record
    if record.policy:
        return record
    arrivals = [timed.event for timed in scenario.outside if isinstance(timed.event, CallArrived)]
    return TurnRecord.from_events(
        arrivals[event.position] if isinstance(event, CallArrived) else event
        for event in record.events
    )


def _assumption(recorded: CallRecord, doubt: str) -> Assumption:
    assumed, unknown, why = _LABELS[doubt]
    if doubt in ("made_to_fail", "made_to_succeed"):
        if recorded.duration is None or recorded.outcome in ("timeout", "cancelled"):
            assumed, unknown = assumed[:-1], (*unknown, "duration")
        else:
            why += ", in the time that it took"
    why = why.format("result lost" if recorded.outcome else "still running")
    return Assumption(recorded.position, assumed, unknown, why)


def _doubts(call: CallRecord, behaviour: Behaviour, as_recorded: set[int]) -> Iterator[str]:
    if call.tags.mode is None:
        yield "mode"
    if not call.started:
        return
    was_cancelled = call.stopped_by is not None
    if call.finish is None:
        yield "hangs"
    elif was_cancelled and behaviour.on_cancel is None:
        yield "cancelled"
    elif behaviour.doubt and not was_cancelled:
        yield behaviour.doubt
    elif call.position not in as_recorded:
        yield "reordered"
    if not was_cancelled and (call.duration or 0) > behaviour.ending.delay:
        yield "stretched"


def _ended_as_recorded(record: TurnRecord, simulated: TurnRecord) -> set[int]:
    """The calls that ended before the simulation first differed from the record."""
    steps = zip(starts_and_ends(record), starts_and_ends(simulated), strict=False)
    shared = takewhile(lambda pair: pair[0] == pair[1], steps)
    return {position for (position, step), _ in shared if step != "start"}


def starts_and_ends(turn: TurnRecord) -> Iterator[tuple[int, str]]:
    """Each handler's `start`, and then its outcome, by position and in the order they came."""
    for event in turn.events:
        if isinstance(event, CallFinished):
            yield event.position, event.outcome
        elif isinstance(event, Decision) and event.action == "start":
            yield event.position, "start"
