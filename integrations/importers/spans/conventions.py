"""What a span says about a model's response or a tool's call.

The conventions read are those of OpenTelemetry's GenAI, OpenInference, OpenLLMetry, Google's ADK
and the Vercel AI SDK.
"""

import re
from typing import Any, Final, Literal

from msgspec import Struct

from ....model import Usage
from ....tracer.spans import Span
from ....wire import Json
from ....wire.arguments import as_text
from ....wire.shapes import text_of
from ..dialects import langchain
from ..documents import object_in, objects, parsed
from ..labels import labels_in
from ..observed import ObservedCall, ObservedResult, plausible_time, result_of
from .events import LOG_RECORD
from .messages import ADK_RESPONSE, ModelContent, events_in, model_content

Role = Literal["tool", "model", "agent", "other"]

_ROLE_KEYS: Final = ("openinference.span.kind", "gen_ai.operation.name", "traceloop.span.kind")
_ROLES: Final[dict[str, Role]] = {
    "tool": "tool",
    "execute_tool": "tool",
    "tool_call": "tool",
    "llm": "model",
    "llm_call": "model",
    "chat": "model",
    "generate_content": "model",
    "text_completion": "model",
    "agent": "agent",
    "invoke_agent": "agent",
}
_TOOL_NAME: Final = ("gen_ai.tool.name", "tool.name", "ai.toolCall.name", "traceloop.entity.name")
_CALL_ID: Final = (
    *("gen_ai.tool.call.id", "gen_ai.tool.call_id", "tool.id", "tool_call.id", "ai.toolCall.id"),
)
_ARGUMENTS: Final = (
    *("gen_ai.tool.call.arguments", "gcp.vertex.agent.tool_call_args", "ai.toolCall.args"),
    *("ai.toolCall.input", "tool_arguments", "input.value", "traceloop.entity.input"),
)
_RESULT: Final = (
    *("gen_ai.tool.call.result", "gcp.vertex.agent.tool_response", "ai.toolCall.result"),
    *("ai.toolCall.output", "tool_response", "output.value", "traceloop.entity.output"),
)
_MODEL: Final = ("gen_ai.response.model", "llm.model_name", "gen_ai.request.model")
_CONVERSATION: Final = (
    *("gen_ai.conversation.id", "session.id", "gcp.vertex.agent.session_id", "langfuse.session.id"),
    *("traceloop.association.properties.session_id", "traceloop.association.properties.thread_id"),
    "ai.telemetry.metadata.sessionId",
)
_TOKENS: Final = (
    ("gen_ai.usage.input_tokens", "gen_ai.usage.prompt_tokens", "llm.token_count.prompt"),
    (
        *("gen_ai.usage.cache_read.input_tokens", "gen_ai.usage.cache_read_input_tokens"),
        *("llm.token_count.prompt_details.cache_read", "ai.usage.cachedInputTokens"),
    ),
    ("gen_ai.usage.output_tokens", "gen_ai.usage.completion_tokens", "llm.token_count.completion"),
    (
        *("gen_ai.usage.cache_creation.input_tokens", "gen_ai.usage.cache_creation_input_tokens"),
        "llm.token_count.prompt_details.cache_write",
    ),
)
"""The keys of each of `Usage`'s fields."""
_ADK_SUMMARY: Final = "(merged tools)"
_USER_PREFIX: Final = re.compile(r"ai\.telemetry\.metadata\.|traceloop\.association\.properties\.")
# What instrumentation writes for itself, some of which is content.
_NOT_A_LABEL: Final = re.compile(
    r"(?:gen_ai|llm|ai|input|output|tool|traceloop|openinference|logfire|pydantic_ai|gcp|otel|code"
    r"|thread|graph|langfuse|operation|span|internal|exception|url|server|client|network|net"
    r"|turnscope|event_loop|openai|retrieval|embedding|resource|db)\.|http\.(?!route)|l[cs]_|lang(?:graph|chain)_"
    r"|(?:metadata|events|error|prompt|final_result|model_name|checkpoint_ns|all_messages_events)\Z"
)
_RESOURCE_LABELS: Final = (
    "deployment.environment.name",
    "deployment.environment",
    "service.version",
)
_CALL_FIELD: Final = re.compile(
    r"(?:^|\.)(?:tool_?name|tool_?call(?:[._]?id)?|function\.call)\Z", re.I
)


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
    labels: Json | None = None
    service: str | None = None
    host: str | None = None
    response_id: str | None = None
    model: str | None = None
    calls: list[ObservedCall] | None = None
    """A tool's one call, or those that a model asked for; `None` if its output is not recorded."""
    content: ModelContent | None = None
    usage: Usage | None = None
    error: str | None = None
    unread: str | None = None
    """An attribute which suggests that the span is of a call, in a convention that is not read."""

    @property
    def size(self) -> int:
        size = sum(call.size for call in self.calls or ())
        if content := self.content:
            size += sum(len(message.text) for message in content.request)
            size += sum(len(result.output or "") for _, result in content.replies)
            size += len(content.said.text) if content.said else 0
        return size


