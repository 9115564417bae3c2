"""`ls`: a line for each turn or conversation, which says what was done before it gives any ID."""

import os
import re
import shutil
import sys
from collections import Counter
from collections.abc import Sequence
from typing import Final

from rich.cells import cell_len, set_cell_size

from ...model.text import format_duration, printable
from ...model.wording import format_time, short_id, shorten
from ...storage import ConversationSummary, TurnSummary
from ..columns import print_columns

_WIDE: Final = 140
"""From this width on, and in a pipe, a list has all its columns."""
_NARROWEST: Final = 14
_RANDOM_ID: Final = re.compile(r"[0-9a-f]{32}|[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")
_CUT_TO_FIT: Final = ("CALLS", "ASKED", "RESULT", "FINDINGS")

Row = dict[str, str]


def print_turns(turns: Sequence[TurnSummary]) -> None:
    width = _width()
    _print([_turn_row(turn, wide=width >= _WIDE) for turn in turns], width)


def print_conversations(conversations: Sequence[ConversationSummary]) -> None:
    width = _width()
    _print([_conversation_row(each, wide=width >= _WIDE) for each in conversations], width)


def _turn_row(turn: TurnSummary, *, wide: bool) -> Row:
    outcomes = Counter(outcome or "pending" for outcome in turn.outcomes)
    ending = ", ".join(f"{n} {outcome}" for outcome, n in outcomes.items()) or "no calls"
    if turn.status != "complete":
        ending += f" ({turn.status})"
    more = len(turn.tools) - len(turn.labels)
    calls = [*(shorten(label, 60) for label in turn.labels), *([f"+{more}"] if more else [])]
    did = {
        **_started(turn.started_at, wide),
        "CALLS": ", ".join(calls) or (f'"{shorten(turn.text, 60)}"' if turn.text else ""),
    }
    if not wide:
        return {**did, "RESULT": _worst(turn.findings) or ending, "TURN": short_id(turn.turn_id)}
    return {
        **did,
        "OUTCOMES": ending,
        "FINDINGS": ", ".join(turn.findings),
        "TIME": "" if turn.duration is None else format_duration(turn.duration),
        "POLICY": turn.policy or "observed",
        "TURN": short_id(turn.turn_id),
        "RESPONSE": shorten(turn.response_id or "", 72),
    }


def _conversation_row(summary: ConversationSummary, *, wide: bool) -> Row:
    effects = {
        "ok": summary.writes_done,  # not "done": of some, a trace only says that they gave no error
        "not done": summary.writes_none,
        "unknown": summary.writes_unknown,
    }
    name = summary.conversation_id
    asked = {
        **_started(summary.started_at, wide),
        "ASKED": shorten(summary.title or summary.first_label or "", 80),
    }
    if not wide:
        return {
            **asked,
            "FINDINGS": _worst(summary.findings),
            "CONVERSATION": name[:13] if _RANDOM_ID.fullmatch(name) else name,
        }
    return {
        **asked,
        "TURNS": f"{summary.turn_count:,}",
        "WRITES": ", ".join(f"{n:,} {effect}" for effect, n in effects.items() if n),
        "FINDINGS": ", ".join(summary.findings),
        "CONVERSATION": name,
    }


def _started(started_at: int | None, wide: bool) -> Row:
    time = "" if started_at is None else format_time(started_at)
    return {"STARTED (UTC)": time[:19]} if wide else {"TIME (UTC)": time[5:16]}


def _worst(findings: Sequence[str]) -> str:
    return f"{findings[0]} +{len(findings) - 1}" if len(findings) > 1 else "".join(findings)


def _width() -> int:
    has_edge = sys.stdout.isatty() or "COLUMNS" in os.environ
    return shutil.get_terminal_size().columns if has_edge else sys.maxsize


def _print(rows: list[Row], room: int) -> None:
    """Empty columns are left out, and the widest texts are cut to fit. An ID is never cut."""
    columns = {
        title: [printable(row[title]) for row in rows]
        for title in rows[0]
        if any(row[title] for row in rows)
    }
    widths = {title: max(map(cell_len, (title, *cells))) for title, cells in columns.items()}
    cuttable = [title for title in _CUT_TO_FIT if title in columns]
    for _ in range(sum(widths.values()) + 2 * (len(widths) - 1) - room if cuttable else 0):
        widest = max(cuttable, key=widths.__getitem__)
        widths[widest] = max(widths[widest] - 1, min(widths[widest], _NARROWEST))
    cut = ([_cut(cell, widths[title]) for cell in cells] for title, cells in columns.items())
    print_columns([*columns], zip(*cut, strict=True))


def _cut(text: str, width: int) -> str:
    return text if cell_len(text) <= width else f"{set_cell_size(text, width - 1)}…"
