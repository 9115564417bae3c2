"""Replaces secrets with tokens, before an event reaches a disk or a span."""

from .rules import Redaction
from .secrets import holds_token
from .turn import MAX_OUTPUT_BYTES, TurnRedactor

__all__ = ["MAX_OUTPUT_BYTES", "Redaction", "TurnRedactor", "holds_token"]
