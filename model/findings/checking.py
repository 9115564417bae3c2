"""The registry of built-in rules, and the functions that apply them."""

from collections.abc import Iterable, Sequence
from typing import Final

from ..turn import TurnRecord
from . import across_turns, protocol, scheduling, writes
from .facts import TurnFacts, facts_of
from .rule import SEVERITIES, Case, Finding, rules_in

_BUILT_IN: Final = rules_in(writes, across_turns, protocol, scheduling)

RULES: Final = {r.name: r for r in sorted(_BUILT_IN, key=lambda r: SEVERITIES.index(r.severity))}
"""By name, the most serious first."""
ACROSS_TURNS: Final = frozenset(name for name, rule in RULES.items() if rule.scope == "facts")

_TURN_CHECKS: Final = [(name, rule.check) for name, rule in RULES.items() if rule.scope == "turn"]
_RANKS: Final = {name: rank for rank, name in enumerate(RULES)}


def cases_in(turn: TurnRecord) -> dict[str, list[Case]]:
    """The cases of each rule that the turn breaks by itself."""
    return {name: cases for name, check in _TURN_CHECKS if (cases := [*check(turn)])}


def check_turn(turn: TurnRecord) -> list[Finding]:
    """The findings that need no other turn, the most serious first."""
    return [RULES[name].finding(cases) for name, cases in cases_in(turn).items()]


def check_across_turns(facts: Sequence[TurnFacts]) -> dict[str, list[Finding]]:
    """The findings of `ACROSS_TURNS` in one conversation, by turn ID. `facts` are oldest first."""
    found: dict[str, list[Finding]] = {}
    for rule in (rule for rule in RULES.values() if rule.scope == "facts"):
        by_turn: dict[str, list[Case]] = {}
        for case in rule.check(facts):
            by_turn.setdefault(case.turn_id, []).append(case)
        for turn_id, cases in by_turn.items():
            found.setdefault(turn_id, []).append(rule.finding(cases))
    return found


def check_conversation(turns: Sequence[TurnRecord]) -> list[list[Finding]]:
    """All the findings of each turn of one conversation, given oldest first."""
    across = check_across_turns([facts_of(turn) for turn in turns])
    return [worst_first([*check_turn(turn), *across.get(turn.id, ())]) for turn in turns]


def worst_first(findings: Iterable[Finding]) -> list[Finding]:
    return sorted(findings, key=lambda f: (SEVERITIES.index(f.severity), _RANKS.get(f.rule, -1)))
