"""What-if: the same turn under another policy, other tags or other outcomes."""

from collections.abc import Iterator
from itertools import takewhile
from typing import Final, NamedTuple

from msgspec import Struct, structs

from ..model import CallArrived, CallFinished, CallRecord, Decision, TurnRecord
from .changes import Changes
from .comparison import Diff, diff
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
    "cancelled": _Label(("outcome",), (), "assumed to stop as soon as it is cancelled"),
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

    @property
    def latency_is_lower_bound(self) -> bool:
        return any("duration" in assumption.unknown for assumption in self.assumptions)


def what_if(record: TurnRecord, changes: Changes | None = None) -> WhatIf:
    """Simulate a turn on a virtual clock. With no changes, the simulation is the record."""
    changes = changes or Changes()
    changes.check_against(record)
    scenario = Scenario.of(record, changes)
    simulated = simulate(scenario, changes)
    recorded = baseline(scenario)
    as_recorded = _ended_as_recorded(record, simulated)
    doubts = [
        (call.position, doubt)
        for call, behaviour in zip(simulated.calls, scenario.behaviours, strict=True)
        for doubt in _doubts(call, behaviour, as_recorded)
    ]
    assumptions = [_assumption(record.calls[at], doubt) for at, doubt in doubts]
    assumptions += [
        Assumption(each.position, ("tags",), (), f"kept as recorded: {each.what}")
        for each in scenario.unverifiable
    ]
    difference = diff(recorded, simulated)
    for at in {each.position for each in assumptions if "duration" in each.unknown}:
        pair = difference.calls[at]
        untimed = pair.after and structs.replace(pair.after, duration=None)
        difference.calls[at] = structs.replace(pair, after=untimed)
    return WhatIf(recorded, simulated, difference, assumptions)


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
