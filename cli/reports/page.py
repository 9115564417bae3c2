"""A report on a terminal: headings, paragraphs, rows and commands. All text is shown as text."""

import textwrap
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from itertools import groupby, zip_longest
from typing import TYPE_CHECKING, Final, NamedTuple, TypeVar

from rich.cells import cell_len, chop_cells

from ...model.text import printable
from ..output import console

if TYPE_CHECKING:
    from rich.console import Console

T = TypeVar("T")

_MOST_ROWS: Final = 60
_NARROWEST: Final = 18
_GAP: Final = 2
_COLOURS: Final = {
    "ok": "green",
    "done": "green",
    "error": "red",
    "timeout": "red",
    "lost": "red",
    "unknown": "red",
    "warning": "yellow",
    "cancelled": "yellow",
    "skipped": "yellow",
    "info": "dim",
}


class Styled(NamedTuple):
    text: str
    style: str


Cell = str | Styled


def coloured(text: str, meaning: str | None = None) -> Styled:
    """In the colour of an outcome, an effect or a severity: by default, the text's own."""
    return Styled(text, _COLOURS.get(meaning or text, ""))


def dim(text: str) -> Styled:
    return Styled(text, "dim")


class Page:
    """Long lists lose their middle unless the page is `full`.

    Rows are laid out here because Rich's tables take a second for each few thousand rows, and drop
    whole columns that do not fit.
    """

    def __init__(self, *, full: bool = False) -> None:
        self.full = full

    @cached_property
    def _console(self) -> "Console":
        return console()

    @cached_property
    def width(self) -> int:
        return self._console.width

    def headline(self, text: str, meaning: str | None = None) -> None:
        self.say(Styled(text, f"bold {_COLOURS.get(meaning or '', '')}"), 0)

    def heading(self, text: str) -> None:
        self.say("")
        self.say(Styled(text, "bold"), 0)

    def say(self, text: Cell, indent: int = 2) -> None:
        self.rows([[text]], "w", indent=indent)

    def command(self, line: str, indent: int = 2) -> None:
        """Never wrapped, so that it can be pasted."""
        self.rows([[Styled(line, "cyan")]], "l", indent=indent)

    def rows(
        self,
        rows: Iterable[Sequence[Cell]],
        layout: str,
        header: Sequence[str] = (),
        indent: int = 2,
    ) -> None:
        """`layout` has a letter a column: aligned `l`eft or `r`ight, or `w`rapping to fit."""
        from rich.segment import Segment, Segments  # here, so that `--json` starts sooner
        from rich.style import Style

        titles = zip_longest(*(reversed(title.split("\n")) for title in header), fillvalue="")
        table = [[dim(title) for title in line] for line in reversed([*titles])]
        table += ([*map(_printable, row)] for row in rows)
        widths = _widths(table, layout, self.width - indent)
        segments: list[Segment] = []
        for row in table:
            wrapped = [_wrap(cell.text, width) for cell, width in zip(row, widths, strict=False)]
            for line in zip_longest(*wrapped, fillvalue=""):
                gap = indent
                for text, cell, kind, width in zip(line, row, layout, widths, strict=False):
                    spare = width - cell_len(text)
                    if text:
                        before, gap = (gap + spare, 0) if kind == "r" else (gap, spare)
                        segments += (Segment(" " * before), Segment(text, Style.parse(cell.style)))
                    gap += _GAP if text else width + _GAP
                segments.append(Segment.line())
        self._console.print(Segments(segments), end="", crop=False)

    def listed(
        self,
        items: Sequence[T],
        row_of: Callable[[T], Sequence[Cell]],
        layout: str,
        header: Sequence[str] = (),
        focus: int | None = None,
    ) -> None:
        """`focus` is the index of an item that must be shown, with those around it."""
        size, half = len(items), _MOST_ROWS // 2
        shown = range(size) if self.full else {*range(half), *range(size - half, size)}
        near = range(0) if focus is None else range(focus - half // 2, focus + half // 4)
        rows: list[Sequence[Cell]] = []
        hidden = 0
        for is_shown, run in groupby(range(size), lambda at: at in shown or at in near):
            if is_shown:
                rows += (row_of(items[at]) for at in run)
            else:
                rows.append(["…"])
                hidden += len([*run])
        self.rows(rows, layout, header)
        if hidden:
            self.say(dim(f"{hidden:,} rows are left out of the middle; --full shows them."))


def _printable(cell: Cell) -> Styled:
    text, style = cell if isinstance(cell, Styled) else (cell, "")
    return Styled(printable(text), style)


def _widths(table: list[list[Styled]], layout: str, room: int) -> list[int]:
    """Wrapping columns share what the others leave, the narrowest taking its share first."""
    widths = [
        max((cell_len(row[at].text) for row in table if at < len(row)), default=0)
        for at in range(len(layout))
    ]
    wrapping = sorted((at for at, kind in enumerate(layout) if kind == "w"), key=widths.__getitem__)
    room -= _GAP * (len(layout) - 1) + sum(widths) - sum(widths[at] for at in wrapping)
    for served, at in enumerate(wrapping):
        widths[at] = min(widths[at], max(room // (len(wrapping) - served), _NARROWEST))
        room -= widths[at]
    return widths


def _wrap(text: str, width: int) -> list[str]:
    if cell_len(text) <= width:
        return [text]
    lines = textwrap.wrap(text, width, break_on_hyphens=False)
    return lines if text.isascii() else [part for line in lines for part in chop_cells(line, width)]
