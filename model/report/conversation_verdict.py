"""What an engineer needs to know first about a conversation."""

from collections import Counter
from collections.abc import Sequence

from msgspec import Struct

from ..conversation import Conversation
from ..findings import Severity, rank_of
from ..wording import count, format_time
from .story import Broke, Called, Entry, Found, story_of


class ConversationVerdict(Struct, frozen=True):
    headline: str
    severity: Severity | None
    """Of the finding in the headline; `None` if the headline only says how things went."""
    fix: str | None
    worst: Found | None
    """The finding in the headline."""
    findings: list[Found]
    """The worst first, and otherwise the earliest."""
    writes: list[Called]
    """The ledger."""
    unknown_modes: int
    """How many calls may be writes, for all that an imported trace says."""


def conversation_verdict(
    conversation: Conversation, story: Sequence[Entry] | None = None
) -> ConversationVerdict:
    """Pass the conversation's `story` if it is at hand, to save making it again."""
    story = story_of(conversation) if story is None else story
    calls = [entry for entry in story if isinstance(entry, Called)]
    found = sorted((e for e in story if isinstance(e, Found)), key=lambda e: rank_of(e.finding))
    worst = found[0] if found and found[0].finding.severity != "info" else None
    ledger = {(write.turn.id, write.record.position) for write in conversation.writes}
    return ConversationVerdict(
        headline=worst.finding.message if worst else _how_it_went(story, calls),
        severity=worst.finding.severity if worst else None,
        fix=worst.finding.fix or None if worst else None,
        worst=worst,
        findings=found,
        writes=[call for call in calls if (call.turn_id, call.position) in ledger],
        unknown_modes=sum(call.mode is None for call in calls),
    )


def ledger_totals(writes: Sequence[Called]) -> str:
    """Such as `2 happened, 1 unknown`."""
    totals = Counter(write.effect_words for write in writes)
    return ", ".join(f"{number:,} {words}" for words, number in totals.most_common())


def conversation_particulars(conversation: Conversation) -> dict[str, str]:
    """The facts that identify a conversation, by label. Those not known are left out."""
    turns, usage = conversation.all_turns, conversation.usage
    started = conversation.started_at
    tokens = {"in": usage.input_tokens, "cached": usage.cached_tokens, "out": usage.output_tokens}
    facts = {
        "conversation": conversation.id,
        "asked": conversation.title,
        "started": None if started is None else format_time(started),
        "length": f"{count(len(turns), 'turn')}, {count(sum(len(t.calls) for t in turns), 'call')}",
        "model": ", ".join(conversation.models),
        "tokens": ", ".join(f"{n:,} {kind}" for kind, n in tokens.items() if n is not None),
        "attributes": ", ".join(f"{key}={value}" for key, value in conversation.attributes.items()),
    }
    return {label: value for label, value in facts.items() if value}


def _how_it_went(story: Sequence[Entry], calls: list[Called]) -> str:
    # "No rule was broken" is all that is known: the agent may still have done the wrong thing.
    statuses = Counter(call.status for call in calls)
    endings = ", ".join(f"{number:,} {status}" for status, number in statuses.most_common())
    went = f"{count(len(calls), 'call')} ({endings})" if calls else "no tool calls"
    if broken := sum(isinstance(entry, Broke) for entry in story):
        went += f"; {count(broken, 'response')} broke"
    return f"No rule found a fault: {went}"
