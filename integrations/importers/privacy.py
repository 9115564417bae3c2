"""What an import keeps out of the store, and how a turn's attributes say so to the next."""

from collections.abc import Mapping, Sequence
from typing import Any

from ...model import Event, TurnRecord
from ...storage import Redaction, TurnRedactor
from ...storage.copies import MASKED_ARGUMENTS, MASKED_PATTERNS, WITHHELD_TOOLS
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
