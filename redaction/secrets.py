"""The secrets that a conversation has shown so far, and their copies in later texts."""

import json
import re
import threading
from collections import OrderedDict
from collections.abc import Hashable, Iterator
from functools import cached_property
from itertools import islice
from typing import TYPE_CHECKING, Final
from urllib.parse import quote, quote_plus

from ..model.text import LONG
from .tokens import Found

if TYPE_CHECKING:
    from .scanner import Scanner

# To replace such a value everywhere would wreck the text, and the gaps would give it away.
_ORDINARY: Final = re.compile(r"(?s).{0,5}|[A-Za-z][a-z]{0,13}|[A-Z]{0,14}|[0-9.]{0,8}|[./~].*/.*")
_SCHEME: Final = re.compile(r"\A(?i:bearer|basic|token) (?=\S{3})")
_WORD: Final = re.compile(r"[^\W_]+")
_ANCHOR_LENGTH: Final = 6
_WHOLE_WORD_BELOW: Final = 10
_FEW: Final = 48
_BYTES_A_CONVERSATION: Final = 2**19
_BYTES_IN_ALL: Final = 2**25
_OVERHEAD: Final = 1000
"""Roughly the bytes that the index and the scanner take for one spelling."""


class Secrets:
    """Finds copies of known secrets."""

    def __init__(self) -> None:
        self.spellings: dict[str, str] = {}
        """The secret that each spelling stands for, oldest first."""
        self.size = 0
        self._anchors: dict[str, tuple[int, ...]] = {}
        """By the end of a spelling's longest word: where that word ends, and the whole length.

        The pairs are kept flat, as nested tuples by the thousand set off the garbage collector.
        """

    def learn(self, secret: str, *, declared: bool = False) -> None:
        """Follow the secret's copies, if it is distinctive or the program declared it secret."""
        bare = _SCHEME.sub("", secret)
        if secret not in self.spellings and (
            (declared and len(bare.strip()) > 3) or not _ORDINARY.fullmatch(bare)
        ):
            for spelling in _spellings(secret) | _spellings(bare):
                self._add(spelling, secret)

    def may_be_in(self, data: bytes) -> bool:
        """False only for JSON that holds no copy."""
        anchors = self._anchors
        return len(anchors) > _FEW or any(anchor.encode() in data for anchor in anchors)

    def copies(self, text: str) -> Iterator[Found]:
        """A number or a short secret counts only as a whole word."""
        for anchor, position in self._anchors_in(text):
            for offset, length in _pairs(self._anchors[anchor]):
                start, end = position - offset, position - offset + length
                if start >= 0 and end <= len(text) and (copy := text[start:end]) in self.spellings:
                    is_long = length >= _WHOLE_WORD_BELOW and not copy.isdigit()
                    if is_long or _stands_alone(text, start, end):
                        yield Found(start, end, self.spellings[copy])

    def joined(self, newer: "Secrets") -> "Secrets":
        """Both sets of secrets. Of too many, the oldest and the newest are kept."""
        both, spellings = Secrets(), self.spellings | newer.spellings
        for order, limit in (
            (spellings, _BYTES_A_CONVERSATION // 2),
            (reversed(spellings), _BYTES_A_CONVERSATION),
        ):
            for spelling in islice(order, _BYTES_A_CONVERSATION // _OVERHEAD):
                if both.size + len(spelling) + _OVERHEAD <= limit:
                    both._add(spelling, spellings[spelling])
        return both

    def seen_in(self, data: bytes) -> "Secrets | None":
        """Those that this JSON may hold. Faster than `may_be_in`, for a set that stays as it is."""
        scanner, spellings = self._scanner
        if not (indexes := scanner.matching(data)):
            return None
        seen = Secrets()
        for index in sorted(indexes):
            seen._add(spellings[index], self.spellings[spellings[index]])
        return seen

    @cached_property
    def _scanner(self) -> tuple["Scanner", list[str]]:
        """Looks for the longest part of each spelling that JSON encoding leaves as it is."""
        from .scanner import Scanner  # here, as a program that only reads has no use for it

        parts = (max(re.split(r'["\\\x00-\x1f]', text), key=len)[:64] for text in self.spellings)
        patterns = ["".join(f"\\x{byte:02x}" for byte in part.encode()) for part in parts]
        return Scanner(patterns), [*self.spellings]

    def _add(self, spelling: str, secret: str) -> None:
        if spelling in self.spellings:
            return
        if word := max(
            _WORD.finditer(spelling, 0, 200), key=lambda word: len(word[0]), default=None
        ):
            end = (_WORD.match(spelling, word.start()) or word).end()
            anchor = spelling[max(word.start(), end - _ANCHOR_LENGTH) : end]
            self.spellings[spelling] = secret
            self.size += len(spelling) + _OVERHEAD
            if (end, len(spelling)) not in _pairs(places := self._anchors.get(anchor, ())):
                self._anchors[anchor] = (*places, end, len(spelling))

    def _anchors_in(self, text: str) -> Iterator[tuple[str, int]]:
        """Each anchor that occurs, and where it ends."""
        if len(self._anchors) > _FEW:
            # One slow pass, where a fast one for each of many secrets would take quadratic time.
            for word in _WORD.finditer(text):
                if (anchor := word[0][-_ANCHOR_LENGTH:]) in self._anchors:
                    yield anchor, word.end()
            return
        for anchor in self._anchors:
            for part in range(0, len(text), LONG):
                start, limit = part - 1, part + LONG + len(anchor) - 1
                while (start := text.find(anchor, start + 1, limit)) >= 0:
                    yield anchor, start + len(anchor)


class Conversations:
    """The secrets of recent conversations, in bounded memory. Safe in any thread."""

    def __init__(self) -> None:
        self._secrets = OrderedDict[Hashable, Secrets]()
        self._size = 0
        self._lock = threading.Lock()
        self.get = self._secrets.get
        """A conversation's secrets. They are replaced as a whole, and never change."""

    def add(self, conversation: Hashable, secrets: Secrets) -> None:
        with self._lock:
            earlier = self.get(conversation) or Secrets()
            is_news = not secrets.spellings.keys() <= earlier.spellings.keys()
            both = self._secrets[conversation] = earlier.joined(secrets) if is_news else earlier
            self._secrets.move_to_end(conversation)
            self._size += both.size - earlier.size
            while self._size > _BYTES_IN_ALL:
                self._size -= self._secrets.popitem(last=False)[1].size


def _pairs(flat: tuple[int, ...]) -> Iterator[tuple[int, int]]:
    return zip(flat[::2], flat[1::2], strict=True)


def _spellings(secret: str) -> set[str]:
    """The ways in which JSON, a repr, a URL or an error message would write the secret."""
    if re.fullmatch(r"[0-9][0-9 -]{11,}[0-9]", secret):
        return {secret, re.sub(r"[ -]", "", secret)}
    if re.fullmatch(r"[A-Za-z0-9_.-]*", secret):
        return {secret}
    spellings = {secret, repr(secret)[1:-1], quote(secret), quote(secret, ""), quote_plus(secret)}
    for _ in range(2):
        spellings |= {
            json.dumps(spelling, ensure_ascii=ascii_only)[1:-1]
            for spelling in spellings
            for ascii_only in (True, False)
        }
    return spellings


def _stands_alone(text: str, start: int, end: int) -> bool:
    before, after = text[max(0, start - 2) : start], text[end : end + 1]
    return not after.isalnum() and (not before[-1:].isalnum() or before[0] in "\\-")
