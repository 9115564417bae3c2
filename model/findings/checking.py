"""The registry of built-in rules, and the functions that apply them."""

from collections.abc import Iterable, Sequence
from typing import Final

from msgspec import structs

from ..turn import TurnRecord
from . import across_turns, call_as_text, protocol, scheduling, writes
from .definition import SEVERITIES, Case, Finding, audible, rules_in
from .facts import TurnFacts, facts_of

_BUILT_IN: Final = rules_in(across_turns, writes, protocol, call_as_text, scheduling)

RULES: Final = {r.name: r for r in sorted(_BUILT_IN, key=lambda r: SEVERITIES.index(r.severity))}
"""By name, the most serious first."""
ACROSS_TURNS: Final = frozenset(name for name, rule in RULES.items() if rule.scope == "facts")

_TURN_CHECKS: Final = [(name, rule.check) for name, rule in RULES.items() if rule.scope == "turn"]
_COUNTING: Final = (across_turns.loop, across_turns.repeated_failure)
_RANKS: Final = {name: rank for rank, name in enumerate(RULES)}


def cases_in(turn: TurnRecord) -> dict[str, list[Case]]:
    """The cases of each built-in rule that the turn breaks by itself, less the silenced ones."""
    found = {name: cases for name, check in _TURN_CHECKS if (cases := [*check(turn)])}
    if not (found and turn.silenced):
        return found
    tools = [call.name for call in turn.calls]
    heard = {name: audible(name, cases, turn.silenced, tools) for name, cases in found.items()}
    return {name: cases for name, cases in heard.items() if cases}


def check_turn(turn: TurnRecord) -> list[Finding]:
    """The findings that need no other turn, and the recorded ones of users' rules. Worst first."""
    found = [RULES[name].finding(cases) for name, cases in cases_in(turn).items()]
    if turn.rules_checked:
        found += (Finding(*structs.astuple(own)) for own in turn.rules_checked.findings)
    return worst_first(found)


def check_across_turns(facts: Sequence[TurnFacts]) -> dict[str, list[Finding]]:
    """The findings of `ACROSS_TURNS` in one conversation, by turn ID. `facts` are oldest first."""
    found: dict[str, list[Finding]] = {}
    silencing = {turn.turn_id: turn for turn in facts if turn.silenced}
    for rule in (rule for rule in RULES.values() if rule.scope == "facts"):
        by_turn: dict[str, list[Case]] = {}
        for case in rule.check(facts):
            by_turn.setdefault(case.turn_id, []).append(case)
        for turn_id, cases in by_turn.items():
            if turn := silencing.get(turn_id):
                cases = audible(rule.name, cases, turn.silenced, [c.tool for c in turn.calls])
            if cases:
                found.setdefault(turn_id, []).append(rule.finding(cases))
    return found


def check_conversation(turns: Sequence[TurnRecord]) -> list[list[Finding]]:
    """All the findings of each turn of one conversation, given oldest first."""
    across = check_across_turns([facts_of(turn) for turn in turns])
    return [worst_first([*check_turn(turn), *across.get(turn.id, ())]) for turn in turns]


def without_earlier_counts(
    turns: Sequence[TurnRecord], findings: Sequence[Sequence[Finding]]
) -> list[list[Finding]]:
    """Each turn's findings, less those that a later turn repeats with a higher count.

    Every turn of a loop has the finding, so that a program can stop at any of them. A reader
    needs only the last. `turns` are those of one conversation, oldest first.
    """
    found = {(t.id, f.rule) for t, own in zip(turns, findings, strict=True) for f in own}
    repeated = [r for r in _COUNTING if sum(name == r.name for _, name in found) > 1]
    facts = [facts_of(turn) for turn in turns] if repeated else []
    earlier: set[tuple[str, str]] = set()
    for rule in repeated:
        cases = [case for case in rule.check(facts) if (case.turn_id, rule.name) in found]
        latest = {case.series: case.turn_id for case in cases}
        earlier |= {(id_, rule.name) for id_ in {c.turn_id for c in cases} - {*latest.values()}}
    return [
        [finding for finding in own if (turn.id, finding.rule) not in earlier]
        for turn, own in zip(turns, findings, strict=True)
    ]


def rank_of(finding: Finding) -> tuple[int, int]:
    """Lower is worse. Within a severity, a user's own rule comes before the built-in ones."""
    return SEVERITIES.index(finding.severity), _RANKS.get(finding.rule, -1)


def worst_first(findings: Iterable[Finding]) -> list[Finding]:
    return sorted(findings, key=rank_of)
