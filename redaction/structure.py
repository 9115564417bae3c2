"""A lenient reader of nested data, whether brackets or indents give it its shape.

It starts anywhere in a text, takes numbered lines and cut documents, and stops at what is no data.
"""

import re
from collections.abc import Iterator
from typing import Final, NamedTuple

from .names import LINE_NUMBER
from .tokens import Span
from .values import QUOTED, Look

# A diff or a plan puts a sign before a line.
_INDENT: Final = r"(?P<indent>(?:[+-](?=   ))?[ \t]*(?:[+~] |(?P<dash>- +))?)"
_LINE: Final = re.compile(rf"{LINE_NUMBER}?{_INDENT}(?P<first>.?)")
_PIECE: Final = re.compile(
    rf"""(?x) [ \t\r,;]*+ (?: (?P<newline> \n ) | \#[^\n"]* | [|>][+-]?(?=\r?\n)
    | (?P<name> [\w./$@-]++ ) [ ]* (?: :(?=[\s"'{{\[]) | =>?(?![\s=]*\Z|=) (?<![\w+/]{{16}}=) )
    | ["'] (?P<key> [^"'\n]{{0,200}}+ ) ["'] \s{{0,9}} (?: : | =>? )
    | {QUOTED} | (?:\w++(?!\[))? (?P<open> [{{\[(] ) | (?P<close> [}}\])] ) | (?P<bare>) )"""
)
_ITEM: Final = re.compile(r"""[^\s,;"'(){}\[\]]++(?=[ \r]*(?:[,;)\]}\n]|\Z))""")
_REST_OF_LINE: Final = re.compile(r"""(?:[^\s"]|[ \t]++(?=[^\s#"]))++""")
_BACKWARDS: Final = re.compile(r"""[{}()]|"(?:[^"\n]|"(?=\\))*+"|'[^'\n]{0,200}+'""")
_BRACKETS: Final = 10_000
"""Added to a bracket's depth, which puts it deeper than any indent."""
_DEEPEST: Final = 12


class Value(NamedTuple):
    path: list[str]
    """The names above it, outermost first. The reader goes on to change this list."""
    span: Span
    needs: Look
    """The least that it must show: a bare word in brackets or in a list is more likely a name."""


class Reader:
    """Reads until the enclosing bracket closes or, given an indent, until a line has no more."""

    def __init__(
        self, text: str, position: int, indent: int | None = None, *, is_item: bool = False
    ) -> None:
        """The reader of a list's item also stops at the next item."""
        self.position = position
        self._text = text
        self._indent = indent
        self._is_item = is_item

    @classmethod
    def around(cls, text: str, position: int, limit: int) -> "Reader":
        """For the record with a field's name at this position, from `limit` at the earliest."""
        while position > limit and (text[position - 1].isalnum() or text[position - 1] == "_"):
            position -= 1
        line = _line(text, text.rfind("\n", limit, position) + 1 or limit)
        if line.start("first") == position:
            return cls(text, _block_start(text, line, limit), len(line["indent"]) - 1, is_item=True)
        position -= text[position - 1 : position] in ('"', "'")
        return cls(text, _inside_bracket(text, position, limit))

    def __iter__(self) -> Iterator[Value]:
        text, indent = self._text, self._indent
        levels: list[int] = []
        path: list[str] = []
        depth = least_depth = int(indent is None)
        column = top = (indent or 0) + 1
        is_listed = False
        while least_depth <= depth <= _DEEPEST and (piece := _PIECE.match(text, self.position)):
            kind, self.position = piece.lastgroup, piece.end()
            if kind == "newline":
                line = _line(text, self.position)
                self.position = line.start("first")
                if depth or line["first"] in ("", "\r", "#"):
                    continue
                column, is_listed = len(line["indent"]), bool(line["dash"])
                is_next = (is_listed and self._is_item) or line["first"] == "["
                if column < top + is_next or text.startswith("---", self.position):
                    return
            level = _BRACKETS + depth if depth else column
            while kind in ("newline", "name", "key", "close") and levels and levels[-1] >= level:
                del levels[-1], path[-1]
            if kind in ("name", "key"):
                levels.append(level)
                path.append(piece[kind])
                is_listed = False
            elif kind in ("open", "close"):
                depth += 1 if kind == "open" else -1
            elif kind == "quoted":
                yield Value(path, piece.span(kind), Look.WORD)
            elif kind == "bare":
                if not (bare := (_ITEM if depth else _REST_OF_LINE).match(text, self.position)):
                    return
                self.position, word = bare.end(), bare[0]
                is_name = (depth or is_listed) and not word.isdigit()
                needs = Look.WORD if not is_name else Look.RANDOM if "_" in word else Look.CHOSEN
                if len(word) >= 4:
                    yield Value(path, bare.span(), needs)


def indent_of(line: str) -> int:
    return len(_line(line, 0)["indent"])


def _line(text: str, start: int) -> re.Match[str]:
    line = _LINE.match(text, start)
    assert line  # every part of the pattern may be empty
    return line


def _block_start(text: str, line: re.Match[str], limit: int) -> int:
    """Where the YAML mapping that this line belongs to has its first key."""
    indent, first = len(line["indent"]), line
    while line.start() > limit and not (line is first and line["dash"]):
        line = _line(text, text.rfind("\n", limit, line.start() - 1) + 1 or limit)
        if line["first"].strip():
            if len(line["indent"]) < indent or text.startswith("---", line.start("first")):
                break
            first = line if len(line["indent"]) == indent else first
    return first.start("first")


def _inside_bracket(text: str, position: int, limit: int) -> int:
    """Just after the bracket that encloses this position, or else the position itself."""
    for low in (max(position - 400, limit), limit):
        depth = 0
        for piece in _BACKWARDS.finditer(text[low:position][::-1]):
            depth += (piece[0] in "})") - (piece[0] in "{(")
            if depth < 0:
                return position - piece.start()
    return position
