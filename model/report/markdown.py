"""A turn's verdict as Markdown, ready to paste into a post-mortem."""

import re
from collections.abc import Iterable, Sequence
from typing import Final

from ..text import format_duration, printable
from ..turn import TurnRecord
from ..wording import Names, listing, shorten
from .critical_path import describe_path
from .narration import narrate, timeline_events
from .verdict import EFFECTS, Verdict, particulars, took

# An underscore inside a word is plain text already, and tool names are full of them.
_MARKUP: Final = re.compile(r"[\\`*\[\]<>|~&$@]|(?<![^\W_])_|_(?![^\W_])")


def markdown_report(turn: TurnRecord, verdict: Verdict, commands: Sequence[str] = ()) -> str:
    """`commands` are for the reader to paste."""
    names = Names(turn)
    facts = [
        f"- {label.capitalize()}: {_plain(fact)}"
        for label, fact in particulars(turn, verdict).items()
    ]
    writes = [(EFFECTS[write.effect], write.name, write.note) for write in verdict.writes]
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
        "Reproduce": "\n".join(f"    {printable(command)}" for command in commands),
    }
    parts = [f"## {_plain(verdict.headline)}", "\n".join(facts)]
    parts += [f"### {title}\n\n{body}" for title, body in sections.items() if body]
    return "\n\n".join(parts) + "\n"


def _table(header: Sequence[str], rows: Sequence[Iterable[str]]) -> str:
    lines = [header, ["---"] * len(header), *(map(_plain, row) for row in rows)]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines) if rows else ""


def _plain(text: str) -> str:
    return _MARKUP.sub(r"\\\g<0>", printable(text))
