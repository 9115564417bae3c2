"""The live spans that go through the application's own tracer provider."""

import logging
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Final, Self

from opentelemetry import trace

from ...model import CallRecord, Event, TraceRef
from . import names
from .emitter import SpanEmitter
from .mapping import call_span_name, call_start
from .span import Span

logger: Final = logging.getLogger("turnscope")


class ProviderEmitter(SpanEmitter):
    """The provider chooses the IDs, samples and exports. Its errors never reach the turn."""

    def __init__(
        self, tracer: trace.Tracer, span: trace.Span, service: str | None, *, content: bool
    ) -> None:
        own, parent = span.get_span_context(), trace.get_current_span().get_span_context()
        parent_id = f"{parent.span_id:016x}" if parent.is_valid else None
        place = TraceRef(f"{own.trace_id:032x}", f"{own.span_id:016x}", parent_id, service)
        super().__init__(place, content=content)
        self._tracer = tracer
        self._span = span
        self._context = trace.set_span_in_context(span)
        self._open: dict[int, trace.Span] = {}
        self._ids: dict[int, str] = {}
        self._broken = False

    @classmethod
    def start(
        cls, provider: trace.TracerProvider, started_at: int, *, content: bool
    ) -> Self | None:
        """`None` if the provider makes no spans."""
        try:
            tracer = provider.get_tracer(names.SCOPE)
            span = tracer.start_span(names.TURN_SPAN, start_time=started_at * 1000)
        except Exception as error:
            _warn(error)
            return None
        own = span.get_span_context()
        if not own.is_valid or own == trace.get_current_span().get_span_context():
            return None
        resource = getattr(provider, "resource", None)
        service = resource and resource.attributes.get(names.SERVICE)
        return cls(tracer, span, service and str(service), content=content)

    def observe(self, events: Sequence[Event]) -> None:
        if self._broken:
            return
        try:
            for call in self._apply(events):
                span = self._open.pop(call.position, None) or self._start(call)
                _end(span, lambda call=call: self._spans.of_call(call))
            if self._turn.closed:
                _end(self._span, self._spans.of_turn)
        except Exception as error:
            self._give_up(error)

    def under_call(self, position: int) -> AbstractContextManager[object]:
        if not (self._broken or position in self._open):
            try:
                self._open[position] = self._start(self._turn.calls[position])
            except Exception as error:
                self._give_up(error)
        if (span := self._open.get(position)) is None:
            return nullcontext()
        # An exception's text is content, which only the redacted record may put in a span.
        return trace.use_span(span, record_exception=False, set_status_on_exception=False)

    def span_ids(self) -> tuple[str, ...]:
        return () if self._broken else tuple(self._ids[at] for at in sorted(self._ids))

    def _start(self, call: CallRecord) -> trace.Span:
        span = self._tracer.start_span(
            call_span_name(call),
            self._context,
            attributes={names.OPERATION: names.EXECUTE_TOOL},  # for a sampler to go by
            start_time=self._spans.nanoseconds(call_start(call)),
        )
        self._ids[call.position] = f"{span.get_span_context().span_id:016x}"
        return span

    def _give_up(self, error: Exception) -> None:
        self._broken = True
        _warn(error)


def _end(span: trace.Span, describe: Callable[[], Span]) -> None:
    if not span.is_recording():
        return
    described = describe()
    span.set_attributes(described.attributes)
    if described.error is not None:
        span.set_status(trace.StatusCode.ERROR, described.error)
    span.end(described.end)


def _warn(error: Exception) -> None:
    logger.warning("the turn continues without spans, because tracing raised %r", error)
