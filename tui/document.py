"""A recorded value laid out as rows. Rows are highlighted only when they are asked for."""

import contextlib
import re
from array import array
from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from typing import Final

import msgspec

from ..model.text import printable, well_formed
from .cells import Line, Text, excerpt, row_starts

# A group is named after the role that it gets.
_JSON: Final = re.compile(
    r'(?P<primary>"(?:[^"\\]|\\.)*+"(?=\s*:))|(?P<ok>"(?:[^"\\]|\\.)*+"?)'
    r"|(?P<warning>-?\d[\d.eE+-]*)|(?P<accent>true|false|null)"
)
_TRACEBACK: Final = re.compile(
    r'(?P<muted>^Traceback .*|^\s*[~^]+$)|(?<=File )(?P<primary>"[^"]*")'
    r"|(?<=, line )(?P<warning>\d+)|(?<=, in )(?P<accent>\S+$)|(?P<error>^[\w.]+(?::.*|$))"
)
_LONGEST_HIGHLIGHTED: Final = 2000


class Document:
    def __init__(self, text: str, width: int, *, indent: bool = True) -> None:
        text = well_formed(text)
        is_json = text.lstrip()[:1] in ("{", "[")
        self._syntax = _JSON if is_json else _TRACEBACK if text.startswith("Traceback") else None
        if is_json and indent:
            with contextlib.suppress(msgspec.DecodeError, RecursionError):
                text = msgspec.json.format(text)
        self.text = printable(text.replace("\r\n", "\n"), multiline=True)
        self.width = width
        self._starts = array("L", row_starts(self.text, width))

    def __len__(self) -> int:
        return len(self._starts)

    def find(self, needle: str) -> list[int]:
        """The offset of each match, whatever its case."""
        matches = re.finditer(re.escape(needle), self.text, re.IGNORECASE) if needle else ()
        return [match.start() for match in matches]

    def row_at(self, offset: int) -> int:
        return bisect_right(self._starts, offset) - 1

    def offset_of(self, row: int) -> int:
        return self._starts[row] if row < len(self) else len(self.text)

    def row(self, index: int, role: str = "") -> Line:
        text, start, end = self.text, self.offset_of(index), self.offset_of(index + 1)
        end -= text.endswith("\n", start, end)
        if self._syntax is None:
            return [Text(text[start:end], role)]
        earliest, latest = max(start - _LONGEST_HIGHLIGHTED, 0), end + _LONGEST_HIGHLIGHTED
        first = text.rfind("\n", earliest, start) + 1
        if first == 0 and earliest:
            return [Text(text[start:end], role)]
        source = text[first:latest].partition("\n")[0]
        pieces: Line = []
        done = 0
        for token in self._syntax.finditer(source):
            if first + done >= end:
                break
            pieces += (
                Text(source[done : token.start()], role),
                Text(token[0], token.lastgroup or ""),
            )
            done = token.end()
        return excerpt([*pieces, Text(source[done:], role)], start - first, end - first)

    def marked_row(self, index: int, matches: Sequence[int], length: int, current: int) -> Line:
        """The row with the matches in it marked; `current` is the offset of one to stand out."""
        line, start, end = self.row(index), self.offset_of(index), self.offset_of(index + 1)
        for at in matches[bisect_right(matches, start - length) : bisect_left(matches, end)]:
            role = "warning reverse bold" if at == current else "warning underline bold"
            first, last = at - start, at - start + length
            found = [Text(piece.text, role) for piece in excerpt(line, first, last)]
            line = [*excerpt(line, 0, first), *found, *excerpt(line, last, end - start)]
        return line
