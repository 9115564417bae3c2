"""The table of turns. Its columns come and go with the width; the response ID always stays."""

import time
from collections import Counter
from collections.abc import Callable
from functools import lru_cache
from typing import Final, NamedTuple

from ...model.text import format_duration
from ...storage import TurnSummary
from ...storage.query.filters import as_datetime
from ..cells import Line, Text, cell, fit, joined, those_that_fit
from ..marks import finding_label, outcome_strip
from ..widgets import Rows
from .listing import GROUPED, Listing


def _time(turn: TurnSummary, width: int) -> Line:
    if turn.started_at is None:
        return [Text("unknown", "muted")]
    moment = as_datetime(turn.started_at)
    form = "%m-%d %H:%M:%S" if width >= 14 else "%m-%d %H:%M" if width >= 11 else "%H:%M:%S"
    return [Text(moment.strftime(form), "muted")]


def _response(turn: TurnSummary, width: int) -> Line:
    """Both ends of a long ID are kept, as some providers' IDs start alike."""
    name = turn.response_id or turn.turn_id
    if len(name) > width:
        name = f"{name[: width - 9]}…{name[-8:]}"
    return [Text(name, "" if turn.response_id else "muted")]


def _calls(turn: TurnSummary, width: int) -> Line:
    return outcome_strip([outcome or "pending" for outcome in turn.outcomes], width)


def _took(turn: TurnSummary) -> str | None:
    if turn.status == "running" and turn.started_at is not None:
        return f"{format_duration(max(time.time_ns() // 1000 - turn.started_at, 0))}+"
    return format_duration(turn.duration) if turn.duration else None


def _findings(turn: TurnSummary, width: int) -> Line:
    if not turn.findings:
        return [] if turn.status == "complete" else [Text(turn.status, "muted italic")]
    worst, *others = map(finding_label, turn.findings)
    if sum(len(label.text) + 2 for label in (worst, *others)) - 2 <= width:
        return joined([[worst], *([label] for label in others)], "  ")
    more = [Text(f"+{len(others)}", "muted")]
    return those_that_fit([[worst], more], width, " ") or [worst]


def tools_of(turn: TurnSummary) -> str:
    uses = Counter(turn.tools).most_common(20)
    return ", ".join(tool if n == 1 else f"{tool} ×{n}" for tool, n in uses)  # noqa: RUF001


class _Column(NamedTuple):
    title: str
    width: int
    priority: int
    """When not all columns fit, those with the highest numbers are left out."""
    draw: Callable[[TurnSummary, int], Line]
    right: bool = False


def _plain(value: Callable[[TurnSummary], str | None]) -> Callable[[TurnSummary, int], Line]:
    return lambda turn, _: [Text(value(turn) or "", "muted")]


_COLUMNS: Final = [
    _Column("Conversation", 18, 8, _plain(lambda turn: turn.conversation)),
    _Column("Time UTC", 8, 4, _time),
    _Column("Response ID", 28, 1, _response),
    _Column("Model", 16, 6, _plain(lambda turn: turn.model)),
    _Column("Policy", 9, 7, _plain(lambda turn: turn.policy or "observed")),
    _Column("Calls", 5, 2, _calls),
    _Column("Took", 8, 5, _plain(_took), True),
    _Column("Findings", 21, 3, _findings),
    _Column("Tools", 16, 9, _plain(tools_of)),
]
_BY_PRIORITY: Final = [column.title for column in sorted(_COLUMNS, key=lambda c: c.priority)]
_GROWTH: Final = (
    ("Findings", 3),
    ("Calls", 3),
    ("Tools", 28),
    ("Model", 10),
    ("Calls", 8),
    ("Findings", 19),
    ("Response ID", 10),
)
"""Which columns get the spare width, in order, and how many cells each time."""


@lru_cache(maxsize=8)
def _layout(width: int, grouped: bool, dated: bool) -> tuple[list[_Column], Text]:
    """The columns that fit, and the gap between them."""
    gap = 1 if width < 110 and (dated or grouped) else 2
    widths: dict[str, int] = {}
    spare = width + gap
    least = {column.title: column.width for column in _COLUMNS}
    if dated:
        least["Time UTC"] = 14 if gap == 2 else 11
    for title in dict.fromkeys((_BY_PRIORITY[0], *["Conversation"] * grouped, *_BY_PRIORITY)):
        if widths and least[title] + gap > spare:
            break
        widths[title] = least[title]
        spare -= least[title] + gap
    for title, most in (*_GROWTH, ("Tools", width), ("Findings", width)):
        if title in widths and spare > 0:
            widths[title] += min(most, spare)
            spare -= min(most, spare)
    columns = [c._replace(width=widths[c.title]) for c in _COLUMNS if c.title in widths]
    if not grouped:
        columns.sort(key=lambda column: ("Conversation", "Tools").count(column.title))
    return columns, Text(" " * gap)


class TurnTable(Rows):
    def __init__(self, moved: Callable[[], object], scrolled: Callable[[], object]) -> None:
        super().__init__(self._turn_row, self._titles, name="turns", moved=moved)
        self.listing, self._scrolled = Listing(), scrolled

    @property
    def selected(self) -> TurnSummary | None:
        return self.listing.at(self.cursor)

    def watch_scroll_y(self, old_value: float, new_value: float) -> None:
        super().watch_scroll_y(old_value, new_value)
        self.call_later(self._scrolled)

    def _titles(self, width: int) -> Line:
        columns, gap = _layout(width, self.listing.order == GROUPED, self.listing.dated)
        titles = (cell(c.title, c.width, "muted bold", right=c.right) for c in columns)
        return joined(titles, gap.text)

    def _turn_row(self, index: int, width: int) -> Line:
        if (turn := self.listing.at(index)) is None:
            return [Text("…", "faint")]
        grouped = self.listing.order == GROUPED
        columns, gap = _layout(width, grouped, self.listing.dated)
        cells = [column.draw(turn, column.width) for column in columns]
        if grouped and columns[0].title == "Conversation":
            cells[0] = self._bracket(index, turn)
        fitted = (fit(line, c.width, right=c.right) for line, c in zip(cells, columns, strict=True))
        return joined(fitted, gap.text)

    def _bracket(self, index: int, turn: TurnSummary) -> Line:
        if turn.conversation is None:
            return [Text("  none", "muted italic")]
        neighbours = (self.listing.at(index - 1), self.listing.at(index + 1))
        above, below = (bool(n and n.conversation == turn.conversation) for n in neighbours)
        if above:
            return [Text("│" if below else "╰", "accent")]
        return [Text(f"{'╭' if below else '╶'} {turn.conversation}", "accent")]
