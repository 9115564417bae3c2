"""The rule table: what each finding means, how much it matters, and what to do about it."""

from collections.abc import Iterable
from typing import Final, Literal, NamedTuple, Self

from msgspec import Struct

Severity = Literal["error", "warning", "info"]


class Rule(NamedTuple):
    severity: Severity
    summary: str
    fix: str


# Most serious first: findings are listed in this order.
RULES: Final = {
    "write_after_failure": Rule(
        "error",
        "A write ran although a write before it in call order failed.",
        "Run writes one at a time and skip the rest when one fails, as the planned policy does.",
    ),
    "unknown_effect": Rule(
        "error",
        "A write ended in a way that does not say whether it happened.",
        "Check the system it writes to before any retry. Raise ToolError for failures that "
        "change nothing, and give the write an idempotency key.",
    ),
    "missing_result": Rule(
        "error",
        "A call has no result.",
        "Answer every call, with an error result if need be: providers refuse a history in "
        "which one is unanswered.",
    ),
    "orphan_result": Rule(
        "error",
        "A result answers no call.",
        "When the history is trimmed or summarised, keep or drop a call and its result together.",
    ),
    "duplicate_result": Rule(
        "error",
        "A call has more than one result.",
        "Append each result once; look for a retry or a resume that appends it again.",
    ),
    "misplaced_result": Rule(
        "error",
        "A result is not where the provider expects it.",
        "Put all of a turn's results straight after its calls, ahead of any text.",
    ),
    "overlapping_writes": Rule(
        "warning",
        "Writes ran at the same time without being declared safe to.",
        "Run writes one at a time, as the planned policy does. If they are independent, "
        "declare them concurrency_safe and say what each touches.",
    ),
    "read_during_write": Rule(
        "warning",
        "A read ran during a write, so it may have seen half of it.",
        "Keep reads and writes in the model's order, as the planned policy does.",
    ),
    "repeated_write": Rule(
        "warning",
        "The same write, with the same arguments, succeeded twice in a conversation.",
        "Give the write an idempotency key, and check that the model saw the first result.",
    ),
    "never_reemitted": Rule(
        "warning",
        "A deferred call was not sent again, though the conversation went on.",
        "Tell the model in its prompt to send deferred calls again, or make the exclusive tool "
        "a plain write so that nothing is deferred.",
    ),
    "truncated_call": Rule(
        "warning",
        "The response ended in the middle of a call.",
        "Raise the output token limit, or ask for smaller arguments.",
    ),
    "bad_call_id": Rule(
        "warning",
        "The provider sent an empty, placeholder or repeated call ID.",
        "Append turn.messages to the history, not the raw response: it has the replaced IDs.",
    ),
    "context_conflict": Rule(
        "warning",
        "Calls that ran at the same time changed the same context key.",
        "Give the tools a shared touches key and make them writes, or use separate keys.",
    ),
    "sibling_abort": Rule(
        "warning",
        "One call's failure stopped other calls.",
        "If the other calls do not depend on it, take aborts_siblings off the tool.",
    ),
    "result_order": Rule(
        "info",
        "Results went back in another order than the calls.",
        "Return results in call order, which keeps the prompt cache's prefix stable.",
    ),
    "slow_queue": Rule(
        "info",
        "A call waited behind others for over a second, and for longer than it ran.",
        "Mark tools that only read as reads, or raise the concurrency cap.",
    ),
}
_RANKS: Final = {rule: rank for rank, rule in enumerate(RULES)}


class Finding(Struct, frozen=True, gc=False):
    """What one rule found in one turn. A turn has at most one finding a rule."""

    rule: str
    severity: Severity
    positions: tuple[int, ...]
    """Every call involved, in call order."""
    message: str
    """Holds recorded text, such as tool names."""
    fix: str

    @classmethod
    def of(cls, rule: str, positions: Iterable[int], message: str, fix: str | None = None) -> Self:
        severity, _, usual_fix = RULES[rule]
        return cls(rule, severity, tuple(sorted(set(positions))), message, fix or usual_fix)


def worst_first(findings: Iterable[Finding]) -> list[Finding]:
    return sorted(findings, key=lambda finding: _RANKS.get(finding.rule, len(_RANKS)))
