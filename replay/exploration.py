"""Explore: the other ways in which a recorded turn could have gone."""

import random
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from itertools import chain, cycle, islice
from math import factorial
from typing import Final, NamedTuple

from msgspec import Struct, structs

from ..model import TurnRecord
from ..model.findings import (
    RULES,
    Case,
    Finding,
    TurnFacts,
    cases_in,
    check_across_turns,
    facts_of,
    worst_first,
)
from ..model.wording import Names, count
from .changes import Changes, SimulationError
from .guards import GUARDED_RULES, Past
from .scenario import Scenario
from .simulation import Chooser, by_priority, in_order, run_by_choice, simulate
from .whatif import baseline

DEFAULT_BUDGET: Final = 10_000
_DEFAULT_CALLS: Final = 200_000
"""Lowers the default budget of a turn with over 20 calls, so that it takes no longer."""


class Schedule(Struct, frozen=True):
    order: tuple[int, ...]
    """The calls that end first, by position. The rest end by their recorded durations."""
    fail: int | None = None
    interrupt_after: int | None = None
    deny: int | None = None

    def applied_to(self, changes: Changes) -> Changes:
        """The what-if that reruns this schedule."""
        fail = changes.fail if self.fail is None else [*changes.fail, self.fail]
        deny = changes.deny if self.deny is None else [*changes.deny, self.deny]
        return structs.replace(
            changes, fail=fail, deny=deny, order=self.order, interrupt_after=self.interrupt_after
        )


class Reachable(Struct, frozen=True):
    finding: Finding
    schedules: int
    """How many of the schedules tried have it."""
    shortest: Schedule
    """With no fault if that is possible, and then with the fewest steps."""
    recorded: bool
    """Whether the turn has this finding as it was recorded."""
    by_failing: list[int] = []
    """The calls whose failure can bring it about. Empty if it needs no added failure."""


class Exploration(Struct, frozen=True):
    policy: str
    schedules: int
    exhaustive: bool
    budget: int
    seed: int
    reachable: list[Reachable]
    unknown_modes: int = 0
    """How many calls no rule about writes could judge."""
    unfinished: list[int] = []
    """The calls that have no result on record, and were assumed to succeed."""

    @property
    def clear(self) -> bool:
        """Whether no schedule has a finding of severity `error`, and no result was missing."""
        errors = any(each.finding.severity == "error" for each in self.reachable)
        return not (errors or self.unfinished)


class _Fault(NamedTuple):
    fail: int | None = None
    interrupt_after: int | None = None
    deny: int | None = None


class _Run(NamedTuple):
    fault: _Fault
    order: list[int]
    turn: TurnRecord


def caveats(found: Exploration, turn: TurnRecord) -> Iterator[str]:
    """Sentences on what the search could not know. They may quote recorded text."""
    if found.unfinished:
        why = {"running": "the turn is still running", "lost": "the process died"}
        yield (
            f"Assumed to succeed, as {why.get(turn.status, 'no result is on record')}: "
            f"{Names(turn).of(found.unfinished)}."
        )
    if found.unknown_modes:
        calls = count(found.unknown_modes, "call")
        yield f"No rule about writes can judge {calls} of unknown mode."


