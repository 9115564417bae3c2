"""OTLP JSON as `Span`s, in the specification's spelling and in those that real tools write."""

import base64
import re
from typing import Any, Final, Literal, cast

import msgspec
from msgspec import Struct

from ....model import TurnscopeError
from ....tracer.spans import Span
from .events import exception_in, log_record, with_events

_HEX: Final = re.compile("[0-9a-fA-F]+")
# Field 1 and its length, and inside it the resource or the first scope, and its length.
_PROTOBUF: Final = re.compile(
    rb"\n[\x80-\xff]{0,4}[\x01-\x7f][\n\x12][\x80-\xff]{0,4}[\x00-\x7f][\n\x12]"
)
_ERROR_CODES: Final = (2, "2", "STATUS_CODE_ERROR")


class BadSpansError(TurnscopeError, ValueError):
    """A document of spans does not have the shape of its format."""


class _Camel(Struct, rename="camel", gc=False):
    pass


class _Attribute(_Camel):
    key: str
    value: "_Value | None" = None


class _Array(_Camel):
    values: "list[_Value] | None" = None


class _Pairs(_Camel):
    values: list[_Attribute] | None = None


class _Value(_Camel):
    string_value: str | None = None
    int_value: int | None = None
    bool_value: bool | None = None
    double_value: float | None = None
    bytes_value: str | None = None
    array_value: _Array | None = None
    kvlist_value: _Pairs | None = None


class _Attributed(_Camel):
    attributes: list[_Attribute] | None = None


class _Event(_Attributed):
    name: str = ""


class _LogRecord(_Attributed):
    trace_id: str | None = None
    span_id: str | None = None
    event_name: str = ""
    time_unix_nano: int = 0
    observed_time_unix_nano: int = 0
    body: _Value | None = None


class _ScopeLogs(_Camel):
    log_records: list[_LogRecord] | None = None


class _ResourceLogs(_Camel):
    resource: _Attributed | None = None
    scope_logs: list[_ScopeLogs] | None = None


class _Status(_Camel):
    code: int | str | None = None
    message: str | None = None


class _OtlpSpan(_Camel):
    trace_id: str
    span_id: str
    parent_span_id: str | None = None
    name: str = ""
    start_time_unix_nano: int = 0
    end_time_unix_nano: int = 0
    attributes: list[_Attribute] | None = None
    events: list[_Event] | None = None
    status: _Status | None = None


class _ScopeSpans(_Camel):
    spans: list[_OtlpSpan] | None = None


class _ResourceSpans(_Camel):
    resource: _Attributed | None = None
    scope_spans: list[_ScopeSpans] | None = None
    instrumentation_library_spans: list[_ScopeSpans] | None = None


class _Document(_Camel):
    resource_spans: list[_ResourceSpans] | None = None
    batches: list[_ResourceSpans] | None = None
    """Tempo's name for them."""
    resource_logs: list[_ResourceLogs] | None = None


def is_otlp(document: dict[str, Any]) -> bool:
    inner = _unwrapped(document)
    return "resourceSpans" in inner or "batches" in inner or "resourceLogs" in inner


def protobuf_framing(head: bytes) -> Literal["bare", "framed"] | None:
    """How a file that begins with these bytes holds OTLP in protobuf, if it does."""
    if _PROTOBUF.match(head) and b"\x12" in head and b"\x00\n\x00" not in head[:4]:
        return "bare"
    return "framed" if head[:1] < b"\x20" and _PROTOBUF.match(head, 4) else None


def spans_from_otlp(document: dict[str, Any]) -> list[Span]:
    """From a parsed export request, or the reply of Jaeger's or Tempo's API that wraps one."""
    try:
        parsed = msgspec.convert(_unwrapped(document), _Document, strict=False)
        spans: list[Span] = []
        for batch in parsed.resource_spans or parsed.batches or ():
            resource = _plain_attributes(batch.resource and batch.resource.attributes)
            for scope in batch.scope_spans or batch.instrumentation_library_spans or ():
                spans += (_span(span, resource) for span in scope.spans or ())
        for logs in parsed.resource_logs or ():
            resource = _plain_attributes(logs.resource and logs.resource.attributes)
            records = (
                record for scope in logs.scope_logs or () for record in scope.log_records or ()
            )
            spans += filter(None, (_log_record(record, resource) for record in records))
    except (ValueError, RecursionError) as error:
        raise BadSpansError(f"not valid OTLP JSON: {error}") from None
    return spans


def _unwrapped(document: dict[str, Any]) -> dict[str, Any]:
    inner: Any = document.get("result") or document.get("trace")
    return cast("dict[str, Any]", inner) if isinstance(inner, dict) else document


def _span(span: _OtlpSpan, resource: dict[str, Any]) -> Span:
    events = [(event.name, _plain_attributes(event.attributes)) for event in span.events or ()]
    error = None
    if span.status and span.status.code in _ERROR_CODES:
        error = span.status.message or exception_in(events)
    return Span(
        _hex(span.trace_id),
        _hex(span.span_id),
        _hex(span.parent_span_id) if span.parent_span_id else None,
        span.name,
        span.start_time_unix_nano,
        span.end_time_unix_nano,
        with_events(_plain_attributes(span.attributes), events),
        error,
        resource,
    )


def _log_record(record: _LogRecord, resource: dict[str, Any]) -> Span | None:
    trace_id, span_id = (
        _hex(given) if given else "" for given in (record.trace_id, record.span_id)
    )
    at, attributes = record.time_unix_nano or record.observed_time_unix_nano, record.attributes
    body = _plain(record.body)
    return log_record(
        trace_id, span_id, record.event_name, at, _plain_attributes(attributes), body, resource
    )


def _hex(identifier: str) -> str:
    """Protobuf's own JSON has base64 IDs, which at 8 and 16 bytes always end in padding."""
    if not identifier:
        raise ValueError("a span has an empty ID")
    if _HEX.fullmatch(identifier):
        return identifier.lower()
    try:
        return base64.b64decode(identifier, b"-_", validate=True).hex()
    except ValueError:
        raise ValueError(f"the ID {identifier[:40]!r} is neither hex nor base64") from None


def _plain_attributes(attributes: list[_Attribute] | None) -> dict[str, Any]:
    return {attribute.key: _plain(attribute.value) for attribute in attributes or ()}


def _plain(value: _Value | None) -> Any:
    if value is None or value.string_value is not None:
        return value and value.string_value
    if value.array_value:
        return [_plain(item) for item in value.array_value.values or ()]
    if value.kvlist_value:
        return _plain_attributes(value.kvlist_value.values)
    scalars = (value.int_value, value.bool_value, value.double_value, value.bytes_value)
    return next((scalar for scalar in scalars if scalar is not None), None)
