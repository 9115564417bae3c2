"""Lines of styled text, measured in terminal cells.

All that the app shows is made of spans, and a span spells out control characters and is never read
as markup. That is what keeps recorded text from driving the terminal or breaking a column.
"""

import re
from collections.abc import Iterable, Iterator
from typing import Final

from rich.cells import cell_len, chop_cells, set_cell_size

from ..model.text import printable

_LONGEST_SPAN: Final = 4000


class Span:
    __slots__ = ("action", "role", "text")

    def __init__(self, text: str, role: str = "", action: str = "") -> None:
        text = text[:_LONGEST_SPAN]
        self.text = text if text.isprintable() else printable(text)
        self.role = role
        self.action = action
        """What a click runs."""

    def saying(self, text: str) -> "Span":
        return Span(text, self.role, self.action)


Line = list[Span]


def width_of(line: Line) -> int:
    return sum(cell_len(span.text) for span in line)


def fit(line: Line, width: int, *, right: bool = False) -> Line:
    """The line padded, or cut with an ellipsis, to exactly `width` cells."""
    spare = width - width_of(line)
    if spare >= 0:
        return [Span(" " * spare), *line] if right else [*line, Span(" " * spare)]
    kept: Line = []
    for span in line if width > 0 else ():
        size = cell_len(span.text)
        if size >= width:
            return [*kept, span.saying(set_cell_size(span.text, width - 1) + "…")]
        kept.append(span)
        width -= size
    return kept


def cell(text: str, width: int, role: str = "", *, right: bool = False) -> Line:
    return fit([Span(text, role)], width, right=right)


def spread(left: Line, right: Line, width: int) -> Line:
    """`right` flush with the right edge; `left` gives way to it."""
    return [*fit(left, width - width_of(right) - 1), Span(" "), *right]


def joined(parts: Iterable[Line], separator: str = " · ") -> Line:
    line: Line = []
    for part in filter(None, parts):
        line += [Span(separator, "faint"), *part] if line else part
    return line


def those_that_fit(parts: Iterable[Line], width: int, separator: str = " · ") -> Line:
    """The parts joined, less the last ones if there is no room for them."""
    line: Line = []
    for part in parts:
        if width_of(longer := joined([line, part], separator)) > width:
            break
        line = longer
    return line


def row_starts(text: str, width: int) -> Iterator[int]:
    """Where each row starts when printable text is wrapped, between words if possible."""
    width = max(width, 4)
    next_row = re.compile(
        rf".{{0,{width}}}(?:\n|\Z)|.{{{width // 2},{width - 1}}} |.{{{width}}}"
    ).match
    start = 0
    while match := next_row(text, start):
        yield start
        row = match.group()
        if not row.isascii() and cell_len(row.rstrip("\n")) > width:
            row = chop_cells(row, width)[0] or row[0]
        start += len(row)
        if start >= len(text):
            return


def wrap(line: Line, width: int, lead: Line | None = None, *, most: int = 200) -> list[Line]:
    """The line in at most `most` rows, each indented as far as `lead`, which opens the first."""
    lead = lead or []
    indent = width_of(lead)
    text = "".join(span.text for span in line)
    starts = [*row_starts(text, width - indent)][:most]
    rows = [excerpt(line, *ends) for ends in zip(starts, [*starts[1:], len(text)], strict=True)]
    if len(starts) == most:
        rows[-1] = fit(rows[-1], width - indent)
    return [[*(lead if at == 0 else [Span(" " * indent)]), *row] for at, row in enumerate(rows)]


def excerpt(line: Line, start: int, end: int) -> Line:
    """The characters from `start` up to `end`."""
    part: Line = []
    for span in line:
        if text := span.text[max(start, 0) : max(end, 0)]:
            part.append(span.saying(text))
        start, end = start - len(span.text), end - len(span.text)
    return part


def action_at(line: Line, x: int) -> str:
    for span in line:
        x -= cell_len(span.text)
        if x < 0:
            return span.action
    return ""


def heading(title: str, note: str = "") -> Line:
    return [Span(title, "primary bold"), Span(f"  {note}", "muted")]


def labelled(label: str, value: Line, width: int, indent: int = 14) -> list[Line]:
    return wrap(value, width, [*cell(label, indent - 1, "muted"), Span(" ")])
