"""OTLP JSON as `Span`s, in the specification's spelling and in those that real tools write."""

import base64
import re
from typing import Any, Final, cast

import msgspec
from msgspec import Struct

from ....model import TurnscopeError
from ....tracer.spans import Span

_HEX: Final = re.compile("[0-9a-fA-F]+")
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
    events: list[_Attributed] | None = None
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


def is_otlp(document: dict[str, Any]) -> bool:
    inner = _unwrapped(document)
    return "resourceSpans" in inner or "batches" in inner


def spans_from_otlp(document: dict[str, Any]) -> list[Span]:
    """From a parsed export request, or the reply of Jaeger's or Tempo's API that wraps one."""
    try:
        parsed = msgspec.convert(_unwrapped(document), _Document, strict=False)
        spans: list[Span] = []
        for batch in parsed.resource_spans or parsed.batches or ():
            resource = _plain_attributes(batch.resource and batch.resource.attributes)
            for scope in batch.scope_spans or batch.instrumentation_library_spans or ():
                spans += (_span(span, resource) for span in scope.spans or ())
    except (ValueError, RecursionError) as error:
        raise BadSpansError(f"not valid OTLP JSON: {error}") from None
    return spans


def _unwrapped(document: dict[str, Any]) -> dict[str, Any]:
    inner: Any = document.get("result") or document.get("trace")
    return cast("dict[str, Any]", inner) if isinstance(inner, dict) else document


def _span(span: _OtlpSpan, resource: dict[str, Any]) -> Span:
    error = None
    if span.status and span.status.code in _ERROR_CODES:
        said = (_plain_attributes(e.attributes).get("exception.message") for e in span.events or ())
        error = span.status.message or str(next(filter(None, said), ""))
    return Span(
        _hex(span.trace_id),
        _hex(span.span_id),
        _hex(span.parent_span_id) if span.parent_span_id else None,
        span.name,
        span.start_time_unix_nano,
        span.end_time_unix_nano,
        _plain_attributes(span.attributes),
        error,
        resource,
    )


def _hex(identifier: str) -> str:
    """Protobuf's own JSON has base64 IDs, which at 8 and 16 bytes always end in padding."""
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
