"""The selected turn's preview under the table, and the advice that an empty store shows."""

from pathlib import Path
from typing import Final

from ...storage import TurnSummary
from ..cells import Line, Text, heading, joined, wrap
from ..loaded_turn import LoadedTurn
from ..verdict import verdict_lines
from .table import tools_of

MOST_CALLS: Final = 100
"""A turn with more calls is not read just because the cursor passes over it."""

_WAYS_TO_START: Final = {
    "Record your agent's tool calls": [
        "from turnscope.tracer import Executor",
        "",
        "with Executor([find_seats, charge_card]) as executor:",
        "    turn = await executor.run(response)",
    ],
    "Import traces, histories or a colleague's bundle": ["turnscope import FILE"],
    "Or look around the sample agents' turns": ["turnscope demo"],
}


def preview_lines(
    turn: TurnSummary, preview: LoadedTurn | None, width: int, height: int
) -> list[Line]:
    facts = (turn.model, turn.policy or "observed", turn.conversation, tools_of(turn))
    about = [Text("  "), *joined([Text(fact, "muted")] for fact in facts if fact)]
    if preview:
        verdict = verdict_lines(preview.record, preview.verdict, width, 1)
    else:
        large = len(turn.tools) > MOST_CALLS
        verdict = [[Text(f"  {len(turn.tools):,} calls; enter opens the turn" if large else "")]]
    return [*verdict[: height - 1], about]


def empty_lines(folder: Path, width: int) -> list[Line]:
    where = f"None are recorded in {folder} yet. They will show here as soon as they are."
    lines = [[Text("No turns", "bold")], *wrap([Text(where, "muted")], width)]
    for title, code in _WAYS_TO_START.items():
        lines += [[], heading(title), *([Text(f"  {line}", "accent")] for line in code)]
    return lines
