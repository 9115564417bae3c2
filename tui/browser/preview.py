"""The selected row's preview under the table, and the advice that an empty store shows."""

from typing import Final

from ...model.wording import count
from ...storage import TurnFilter, TurnSummary
from ..cells import Line, Text, heading, joined, wrap
from ..conversation.story import StoryLayout
from ..loaded import LoadedConversation, LoadedTurn, Subject
from ..session import Session
from ..verdict import conversation_lines, verdict_lines
from .listing import Summary

_MOST_CALLS: Final = 100
_MOST_TURNS: Final = 200

_WAYS_TO_START: Final = {
    "Record your agent's tool calls": [
        "from turnscope.tracer import Executor",
        "with Executor([find_seats, charge_card]) as executor:",
        "    turn = await executor.run(response, history=history)",
    ],
    "Receive OpenTelemetry spans from an agent in any language": ["turnscope --listen"],
    "Import traces, histories or a colleague's bundle": ["turnscope import FILE"],
    "Or look around the sample agents": ["turnscope demo"],
}


def is_small(row: Summary) -> bool:
    """Whether to read it just because the cursor passes over it."""
    if isinstance(row, TurnSummary):
        return len(row.tools) <= _MOST_CALLS
    return row.turn_count <= _MOST_TURNS and row.call_count <= 10 * _MOST_CALLS


def preview_lines(row: Summary, preview: Subject | None, width: int, height: int) -> list[Line]:
    """The verdict, once that is loaded, above the facts that the table has no room for."""
    if isinstance(row, TurnSummary):
        facts = (row.response_id or row.turn_id, row.model, row.policy, row.conversation)
        calls = len(row.tools)
    else:
        facts = (row.conversation_id, count(row.turn_count, "turn"), row.title)
        calls = row.call_count
    if isinstance(preview, LoadedTurn):
        verdict = verdict_lines(preview.record, preview.verdict, width, 1)
    elif preview:
        verdict = conversation_lines(preview, width, 1, writes=True)
    else:
        verdict = [] if is_small(row) else [[Text(f"  {calls:,} calls; enter opens it")]]
    about = [Text("  "), *joined([Text(fact, "muted")] for fact in facts if fact)]
    return [about, *verdict[: height - 1]]


def story_preview(
    loaded: LoadedConversation, wanted: TurnFilter, width: int, height: int
) -> list[Line]:
    """The part of the story that opening it would show."""
    layout, focus = StoryLayout(loaded), loaded.entry_to_start_on(wanted)
    near = range(max(focus - height, 0), min(focus + height, len(loaded.story)))
    blocks = [[line for line in layout.lines(entry, width) if line] for entry in near]
    lines = [line for block in blocks for line in block]
    above = sum(map(len, blocks[: focus - near.start]))
    top = max(min(above - height // 2, len(lines) - height), 0)
    return lines[top : top + height]


def empty_lines(session: Session, width: int) -> list[Line]:
    if session.receiver:
        lines = [[Text("Waiting for spans", "bold")], []]
        for line in session.receiver.instructions().splitlines():
            lines += wrap([Text(line, "accent" if line.startswith(" ") else "")], width)
        return lines
    where = f"Nothing is recorded in {session.folder} yet. It will show here as soon as it is."
    lines = wrap([Text(where, "muted")], width)
    for title, code in _WAYS_TO_START.items():
        lines += [[], heading(title), *([Text(f"  {line}", "accent")] for line in code)]
    return lines
