"""Small pure rules over a turn or a conversation. A healthy turn breaks none."""

from .conversation import (
    Deferred,
    Write,
    check_conversation,
    deferred_calls,
    never_reemitted,
    repeated_write,
    successful_writes,
)
from .explain import check_turn
from .rules import RULES, Finding, Rule, Severity, worst_first

__all__ = [
    "RULES",
    "Deferred",
    "Finding",
    "Rule",
    "Severity",
    "Write",
    "check_conversation",
    "check_turn",
    "deferred_calls",
    "never_reemitted",
    "repeated_write",
    "successful_writes",
    "worst_first",
]