def facts_of(span: Span) -> SpanFacts:
    attributes = span.attributes
    start, end = plausible_time(span.start // 1000), plausible_time(span.end // 1000)
    if start and end:
        end = max(start, end)
    role = _role_of(attributes)
    facts = SpanFacts(role, span.trace_id, span.span_id, span.parent_id, span.name, start, end)
    facts.conversation = _label(attributes, _CONVERSATION)
    if role != "tool":
        facts.labels = _labels(span)
    if role in ("agent", "other"):
        facts.unread = next(filter(_CALL_FIELD.search, attributes), None)
        return facts
    facts.service = _label(span.resource, ("service.name",))
    facts.host = _label(span.resource, ("host.name",))
    facts.response_id = _label(attributes, ("gen_ai.response.id",))
    facts.model = _label(attributes, _MODEL)
    if role == "tool":
        facts.calls = [_executed(span, start, end)]
        return facts
    facts.content = model_content(attributes)
    facts.calls = facts.content.calls
    counts = [_count(_first(attributes, keys)) for keys in _TOKENS]
    facts.usage = Usage(*counts) if any(counts) else None
    facts.error = None if span.error is None else span.error or "the request failed"
    return facts


def _role_of(attributes: Json) -> Role:
    if attributes.get("gen_ai.tool.name") == _ADK_SUMMARY:
        return "other"
    if operation := attributes.get("ai.operationId"):
        is_step = str(operation).endswith((".doGenerate", ".doStream"))
        return "tool" if operation == "ai.toolCall" else "model" if is_step else "agent"
    for key in _ROLE_KEYS:
        if key in attributes and (role := _ROLES.get(str(attributes[key]).lower())):
            return role
    if any(key in attributes for key in _ROLE_KEYS):
        return "other"
    if "gen_ai.tool.name" in attributes:
        return "tool"
    is_content = LOG_RECORD in attributes and "tool_name" not in attributes
    return "model" if is_content or _label(attributes, (*_MODEL, ADK_RESPONSE)) else "other"


def _labels(span: Span) -> Json | None:
    named = (
        (_USER_PREFIX.sub("", key), value)
        for key, value in span.attributes.items()
        if _may_be_label(key)
    )
    own = {key: value for key, value in named if not _NOT_A_LABEL.match(key)}
    resource = {key: span.resource[key] for key in _RESOURCE_LABELS if key in span.resource}
    return labels_in(resource | own) or None


def _may_be_label(key: str) -> bool:
    return not key.startswith(("gen_ai.", "llm."))  # most are ruled out without a pattern


def _executed(span: Span, start: int | None, end: int | None) -> ObservedCall:
    attributes = span.attributes
    arguments, output = _first(attributes, _ARGUMENTS), _first(attributes, _RESULT)
    if arguments is None or output is None:
        given, made = _content_of_events(attributes)
        arguments, output = (
            given if arguments is None else arguments,
            made if output is None else output,
        )
    if type(arguments) is str and arguments.startswith('{"input_str"'):  # OpenLLMetry's wrapper
        arguments = object_in(parsed(arguments)).get("inputs", arguments)
    result, answered_id = _unwrapped(output)
    result.at = end
    if span.error is not None or "error.type" in attributes:
        said = span.error or result.output or _label(attributes, ("error.type",))
        result = ObservedResult(said, failed=True, at=end)
    elif attributes.get("gen_ai.tool.status") == "error":
        result.failed = True
    plain_name = span.name.removeprefix("execute_tool ").removesuffix(".tool")
    return ObservedCall(
        _label(attributes, _CALL_ID) or answered_id,
        _label(attributes, _TOOL_NAME) or plain_name or "unnamed",
        None if arguments is None else as_text(arguments),
        started_at=start,
        result=result,
    )


def _content_of_events(attributes: Json) -> tuple[Any, Any]:
    """A tool's arguments and result, where they are written as if the tool were a model."""
    events = {text_of(event.get("event.name")): event for event in events_in(attributes)}
    given = events.get("gen_ai.tool.message", {}).get(
        "content", attributes.get("gen_ai.input.messages")
    )
    made = events.get("gen_ai.choice", {}).get("message", attributes.get("gen_ai.output.messages"))
    parts = [p for v in (given, made) for m in objects(parsed(v)) for p in objects(m.get("parts"))]
    for part in parts:
        given, made = part.get("arguments", given), part.get("response", made)
    return given, made


def _unwrapped(output: Any) -> tuple[ObservedResult, str]:
    """The result without the JSON in which instrumentation wraps it, and the ID that it answers."""
    wrapped = (
        type(output) is not str
        or output.startswith(('"', '[{"text"'))
        or '"tool_call_id"' in output
    )
    value = parsed(output) if wrapped else None
    fields = object_in(value)
    if message := langchain.fields_of(object_in(fields.get("output")) or fields):
        fields = message[1]
        failed = fields.get("status") == "error"
        return result_of(fields.get("content"), failed), text_of(fields.get("tool_call_id"))
    return result_of(output if fields or value is None else value, failed=False), ""


def _count(value: Any) -> int | None:
    text = str(value)
    return int(text) if text.isascii() and text.isdecimal() and len(text) < 12 else None


def _first(attributes: Json, keys: tuple[str, ...]) -> Any:
    for key in keys:
        if (value := attributes.get(key)) is not None:
            return value
    return None


def _label(attributes: Json, keys: tuple[str, ...]) -> str | None:
    for key in keys:
        if value := attributes.get(key):
            return str(value)
    return None
