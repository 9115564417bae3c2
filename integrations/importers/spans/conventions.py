"""What a span says about tool calls, under GenAI, OpenInference, OpenLLMetry and Google's ADK."""

import re
from collections.abc import Iterator
from typing import Any, Final, Literal

import msgspec
from msgspec import Struct

from ....tracer.spans import Span
from ....wire import Json
from ....wire.arguments import as_text
from ....wire.shapes import text_of
from ..documents import objects
from ..observed import ObservedCall, ObservedResult, plausible_time, result_of

Role = Literal["tool", "model", "agent", "other"]

_ROLE_KEYS: Final = ("openinference.span.kind", "gen_ai.operation.name", "traceloop.span.kind")
_ROLES: Final[dict[str, Role]] = {
    "tool": "tool",
    "execute_tool": "tool",
    "llm": "model",
    "chat": "model",
    "generate_content": "model",
    "text_completion": "model",
    "agent": "agent",
    "invoke_agent": "agent",
}
_TOOL_NAME: Final = ("gen_ai.tool.name", "tool.name", "traceloop.entity.name")
_CALL_ID: Final = ("gen_ai.tool.call.id", "tool.id", "tool_call.id")
_ARGUMENTS: Final = (
    *("gen_ai.tool.call.arguments", "gcp.vertex.agent.tool_call_args"),
    *("input.value", "traceloop.entity.input"),
)
_RESULT: Final = (
    *("gen_ai.tool.call.result", "gcp.vertex.agent.tool_response"),
    *("output.value", "traceloop.entity.output"),
)
_MODEL: Final = ("gen_ai.response.model", "llm.model_name", "gen_ai.request.model")
_CONVERSATION: Final = (
    *("gen_ai.conversation.id", "session.id", "gcp.vertex.agent.session_id"),
    "traceloop.association.properties.session_id",
)
_ADK_RESPONSE: Final = "gcp.vertex.agent.llm_response"
_ADK_SUMMARY: Final = "(merged tools)"
_FLAT_OUTPUT: Final = ("llm.output_messages.", "gen_ai.completion.")
_FLAT_CALL: Final = re.compile(
    r"(?:llm\.output_messages|gen_ai\.completion)\.(\d{1,9})\.(?:message\.)?"
    r"tool_calls\.(\d{1,9})\.(?:tool_call\.)?(?:function\.)?(id|name|arguments)"
)
_FLAT_REPLY: Final = ".tool_call_id"


class SpanFacts(Struct, gc=False):
    """As much of a span as is needed to find its turn. Times are microseconds since the epoch."""

    role: Role
    trace_id: str
    span_id: str
    parent_id: str | None
    name: str
    start: int | None
    end: int | None
    conversation: str | None = None
    service: str | None = None
    host: str | None = None
    response_id: str | None = None
    model: str | None = None
    calls: list[ObservedCall] | None = None
    """A tool's one call, or those that a model asked for; `None` if its output is not recorded."""


def facts_of(span: Span) -> SpanFacts:
    attributes = span.attributes
    start, end = plausible_time(span.start // 1000), plausible_time(span.end // 1000)
    if start and end:
        end = max(start, end)
    role = _role_of(attributes)
    facts = SpanFacts(role, span.trace_id, span.span_id, span.parent_id, span.name, start, end)
    facts.conversation = _label(attributes, _CONVERSATION)
    if role in ("tool", "model"):
        facts.service = _label(span.resource, ("service.name",))
        facts.host = _label(span.resource, ("host.name",))
        facts.response_id = _label(attributes, ("gen_ai.response.id",))
        facts.model = _label(attributes, _MODEL)
        facts.calls = [_executed(span, start, end)] if role == "tool" else _requested(attributes)
    return facts


def replies_in(span: Span) -> Iterator[tuple[str, ObservedResult]]:
    """The results in a model's input, by call ID. They stand in for tools that made no span."""
    attributes = span.attributes
    for message in objects(_parsed(attributes.get("gen_ai.input.messages"))):
        for part in objects(message.get("parts")):
            if part.get("type") == "tool_call_response":
                yield text_of(part.get("id")), result_of(part.get("response", part.get("result")))
    for key, call_id in attributes.items():
        if key.endswith(_FLAT_REPLY):
            content = attributes.get(f"{key.removesuffix(_FLAT_REPLY)}.content")
            yield text_of(call_id), result_of(content)


def _role_of(attributes: Json) -> Role:
    if attributes.get("gen_ai.tool.name") == _ADK_SUMMARY:
        return "other"
    for key in _ROLE_KEYS:
        if key in attributes and (role := _ROLES.get(str(attributes[key]).lower())):
            return role
    if any(key in attributes for key in _ROLE_KEYS):
        return "other"
    if "gen_ai.tool.name" in attributes:
        return "tool"
    return "model" if _label(attributes, (*_MODEL, _ADK_RESPONSE)) else "other"


def _executed(span: Span, start: int | None, end: int | None) -> ObservedCall:
    attributes = span.attributes
    plain_name = span.name.removeprefix("execute_tool ").removesuffix(".tool")
    arguments = _first(attributes, _ARGUMENTS)
    result = result_of(_first(attributes, _RESULT), at=end)
    if span.error is not None or "error.type" in attributes:
        said = span.error or result.output or _label(attributes, ("error.type",))
        result = ObservedResult(said, failed=True, at=end)
    return ObservedCall(
        _label(attributes, _CALL_ID) or "",
        _label(attributes, _TOOL_NAME) or plain_name or "unnamed",
        None if arguments is None else as_text(arguments),
        started_at=start,
        result=result,
    )


def _requested(attributes: Json) -> list[ObservedCall] | None:
    """The calls in a model's first output. Any other outputs are alternatives to it."""
    if messages := objects(_parsed(attributes.get("gen_ai.output.messages"))):
        choices = sum("finish_reason" in message for message in messages) > 1
        parts = (p for m in messages[: 1 if choices else None] for p in objects(m.get("parts")))
        return [_call(part, "arguments") for part in parts if part.get("type") == "tool_call"]
    if flat := [key for key in attributes if key.startswith(_FLAT_OUTPUT)]:
        calls: dict[tuple[int, int], Json] = {}
        for match in filter(None, map(_FLAT_CALL.fullmatch, flat)):
            place = int(match[1]), int(match[2])
            calls.setdefault(place, {})[match[3]] = attributes[match[0]]
        return [_call(calls[place], "arguments") for place in sorted(calls)]
    match _parsed(attributes.get(_ADK_RESPONSE)):
        case {"content": {"parts": parts}}:
            found = objects([part.get("function_call") for part in objects(parts)])
            return [_call(call, "args") for call in found]
        case _:
            return None


def _call(fields: Json, arguments_field: str) -> ObservedCall:
    arguments = fields.get(arguments_field)
    return ObservedCall(
        text_of(fields.get("id")),
        text_of(fields.get("name")) or "unnamed",
        None if arguments is None else as_text(arguments),
    )


def _parsed(value: Any) -> Any:
    """Structured attributes mostly travel as JSON text, which a length limit may have cut."""
    try:
        return msgspec.json.decode(value) if isinstance(value, str) else value
    except (ValueError, RecursionError):
        return None


def _first(attributes: Json, keys: tuple[str, ...]) -> Any:
    return next((value for value in map(attributes.get, keys) if value is not None), None)


def _label(attributes: Json, keys: tuple[str, ...]) -> str | None:
    return next(map(str, filter(None, map(attributes.get, keys))), None)
