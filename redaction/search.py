"""Finds the secrets of a text: one fast pass, and then a close look around each hit."""

import re
from collections.abc import Iterable, Iterator
from functools import cache, lru_cache, partial
from typing import Final

from ..model.text import LONG
from .assignments import SIGN, adjacent, announced, assigned, nearby, rejected
from .escapes import (
    COLOUR,
    COLOUR_TRIGGER,
    ESCAPE,
    LITERAL,
    Decoded,
    EscapedStrings,
    is_json,
    unescaped,
)
from .names import Mention, Names
from .records import MARK, Records
from .scanner import Scanner
from .shapes import SHAPES, compiled
from .tables import Tables
from .tokens import Found, Span
from .triggers import TRIGGERS

_PATTERNS: Final = (
    *(f"(?:{s.start})(?:{s.hint})" for s in SHAPES),
    COLOUR_TRIGGER,
    MARK,
    *TRIGGERS,
)
_MARK: Final = _PATTERNS.index(MARK)
_NAMES: Final = _MARK + 1
"""This pattern and all after it find names."""
_DEEPEST: Final = 8
"""How many layers of escapes are taken off."""
_LOOK_BACK: Final = 160
_LONGEST_WORD: Final = 24
_OPENING: Final = re.compile(r'(?=\()|"? (?=\{)|(?<=s)(?=\]\r?\n)')
"""After a name: the arguments of a call, a block in HCL, or a section of an INI file."""


class Search:
    """A `Redaction`, compiled."""

    def __init__(
        self, keys: frozenset[str], patterns: tuple[re.Pattern[str], ...], keep: frozenset[str]
    ) -> None:
        self._keys, self._patterns, self._keep = keys, patterns, keep
        self.names = Names(keys, keep)
        self.scanner = _default_scanner()
        self._own = Scanner(self.names.own_triggers) if self.names.own_triggers else None

    def with_keys(self, keys: Iterable[str]) -> "Search":
        return search_for(self._keys.union(keys), self._patterns, self._keep)

    def suspects(self, data: bytes) -> bool:
        """False only for text that holds no secret, however often it was JSON-encoded."""
        if self._patterns or (self._own and self._own.matches(data)):
            return True
        return self.scanner.matches(data)

    def find(self, text: str) -> Iterator[Found]:
        yield from _Look(self, text, 0).at_hits()
        if self._patterns:
            yield from self._by_patterns(text, 0)

    def hits(self, text: str) -> Iterator[tuple[int, int]]:
        """Each hit's position and the index of its pattern, in the order of the text."""
        for offset in range(0, len(text), LONG):
            hits = self.scanner.hits(text, offset)
            own = self._own.hits(text, offset) if self._own else ()
            yield from sorted([*hits, *((position, len(_PATTERNS)) for position, _ in own)])

    def _by_patterns(self, text: str, depth: int) -> Iterator[Found]:
        """In JSON each string and number is searched by itself, so that `^` and `$` apply to it."""
        in_json = is_json(text)
        for pattern in () if in_json else self._patterns:
            group = "secret" if "secret" in pattern.groupindex else 0
            for match in pattern.finditer(text):
                if secret := match[group]:
                    yield Found(match.start(group), match.end(group), secret, is_declared=True)
        if depth < _DEEPEST and (in_json or '"' in text):
            for literal in LITERAL.finditer(text):
                if literal[1] or in_json:
                    decoded = Decoded(text, literal.span(literal.lastindex or 0), ESCAPE)
                    yield from decoded.in_original(self._by_patterns(decoded.text, depth + 1))


search_for: Final = lru_cache(256)(Search)
_default_scanner: Final = cache(partial(Scanner, _PATTERNS, cached=True))


class _Look:
    """The close look at one text, which is `depth` layers of escapes below the recorded one."""

    def __init__(self, search: Search, text: str, depth: int) -> None:
        self._search = search
        self._names = search.names
        self._text = text
        self._depth = depth
        self._strings = EscapedStrings(text)
        self._records = Records(text, search.names)
        self._tables = Tables(text, search.names)
        self._name_end = self._secret_end = 0

    def at_hits(self) -> Iterator[Found]:
        text, may_decode = self._text, self._depth < _DEEPEST
        if may_decode and "\x1b" in text and COLOUR.search(text):
            yield from self._decoded((0, len(text)), COLOUR)
            return
        decoded: Span | None = None
        for word, rule in self._starts():
            position = word[0]
            if may_decode and (string := self._strings.around(position)):
                if string != decoded:
                    yield from self._decoded(decoded := string, ESCAPE)
                # In a repr, a value in double quotes lies beyond what was decoded.
                ends_in_sign = text[string[1] - 1] in "=:( " and string[1] - position < _LOOK_BACK
                if not ends_in_sign or "\\" in text[position : string[1]]:
                    continue
            yield from self._at(word, rule)

    def _starts(self) -> Iterator[tuple[Span, int]]:
        """The scanner tells only where a match ends. This finds where it may have started."""
        text = self._text
        tried: dict[int, int] = {}
        last_hit = 0
        for hit, rule in self._search.hits(text):
            rule = min(rule, _NAMES)
            low = max(hit - _LOOK_BACK, tried.get(rule, 0), self._secret_end)
            if low >= hit:
                continue
            if rule < _NAMES:
                pattern, window = compiled(_PATTERNS[rule]), text[low:hit]
            else:
                # A long value gives many hits, and only a word that the last one cut is new.
                low = max(low, self._name_end, last_hit - _LONGEST_WORD)
                low, last_hit = max(low, text.rfind("\n", low, max(hit - 40, 0))), hit
                pattern, window = self._names.word, text[low:hit].replace("İ", "I").lower()
            for match in pattern.finditer(window):
                if (start := low + match.start()) >= self._secret_end:
                    tried[rule] = start + 1
                    yield (start, low + match.end()), rule

    def _decoded(self, span: Span, codes: re.Pattern[str]) -> Iterator[Found]:
        decoded = Decoded(self._text, span, codes)
        return decoded.in_original(_Look(self._search, decoded.text, self._depth + 1).at_hits())

    def _at(self, word: Span, rule: int) -> Iterator[Found]:
        spans: Iterable[Span] = ()
        is_declared = False
        if rule < len(SHAPES):
            spans = SHAPES[rule].find(self._text, word[0])
        elif rule == _MARK:
            spans = self._records.marked(word[0])
        elif rule == _NAMES and word[0] >= self._name_end:
            self._name_end, mention = self._names.mention_at(self._text, word)
            if mention:
                spans, is_declared = self._near(mention), mention.name.kind == "own"
        for start, end in spans:
            if start <= word[0] + _LOOK_BACK < end:
                self._secret_end = end  # a long secret needs no closer look inside
            yield Found(start, end, unescaped(self._text[start:end]), is_declared)

    def _near(self, mention: Mention) -> Iterator[Span]:
        """The secrets that a name gives away."""
        text, end = self._text, mention.end
        if sign := SIGN.match(text, end):
            yield from assigned(mention, sign)
            if text[sign.end() : sign.end() + 1] in "{[(|>#\r\n":
                yield from self._records.under(mention, sign.end())
        else:
            yield from adjacent(mention)
            yield from self._tables.below(mention)
            if opening := _OPENING.match(text, end):
                yield from self._records.under(mention, opening.end())
            if text[end : end + 1] in "\"'<,}\r\n":
                yield from self._records.labelled(mention)
                yield from rejected(mention)
        if mention.name.is_certain:
            yield from nearby(mention)
            yield from announced(mention)
