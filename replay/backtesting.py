"""Backtest: one what-if over many turns, summed up as what it prevents and what it costs."""

from collections import Counter
from collections.abc import Iterable
from math import ceil
from typing import Final, Self

from msgspec import Struct

from ..model import TurnRecord
from ..model.findings import RULES, cases_in
from .changes import Changes, SimulationError
from .comparison import round_trips
from .scenario import Scenario
from .simulation import simulate
from .whatif import baseline

_BAD: Final = frozenset(name for name, rule in RULES.items() if rule.severity == "error")


class Percentiles(Struct, frozen=True):
    p50: int | None
    p95: int | None

    @classmethod
    def of(cls, values: list[int]) -> Self:
        """By nearest rank, so that each is a value that occurred."""
        values = sorted(values)
        return cls(*(values[ceil(len(values) * q) - 1] if values else None for q in (0.5, 0.95)))


class RuleCount(Struct, frozen=True):
    before: int
    after: int


class CallChange(Struct, frozen=True):
    """One way in which calls of good turns end differently, and how often."""

    tool: str
    before: str
    after: str
    calls: int


class Backtest(Struct, frozen=True):
    """A bad turn has a finding of severity `error`. The lists hold turn IDs."""

    turns: int
    bad: int
    prevented: list[str]
    still_bad: list[str]
    made_bad: list[str]
    changed: list[str]
    """Good turns in which some call would have ended differently."""
    changes: list[CallChange]
    rules: dict[str, RuleCount]
    """In how many turns each rule fires."""
    latency_before: Percentiles
    latency_after: Percentiles
    extra_round_trips: int
    assumed: int
    """Turns in which a call that did not run to its end is assumed to succeed, in no more time."""
    untimed: int
    """Turns left out of the latencies, as their times or their ends are not on record."""


def backtest(records: Iterable[TurnRecord], changes: Changes) -> Backtest:
    """Records are taken one at a time. Those of turns that are still running are skipped."""
    sums = _Sums()
    unmatched = changes.selectors
    for record in records:
        if record.status == "running":
            continue
        if unmatched:
            unmatched &= changes.unmatched(record)
        scenario = Scenario.of(record, changes)
        sums.add(baseline(scenario), simulate(scenario, changes), scenario)
    if unmatched and sums.turns:
        raise SimulationError(f"none of the turns has a call {min(map(str, unmatched))}")
    return sums.result()


class _Sums:
    def __init__(self) -> None:
        self.turns = self._extra_round_trips = self._assumed = self._untimed = 0
        self._fates: dict[tuple[bool, bool], list[str]] = {
            (True, False): [],
            (True, True): [],
            (False, True): [],
        }
        self._changed: list[str] = []
        self._changes: Counter[tuple[str, str, str]] = Counter()
        self._rules_before: list[str] = []
        self._rules_after: list[str] = []
        self._latencies: list[tuple[int, int]] = []

    def add(self, before: TurnRecord, after: TurnRecord, scenario: Scenario) -> None:
        self.turns += 1
        old, new = cases_in(before).keys(), cases_in(after).keys()
        self._rules_before += old
        self._rules_after += new
        was_bad, is_bad = not _BAD.isdisjoint(old), not _BAD.isdisjoint(new)
        if was_bad or is_bad:
            self._fates[was_bad, is_bad].append(before.id)
        changes = [
            (a.name, f"{a.outcome} {a.reason or ''}", f"{b.outcome} {b.reason or ''}")
            for a, b in zip(before.calls, after.calls, strict=True)
            if a.outcome != b.outcome or a.reason != b.reason
        ]
        if changes and not was_bad:
            self._changed.append(before.id)
            self._changes.update(changes)
        self._extra_round_trips += round_trips(after) - round_trips(before)
        self._assumed += any(
            behaviour.doubt in ("never_ran", "cut_short") and call.outcome == "ok"
            for behaviour, call in zip(scenario.behaviours, after.calls, strict=True)
        )
        untimed = before.policy is None and any(call.duration is None for call in before.calls)
        if untimed or before.duration is None or not (before.closed and after.closed):
            self._untimed += 1
        else:
            self._latencies.append((before.duration, after.duration or 0))

    def result(self) -> Backtest:
        before, after = Counter(self._rules_before), Counter(self._rules_after)
        prevented, still_bad, made_bad = self._fates.values()
        return Backtest(
            turns=self.turns,
            bad=len(prevented) + len(still_bad),
            prevented=prevented,
            still_bad=still_bad,
            made_bad=made_bad,
            changed=self._changed,
            changes=[
                CallChange(tool, old.strip(), new.strip(), calls)
                for (tool, old, new), calls in self._changes.most_common()
            ],
            rules={r: RuleCount(before[r], after[r]) for r in RULES if before[r] or after[r]},
            latency_before=Percentiles.of([took for took, _ in self._latencies]),
            latency_after=Percentiles.of([took for _, took in self._latencies]),
            extra_round_trips=self._extra_round_trips,
            assumed=self._assumed,
            untimed=self._untimed,
        )
