"""Carries the content of span events and of GenAI log records in a span's attributes."""

from collections.abc import Iterable
from typing import Any, Final

from ....tracer.spans import Span
from ....wire import Json
from ....wire.shapes import text_of
from ..documents import object_in
from ..observed import digest

EVENTS: Final = "events"
"""The attribute that lists the GenAI events. Each is an object with its name as `event.name`."""
LOG_RECORD: Final = "turnscope.log_record"
"""Marks a `Span` that only adds a log record's content to the span with the same IDs."""

_DETAILS: Final = "gen_ai.client.inference.operation.details"
_CONTENT_EVENTS: Final = ("gen_ai.content.prompt", "gen_ai.content.completion", _DETAILS)
_AGENT_TOOL_EVENTS: Final = (".tool_call", ".tool_result")


def with_events(attributes: Json, events: Iterable[tuple[str, Json]]) -> Json:
    for name, fields in events:
        if name in _CONTENT_EVENTS:
            attributes = fields | attributes
        elif name.startswith("gen_ai.") and type(attributes.setdefault(EVENTS, [])) is list:
            attributes[EVENTS].append(fields | {"event.name": name})
    return attributes


def exception_in(events: Iterable[tuple[str, Json]]) -> str:
    return text_of(
        next(filter(None, (fields.get("exception.message") for _, fields in events)), "")
    )


def log_record(
    trace_id: str, span_id: str, name: str, at: int, attributes: Json, body: Any, resource: Json
) -> Span | None:
    """`None` for a record that says nothing about a model or its calls."""
    name = name or text_of(attributes.get("event.name"))
    if name.startswith("gen_ai."):
        content = with_events({}, [(name, attributes | object_in(body))])
    elif name.endswith(_AGENT_TOOL_EVENTS) or text_of(body).endswith(_AGENT_TOOL_EVENTS):
        content = {"tool_name": None}  # a coding agent's own log, which the import then refuses
    else:
        return None
    own = digest(name, at, resource)
    ids = trace_id or own, span_id or own[:16]
    return Span(*ids, None, name, at, at, content | {LOG_RECORD: True}, None, resource)
