"""How often each rule is broken in a set of turns, and what got worse against another set."""

from collections.abc import Iterable
from typing import NamedTuple

from msgspec import Struct

from ..findings import SEVERITIES, Finding, Severity, rank_of


class Flagged(Struct, frozen=True, gc=False):
    turn_id: str
    conversation_id: str | None
    finding: Finding


class Tally(NamedTuple):
    """A turn that names no conversation counts as a conversation of its own."""

    turns: int
    conversations: int
    flagged: list[Flagged]


class Rate(Struct, frozen=True):
    """Rates are by conversation. By turn, a model that loops would dilute its own faults."""

    conversations: int
    """How many have the finding."""
    of: int
    findings: int

    @property
    def share(self) -> float:
        return self.conversations / self.of

    def exceeds(self, other: "Rate", tolerance: float) -> bool:
        """Whether more conversations have the finding, or have it more often."""
        more_often = self.findings / self.of - other.findings / other.of
        return round(100 * max(self.share - other.share, more_often), 9) > tolerance

    def __str__(self) -> str:
        return f"{self.conversations:,} of {self.of:,} ({100 * self.share:.3g}%)"


class RuleResult(Struct, frozen=True):
    rule: str
    severity: Severity
    failed: bool
    rate: Rate
    baseline: Rate | None
    flagged: list[Flagged]


def judge(
    tally: Tally, threshold: Severity, baseline: Tally | None = None, tolerance: float = 0
) -> list[RuleResult]:
    """A result for each rule that either side breaks, the failed first and then the worst.

    A rule fails if it is at least as severe as `threshold` and, given a baseline, if its rate rose
    by more than `tolerance` in 100 conversations.
    """
    mine, theirs = _by_rule(tally.flagged), _by_rule(baseline.flagged if baseline else ())
    results: list[RuleResult] = []
    either = {**theirs, **mine}
    for key in sorted(either, key=lambda key: (rank_of(either[key][0].finding), key)):
        rule, severity = key
        flagged = mine.get(key, [])
        rate, was = _rate(flagged, tally), baseline and _rate(theirs.get(key, []), baseline)
        failed = at_least(severity, threshold) and (was is None or rate.exceeds(was, tolerance))
        results.append(RuleResult(rule, severity, failed, rate, was, flagged))
    return sorted(results, key=lambda result: not result.failed)


def at_least(severity: Severity, threshold: Severity) -> bool:
    return SEVERITIES.index(severity) <= SEVERITIES.index(threshold)


def _by_rule(flagged: Iterable[Flagged]) -> dict[tuple[str, Severity], list[Flagged]]:
    groups: dict[tuple[str, Severity], list[Flagged]] = {}
    for each in flagged:
        groups.setdefault((each.finding.rule, each.finding.severity), []).append(each)
    return groups


def _rate(flagged: list[Flagged], tally: Tally) -> Rate:
    affected = {each.conversation_id or each.turn_id for each in flagged}
    return Rate(len(affected), tally.conversations, len(flagged))
