"""Small pure rules over a turn or a conversation. A healthy turn breaks none."""

from ..events import Severity
from .checking import (
    ACROSS_TURNS,
    RULES,
    cases_in,
    check_across_turns,
    check_conversation,
    check_turn,
    rank_of,
    without_earlier_counts,
    worst_first,
)
from .definition import SEVERITIES, Case, Finding, Rule, rule
from .facts import TurnFacts, facts_of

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
    "rank_of",
    "rule",
    "without_earlier_counts",
    "worst_first",
]
