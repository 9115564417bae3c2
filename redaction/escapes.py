"""Text behind a layer of escapes or colour codes, and the way back to positions in the original."""

import re
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cached_property
from typing import Final

import msgspec
from msgspec.structs import replace

from ..model.text import LONG
from .tokens import Found, Span

ESCAPE: Final = re.compile(
    r"""\\(?:u[dD][89abAB][0-9a-fA-F]{2}\\u[0-9a-fA-F]{4}|u[0-9a-fA-F]{4}|x1b|["'\\/nrt])"""
)
"""As JSON or a repr writes it."""
LITERAL: Final = re.compile(r'"((?:[^"\\\n]++|\\.)*+)"?|-?[0-9][0-9.eE+-]*')
"""A string or a number in JSON."""
COLOUR: Final = re.compile(r"\x1b\[[0-9;]*[mK]")
"""`grep` and `jq` put these between a name and its value."""
COLOUR_TRIGGER: Final = r"(?:\x1b|\\u001[bB]|\\x1b)\["

_NO_CODE: Final = re.compile(r"[^\\\x1b]{12}[^\\\x1b0-9;]")
_MEANINGS: Final = {"\\n": "\n", "\\r": "\r", "\\t": "\t", "\\x1b": "\x1b"}
_MEANINGS.update({f"\\{mark}": mark for mark in "\"'\\/"})


def is_json(text: str) -> bool:
    with suppress(msgspec.DecodeError, RecursionError):
        return bool(re.match(r'\s*[{\["]', text) and msgspec.json.decode(text, type=msgspec.Raw))
    return False


def unescaped(text: str) -> str:
    return ESCAPE.sub(_meaning, text) if "\\" in text else text


def _meaning(code: re.Match[str]) -> str:
    if meaning := _MEANINGS.get(written := code[0]):
        return meaning
    if written[0] != "\\":
        return ""
    return bytes.fromhex(written.replace("\\u", "")).decode("utf-16-be", "replace")


class Decoded:
    """A part of a text, with one layer of codes taken off."""

    def __init__(self, text: str, span: Span, codes: re.Pattern[str]) -> None:
        self._original, self._span = text, span
        self._codes = codes
        self.text = "".join([codes.sub(_meaning, part) for part in _parts(text, *span)])

    def in_original(self, found: Iterable[Found]) -> Iterator[Found]:
        """What was found in the decoded text, by its place in the original."""
        # A colour code takes no room, and one at either edge of a secret stays outside it.
        codes_before = bisect_right if self._codes is COLOUR else bisect_left
        for each in found:
            places, shifts = self._shifts
            start = each.start + shifts[codes_before(places, each.start)]
            yield replace(each, start=start, end=each.end + shifts[bisect_left(places, each.end)])

    @cached_property
    def _shifts(self) -> tuple[list[int], list[int]]:
        """Each code's place in the decoded text, and how far the text has moved before each."""
        places: list[int] = []
        shifts = [self._span[0]]
        for code in self._codes.finditer(self._original, *self._span):
            places.append(code.start() - shifts[-1])
            shifts.append(shifts[-1] + len(code[0]) - len(_meaning(code)))
        return places, shifts


def _parts(text: str, start: int, end: int) -> Iterator[str]:
    """A long text is decoded in parts, which are cut well clear of any code."""
    while cut := _NO_CODE.search(text, min(start + LONG, end), end):
        yield text[start : cut.end()]
        start = cut.end()
    yield text[start:end]


class EscapedStrings:
    """Finds the strings of a text that have escapes in them, in linear time if asked in order."""

    def __init__(self, text: str) -> None:
        self._text = text
        self._line = self._string = (0, 0)
        self._line_has_escapes = self._string_has_escapes = False

    def around(self, position: int) -> Span | None:
        """The part of the line between the nearest bare double quotes, if it has an escape."""
        text = self._text
        if not self._line[0] <= position < self._line[1]:
            end = text.find("\n", position + 1)
            self._line = text.rfind("\n", 0, position) + 1, len(text) if end < 0 else end
            self._line_has_escapes = text.find("\\", *self._line) >= 0
        if not self._line_has_escapes:
            return None
        if not self._string[0] <= position < self._string[1]:
            (low, high), start, end = self._line, position, position
            while (start := text.rfind('"', low, start)) >= 0 and _is_escaped(text, start):
                pass
            while (end := text.find('"', end + 1, high)) >= 0 and _is_escaped(text, end):
                pass
            self._string = max(start + 1, low), high if end < 0 else end
            self._string_has_escapes = bool(ESCAPE.search(text, *self._string))
        return self._string if self._string_has_escapes else None


def _is_escaped(text: str, position: int) -> bool:
    start = position
    while start and text[start - 1] == "\\":
        start -= 1
    return (position - start) % 2 == 1
