"""Spans as OTLP requests: protobuf in batches of a bounded size, or JSON."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import Any, Final

import msgspec
from msgspec import Struct
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.proto.trace.v1 import trace_pb2
from opentelemetry.sdk.resources import OTELResourceDetector

from .. import names
from ..span import Span
from .ledger import Marks, mark_of

BATCH_BYTES: Final = 1_000_000
"""Within the defaults of nginx (1 MiB), gRPC (4 MiB) and Honeycomb, and room for any one span."""

_INTERNAL: Final = trace_pb2.Span.SPAN_KIND_INTERNAL
_ERROR: Final = trace_pb2.Status.STATUS_CODE_ERROR
_FRAME_BYTES: Final = 8
_Resource = tuple[tuple[str, Any], ...]


def configured_resource() -> dict[str, Any]:
    """The program's attributes, from `OTEL_SERVICE_NAME` and `OTEL_RESOURCE_ATTRIBUTES`."""
    return {names.SERVICE: "turnscope", **OTELResourceDetector().detect().attributes}


class Batch(Struct):
    body: bytes
    spans: int
    marks: Marks


class Batcher:
    """Collects spans, and hands out a request whenever one is full."""

    def __init__(self, resource: Mapping[str, Any]) -> None:
        self._defaults = resource
        self._start()

    def add(self, span: Span) -> Batch | None:
        size = 0
        resource = tuple(span.resource.items())
        if (scope := self._scopes.get(resource)) is None:
            group = self._request.resource_spans.add()
            _fill(group.resource.attributes, {**self._defaults, **span.resource})
            scope = self._scopes[resource] = group.scope_spans.add(scope={"name": names.SCOPE})
            size += group.ByteSize() + _FRAME_BYTES
        # Making the message where it will stay spares a copy, but its size is known only then.
        size += _add_message(scope, span).ByteSize() + _FRAME_BYTES
        if self._size and self._size + size > BATCH_BYTES:
            del scope.spans[-1]
            if not scope.spans:
                del self._request.resource_spans[-1]
            full = self.finish()
            self.add(span)
            return full
        self._size += size
        self._marks[span.attributes[names.TURN_ID]].append(mark_of(span))
        return None

    def finish(self) -> Batch | None:
        """What has been added since the last batch."""
        if not self._size:
            return None
        spans = sum(map(len, self._marks.values()))
        batch = Batch(self._request.SerializeToString(), spans, self._marks)
        self._start()
        return batch

    def _start(self) -> None:
        self._request = ExportTraceServiceRequest()
        self._scopes: dict[_Resource, trace_pb2.ScopeSpans] = {}
        self._marks: Marks = defaultdict(list)
        self._size = 0


def _add_message(scope: trace_pb2.ScopeSpans, span: Span) -> trace_pb2.Span:
    message = scope.spans.add(
        trace_id=bytes.fromhex(span.trace_id),
        span_id=bytes.fromhex(span.span_id),
        parent_span_id=bytes.fromhex(span.parent_id or ""),
        name=span.name,
        kind=_INTERNAL,
        start_time_unix_nano=span.start,
        end_time_unix_nano=span.end,
    )
    _fill(message.attributes, span.attributes)
    if span.error is not None:
        message.status.code, message.status.message = _ERROR, span.error
    return message


_FIELDS: Final = {str: "string_value", int: "int_value", float: "double_value", bool: "bool_value"}


def _fill(pairs: Any, attributes: Mapping[str, Any]) -> None:
    for key, value in attributes.items():
        pair = pairs.add()
        pair.key = key
        setattr(pair.value, _FIELDS[type(value)], value)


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


_JSON_FIELDS: Final = {kind: field.replace("_v", "V") for kind, field in _FIELDS.items()}


def _json_pairs(attributes: Mapping[str, Any]) -> list[dict[str, Any]]:
    return [
        {"key": key, "value": {_JSON_FIELDS[type(v)]: str(v) if type(v) is int else v}}
        for key, v in attributes.items()
    ]