def explore(
    record: TurnRecord,
    changes: Changes | None = None,
    *,
    budget: int | None = None,
    seed: int = 0,
    earlier: Sequence[TurnRecord] | None = None,
) -> Exploration:
    """Try each completion order, alone and with one more failure, interrupt or denial.

    If there are more than `budget` such schedules, that many are sampled with `seed`. `earlier`
    has the turns of its conversation that came before it.
    """
    changes = changes or Changes()
    changes.check_against(record, earlier or ())
    if budget is None:
        budget = min(DEFAULT_BUDGET, _DEFAULT_CALLS // max(len(record.calls), 1))
    if budget < 1:
        raise SimulationError(f"the budget must be at least 1, not {budget}")
    retagged = [*map(changes.retagged, earlier or ())]
    scenario = Scenario.of(record, changes, Past.of(earlier, retagged))
    search = _Search(scenario, changes)
    judge = _Judge(None if earlier is None else retagged)
    tally = _Tally(judge)
    exhaustive = search.fewest_schedules <= budget
    if exhaustive:
        runs = search.every_schedule()
        tally.add_all(islice(runs, budget))
        exhaustive = next(runs, None) is None
    if not exhaustive:
        tally = _Tally(judge)
        tally.add_all(islice(search.sampled_schedules(random.Random(seed)), budget))
        tally.shorten_with(search)
    policy = changes.policy_for(record).name
    reachable = tally.reachable(scenario, changes)
    unknown = sum(call.tags.mode is None for call in baseline(scenario).calls)
    given = changes.forced_outcomes(record)
    unfinished = [
        at
        for at, call in enumerate(record.calls)
        if call.outcome in (None, "lost") and at not in given
    ]
    return Exploration(
        policy, tally.schedules, exhaustive, budget, seed, reachable, unknown, unfinished
    )


class _Example(NamedTuple):
    cost: tuple[bool, int]
    """Whether it needs a fault, and its number of steps."""
    schedule: Schedule
    case: tuple[int, ...]


class _Search:
    def __init__(self, scenario: Scenario, changes: Changes) -> None:
        self._scenario = scenario
        widths: list[int] = []
        probe = self._run(_Fault(), lambda due: widths.append(len(due)) or next(iter(due)))
        pinned = changes.forced_outcomes(scenario.record)
        self._faults = [
            _Fault(),
            *(
                _Fault(fail=at)
                for at in range(len(scenario.behaviours))
                if scenario.succeeds(at) and at not in pinned and self._may_start(probe.turn, at)
            ),
            *(_Fault(interrupt_after=step) for step in range(len(scenario.behaviours))),
            *(_Fault(deny=at) for at in self._to_approve(probe.turn, changes)),
        ]
        widest = min(max(widths, default=0), 20)
        aborts = any(call.tags.aborts_siblings for call in probe.turn.calls)
        self.fewest_schedules = len(widths) if aborts else max(len(widths), factorial(widest))

    def _to_approve(self, probe: TurnRecord, changes: Changes) -> Iterator[int]:
        given = changes.forced_verdicts(self._scenario.record)
        for call in probe.calls:
            asked = call.tags.needs_approval and call.position not in given
            if asked and (
                self._may_start(probe, call.position) or call.reason == "awaiting_approval"
            ):
                yield call.position

    @staticmethod
    def _may_start(probe: TurnRecord, position: int) -> bool:
        """A call that one order skips after a failure may start in another."""
        call = probe.calls[position]
        return call.started or call.reason in ("prior_write_failed", "sibling_failed")

    def every_schedule(self) -> Iterator[_Run]:
        return filter(_took_place, chain.from_iterable(map(self._every_order, self._faults)))

    def sampled_schedules(self, chance: random.Random) -> Iterator[_Run]:
        """Faults take turns, so that each is tried before any is tried twice."""
        faults = [self._faults[0], *chance.sample(self._faults[1:], len(self._faults) - 1)]
        calls = len(self._scenario.behaviours)
        runs = (self._run(fault, _at_random(chance, calls)) for fault in cycle(faults))
        return filter(_took_place, runs)

    def ending_first(self, fault: _Fault, positions: list[int]) -> _Run:
        """The schedule in which these calls end as soon as they can."""
        return self._run(fault, in_order(positions))

    def _every_order(self, fault: _Fault) -> Iterator[_Run]:
        """Depth first. The engine cannot be copied, so each order is played from the start."""
        path: list[list[int]] = []  # at each step, the calls yet to be tried as the next to end
        depth = 0

        def choose(due: dict[int, int]) -> int:
            nonlocal depth
            if depth == len(path):
                path.append([*reversed(due)])
            depth += 1
            return path[depth - 1][-1]

        while True:
            depth = 0
            yield self._run(fault, choose)
            while path and len(path[-1]) == 1:
                path.pop()
            if not path:
                return
            path[-1].pop()

    def _run(self, fault: _Fault, choose: Chooser) -> _Run:
        scenario = self._scenario
        if fault.fail is not None:
            scenario = structs.replace(scenario, behaviours=scenario.behaviours.copy())
            scenario.behaviours[fault.fail] = scenario.forced(fault.fail, succeeds=False)
        if fault.deny is not None:
            denial = {fault.deny: scenario.verdict(fault.deny, "denied")}
            scenario = structs.replace(scenario, verdicts=scenario.verdicts | denial)
        order: list[int] = []

        def choose_and_note(due: dict[int, int]) -> int:
            order.append(choose(due))
            return order[-1]

        return _Run(fault, order, run_by_choice(scenario, choose_and_note, fault.interrupt_after))


def _at_random(chance: random.Random, calls: int) -> Chooser:
    """Fixed random priorities often delay one call for long, which a draw per step rarely does."""
    priorities = [chance.random() for _ in range(calls)]
    return by_priority(lambda position, _: (0, priorities[position]))


def _took_place(run: _Run) -> bool:
    """Whether the run's fault happened. If not, the run repeats one that has no fault."""
    if run.fault.fail is not None:
        return run.fault.fail in run.order
    if run.fault.deny is not None:
        return run.turn.calls[run.fault.deny].reason == "denied"
    return run.fault.interrupt_after is None or bool(run.turn.interrupts)


class _Judge:
    """Applies the rules to a simulated turn, and across turns if the earlier ones are known."""

    def __init__(self, earlier: list[TurnRecord] | None) -> None:
        self._earlier = None if earlier is None else [*map(facts_of, earlier)]
        self._across: dict[TurnFacts, dict[str, list[Case]]] = {}
        """Most schedules end each call alike, and so have the same facts."""

    def cases(self, turn: TurnRecord) -> dict[str, list[Case]]:
        if self._earlier is None:
            return cases_in(turn)
        if (facts := facts_of(turn)) not in self._across:
            found = check_across_turns([*self._earlier, facts]).get(turn.id, ())
            self._across[facts] = {
                each.rule: [Case(each.positions, each.message, each.fix)]
                for each in found
                if each.rule in GUARDED_RULES
            }
        return cases_in(turn) | self._across[facts]


class _Tally:
    def __init__(self, judge: _Judge) -> None:
        self._cases_in = judge.cases
        self.schedules = 0
        self._hits: Counter[str] = Counter()
        self._faults: defaultdict[str, set[_Fault]] = defaultdict(set)
        self._best: dict[str, _Example] = {}

    def add_all(self, runs: Iterator[_Run]) -> None:
        for run in runs:
            self.schedules += 1
            for rule, cases in self._cases_in(run.turn).items():
                if RULES[rule].severity != "info":  # these only describe the timing or the order
                    self._hits[rule] += 1
                    self._faults[rule].add(run.fault)
                    self._keep_if_shorter(rule, run, cases)

    def _keep_if_shorter(self, rule: str, run: _Run, cases: list[Case]) -> None:
        faulty = run.fault != _Fault()
        best = self._best.get(rule)
        if best and best.cost[0] < faulty:
            return
        steps, case = _first_to_show(run, cases)
        if best is None or (faulty, steps) < best.cost:
            schedule = Schedule(tuple(run.order[:steps]), *run.fault)
            self._best[rule] = _Example((faulty, steps), schedule, case)

    def shorten_with(self, search: _Search) -> None:
        """Drop from each sampled schedule the calls that do not contribute to its finding."""
        for rule, (_, schedule, case) in list(self._best.items()):
            involved = [at for at in schedule.order if at in case or at == schedule.fail]
            fault = _Fault(schedule.fail, schedule.interrupt_after, schedule.deny)
            for attempt in (fault, _Fault()):
                run = search.ending_first(attempt, involved)
                if _took_place(run) and (cases := self._cases_in(run.turn).get(rule)):
                    self._keep_if_shorter(rule, run, cases)

    def reachable(self, scenario: Scenario, changes: Changes) -> list[Reachable]:
        recorded = self._cases_in(scenario.record)
        findings: list[Finding] = []
        for rule, (_, schedule, _) in self._best.items():
            rerun = schedule.applied_to(changes)
            turn = simulate(Scenario.of(scenario.record, rerun, scenario.checks.past), rerun)
            if cases := self._cases_in(turn).get(rule):
                findings.append(RULES[rule].finding(cases))
        return [self._summed(found, found.rule in recorded) for found in worst_first(findings)]

    def _summed(self, finding: Finding, recorded: bool) -> Reachable:
        faults = self._faults[finding.rule]
        shortest = self._best[finding.rule].schedule
        failing = [] if shortest.fail is None else [f.fail for f in faults if f.fail is not None]
        return Reachable(finding, self._hits[finding.rule], shortest, recorded, sorted(failing))


def _first_to_show(run: _Run, cases: list[Case]) -> tuple[int, tuple[int, ...]]:
    """The case whose calls have all ended first, and how many steps that takes."""
    chosen = set(run.order)
    steps = 0
    ended_by: dict[int, int] = {}
    for position in run.turn.emitted:
        steps += position in chosen
        ended_by[position] = steps
    shown, case = min((max((ended_by.get(at, steps) for at in c), default=0), c) for c, *_ in cases)
    return max(shown, run.fault.interrupt_after or 0), case
