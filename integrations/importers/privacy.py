"""What an import keeps out of the store, and how a turn's attributes say so to the next."""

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
        """The turn's log, less secrets and whatever these attributes say must be kept out."""
        patterns = self.redaction.patterns if MASKED_PATTERNS in shields else ()
        redactor = TurnRedactor(Redaction(patterns=patterns, keep=self.redaction.keep), self.key)
        if keys := shields.get(MASKED_ARGUMENTS):
            redactor.hide_keys(keys)
        for position, call in enumerate(turn.calls):
            if call.name in shields.get(WITHHELD_TOOLS, ()):
                redactor.withhold(position)
        return redactor.redact(turn.events())


def keep_shields(turn: ObservedTurn, stored: Mapping[str, Any]) -> None:
    """What a stored turn's attributes say was kept out of it stays out of this one."""
    for shield in SHIELDS:
        extend(turn.attributes, shield, stored.get(shield, ()))


def extend(attributes: dict[str, Any], key: str, names: Iterable[str]) -> None:
    if names:
        attributes[key] = sorted({*attributes.get(key, ()), *names})
