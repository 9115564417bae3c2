"""Backtest: one what-if over many turns, summed up as what it prevents and what it costs."""

from collections import Counter
from collections.abc import Container, Iterable
from math import ceil
from typing import Final, NamedTuple, Self

from msgspec import Struct

from ..model import TurnRecord
from ..model.findings import RULES, TurnFacts, cases_in, check_across_turns, facts_of
from .changes import Changes, SimulationError
from .comparison import round_trips
from .guards import Pasts, ended_alike
from .scenario import Scenario
from .simulation import simulate
from .whatif import baseline

_BAD: Final = frozenset(name for name, rule in RULES.items() if rule.severity == "error")
_UP_TO_THE_MODEL: Final = "never_reemitted"
"""Whether the model would have sent a deferred call again cannot be simulated."""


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


def backtest(
    records: Iterable[TurnRecord], changes: Changes, *, only: Container[str] | None = None
) -> Backtest:
    """Records are taken one at a time. Those of turns that are still running are skipped.

    The guards go by the simulated turns before each, so give whole conversations, oldest first.
    `only` has the IDs of the turns to count, if not all.
    """
    sums, pasts = _Sums(), Pasts()
    unmatched = changes.selectors
    for record in records:
        if record.status == "running":
            continue
        if unmatched:
            unmatched &= changes.unmatched(record)
        scenario = Scenario.of(record, changes, pasts.of(record))
        before, after = baseline(scenario), simulate(scenario, changes)
        pasts.add(record, after)
        sums.note_in_conversation(before, after)
        if only is None or record.id in only:
            sums.add(before, after, scenario)
    if unmatched and sums.turns:
        raise SimulationError(f"none of the turns has a call {min(map(str, unmatched))}")
    return sums.result()


class _Turn(NamedTuple):
    before: set[str]
    """The rules that it breaks as recorded."""
    after: set[str]
    changes: list[tuple[str, str, str]]


class _Sums:
    def __init__(self) -> None:
        self.turns: dict[str, _Turn] = {}
        self._extra_round_trips = self._assumed = self._untimed = 0
        self._facts: dict[str, tuple[list[TurnFacts], list[TurnFacts]]] = {}
        """By conversation: as recorded, and as simulated."""
        self._latencies: list[tuple[int, int]] = []

    def note_in_conversation(self, before: TurnRecord, after: TurnRecord) -> None:
        if (name := before.opened.conversation) is not None:
            recorded, simulated = self._facts.setdefault(name, ([], []))
            recorded.append(facts_of(before))
            simulated.append(recorded[-1] if ended_alike(before, after) else facts_of(after))

    def add(self, before: TurnRecord, after: TurnRecord, scenario: Scenario) -> None:
        changes = [
            (a.name, a.fate, b.fate)
            for a, b in zip(before.calls, after.calls, strict=True)
            if a.outcome != b.outcome or a.reason != b.reason
        ]
        self.turns[before.id] = _Turn({*cases_in(before)}, {*cases_in(after)}, changes)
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

    def _add_findings_across_turns(self) -> None:
        for recorded, simulated in self._facts.values():
            before = check_across_turns(recorded)
            after = before if simulated == recorded else check_across_turns(simulated)
            for turn_id in filter(self.turns.__contains__, before | after):
                turn = self.turns[turn_id]
                for rules, found in ((turn.before, before), (turn.after, after)):
                    rules |= {each.rule for each in found.get(turn_id, ())} - {_UP_TO_THE_MODEL}

    def result(self) -> Backtest:
        self._add_findings_across_turns()
        turns = self.turns
        before = Counter(rule for turn in turns.values() for rule in turn.before)
        after = Counter(rule for turn in turns.values() for rule in turn.after)
        was_bad = {turn_id for turn_id, turn in turns.items() if turn.before & _BAD}
        is_bad = {turn_id for turn_id, turn in turns.items() if turn.after & _BAD}
        changed = [each for each, turn in turns.items() if turn.changes and each not in was_bad]
        changes = Counter(change for turn_id in changed for change in turns[turn_id].changes)
        return Backtest(
            turns=len(turns),
            bad=len(was_bad),
            prevented=[each for each in turns if each in was_bad and each not in is_bad],
            still_bad=[each for each in turns if each in was_bad and each in is_bad],
            made_bad=[each for each in turns if each not in was_bad and each in is_bad],
            changed=changed,
            changes=[CallChange(*change, calls) for change, calls in changes.most_common()],
            rules={r: RuleCount(before[r], after[r]) for r in RULES if before[r] or after[r]},
            latency_before=Percentiles.of([took for took, _ in self._latencies]),
            latency_after=Percentiles.of([took for _, took in self._latencies]),
            extra_round_trips=self._extra_round_trips,
            assumed=self._assumed,
            untimed=self._untimed,
        )
