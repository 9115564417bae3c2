"""Reads a history, a response and the results of its calls from LangChain's messages."""

import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, Final, NamedTuple, cast

from langchain.agents.middleware import ToolCallRequest
from langchain_core.messages import AIMessage, BaseMessage, ToolMessage
from langgraph.types import Command

from ....model import Effect
from ....wire import Json, Request, stop_reason_among
from ...importers.dialects import langchain as dialect
from ..gate.admission import Gate
from ..gate.calls import KnownEnd, Reply, ToolCall, denied, ends_early, error_result
from ..gate.history import as_history, said_in
from .graph import Found, empty_reply

_NOT_JSON: Final = KnownEnd("invalid_arguments", "The arguments are not valid JSON.")
_DENIAL: Final = "User rejected the tool call"
_STOP_REASON_KEYS: Final = (
    "finish_reason",
    "stop_reason",
    "stopReason",
    "done_reason",
    "normalized_finish_reason",
)
# LangChain has no field that says whether a failed call ran, so this goes by its wording.
_CLEAN_ERROR: Final = re.compile(
    r"Error invoking tool '[^']*' with kwargs|Error: \S+ is not a valid tool|Error: ToolError\("
    rf"|Tool call limit exceeded|{_DENIAL}"
)


class ModelCall(NamedTuple):
    """What only the middleware around the model's call can know."""

    system: str | None = None
    latency: int | None = None


def effect_of(said: str) -> Effect:
    return "none" if _CLEAN_ERROR.match(said) else "unknown"


def tool_messages(value: object) -> Iterator[ToolMessage]:
    """The tool messages in a tool's result or a node's writes, at any depth."""
    if isinstance(value, ToolMessage):
        yield value
    elif isinstance(value, Command):
        yield from tool_messages(value.update)
    elif isinstance(value, dict):
        yield from tool_messages(list(cast("dict[str, object]", value).values()))
    elif isinstance(value, list):
        for item in cast("list[object]", value):
            yield from tool_messages(item)


def call_of(asked: Mapping[str, Any], edits: Mapping[str | None, Json]) -> ToolCall:
    runs = edits.get(asked["id"], asked)
    return ToolCall.of(asked["id"], runs["name"], runs["args"])


def _known_end(gate: Gate, name: str, answer: ToolMessage) -> KnownEnd:
    if answer.status != "error":
        return gate.returned_before(name, answer.content)
    said = str(answer.text)
    return denied(said) if said.startswith(_DENIAL) else error_result(said, effect_of(said))


def _cut_arguments(message: AIMessage, call_id: str) -> str | None:
    """LangChain completes a stream's cut JSON, but most models keep its text in the content."""
    for block in message.content if isinstance(message.content, list) else ():
        if isinstance(block, dict) and call_id in (block.get("call_id"), block.get("id")):
            raw = block.get("arguments") or block.get("partial_json") or block.get("input")
            if (
                isinstance(raw, str)
                and block.get("type") in ("function_call", "tool_use")
                and ends_early(raw)
            ):
                return raw
    return None


def reply_of(
    gate: Gate,
    request: ToolCallRequest,
    found: Found,
    answers: Iterable[ToolMessage],
    edits: Mapping[str | None, Json],
    model_call: ModelCall,
) -> Reply:
    message = found.message
    answered = {answer.tool_call_id: answer for answer in answers}
    if request.tool_call["id"] in answered:  # the whole step is being run again
        answered = {}
    # LangChain keeps unparsable calls apart, so their place is unknown. First is the safest.
    calls = [
        ToolCall.of(call["id"], call["name"] or "unnamed", call["args"], _NOT_JSON)
        for call in message.invalid_tool_calls
    ]
    for asked in message.tool_calls:
        call = call_of(asked, edits)
        answer = answered.get(call.id)
        calls.append(call._replace(known_end=answer and _known_end(gate, call.name, answer)))
    if calls[-1].id not in edits and (cut := _cut_arguments(message, calls[-1].id)):
        calls[-1] = calls[-1]._replace(arguments=cut)
    return with_response(empty_reply(request)._replace(calls=calls), found, model_call)


def with_response(reply: Reply, found: Found, model_call: ModelCall) -> Reply:
    """Add all that the messages say, other than the response's calls."""
    message = found.message
    said: dict[str, Any] = message.response_metadata
    details: Json = said.get("incomplete_details") or {}
    earlier = (chat for each in found.earlier for chat in _as_chat(each))
    history = as_history(earlier, lambda error: effect_of(error) == "none")
    return reply._replace(
        history=Request(history, model_call.system),
        said=said_in(_as_chat(message)[0], model_call.latency),
        response_id=said.get("id") or message.id,
        model=said.get("model_name") or said.get("model"),
        stop_reason=stop_reason_among(details.get("reason"), *map(said.get, _STOP_REASON_KEYS)),
    )


def _as_chat(message: object) -> list[Json]:
    """A state may also hold messages as text, or as dicts with a role."""
    if isinstance(message, BaseMessage):
        return dialect.convert(vars(message)) or []
    if isinstance(message, dict):
        fields = cast(Json, message)
        return [fields] if "role" in fields else dialect.convert(fields) or []
    return [{"role": "user", "content": message}] if isinstance(message, str) else []
