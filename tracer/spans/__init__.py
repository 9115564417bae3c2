"""Converts turns to spans and back. These modules import no OpenTelemetry package."""

from .mapping import spans_of
from .rebuild import DamagedSpansError, is_turnscope_span, turns_from_spans
from .span import Span

__all__ = ["DamagedSpansError", "Span", "is_turnscope_span", "spans_of", "turns_from_spans"]
