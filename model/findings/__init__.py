"""Small pure rules over a turn or a conversation. A healthy turn breaks none."""

from .checking import (
    ACROSS_TURNS,
    RULES,
    cases_in,
    check_across_turns,
    check_conversation,
    check_turn,
    worst_first,
)
from .facts import TurnFacts, facts_of
from .rule import SEVERITIES, Case, Finding, Rule, Severity

__all__ = [
    "ACROSS_TURNS",
    "RULES",
    "SEVERITIES",
    "Case",
    "Finding",
    "Rule",
    "Severity",
    "TurnFacts",
    "cases_in",
    "check_across_turns",
    "check_conversation",
    "check_turn",
    "facts_of",
    "worst_first",
]
