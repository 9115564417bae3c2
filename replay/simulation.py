"""Runs a scenario on the real engine with a virtual clock. No handler runs."""

from collections.abc import Callable, Sequence
from heapq import heapify, heappop, heappush
from itertools import takewhile
from typing import Final

from msgspec import structs

from ..model import (
    ApprovalDecided,
    CallFinished,
    Decision,
    EarlierRun,
    Input,
    Interrupted,
    KeysReleased,
    LateOutcome,
    RequestRead,
    ResponseEnded,
    Stray,
    StraysChanged,
    TurnClosed,
    TurnRecord,
)
from ..model.events import RulesChecked
from ..tracer.core.engine import Engine
from .changes import Changes
from .guards import Checks
from .scenario import Behaviour, Scenario, StrayChange, TimedInput

Chooser = Callable[[dict[int, int]], int]
"""Picks the next call to end, given when each running call is due to."""

_OUTSIDE: Final = -1
_STARTS: Final = ("start", "reuse")


def simulate(scenario: Scenario, changes: Changes) -> TurnRecord:
    if changes.order is None and changes.interrupt_after is None:
        return run_by_the_clock(scenario)
    return run_by_choice(scenario, in_order(changes.order or ()), changes.interrupt_after)


def run_by_the_clock(scenario: Scenario) -> TurnRecord:
    """Each call takes as long as it did. One whose result was lost never ends."""
    virtual = _VirtualTurn(scenario, waits_for_keys=True)
    engine, behaviours = virtual.engine, scenario.behaviours
    # Each entry: time, rank, the call that causes it, whether it follows a cancellation, the event.
    agenda = [(delay, rank, _OUTSIDE, False, event) for delay, rank, event in scenario.outside]
    heapify(agenda)
    cancelled: set[int] = set()
    while agenda:
        at, rank, owner, after_cancel, event = heappop(agenda)
        if (owner in cancelled) != after_cancel:
            continue
        if (
            type(event) in (Interrupted, StrayChange)
            and rank < scenario.last_needed
            and engine.done
        ):
            continue  # the turn has ended sooner than it did, and before this came
        for decision in virtual.play(event, at):
            position = decision.position
            if decision.action in _STARTS and behaviours[position].doubt != "lost":
                inputs = behaviours[position].run
            elif decision.action == "cancel":
                cancelled.add(position)
                inputs = _cancellation(behaviours[position], position)
            elif decision.rule == "approval" and not _still_asking(scenario, position):
                inputs = [scenario.verdict(position)]
            else:
                continue
            for delay, rank, event in inputs:
                heappush(
                    agenda, (virtual.now + delay, rank, position, position in cancelled, event)
                )
    return virtual.close()


def run_by_choice(scenario: Scenario, choose: Chooser, interrupt_after: int | None) -> TurnRecord:
    """The whole response comes first; then calls end one by one, in the order chosen.

    Recorded interrupts belong to the recorded timing, and are left out; a call's pause is not.
    Approvals come before the next call ends, and other turns release their keys at once.
    """
    virtual = _VirtualTurn(scenario, waits_for_keys=False)
    behaviours = scenario.behaviours
    due: dict[int, int] = {}

    def play(event: Input | StrayChange, at: int) -> None:
        stopped: list[int] = []
        for decision in virtual.play(event, at):
            if decision.action in _STARTS:
                due[decision.position] = virtual.now + behaviours[decision.position].ending.delay
            elif decision.action == "cancel":
                stopped.append(decision.position)
            elif decision.rule == "approval":
                verdict = scenario.verdict(decision.position)
                play(verdict.event, virtual.now + verdict.delay)
        for position in stopped:
            if due.pop(position, None) is not None:  # else it is ending now, by its own pause
                end(_cancellation(behaviours[position], position), virtual.now)

    def end(inputs: list[TimedInput], at: int) -> None:
        for timed in inputs:
            play(timed.event, at)
            if type(timed.event) is CallFinished:
                break  # a stray write is assumed to outlast the turn

    response_open = True
    for at, _, event in scenario.outside:
        if type(event) is EarlierRun or (
            response_open and type(event) not in (Interrupted, KeysReleased)
        ):
            play(event, at)
        response_open = response_open and type(event) is not ResponseEnded
    paused = any(
        type(timed.event) is Interrupted and timed.event.paused for timed in scenario.outside
    )
    ended = 0
    while due:
        if ended == interrupt_after:
            play(Interrupted(None, paused=paused), virtual.now)
        if due:
            position = choose(due)
            end(behaviours[position].run, due.pop(position))
            ended += 1
    return virtual.close()


