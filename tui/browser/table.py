"""The table of conversations or turns. What was done comes first, and IDs where there is room."""

import time
from collections.abc import Callable
from functools import lru_cache
from typing import Any, Final, NamedTuple

from ...model.text import format_duration
from ...storage import TurnSummary
from ...storage.query.conversations import ConversationSummary
from ...storage.query.filters import as_datetime
from ..cells import Line, Text, cell, fit, joined, those_that_fit
from ..marks import EFFECTS, STATUSES, finding_label, outcome_strip
from ..widgets import Rows
from .listing import Kind, Listing, Summary, id_of

_GAP: Final = 2
_DATE_WIDTH: Final = len("01-31 ")


def _time(row: Summary, width: int) -> Line:
    at = row.started_at if isinstance(row, TurnSummary) else row.last_at
    if at is None:
        return [Text("-", "muted")]
    form = {5: "%H:%M", 8: "%H:%M:%S", 11: "%m-%d %H:%M"}.get(width, "%m-%d %H:%M:%S")
    return [Text(as_datetime(at).strftime(form), "muted")]


def _findings(row: Summary, width: int) -> Line:
    if not row.findings:
        status = row.status if isinstance(row, TurnSummary) else "running" * row.running
        return [] if status == "complete" else [Text(status, "muted italic")]
    worst = finding_label(row.findings[0], severity=row.severity)
    others = [*map(finding_label, row.findings[1:])]
    if sum(len(label.text) + 2 for label in (worst, *others)) - 2 <= width:
        return joined([[worst], *([label] for label in others)], "  ")
    more = [Text(f"+{len(others)}", "muted")] if others else []
    return those_that_fit([[worst], more], width, " ") or [worst]


def _identifier(row: Summary, width: int) -> Line:
    """Both ends of a long ID are kept, as some providers' IDs start alike."""
    name = (isinstance(row, TurnSummary) and row.response_id) or id_of(row)
    return [Text(f"{name[: width - 9]}…{name[-8:]}" if len(name) > width else name, "muted")]


def _asked(row: ConversationSummary, width: int) -> Line:
    """With no message on record, the first call says what the conversation was about."""
    about = Text(row.title) if row.title else Text(row.first_label or row.conversation_id, "italic")
    return [Text("↳ " if row.parent else "", "accent"), about]


def _writes(row: ConversationSummary, width: int) -> Line:
    totals = (row.writes_done, row.writes_unknown, row.writes_none)
    marks = zip(EFFECTS.values(), totals, strict=True)
    counted = joined(([mark.with_text(f"{mark.text}{n}")] for mark, n in marks if n), " ")
    if width < 20 or not counted:
        return counted
    return [*fit(counted, 9), Text(", ".join(row.write_labels), "muted")]


def _call_count(row: ConversationSummary, width: int) -> Line:
    failed = STATUSES["error"].with_text(f"✗{row.failed_calls:,} " if row.failed_calls else "")
    return [failed, Text(f"{row.call_count:>3,}", "muted")]


def _did(turn: TurnSummary, width: int) -> Line:
    if not turn.labels:
        return [Text(turn.text or "no calls", "muted italic")]
    more = len(turn.tools) - len(turn.labels)
    return joined([*([Text(x)] for x in turn.labels), [Text(f"+{more:,}", "muted")] * bool(more)])


def _outcomes(turn: TurnSummary, width: int) -> Line:
    return outcome_strip([outcome or "pending" for outcome in turn.outcomes], width)


def _took(turn: TurnSummary) -> str | None:
    if turn.status == "running" and turn.started_at is not None:
        return f"{format_duration(max(time.time_ns() // 1000 - turn.started_at, 0))}+"
    return format_duration(turn.duration) if turn.duration else None


class _Column(NamedTuple):
    title: str
    draw: Callable[[Any, int], Line]
    widths: tuple[int, int, int]
    """On a narrow, a medium and a wide screen. 0 leaves it out, and -1 takes what is left."""
    right: bool = False


def _plain(value: Callable[[TurnSummary], str | None]) -> Callable[[TurnSummary, int], Line]:
    return lambda turn, _: [Text(value(turn) or "", "muted")]


_COLUMNS: Final[dict[Kind, list[_Column]]] = {
    "conversation": [
        _Column("UTC", _time, (5, 5, 8)),
        _Column("Asked", _asked, (-1, -1, -1)),
        _Column("Calls", _call_count, (0, 7, 7), right=True),
        _Column("Writes", _writes, (8, 8, 32)),
        _Column("Findings", _findings, (21, 28, 28)),
        _Column("ID", _identifier, (0, 0, 17)),
    ],
    "turn": [
        _Column("UTC", _time, (5, 8, 8)),
        _Column("Did", _did, (-1, -1, -1)),
        _Column("Calls", _outcomes, (5, 8, 8)),
        _Column("Took", _plain(_took), (0, 8, 8), right=True),
        _Column("Findings", _findings, (21, 28, 28)),
        _Column("Policy", _plain(lambda turn: turn.policy or "observed"), (0, 0, 9)),
        _Column("ID", _identifier, (0, 0, 28)),
    ],
}


@lru_cache(maxsize=8)
def _layout(kind: Kind, width: int, dated: bool) -> list[tuple[_Column, int]]:
    size = (width >= 105) + (width >= 145)
    shown = [column for column in _COLUMNS[kind] if column.widths[size]]
    widths = [c.widths[size] + _DATE_WIDTH * (dated and c.draw is _time) for c in shown]
    left = width - 1 - sum(max(n, 0) for n in widths) - _GAP * (len(shown) - 1)
    return [(c, n if n > 0 else max(left, 16)) for c, n in zip(shown, widths, strict=True)]


class Table(Rows):
    def __init__(self, moved: Callable[[], object], scrolled: Callable[[], object]) -> None:
        super().__init__(self._summary_row, self._titles, name="list", moved=moved)
        self.listing, self._scrolled = Listing(), scrolled

    @property
    def selected(self) -> Summary | None:
        return self.listing.at(self.cursor)

    def watch_scroll_y(self, old_value: float, new_value: float) -> None:
        super().watch_scroll_y(old_value, new_value)
        self.call_later(self._scrolled)

    def _titles(self, width: int) -> Line:
        columns = _layout(self.listing.kind, width, self.listing.dated)
        return joined(
            (cell(c.title, n, "muted bold", right=c.right) for c, n in columns), " " * _GAP
        )

    def _summary_row(self, index: int, width: int) -> Line:
        if (row := self.listing.at(index)) is None:
            return [Text("…", "faint")]
        columns = _layout(self.listing.kind, width, self.listing.dated)
        return joined((fit(c.draw(row, n), n, right=c.right) for c, n in columns), " " * _GAP)
