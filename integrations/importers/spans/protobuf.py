"""OTLP in protobuf as `Span`s. Importing this module loads protobuf, which takes a while."""

import base64
from collections.abc import Iterable, Iterator
from typing import Any, BinaryIO, Final

from google.protobuf.message import DecodeError
from opentelemetry.proto.common.v1.common_pb2 import AnyValue, KeyValue
from opentelemetry.proto.logs.v1.logs_pb2 import LogsData
from opentelemetry.proto.trace.v1 import trace_pb2

from ....tracer.spans import Span
from ..documents import MAX_DOCUMENT, UnreadableError
from .events import exception_in, log_record, with_events
from .otlp import BadSpansError

_ERROR: Final = trace_pb2.Status.STATUS_CODE_ERROR


def spans_from_protobuf(request: bytes) -> list[Span]:
    """Reads an `ExportTraceServiceRequest`, which is encoded as `TracesData` is."""
    try:
        batches = trace_pb2.TracesData.FromString(request).resource_spans
    except DecodeError as error:
        raise BadSpansError(f"not valid OTLP protobuf: {error}") from None
    spans: list[Span] = []
    for batch in batches:
        resource = _attributes(batch.resource.attributes)
        spans += (_span(span, resource) for scope in batch.scope_spans for span in scope.spans)
    return spans


def logs_from_protobuf(request: bytes) -> list[Span]:
    """Reads the GenAI records of an `ExportLogsServiceRequest`."""
    try:
        batches = LogsData.FromString(request).resource_logs
    except DecodeError as error:
        raise BadSpansError(f"not valid OTLP protobuf: {error}") from None
    found: list[Span | None] = []
    for batch in batches:
        resource = _attributes(batch.resource.attributes)
        for record in (record for scope in batch.scope_logs for record in scope.log_records):
            ids = record.trace_id.hex(), record.span_id.hex()
            at = record.time_unix_nano or record.observed_time_unix_nano
            content = _attributes(record.attributes), _plain(record.body)
            found.append(log_record(*ids, record.event_name, at, *content, resource))
    return [*filter(None, found)]


def read_protobuf_file(file: BinaryIO, *, framed: bool) -> Iterator[list[Span]]:
    """Reads one request, or many that each follow their length, as the Collector writes them."""
    for request in _frames(file) if framed else [_read(file, MAX_DOCUMENT + 1)]:
        try:
            yield spans_from_protobuf(request)
        except BadSpansError as error:  # nothing in a file says which of the two it holds
            if not (logs := logs_from_protobuf(request)):
                raise UnreadableError(str(error)) from None
            yield logs


def _frames(file: BinaryIO) -> Iterator[bytes]:
    while header := file.read(4):
        size = int.from_bytes(header)
        if len(frame := _read(file, size)) < size:
            raise UnreadableError("is cut short in the middle of an OTLP request")
        yield frame


def _read(file: BinaryIO, size: int) -> bytes:
    if len(content := file.read(min(size, MAX_DOCUMENT + 1))) > MAX_DOCUMENT:
        raise UnreadableError("is larger than the limit of 512 MiB for one OTLP request")
    return content


def _span(span: trace_pb2.Span, resource: dict[str, Any]) -> Span:
    if len(span.trace_id) != 16 or len(span.span_id) != 8:
        raise BadSpansError("a span needs a trace ID of 16 bytes and a span ID of 8")
    events = [(event.name, _attributes(event.attributes)) for event in span.events]
    status = span.status
    return Span(
        span.trace_id.hex(),
        span.span_id.hex(),
        span.parent_span_id.hex() or None,
        span.name,
        span.start_time_unix_nano,
        span.end_time_unix_nano,
        with_events(_attributes(span.attributes), events),
        (status.message or exception_in(events)) if status.code == _ERROR else None,
        resource,
    )


def _attributes(pairs: Iterable[KeyValue]) -> dict[str, Any]:
    return {pair.key: pair.value.string_value or _plain(pair.value) for pair in pairs}


def _plain(value: AnyValue) -> Any:
    match kind := value.WhichOneof("value"):
        case None:
            return None
        case "array_value":
            return [_plain(item) for item in value.array_value.values]
        case "kvlist_value":
            return _attributes(value.kvlist_value.values)
        case "bytes_value":
            return base64.b64encode(value.bytes_value).decode()
        case _:
            return getattr(value, kind)
