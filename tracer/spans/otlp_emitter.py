"""The live spans that Turnscope sends itself, as the `OTEL_EXPORTER_OTLP_*` variables say."""

import sys
from collections.abc import Iterator, Sequence
from functools import cache, partial
from pathlib import Path

from ...model import Event, TraceRef
from .emitter import SpanEmitter
from .otlp.background import BackgroundExport
from .otlp.destination import Destination
from .otlp.ledger import Ledger
from .span import Span


@cache
def shared_export(destination: Destination, store: Path | None, content: bool) -> BackgroundExport:
    """The process has one queue and one connection, however many executors it makes."""
    ledger = store and Ledger.of(store, destination, content=content)
    return BackgroundExport(destination, ledger)


class OtlpEmitter(SpanEmitter):
    def __init__(
        self, export: BackgroundExport, turn_id: str, place: TraceRef | None, *, content: bool
    ) -> None:
        place = place or _under_current_span() or TraceRef(turn_id)
        place = TraceRef(place.trace_id, None, place.parent_span_id, export.service)
        super().__init__(place, content=content)
        self._export = export
        self._dropped = False

    def observe(self, events: Sequence[Event]) -> None:
        self._dropped = self._dropped or not self._export.submit(partial(self._make, events))

    def _make(self, events: Sequence[Event]) -> Iterator[Span]:
        for call in self._apply(events):
            yield self._spans.of_call(call)
        if self._turn.closed:
            yield self._spans.of_turn()


def _under_current_span() -> TraceRef | None:
    """A program with no global provider may still have a current span, say from `traceparent`."""
    if api := sys.modules.get("opentelemetry.trace"):
        context = api.get_current_span().get_span_context()
        if context.is_valid:
            return TraceRef(f"{context.trace_id:032x}", None, f"{context.span_id:016x}")
    return None
