"""A report on a terminal: headings, paragraphs, rows and commands. All text is shown as text."""

from collections.abc import Callable, Iterable, Sequence
from typing import Final, NamedTuple, TypeVar

from rich.console import RenderableType
from rich.padding import Padding
from rich.segment import Segment, Segments
from rich.table import Column, Table
from rich.text import Text

from ...model.text import printable
from ..output import console

T = TypeVar("T")

_MOST_ROWS: Final = 60
_NARROWEST: Final = 12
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
    """Long lists lose their middle unless the page is `full`."""

    def __init__(self, *, full: bool = False) -> None:
        self._console = console()
        self.full = full
        self.width = self._console.width

    def headline(self, text: str, meaning: str | None = None) -> None:
        self._print(Text(printable(text), f"bold {_COLOURS.get(meaning or '', '')}"))

    def heading(self, text: str) -> None:
        self._console.line()
        self._print(Text(printable(text), "bold"))

    def say(self, text: Cell, indent: int = 2) -> None:
        self._print(_text(text), indent)

    def command(self, line: str, indent: int = 2) -> None:
        """Never wrapped, so that it can be pasted."""
        self._console.print(Text(" " * indent + printable(line), "cyan"), soft_wrap=True)

    def rows(
        self,
        rows: Iterable[Sequence[Cell]],
        layout: str,
        header: Sequence[str] = (),
        indent: int = 2,
    ) -> None:
        """`layout` has a letter a column: aligned `l`eft or `r`ight, or `w`rapping to fit."""
        columns = [
            Column(
                Text(title, "dim"),
                justify="right" if kind == "r" else "left",
                no_wrap=kind != "w",
                overflow="fold" if kind == "w" else "ellipsis",
            )
            for kind, title in zip(layout, header or [""] * len(layout), strict=True)
        ]
        table = Table(*columns, box=None, show_header=bool(header), pad_edge=False)
        widths = [max(map(len, title.split("\n"))) for title in header or [""] * len(layout)]
        for row in rows:
            cells = [*map(_text, row)]
            table.add_row(*cells)
            widths[: len(cells)] = map(max, widths, (cell.cell_len for cell in cells))
        # Where a table cannot fit, Rich drops whole columns; better to let the terminal wrap it.
        least = (
            min(w, _NARROWEST) if kind == "w" else w for kind, w in zip(layout, widths, strict=True)
        )
        self._print(table, indent, sum(least) + 2 * (len(layout) - 1) + indent)

    def listed(
        self,
        items: Sequence[T],
        row_of: Callable[[T], Sequence[Cell]],
        layout: str,
        header: Sequence[str] = (),
    ) -> None:
        hidden = 0 if self.full else max(len(items) - _MOST_ROWS, 0)
        rows = [row_of(item) for item in items[: _MOST_ROWS // 2 if hidden else None]]
        if hidden:
            rows += [["…"], *map(row_of, items[-_MOST_ROWS // 2 :])]
        self.rows(rows, layout, header)
        if hidden:
            self.say(dim(f"{hidden:,} rows are left out of the middle; --full shows them."))

    def _print(self, content: RenderableType, indent: int = 0, least_width: int = 0) -> None:
        """Without the spaces that Rich pads lines with, which get in the way once pasted."""
        segments: list[Segment] = []
        options = self._console.options.update_width(max(self.width, least_width))
        padded = Padding(content, (0, 0, 0, indent))
        for line in self._console.render_lines(padded, options, pad=False):
            while line and not line[-1].text.strip():
                line.pop()
            if line:
                line[-1] = Segment(line[-1].text.rstrip(), line[-1].style)
            segments += [*line, Segment.line()]
        self._console.print(Segments(segments), end="", crop=False)


def _text(cell: Cell) -> Text:
    text, style = cell if isinstance(cell, Styled) else (cell, "")
    return Text(printable(text), style)
