"""Reads spans from Jaeger's JSON and from flat lists, and detects which form a document has."""

from typing import Any, Final

import msgspec
from msgspec import Struct

from ....tracer.spans import Span
from ....wire import Json
from ....wire.shapes import text_of
from ..documents import object_in, objects
from ..observed import time_of
from .events import exception_in, with_events
from .langfuse import spans_from_langfuse
from .otlp import BadSpansError, is_otlp, spans_from_otlp

# Of nanoseconds, microseconds, milliseconds and seconds, only one gives a date from 1973 to 5138.
_LEAST_NANOSECONDS: Final = 10**17


def spans_in(document: Json) -> tuple[str, list[Span]] | None:
    """The name of the document's form and its spans, or `None` if it holds no spans."""
    if is_otlp(document):
        return "otlp", spans_from_otlp(document)
    try:
        listed = objects(document.get("data")) or [document]
        if traces := [trace for trace in listed if "traceID" in trace and "spans" in trace]:
            return "jaeger", [span for trace in traces for span in _from_jaeger(trace)]
        if (observations := spans_from_langfuse(document)) is not None:
            return "langfuse", observations
        listed = objects(document.get("spans")) or listed
        if any(map(_is_flat_span, listed[:1])):
            return "span-list", [_from_flat(span) for span in listed]
    except (ValueError, OverflowError, RecursionError) as error:
        raise BadSpansError(f"a span that cannot be read: {error}") from None
    return None


class _Tag(Struct):
    key: str
    value: Any = None


class _Reference(Struct, rename={"kind": "refType", "span_id": "spanID"}):
    span_id: str
    kind: str = "CHILD_OF"


class _Log(Struct):
    fields: list[_Tag] | None = None


class _JaegerSpan(Struct):
    trace_id: str = msgspec.field(name="traceID")
    span_id: str = msgspec.field(name="spanID")
    name: str = msgspec.field(name="operationName", default="")
    start: int = msgspec.field(name="startTime", default=0)
    duration: int = 0
    references: list[_Reference] | None = None
    tags: list[_Tag] | None = None
    logs: list[_Log] | None = None
    process: str = msgspec.field(name="processID", default="")


class _Process(Struct, rename="camel"):
    service_name: str = ""
    tags: list[_Tag] | None = None


class _JaegerTrace(Struct):
    spans: list[_JaegerSpan]
    processes: dict[str, _Process] | None = None


def _from_jaeger(document: Json) -> list[Span]:
    trace = msgspec.convert(document, _JaegerTrace, strict=False)
    resources = {
        name: {"service.name": process.service_name, **_tags(process.tags)}
        for name, process in (trace.processes or {}).items()
    }
    return [_jaeger_span(span, resources.get(span.process, {})) for span in trace.spans]


def _jaeger_span(span: _JaegerSpan, resource: Json) -> Span:
    tags, error = _tags(span.tags), None
    logged = (_tags(log.fields) for log in span.logs or ())
    events = [(text_of(fields.get("event")), fields) for fields in logged]
    if tags.get("error") in (True, "true") or tags.get("otel.status_code") == "ERROR":
        error = text_of(tags.get("otel.status_description")) or exception_in(events)
    parents = (ref.span_id for ref in span.references or () if ref.kind == "CHILD_OF")
    return Span(
        _padded(span.trace_id, 32),
        _padded(span.span_id, 16),
        _padded(next(parents, None), 16) or None,
        span.name,
        span.start * 1000,
        (span.start + span.duration) * 1000,
        with_events(tags, events),
        error,
        resource,
    )


def _tags(tags: list[_Tag] | None) -> Json:
    return {tag.key: tag.value for tag in tags or ()}


class _SpanIds(Struct):
    trace_id: str | int | None = None
    span_id: str | int | None = None


class _Status(Struct):
    code: str | int | None = None
    status_code: str | int | None = None
    message: str | None = None
    description: str | None = None


class _FlatSpan(_SpanIds):
    """The Python SDK's console exporter writes this form too, with `context` and `parent_id`."""

    context: _SpanIds | None = None
    parent: _SpanIds | str | int | None = None
    parent_span_id: str | int | None = None
    parent_id: str | int | None = None
    name: str = ""
    start_time: int | float | str | None = None
    end_time: int | float | str | None = None
    attributes: Json | None = None
    events: list[Json] | None = None
    status: _Status | str | None = None
    status_code: str | int | None = None
    status_message: str | None = None
    resource: Json | None = None


def _is_flat_span(document: Json) -> bool:
    return "start_time" in document and ("span_id" in document or "context" in document)


def _from_flat(document: Json) -> Span:
    span = msgspec.convert(document, _FlatSpan)
    ids = span.context or span
    if not (ids.trace_id and ids.span_id):
        raise ValueError("it needs a trace_id and a span_id")
    status = span.status if isinstance(span.status, _Status) else _Status(span.status)
    code = str(status.code or status.status_code or span.status_code).upper()
    events = [(text_of(e.get("name")), object_in(e.get("attributes"))) for e in span.events or ()]
    message = status.message or status.description or span.status_message or exception_in(events)
    parent = span.parent.span_id if isinstance(span.parent, _SpanIds) else span.parent
    resource = span.resource or {}
    return Span(
        _padded(ids.trace_id, 32),
        _padded(ids.span_id, 16),
        _padded(span.parent_span_id or span.parent_id or parent, 16) or None,
        span.name,
        _nanoseconds(span.start_time),
        _nanoseconds(span.end_time),
        with_events(span.attributes or {}, events),
        message if code == "2" or code.endswith("ERROR") else None,
        next(iter(objects([resource.get("attributes")])), resource),
    )


def _padded(identifier: str | int | None, digits: int) -> str:
    if isinstance(identifier, int):  # as the Python SDK holds it
        identifier = f"{identifier:x}" if identifier > 0 else None
    return identifier.lower().removeprefix("0x").zfill(digits) if identifier else ""


def _nanoseconds(time: int | float | str | None) -> int:
    if isinstance(time, str):
        return _nanoseconds(int(time)) if time.isdecimal() else (time_of(time) or 0) * 1000
    scaled = (int((time or 0) * unit) for unit in (1, 10**3, 10**6, 10**9))
    return next((value for value in scaled if value >= _LEAST_NANOSECONDS), int(time or 0))
