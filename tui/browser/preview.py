"""What stands around the table: the selected turn's preview, and advice for an empty store."""

import time
from pathlib import Path
from typing import Final, NamedTuple, Self

from ...model import TurnRecord
from ...model.report.verdict import Verdict, stored_verdict
from ...storage import Store, TurnSummary
from ..cells import Line, Span, heading, joined, wrap
from ..timeline import Lane, lanes_of
from ..verdict import verdict_lines
from .table import tools_of

MOST_CALLS: Final = 100
"""A turn with more calls is not read just because the cursor passes over it."""

_WAYS_IN: Final = {
    "Record your agent's tool calls": [
        "from turnscope.tracer import Executor",
        "",
        "with Executor([find_seats, charge_card]) as executor:",
        "    turn = await executor.run(response)",
    ],
    "Import traces, histories or a colleague's bundle": ["turnscope import FILE"],
    "Or look around the sample agents' turns": ["turnscope demo"],
}


class Preview(NamedTuple):
    record: TurnRecord
    verdict: Verdict
    lanes: list[Lane]

    @classmethod
    def load(cls, store: Store, turn_id: str) -> Self:
        record, now = store.load(turn_id), time.time_ns() // 1000
        verdict = stored_verdict(store, record, now)
        return cls(record, verdict, lanes_of(record, verdict.findings, now=now))


def preview_lines(
    turn: TurnSummary, preview: Preview | None, width: int, height: int
) -> list[Line]:
    facts = (turn.model, turn.policy or "observed", turn.conversation, tools_of(turn))
    about = [Span("  "), *joined([Span(fact, "muted")] for fact in facts if fact)]
    if preview:
        verdict = verdict_lines(preview.record, preview.verdict, width, 1)
    else:
        large = len(turn.tools) > MOST_CALLS
        verdict = [[Span(f"  {len(turn.tools):,} calls; enter opens the turn" if large else "")]]
    return [*verdict[: height - 1], about]


def empty_lines(folder: Path, width: int) -> list[Line]:
    where = f"None are recorded in {folder} yet. They will show here as soon as they are."
    lines = [[Span("No turns", "bold")], *wrap([Span(where, "muted")], width)]
    for title, code in _WAYS_IN.items():
        lines += [[], heading(title), *([Span(f"  {line}", "accent")] for line in code)]
    return lines
