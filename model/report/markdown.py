"""A turn or a conversation as Markdown, ready to paste into a post-mortem."""

import re
from collections.abc import Iterable, Sequence
from typing import Any, Final

from ..conversation import Conversation
from ..text import format_duration, printable
from ..turn import TurnRecord
from ..wording import Names, listing, short_id, shorten, unknown_modes_note
from .conversation_verdict import conversation_particulars, conversation_verdict
from .critical_path import describe_path
from .narration import narrate, timeline_events
from .story import Broke, Called, Entry, Found, Said, story_of
from .verdict import Verdict, particulars, took

# An underscore inside a word is plain text already, and tool names are full of them.
_MARKUP: Final = re.compile(r"[\\`*\[\]<>|~&$@]|(?<![^\W_])_|_(?![^\W_])")


def markdown_report(turn: TurnRecord, verdict: Verdict, commands: Sequence[str] = ()) -> str:
    """`commands` are for the reader to paste."""
    names = Names(turn)
    writes = [(write.effect_words, write.name, write.note) for write in verdict.writes]
    findings = [(found.rule, found.severity, found.message) for found in verdict.findings]
    sub_turns = [
        (names[sub.position], sub.turn_id, listing(sub.findings) or "none")
        for sub in verdict.sub_turns
    ]
    calls = [
        (
            str(call.position),
            call.name,
            call.tags.mode or "unknown",
            call.status,
            took(call, verdict.running_for),
            shorten(call.arguments or "", 200),
        )
        for call in turn.calls
    ]
    timeline = [
        ("" if event.at is None else format_duration(event.at), narrate(event, turn, names))
        for event in timeline_events(turn)
    ]
    sections = {
        "Writes": _table(("Effect", "Call", "How it ended"), writes),
        "Findings": _table(("Rule", "Severity", "Evidence"), findings),
        "Sub-agents": _table(("Call", "Turn", "Findings"), sub_turns),
        "Fix to try": _plain(verdict.fix or ""),
        "Calls": _table(("#", "Tool", "Mode", "Outcome", "Took", "Arguments"), calls),
        "Timeline": _table(("At", "Event"), timeline),
        "Critical path": verdict.critical_path
        and f"Through {_plain(describe_path(verdict.critical_path, names))}.",
    }
    return _document(verdict.headline, particulars(turn, verdict), sections, commands)


def conversation_markdown(
    conversation: Conversation, commands: Sequence[str] = (), *, full: bool = False
) -> str:
    """Long messages are cut short unless `full` is set."""
    story = story_of(conversation)
    verdict = conversation_verdict(conversation, story)
    writes = [
        (write.effect_words, write.label, write.result, short_id(write.turn_id))
        for write in verdict.writes
    ]
    findings = [
        (each.finding.rule, each.finding.severity, each.finding.message, short_id(each.turn_id))
        for each in verdict.findings
    ]
    ledger = _table(("Effect", "Call", "Result", "Turn"), writes)
    if verdict.unknown_modes:
        ledger += f"\n\n{unknown_modes_note(verdict.unknown_modes)}"
    sections = {
        "Writes": ledger.lstrip(),
        "Findings": _table(("Rule", "Severity", "Evidence", "Turn"), findings),
        "Fix to try": _plain(verdict.fix or ""),
        "Story": "\n".join(f"{'  ' * e.depth}- {_story_item(e, full)}" for e in story),
    }
    return _document(verdict.headline, conversation_particulars(conversation), sections, commands)


def _story_item(entry: Entry, full: bool) -> str:
    match entry:
        case Said(role=role, text=text):
            width = len(text) + 1 if full else 200 if role == "system" else 1000
            return f"**{role.capitalize()}:** {_plain(shorten(text, width))}"
        case Called():
            result = entry.result and f": {_plain(entry.result)}"
            return f"Call {_plain(entry.label)} → **{entry.status}**{result}"
        case Found(finding=finding):
            name = f"Finding {_plain(finding.rule)} ({finding.severity})"
            return f"**{name}:** {_plain(finding.message)}"
        case Broke():
            return f"**The response broke:** {_plain(entry.error)}"


def _document(
    headline: str, facts: dict[str, str], sections: dict[str, Any], commands: Sequence[str]
) -> str:
    sections["Reproduce"] = "\n".join(f"    {printable(command)}" for command in commands)
    listed = (f"- {label.capitalize()}: {_plain(fact)}" for label, fact in facts.items())
    parts = [f"## {_plain(headline)}", "\n".join(listed)]
    parts += [f"### {title}\n\n{body}" for title, body in sections.items() if body]
    return "\n\n".join(parts) + "\n"


def _table(header: Sequence[str], rows: Sequence[Iterable[str]]) -> str:
    lines = [header, ["---"] * len(header), *(map(_plain, row) for row in rows)]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines) if rows else ""


def _plain(text: str) -> str:
    return _MARKUP.sub(r"\\\g<0>", printable(text))
