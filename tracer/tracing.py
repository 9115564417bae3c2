"""Connects live turns to their spans. It imports the span code only once spans are wanted."""

import logging
import os
import sys
from collections.abc import Hashable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Final

from msgspec import Struct

from ..model import Event, TraceRef, TurnRecord, TurnscopeError
from ..redaction import OutOfTimeError
from ..storage import Redaction, TurnRedactor

if TYPE_CHECKING:
    from opentelemetry.trace import TracerProvider

    from .spans.emitter import SpanEmitter
    from .spans.otlp.background import BackgroundExport

CONTENT_VARIABLE: Final = "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"

logger: Final = logging.getLogger("turnscope")


class Tracing(Struct, frozen=True, kw_only=True):
    """How an executor makes spans."""

    provider: "TracerProvider | None" = None
    """The default is the global one. With neither, spans go to `OTEL_EXPORTER_OTLP_ENDPOINT`."""
    content: bool | None = None
    """Whether spans hold redacted arguments, outputs and errors. By default, as the standard
    `OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT` says, else no."""


class UnstoredLog(TurnRedactor):
    """Stands in for the journal of a turn that has spans and no store."""

    __slots__ = ()
    failed = False

    def write(self, events: Sequence[Event], deadline: float | None = None) -> Sequence[Event]:
        try:
            return self.encode(events, deadline)[0]
        except OutOfTimeError:
            raise
        except Exception as error:
            logger.warning("cannot redact a turn for its spans: %s", type(error).__name__)
            return ()


class LiveSpans:
    """Chooses how an executor's spans leave: through a tracer provider, over OTLP, or not."""

    def __init__(self, tracing: Tracing, store: Path | None, redaction: Redaction | None) -> None:
        self._provider = tracing.provider
        self._content = _content_is_asked_for() if tracing.content is None else tracing.content
        self._redaction = redaction
        self._export = None if self._current_provider() else self._own_export(store)

    def open_turn(
        self, turn_id: str, started_at: int, place: TraceRef | None
    ) -> "SpanEmitter | None":
        if provider := self._current_provider():
            from .spans.provider_emitter import ProviderEmitter

            return ProviderEmitter.start(provider, started_at, content=self._content)
        if self._export:
            from .spans.otlp_emitter import OtlpEmitter

            return OtlpEmitter(self._export, turn_id, place, content=self._content)
        return None

    def unstored_log(self, conversation: Hashable) -> UnstoredLog:
        return UnstoredLog(self._redaction, None, conversation)

    def flush(self) -> None:
        if self._export:
            self._export.flush()

    def _current_provider(self) -> "TracerProvider | None":
        """Asked at each turn, as a program may well set its provider after making its executor."""
        if self._provider or not (api := sys.modules.get("opentelemetry.trace")):
            return self._provider
        # Another thread may be half way through importing it.
        provider = api.get_tracer_provider() if hasattr(api, "get_tracer_provider") else None
        return None if type(provider).__name__ == "ProxyTracerProvider" else provider

    def _own_export(self, store: Path | None) -> "BackgroundExport | None":
        if not _endpoint_is_set():
            return None
        from .spans.otlp.destination import Destination
        from .spans.otlp_emitter import shared_export

        try:
            return shared_export(Destination.of(), store, self._content)
        except TurnscopeError as error:
            logger.warning("no spans are exported: %s", error)
            return None


def place_under(turn: TurnRecord, position: int) -> TraceRef:
    """Where in the trace a sub-agent's turn goes, when this call's handler runs it."""
    from .spans.span import SpanIds

    ids, own = SpanIds(turn), turn.opened.trace
    return TraceRef(ids.trace, None, ids.call(position), own and own.service)


def _endpoint_is_set() -> bool:
    def setting(name: str) -> str:
        return os.environ.get(f"OTEL_{name}", "").strip().lower()

    endpoint = setting("EXPORTER_OTLP_TRACES_ENDPOINT") or setting("EXPORTER_OTLP_ENDPOINT")
    wanted = "otlp" in (setting("TRACES_EXPORTER") or "otlp") and setting("SDK_DISABLED") != "true"
    return bool(endpoint) and wanted


def _content_is_asked_for() -> bool:
    mode = os.environ.get(CONTENT_VARIABLE, "").strip().upper()
    if mode == "TRUE":
        logger.warning("%s=true is not valid; SPAN_ONLY puts content in spans", CONTENT_VARIABLE)
    return mode in ("SPAN_ONLY", "SPAN_AND_EVENT")
