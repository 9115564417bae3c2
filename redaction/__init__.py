"""Replaces secrets with tokens, before an event reaches a disk or a span."""

from .rules import Redaction
from .scrubber import OutOfTimeError
from .tokens import holds_token
from .turn import MAX_OUTPUT_BYTES, TurnRedactor

__all__ = ["MAX_OUTPUT_BYTES", "OutOfTimeError", "Redaction", "TurnRedactor", "holds_token"]
