"""What counts as a secret: the defaults, and what the user adds to them."""

import re
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property, lru_cache
from typing import Final

from .assignments import Assignments
from .colours import through_colours
from .commands import COMMANDS
from .keys import SecretKeys, normalised
from .shapes import SHAPES, Span
from .tables import column_hint, secret_cells

_SHAPES: Final = (*SHAPES, *COMMANDS)


class Redaction:
    """Secrets to replace besides the default ones.

    `keys` are names whose values are secret, in any case and with any separators. `patterns` are
    regular expressions; the secret is the group named `secret`, or else the whole match. `keep`
    are names that look secret and are not, such as a `token` that holds a currency.
    """

    def __init__(
        self,
        *,
        keys: Iterable[str] = (),
        patterns: Iterable[str | re.Pattern[str]] = (),
        keep: Iterable[str] = (),
    ) -> None:
        self.keys = frozenset([keys] if isinstance(keys, str) else keys)
        self.keep = frozenset([keep] if isinstance(keep, str) else keep)
        if both := {*map(normalised, self.keys)} & {*map(normalised, self.keep)}:
            raise ValueError(f"{min(both)!r} is in both `keys` and `keep`")
        try:
            self.patterns = tuple(
                re.compile(pattern)
                for pattern in ([patterns] if isinstance(patterns, str) else patterns)
            )
        except re.error as error:
            raise ValueError(f"invalid redaction pattern {error.pattern!r}: {error}") from None

    def __repr__(self) -> str:
        keys, keep = sorted(self.keys), sorted(self.keep)
        return f"Redaction(keys={keys}, patterns={list(self.patterns)}, keep={keep})"


class Rules:
    """A `Redaction`, compiled."""

    def __init__(
        self, keys: frozenset[str], patterns: tuple[re.Pattern[str], ...], keep: frozenset[str]
    ) -> None:
        self._own, self._keep = keys, keep
        self.patterns = patterns
        self.keys = SecretKeys(keys, keep)
        self._assignments = Assignments(self.keys)
        hints = [self._assignments.hint, column_hint(self.keys), *(s.hint for s in _SHAPES)]
        self.hinted = _matcher("|".join(hints))
        """False only for text, raw or JSON-encoded, in which no key or shape finds a secret."""

    def with_keys(self, keys: Iterable[str]) -> "Rules":
        return rules_for(self._own.union(keys), self.patterns, self._keep)

    def suspects(self, text: str) -> bool:
        if self.hinted(text):
            return True
        # An anchored pattern, or one that an escape hides, matches only inside a JSON string.
        return bool(self.patterns) and ('"' in text or any(p.search(text) for p in self.patterns))

    def spans(self, text: str) -> Iterator[Span]:
        """Where the secrets of a plain text are."""
        yield from self._spans(text)
        yield from through_colours(text, self._spans)

    def _spans(self, text: str) -> Iterator[Span]:
        if self._key_hinted(text):
            yield from self._assignments.spans(text)
        if self._column_hinted(text):
            yield from secret_cells(text, self.keys)
        yield from _shaped(text)
        for pattern in self.patterns:
            group = "secret" if "secret" in pattern.groupindex else 0
            yield from (match.span(group) for match in pattern.finditer(text) if match[group])

    @cached_property
    def _key_hinted(self) -> Callable[[str], bool]:
        return _matcher(self._assignments.hint)

    @cached_property
    def _column_hinted(self) -> Callable[[str], bool]:
        return _matcher(column_hint(self.keys))


rules_for: Final = lru_cache(256)(Rules)


def _shaped(text: str) -> Iterator[Span]:
    if _shape_hinted()(text):
        for hinted, pattern, confirms in _compiled_shapes():
            if hinted(text):
                yield from (m.span(1) for m in pattern.finditer(text) if confirms(m[1]))


@lru_cache(1)
def _shape_hinted() -> Callable[[str], bool]:
    return _matcher("|".join(shape.hint for shape in _SHAPES))


@lru_cache(1)
def _compiled_shapes() -> list[
    tuple[Callable[[str], bool], re.Pattern[str], Callable[[str], bool]]
]:
    return [(_matcher(shape.hint), re.compile(shape.pattern), shape.confirms) for shape in _SHAPES]


def _matcher(pattern: str) -> Callable[[str | bytes], bool]:
    """A search by Rust's regex engine, which pydantic already brings."""
    from pydantic_core import SchemaValidator, core_schema  # here, as only writers need it

    schema = core_schema.str_schema(pattern=pattern)
    return SchemaValidator(schema, {"cache_strings": False}).isinstance_python
