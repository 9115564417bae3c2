"""Keeps an app's private content out of the store, in this import and in later ones."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from ...model import Event, TurnRecord
from ...storage import Redaction, TurnRedactor
from ...storage.db.copies import MASKED_ARGUMENTS, MASKED_PATTERNS, SHIELDS, WITHHELD_TOOLS
from .observed import ObservedTurn, digest


class Privacy:
    def __init__(self, key: bytes, redaction: Redaction | None) -> None:
        """`key` is the store's, and `redaction` the app's."""
        self.key = key
        self.redaction = redaction or Redaction()
        self.pattern_digests = sorted({digest(p.pattern, key=key) for p in self.redaction.patterns})

    def has_patterns_of(self, stored: TurnRecord) -> bool:
        """Whether this import can mask all that was masked in that turn."""
        return {*stored.opened.attributes.get(MASKED_PATTERNS, ())} <= {*self.pattern_digests}

    def log_of(self, turn: ObservedTurn, shields: Mapping[str, Any]) -> Sequence[Event]:
        """The turn's log without secrets, and without the tools and keys that `shields` lists."""
        patterns = self.redaction.patterns if MASKED_PATTERNS in shields else ()
        redactor = TurnRedactor(Redaction(patterns=patterns, keep=self.redaction.keep), self.key)
        if keys := shields.get(MASKED_ARGUMENTS):
            redactor.hide_keys(keys)
        for position, call in enumerate(turn.calls):
            if call.name in shields.get(WITHHELD_TOOLS, ()):
                redactor.withhold(position)
        return redactor.redact(turn.events())


def keep_shields(turn: ObservedTurn, stored: Mapping[str, Any]) -> None:
    """Copies a stored turn's lists of withheld tools and masked keys to its new copy."""
    for shield in SHIELDS:
        extend(turn.attributes, shield, stored.get(shield, ()))


def extend(attributes: dict[str, Any], key: str, names: Iterable[str]) -> None:
    if names:
        attributes[key] = sorted({*attributes.get(key, ()), *names})
