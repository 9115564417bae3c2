"""Langfuse's exports of traces and observations, as spans with OpenTelemetry's GenAI attributes."""

from typing import Any, Final

from ....tracer.spans import Span
from ....tracer.spans.span import is_valid_id
from ....wire import Json
from ....wire.shapes import text_of, token_count
from ..documents import object_in, objects, parsed
from ..labels import labels_in
from ..observed import digest, time_of

_OPERATIONS: Final = {"GENERATION": "chat", "TOOL": "execute_tool", "AGENT": "invoke_agent"}
_TRACE_LABELS: Final = {
    "sessionId": "session.id",
    "userId": "user.id",
    "environment": "deployment.environment.name",
    "release": "service.version",
}


def spans_from_langfuse(document: Json) -> list[Span] | None:
    """`None` if the document is not a trace, an observation or a page of either."""
    if page := objects(document.get("data")):
        found = [spans_from_langfuse(item) for item in page]
        return [span for spans in found for span in spans or ()] if any(found) else None
    trace = object_in(document.get("trace")) or document
    listed = objects(document.get("observations")) or objects(trace.get("observations"))
    observations = [o for o in listed or [document] if _is_observation(o)]
    labels = labels_in(object_in(parsed(trace.get("metadata")))) if listed else {}
    labels |= {name: trace[key] for key, name in _TRACE_LABELS.items() if trace.get(key)}
    return [_span(observation, trace, labels) for observation in observations] or None


def _is_observation(record: Json) -> bool:
    timed = "startTime" in record or "start_time" in record
    own = any(key in record for key in ("level", "parentObservationId", "parent_observation_id"))
    return timed and "id" in record and "type" in record and (own or record["type"] in _OPERATIONS)


def _span(observation: Json, trace: Json, labels: Json) -> Span:
    def field(camel: str, snake: str) -> Any:
        return observation.get(camel, observation.get(snake))

    metadata = object_in(parsed(observation.get("metadata")))
    attributes = labels | object_in(metadata.get("attributes"))
    given, made = observation.get("input"), observation.get("output")
    operation = _OPERATIONS.get(text_of(observation["type"]).upper())
    # Older integrations give tools no type of their own.
    if operation is None and object_in(parsed(made)).get("tool_call_id"):
        operation = "execute_tool"
    if operation == "execute_tool":
        attributes["gen_ai.tool.call.arguments"], attributes["gen_ai.tool.call.result"] = (
            given,
            made,
        )
    elif operation == "chat":
        attributes["gen_ai.input.messages"], attributes["gen_ai.output.messages"] = given, made
        attributes["gen_ai.request.model"] = observation.get("model")
        attributes = (
            _usage(object_in(field("usageDetails", "usage_details") or observation.get("usage")))
            | attributes
        )
    if operation:
        attributes["gen_ai.operation.name"] = operation
    parent = field("parentObservationId", "parent_observation_id")
    failed = observation.get("level") == "ERROR"
    return Span(
        _hex(field("traceId", "trace_id") or trace.get("id"), 32),
        _hex(observation["id"], 16),
        _hex(parent, 16) if parent else None,
        text_of(observation.get("name")),
        (time_of(field("startTime", "start_time")) or 0) * 1000,
        (time_of(field("endTime", "end_time")) or 0) * 1000,
        attributes,
        text_of(field("statusMessage", "status_message")) if failed else None,
        object_in(metadata.get("resourceAttributes")),
    )


def _usage(counts: Json) -> Json:
    """Langfuse counts each token under one key, such as `input` or `input_cache_read`."""
    inputs = [key for key in counts if "input" in key]
    written = [key for key in inputs if "creation" in key or "write" in key]
    cached = [key for key in inputs if "cache" in key and key not in written]
    return {
        "gen_ai.usage.input_tokens": token_count(counts, *inputs),
        "gen_ai.usage.cache_read.input_tokens": token_count(counts, *cached),
        "gen_ai.usage.cache_creation.input_tokens": token_count(counts, *written),
        "gen_ai.usage.output_tokens": token_count(counts, *(k for k in counts if "output" in k)),
    }


def _hex(identifier: Any, digits: int) -> str:
    """Langfuse takes any text as an ID."""
    text = text_of(identifier)
    return (
        plain
        if is_valid_id(plain := text.replace("-", "").lower(), digits)
        else digest(text)[:digits]
    )
