"""Columns whose heading is a secret name: CSV, a database shell's output, or rows as lists."""

import re
from collections.abc import Iterator
from typing import Final

from .names import LINE_NUMBER, Mention, Name, Names
from .tokens import Span
from .values import Look, look_of

_QUOTED: Final = r""""(?:[^"\n]|"")*+"|'(?:[^'\n]|'')*+'"""
_CELL: Final = {
    **{mark: re.compile(rf" *+((?:{_QUOTED})?[^{mark}]*)(?:[{mark}]|$)") for mark in "|│┃\t,;"},
    "  ": re.compile(r" *+((?:\S| (?=\S))++)"),
}
_CELL_END: Final = re.compile(r"""["'`]?(?: *[|│┃\t\r\n\])]|[,;]|  )""")
_HEADING: Final = re.compile(r"(?:[\w .#%/?-]|\([^()]*\)){0,60}")
_LABEL: Final = re.compile(r"\A(?:\w+\.)*+[A-Z]\w*+: ?")
"""An error puts its type before the first line of its message."""
_LINE: Final = re.compile(r"([^\r\n]*)\r?\n?")
_NUMBERED_LINE: Final = re.compile(rf"{LINE_NUMBER}{_LINE.pattern}")
_RULE: Final = re.compile(r"[ |:+=\u2500-\u257f-]{3,}\r?")
_NO_VALUE: Final = re.compile(r"(?i:yes|no|varchar|text|[tf]|\\N|n/a)")
_LIST: Final = rf"""[\[(](?P<cells>(?:[^\[\](){{}}"']++|{_QUOTED})*+)[\])]"""
_HEADER_LIST: Final = re.compile(
    rf"""(?x) {_LIST} (?: (?=\s*,\s*[\[(]) | (?P<copy> [ ]FROM[ ]stdin;\r?\n )
    | (?P<rows> \s*(?i:values) | [^\[\]]{{0,80}} (?:rows|data|values|results) ["']?:[ ]?\[ ) )"""
)
_ROW_LIST: Final = re.compile(rf"\s*,?\s*{_LIST}")
_WIDEST: Final = 2000

_Columns = list[Name | None]


class Tables:
    """Reads the tables of one text, each of them once."""

    def __init__(self, text: str, names: Names) -> None:
        self._text = text
        self._names = names
        self._lines_read = self._lists_read = 0

    def below(self, mention: Mention) -> Iterator[Span]:
        """The secret cells of the table that has this name in its header, if there is one."""
        text, position = self._text, mention.start
        if not _CELL_END.match(text, mention.end):
            return
        low = max(position - _WIDEST, 0)
        start = text.rfind("\n", low, position) + 1
        if position >= self._lines_read and (start or not low):
            yield from self._in_lines(start)
        low = max(low, self._lists_read)
        opening = max(text.rfind("[", low, position), text.rfind("(", low, position))
        if opening >= 0:
            self._lists_read = position
            if header := _HEADER_LIST.match(text, opening, position + _WIDEST):
                yield from self._in_lists(header)

    def _in_lines(self, start: int) -> Iterator[Span]:
        text = self._text
        lines = _NUMBERED_LINE if _NUMBERED_LINE.match(text, start, start + 20) else _LINE
        header = lines.match(text, start, start + _WIDEST)
        assert header  # the rest of the pattern may be empty
        self._lines_read = header.end()
        for mark in _CELL:
            is_prose = mark in ",;" and f"{mark} " in header[1]
            if mark in header[1].strip() and not is_prose:
                columns = self._columns(header.span(1), mark)
                if any(columns) and not self._is_row(start, mark, len(columns)):
                    yield from self._rows(lines, header.end(), mark, columns)

    def _is_row(self, start: int, mark: str, width: int) -> bool:
        """A line below one of the same width is a row, which may have a name in one cell."""
        above = self._text[max(start - _WIDEST, 0) : start].split("\n")[-3:-1]
        line = next((line for line in reversed(above) if not _RULE.fullmatch(line)), "")
        return len(_cells(line, (0, len(line)), mark)) == width

    def _rows(
        self, lines: re.Pattern[str], start: int, mark: str, columns: _Columns
    ) -> Iterator[Span]:
        while (row := lines.match(self._text, start)) and row[0]:
            if not _RULE.fullmatch(row[1]):
                cells = _cells(self._text, row.span(1), mark)
                if len(cells) == len(columns):
                    yield from self._secret(
                        columns, cells, Look.CHOSEN if mark == "  " else Look.WORD
                    )
                elif '"' not in row[1] and (mark != "  " or len(cells) < 2):
                    return
            start = self._lines_read = row.end()

    def _in_lists(self, header: re.Match[str]) -> Iterator[Span]:
        text, start = self._text, header.end()
        columns = self._columns(header.span("cells"), ",")
        if header["copy"] and start > self._lines_read - _WIDEST:
            yield from self._rows(_LINE, start, "\t", columns)
        is_first = text[max(header.start() - 20, 0) : header.start()].rstrip().endswith("[")
        while (
            (header["rows"] or is_first) and any(columns) and (row := _ROW_LIST.match(text, start))
        ):
            if len(cells := _cells(text, row.span("cells"), ",")) == len(columns):
                yield from self._secret(
                    columns, cells, Look.WORD if header["rows"] else Look.CHOSEN
                )
            start = self._lists_read = row.end()

    def _columns(self, header: Span, mark: str) -> _Columns:
        """What each heading says. There are no columns unless every cell reads as a heading."""
        headings = [self._text[start:end] for start, end in _cells(self._text, header, mark)]
        headings[:1] = (_LABEL.sub("", heading) for heading in headings[:1])
        is_header = sum(heading[:1].isalpha() for heading in headings) > 1 and all(
            _HEADING.fullmatch(heading) and look_of(heading) < Look.RANDOM for heading in headings
        )
        return [*map(self._names.read, headings)] if is_header else []

    def _secret(self, columns: _Columns, cells: list[Span], needs: Look) -> Iterator[Span]:
        for name, (start, end) in zip(columns, cells, strict=True):
            if (
                name
                and name.hides(value := self._text[start:end], needs)
                and not _NO_VALUE.fullmatch(value)
            ):
                yield start, end


def _cells(text: str, row: Span, mark: str) -> list[Span]:
    """Each cell's text, without the space and the quotes around it."""
    cells: list[Span] = []
    for cell in _CELL[mark].finditer(text, *row):
        if cell[0] or (cells and text[cell.start() - 1] == mark):
            value = cell[1].strip()
            start = cell.start(1) + cell[1].find(value)
            is_quoted = len(value) > 1 and value[0] == value[-1] and value[0] in "\"'`"
            cells.append((start + is_quoted, start + len(value) - is_quoted))
    return cells
