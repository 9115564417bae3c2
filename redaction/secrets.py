"""The tokens that stand for secrets, and the secrets that one turn has shown so far."""

import hashlib
import json
import os
import re
from collections.abc import Iterator
from typing import Final
from urllib.parse import quote, quote_plus

TOKEN: Final = re.compile(r"\[REDACTED:[0-9a-f]{12}\]")

_SHORTEST: Final = 3
DISTINCTIVE: Final = 8
"""A shorter secret is only looked for as a whole word."""
_FEW: Final = 100
# A CVV or a PIN often equals an amount by chance. To replace the amount would give it away.
SHORT_NUMBER: Final = re.compile(r"[0-9]{3,4}")
_QUANTITY: Final = (
    r"amount|cents|price|total|charged|refunded|balance|fee|cost|quantity|qty|count|limit|status"
    r"|status_?code|http|port|line|year|usd|eur|gbp|_ms"
)
_QUANTITY_BEFORE: Final = re.compile(rf"""(?i)(?:{_QUANTITY}|[$€£]|[0-9]\.)[\\"':= ]*\Z""")
_QUANTITY_AFTER: Final = re.compile(r"(?i)\.[0-9]| (?:cents|usd|eur|gbp|ms)\b")
_PROCESS_KEY: Final = os.urandom(32)


def holds_token(text: str | None) -> bool:
    """Whether part of the text was redacted."""
    return text is not None and TOKEN.search(text) is not None


def is_quantity(text: str, start: int, end: int) -> bool:
    """Whether this part of the text is a short number that its surroundings show to be harmless."""
    return bool(
        SHORT_NUMBER.fullmatch(text, start, end)
        and (
            _QUANTITY_BEFORE.search(text, max(0, start - 24), start)
            or _QUANTITY_AFTER.match(text, end)
        )
    )


class Secrets:
    def __init__(self, key: bytes | None) -> None:
        self._key = key or _PROCESS_KEY
        self._tokens: dict[str, str] = {}
        """By each spelling of a secret."""
        self._lengths: dict[str, set[int]] = {}
        """Of the spellings, by their first characters."""
        self._cores: set[str] = set()
        """A part of each secret that no escaping changes."""

    def __len__(self) -> int:
        return len(self._tokens)

    def token(self, secret: str) -> str:
        digest = hashlib.blake2b(secret.encode(), key=self._key, digest_size=6)
        return f"[REDACTED:{digest.hexdigest()}]"

    def learn(self, secret: str) -> str:
        """The secret's token. Its copies will be found from now on."""
        if known := self._tokens.get(secret):
            return known
        token = self.token(secret)
        if len(secret.strip()) >= _SHORTEST:
            bare = re.sub(r"\A(?i:bearer|basic|token) (?=\S{3})", "", secret)
            self._cores.add(max(re.split(r"[^A-Za-z0-9]", bare), key=len))
            for spelling in _spellings(secret) | _spellings(bare):
                self._tokens.setdefault(spelling, token)
                self._lengths.setdefault(spelling[:_SHORTEST], set()).add(len(spelling))
        return token

    def may_be_in(self, text: str) -> bool:
        return len(self._cores) > _FEW or any(core in text for core in self._cores)

    def copies(self, text: str) -> Iterator[tuple[int, int]]:
        for start, end in self._occurrences(text):
            if end - start >= DISTINCTIVE or (
                _stands_alone(text, start, end) and not is_quantity(text, start, end)
            ):
                yield start, end

    def _occurrences(self, text: str) -> Iterator[tuple[int, int]]:
        if len(self._tokens) <= _FEW:
            for spelling in self._tokens:
                end = 0
                while (start := text.find(spelling, end)) >= 0:
                    end = start + len(spelling)
                    yield start, end
            return
        # One slow pass, where a fast one for each of many secrets would take quadratic time.
        for start in range(len(text)):
            for length in self._lengths.get(text[start : start + _SHORTEST], ()):
                if start + length <= len(text) and text[start : start + length] in self._tokens:
                    yield start, start + length


def _spellings(secret: str) -> set[str]:
    """The ways in which JSON, a repr, a URL or an error message would write the secret."""
    if secret.isascii() and secret.isalpha():
        return {secret}
    spellings = {secret, repr(secret)[1:-1], quote(secret), quote(secret, ""), quote_plus(secret)}
    for _ in range(2):
        spellings |= {
            json.dumps(spelling, ensure_ascii=ascii_only)[1:-1]
            for spelling in spellings
            for ascii_only in (True, False)
        }
    if re.fullmatch(r"[0-9][0-9 -]{11,}[0-9]", secret):
        spellings.add(re.sub(r"[ -]", "", secret))
    return spellings


def _stands_alone(text: str, start: int, end: int) -> bool:
    before, after = text[max(0, start - 2) : start], text[end : end + 1]
    return not after.isalnum() and (not before[-1:].isalnum() or before[0] == "\\")
