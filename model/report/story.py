"""A conversation as a list of plain entries, which the CLI, the TUI and every export render.

Every string may hold recorded text: pass it to `printable` on its way to a terminal.
"""

from msgspec import Struct

from ..conversation import Conversation
from ..effects import effect_in_words, effect_of
from ..events import Effect
from ..findings import Finding
from ..labels import call_label, gist
from ..messages import Message, Role
from ..tags import Mode
from ..turn import CallRecord, TurnRecord
from ..wording import Names, shorten
from .narration import ending


class _Entry(Struct, frozen=True, tag_field="kind", gc=False):
    turn_id: str
    depth: int
    """How many sub-agents deep it is."""


class Said(_Entry, frozen=True, tag="message"):
    role: Role
    text: str


class Called(_Entry, frozen=True, tag="call"):
    position: int
    tool: str
    label: str
    """The tool's name and its most telling argument."""
    mode: Mode | None
    status: str
    """Its outcome, or `running` or `waiting`."""
    result: str
    """One line: what it returned, or why it did not succeed."""
    effect: Effect | None
    """Given for a write."""
    effect_words: str
    """Such as `happened`; empty unless the call is a write."""
    duration: int | None


class Found(_Entry, frozen=True, tag="finding"):
    finding: Finding


class Broke(_Entry, frozen=True, tag="broken_response"):
    error: str


Entry = Said | Called | Found | Broke


def story_of(conversation: Conversation) -> list[Entry]:
    """A turn's findings follow its calls, and a sub-agent's entries the call that started it."""
    story: list[Entry] = []
    names: dict[str, Names] = {}
    for turn, what, under in conversation.steps:
        depth = len(under)
        if isinstance(what, Message):
            story.append(Said(turn.id, depth, what.role, what.text))
        elif what is not None:
            story.append(_called(turn, what, depth, names.setdefault(turn.id, Names(turn))))
        else:
            if turn.error:
                story.append(Broke(turn.id, depth, shorten(turn.error, 200)))
            findings = conversation.findings_to_tell[turn.id]
            story += (Found(turn.id, depth, each) for each in findings)
    return story


def _called(turn: TurnRecord, call: CallRecord, depth: int, names: Names) -> Called:
    return Called(
        turn.id,
        depth,
        call.position,
        call.name,
        call_label(call.name, call.arguments),
        call.tags.mode,
        call.status,
        result_line(call, names),
        effect_of(turn, call) if call.tags.writes else None,
        effect_in_words(turn, call) if call.tags.writes else "",
        call.duration,
    )


def result_line(call: CallRecord, names: Names) -> str:
    """What the call returned or why it did not succeed, in a line."""
    if call.outcome == "ok":
        line = gist(call.output or "")
        return f"(the stored result; it did not run again) {line}".rstrip() if call.reused else line
    if call.outcome == "error" and (said := call.error or call.output):
        inferred = call.finish and call.finish.evidence == "inferred"
        return f"{gist(said, failed=True)}{' (read from its text)' if inferred else ''}"
    return ending(call, names)
