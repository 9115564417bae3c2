"""Lines of styled text, measured in terminal cells.

Everything that the app shows is made of `Text`, which spells out control characters and is never
read as markup. That keeps recorded text from driving the terminal or breaking a column.
"""

import re
from collections.abc import Iterable, Iterator
from typing import Final

from rich.cells import cell_len, chop_cells, set_cell_size

from ..model.text import printable

_LONGEST_TEXT: Final = 4000


class Text:
    __slots__ = ("action", "role", "text")

    def __init__(self, text: str, role: str = "", action: str = "") -> None:
        text = text[:_LONGEST_TEXT]
        self.text = text if text.isprintable() else printable(text)
        self.role = role
        self.action = action
        """The Textual action that a click on it runs."""

    def with_text(self, text: str) -> "Text":
        return Text(text, self.role, self.action)


Line = list[Text]


def width_of(line: Line) -> int:
    return sum(cell_len(piece.text) for piece in line)


def fit(line: Line, width: int, *, right: bool = False) -> Line:
    """The line padded, or cut with an ellipsis, to exactly `width` cells."""
    spare = width - width_of(line)
    if spare >= 0:
        return [Text(" " * spare), *line] if right else [*line, Text(" " * spare)]
    kept: Line = []
    for piece in line if width > 0 else ():
        size = cell_len(piece.text)
        if size >= width:
            return [*kept, piece.with_text(set_cell_size(piece.text, width - 1) + "…")]
        kept.append(piece)
        width -= size
    return kept


def cell(text: str, width: int, role: str = "", *, right: bool = False) -> Line:
    return fit([Text(text, role)], width, right=right)


def spread(left: Line, right: Line, width: int) -> Line:
    """Put `right` at the right edge, and pad or cut `left` to fill the rest."""
    return [*fit(left, width - width_of(right) - 1), Text(" "), *right]


def joined(parts: Iterable[Line], separator: str = " · ") -> Line:
    line: Line = []
    for part in filter(None, parts):
        line += [Text(separator, "faint"), *part] if line else part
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
    """Wrap into at most `most` rows. The first starts with `lead`; the rest are indented to it."""
    lead = lead or []
    indent = width_of(lead)
    text = "".join(piece.text for piece in line)
    starts = [*row_starts(text, width - indent)][:most]
    rows = [excerpt(line, *ends) for ends in zip(starts, [*starts[1:], len(text)], strict=True)]
    if len(starts) == most:
        rows[-1] = fit(rows[-1], width - indent)
    return [[*(lead if at == 0 else [Text(" " * indent)]), *row] for at, row in enumerate(rows)]


def excerpt(line: Line, start: int, end: int) -> Line:
    """The characters from `start` up to `end`."""
    part: Line = []
    for piece in line:
        if text := piece.text[max(start, 0) : max(end, 0)]:
            part.append(piece.with_text(text))
        start, end = start - len(piece.text), end - len(piece.text)
    return part


def highlighted(line: Line, needle: str) -> Line:
    """The line with each occurrence of the needle marked, whatever its case."""
    if not needle:
        return line
    pattern = re.compile(f"({re.escape(needle)})", re.IGNORECASE)
    return [
        Text(part, "warning underline bold") if at % 2 else piece.with_text(part)
        for piece in line
        for at, part in enumerate(pattern.split(piece.text))
    ]


def action_at(line: Line, x: int) -> str:
    for piece in line:
        x -= cell_len(piece.text)
        if x < 0:
            return piece.action
    return ""


def heading(title: str) -> Line:
    return [Text(title, "primary bold")]


def labelled(label: str, value: Line, width: int, indent: int = 14) -> list[Line]:
    return wrap(value, width, [*cell(label, indent - 1, "muted"), Text(" ")])