def in_order(order: Sequence[int]) -> Chooser:
    """The calls listed end first. The others end in the order of their recorded durations."""
    ranks = {position: rank for rank, position in reversed(list(enumerate(order)))}
    return by_priority(lambda position, due: (ranks.get(position, len(order)), due))


def by_priority(priority: Callable[[int, int], tuple[int, float]]) -> Chooser:
    """For one run: of the running calls, the lowest by `priority(position, due)` ends next."""
    queue: list[tuple[tuple[int, float], int]] = []
    newest = -1

    def choose(due: dict[int, int]) -> int:
        nonlocal newest
        # Calls start in call order, so those that are new since the last choice come last.
        known, newest = newest, max(newest, next(reversed(due)))
        for position in takewhile(known.__lt__, reversed(due)):
            heappush(queue, (priority(position, due[position]), position))
        while (chosen := heappop(queue)[1]) not in due:
            pass  # it was cancelled
        return chosen

    return choose


def _still_asking(scenario: Scenario, position: int) -> bool:
    """Whether the record ends while the call waits for a verdict that no change supplies."""
    call = scenario.record.calls[position]
    unanswered = call.outcome in (None, "lost") and call.approval is None
    return unanswered and position not in scenario.verdicts and call.tags.needs_approval


def _cancellation(behaviour: Behaviour, position: int) -> list[TimedInput]:
    if behaviour.on_cancel is not None:
        return behaviour.on_cancel
    return [TimedInput(0, 0, CallFinished(None, position, "cancelled", effect="unknown"))]


class _VirtualTurn:
    __slots__ = ("_checks", "_scenario", "_strays", "engine", "now")

    def __init__(self, scenario: Scenario, *, waits_for_keys: bool) -> None:
        self._scenario = scenario
        self._strays: tuple[Stray, ...] = ()
        self.engine = Engine(scenario.opened)
        turn, record = self.engine.record, scenario.record
        self.engine.check = self._checks = Checks(scenario.checks, turn, waits=waits_for_keys)
        if record.request or record.history_rewritten:
            turn.apply(RequestRead(0, record.request, record.history_rewritten))
        self.now = 0

    def play(self, event: Input | StrayChange, at: int) -> list[Decision]:
        if type(event) is KeysReleased or type(event) is ApprovalDecided:
            calls = self.engine.record.calls
            if event.position >= len(calls) or calls[event.position].state != "waiting":
                return []
        if at > self.now:
            self.now = at
        if isinstance(event, StrayChange):
            kept = (stray for stray in self._strays if stray not in event.removed)
            self._strays = (*kept, *event.added)
            event = StraysChanged(self.now, self._strays)
        elif event.at != self.now:
            event = structs.replace(event, at=self.now)
        self._checks.note(event)
        return self.engine.feed(event)

    def close(self) -> TurnRecord:
        record, turn = self._scenario.record, self.engine.record
        for fault in record.faults:  # a fault in the history is there under any schedule
            turn.apply(fault)
        if record.silenced:
            turn.apply(RulesChecked(None, silenced=record.silenced))
        if self.engine.done:
            turn.apply(TurnClosed(self.now + self._scenario.closing_time))
        elif record.status != "running":
            turn.mark_recorder_gone()
        for late in filter(None, (behaviour.late for behaviour in self._scenario.behaviours)):
            before, after = record.calls[late.position], turn.calls[late.position]
            if after.outcome in ("timeout", "cancelled"):
                at = (late.at or 0) + (after.started_at or 0) - (before.started_at or 0)
                turn.apply(LateOutcome(at, structs.replace(late, at=at)))
        return turn
