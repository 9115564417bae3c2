"""Replaces the secrets in a text or a value, and leaves every other byte as it was."""

import re
import time
from bisect import bisect_left
from collections.abc import Iterable, Mapping
from itertools import accumulate
from typing import TYPE_CHECKING, Any, Final, cast

import msgspec

from ..model.text import well_formed
from .escapes import LITERAL, is_json
from .secrets import Secrets
from .tokens import TOKEN, Found, token_for

if TYPE_CHECKING:
    from .search import Search

_MAX_DEPTH: Final = 100
# What lies between a number in JSON and the last quote before it, or the start of the text.
_BEFORE_A_NUMBER: Final = re.compile(
    r"""(?:\A(?=[\[\s])|(\\*")(?=\s*[:,\]}]))(?:[\s:,\[\]{}0-9.-]|\\+n|true|false|null)*(?<![0-9.-])\Z"""
)
_AFTER_A_NUMBER: Final = re.compile(r"\s*(?:[,\]}]|\\+n|\Z)")


class OutOfTimeError(Exception):
    """The work would take longer than the caller allowed. It can be done again from the start."""


class Scrubber:
    def __init__(self, search: "Search", key: bytes | None) -> None:
        self.search = search
        self.secrets = Secrets()
        self.earlier: Secrets | None = None
        """Those that the conversation showed before."""
        self.key = key
        self.deadline: float | None = None
        self.copies_only = False

    def value(self, value: Any) -> Any:
        """A text, or any other value as JSON data. It is `value` itself if nothing changed."""
        if value.__class__ is str:
            return self.text(value)
        text = msgspec.json.encode(value).decode()
        if msgspec.json.decode(text) != value:  # it may hold bytes, which base64 would disguise
            text = msgspec.json.encode(self.plain(value)).decode()
        scrubbed = self.text(text)
        return value if scrubbed is text else msgspec.json.decode(scrubbed)

    def text(self, text: str) -> str:
        """JSON stays JSON, however deep in strings it lies, and cut JSON stays cut."""
        found: list[Found] = []
        for each in () if self.copies_only else self._in_time(self.search.find(text)):
            found.append(each)
            self.secrets.learn(each.secret, declared=each.is_declared)
        for secrets in (self.secrets, self.earlier):
            if secrets and secrets.size:
                found += self._in_time(secrets.copies(text))
        if not found:
            return text
        found.sort(key=lambda each: each.start * len(text) - each.end)
        scrubbed = self._replaced(text, found)
        if is_json(text) and not is_json(scrubbed):
            return self._with_literals_replaced(text, found)
        return scrubbed

    def plain(self, value: Any, within: tuple[int, ...] = ()) -> Any:
        """Any Python value as data that JSON can hold. A `SecretStr` becomes its token."""
        if isinstance(value, str | bytes | bytearray):
            text = str.__str__(value) if isinstance(value, str) else value.decode(errors="replace")
            return well_formed(text)
        if value is None or type(value) in (bool, int, float):
            return value
        if id(value) in within or len(within) > _MAX_DEPTH:
            return "…"
        within += (id(value),)
        if isinstance(value, Mapping):
            items = cast(Mapping[Any, Any], value).items()
            return {well_formed(str(name)): self.plain(item, within) for name, item in items}
        if isinstance(value, list | tuple):
            return [self.plain(item, within) for item in cast(list[Any], value)]
        if hasattr(value, "get_secret_value"):
            self.secrets.learn(secret := str(self.plain(value.get_secret_value())), declared=True)
            return token_for(secret, self.key)
        try:
            dump = getattr(value, "model_dump", None)
            return self.plain(dump() if dump else msgspec.to_builtins(value, enc_hook=repr), within)
        except Exception:
            return f"<{type(value).__name__}>"

    def _in_time(self, found: Iterable[Found]) -> Iterable[Found]:
        for each in found:
            if self.deadline and time.perf_counter() > self.deadline:
                raise OutOfTimeError
            yield each

    def _replaced(self, text: str, found: list[Found]) -> str:
        """Secrets that overlap get the token of the first. A token that is there already stays."""
        pieces: list[str] = []
        done = 0
        for each in found:
            start, end = each.start, each.end
            if _is_in_a_token(text, start, end):
                continue
            if start >= done:
                quote = _quote_for_number(text, start, end)
                pieces += text[done:start], f"{quote}{token_for(each.secret, self.key)}{quote}"
            done = max(done, end)
        return "".join([*pieces, text[done:]]) if pieces else text

    def _with_literals_replaced(self, text: str, found: list[Found]) -> str:
        """If a secret seemed to run across JSON's own quotes, each string that it touches goes."""
        starts = [each.start for each in found]
        reach = [0, *accumulate((each.end for each in found), max)]

        def replaced(literal: re.Match[str]) -> str:
            if reach[bisect_left(starts, literal.end())] <= literal.start():
                return literal[0]
            return f'"{token_for(literal[1] or literal[0], self.key)}"'

        return LITERAL.sub(replaced, text)


def _is_in_a_token(text: str, start: int, end: int) -> bool:
    token = TOKEN.search(text, max(start - 22, 0), start + 23)
    return bool(token and token.start() <= start and end <= token.end())


def _quote_for_number(text: str, start: int, end: int) -> str:
    """A token that replaces a number in JSON needs quotes, escaped as those around it are."""
    if not (re.fullmatch(r"[0-9.eE+-]+", text[start:end]) and _AFTER_A_NUMBER.match(text, end)):
        return ""
    before = _BEFORE_A_NUMBER.search(text, max(start - 400, 0), start)
    return (before[1] or '"') if before else ""
