"""Spans as the exporters take them, in batches of a bounded size, or as OTLP/JSON."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from functools import cache
from typing import Any, Final

import msgspec
from msgspec import Struct
from opentelemetry.proto.trace.v1 import trace_pb2
from opentelemetry.sdk.resources import OTELResourceDetector, Resource
from opentelemetry.sdk.trace import ReadableSpan
from opentelemetry.sdk.util.instrumentation import InstrumentationScope
from opentelemetry.trace import SpanContext, Status, StatusCode

from .. import names
from ..span import Span
from .ledger import Marks, mark_of

BATCH_BYTES: Final = 1_000_000
"""Within the defaults of nginx (1 MiB), gRPC (4 MiB) and Honeycomb, and room for any one span."""

_INTERNAL: Final = trace_pb2.Span.SPAN_KIND_INTERNAL
_ERROR: Final = trace_pb2.Status.STATUS_CODE_ERROR
_SCOPE: Final = InstrumentationScope(names.SCOPE)
_NO_ERROR: Final = Status()
_BYTES_AROUND_A_SPAN: Final = 100
_BYTES_AROUND_A_VALUE: Final = 16
_Resource = tuple[tuple[str, Any], ...]


def configured_resource() -> dict[str, Any]:
    """The program's attributes, from `OTEL_SERVICE_NAME` and `OTEL_RESOURCE_ATTRIBUTES`."""
    return {names.SERVICE: "turnscope", **OTELResourceDetector().detect().attributes}


class Batch(Struct):
    spans: list[Span]
    size: int
    """Its request has at most this many bytes."""
    marks: Marks
    resource: Mapping[str, Any]

    def readable(self) -> list[ReadableSpan]:
        return readable_spans(self.spans, self.resource)


class Batcher:
    """Collects spans, and hands out a request whenever one is full."""

    def __init__(self, resource: Mapping[str, Any]) -> None:
        self._defaults = resource
        self._start()

    def add(self, span: Span) -> Batch | None:
        size = _BYTES_AROUND_A_SPAN + _size_of(span.attributes | {span.name: span.error})
        if (resource := tuple(span.resource.items())) not in self._resources:
            size += _BYTES_AROUND_A_SPAN + _size_of({**self._defaults, **span.resource})
        if self._batch.spans and self._batch.size + size > BATCH_BYTES:
            full = self.finish()
            self.add(span)
            return full
        self._resources.add(resource)
        self._batch.spans.append(span)
        self._batch.size += size
        self._batch.marks[span.attributes[names.TURN_ID]].append(mark_of(span))
        return None

    def finish(self) -> Batch | None:
        """What has been added since the last batch."""
        batch = self._batch
        self._start()
        return batch if batch.spans else None

    def _start(self) -> None:
        self._batch = Batch([], 0, defaultdict(list), self._defaults)
        self._resources: set[_Resource] = set()


class _SharedResource(Resource):
    """The exporter hashes the resource of each span, which `Resource` does by writing JSON."""

    __hash__ = object.__hash__


def _size_of(attributes: Mapping[str, Any]) -> int:
    text = "".join([*attributes, *[value for value in attributes.values() if type(value) is str]])
    return len(text if text.isascii() else text.encode()) + _BYTES_AROUND_A_VALUE * len(attributes)


def readable_spans(spans: Iterable[Span], defaults: Mapping[str, Any] = {}) -> list[ReadableSpan]:
    """The spans as exporters take them. `defaults` are attributes for every span's resource."""

    @cache
    def resource(own: _Resource) -> Resource:
        return _SharedResource({**defaults, **dict(own)})

    return [_readable(span, resource(tuple(span.resource.items()))) for span in spans]


def _readable(span: Span, resource: Resource) -> ReadableSpan:
    """Made directly, as a tracer would choose its own IDs and apply the environment's limits."""
    trace_id = int(span.trace_id, 16)
    return ReadableSpan(
        span.name,
        SpanContext(trace_id, int(span.span_id, 16), False),
        SpanContext(trace_id, int(span.parent_id, 16), False) if span.parent_id else None,
        resource,
        span.attributes,
        status=_NO_ERROR if span.error is None else Status(StatusCode.ERROR, span.error),
        start_time=span.start,
        end_time=span.end,
        instrumentation_scope=_SCOPE,
    )


def otlp_json(spans: Iterable[Span], resource: Mapping[str, Any]) -> bytes:
    """An OTLP/JSON request. Protobuf's own JSON has base64 IDs, which receivers refuse."""
    groups: defaultdict[_Resource, list[dict[str, Any]]] = defaultdict(list)
    for span in spans:
        groups[tuple(span.resource.items())].append(_json_span(span))
    request = [
        {
            "resource": {"attributes": _json_pairs({**resource, **dict(own)})},
            "scopeSpans": [{"scope": {"name": names.SCOPE}, "spans": members}],
        }
        for own, members in groups.items()
    ]
    return msgspec.json.encode({"resourceSpans": request})


def _json_span(span: Span) -> dict[str, Any]:
    return {
        "traceId": span.trace_id,
        "spanId": span.span_id,
        "parentSpanId": span.parent_id or "",
        "name": span.name,
        "kind": _INTERNAL,
        "startTimeUnixNano": str(span.start),
        "endTimeUnixNano": str(span.end),
        "attributes": _json_pairs(span.attributes),
        "status": {} if span.error is None else {"code": _ERROR, "message": span.error},
    }


_JSON_FIELDS: Final = {str: "stringValue", int: "intValue", float: "doubleValue", bool: "boolValue"}


def _json_pairs(attributes: Mapping[str, Any]) -> list[dict[str, Any]]:
    return [
        {"key": key, "value": {_JSON_FIELDS[type(v)]: str(v) if type(v) is int else v}}
        for key, v in attributes.items()
    ]
