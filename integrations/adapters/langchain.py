"""LangChain's `create_agent` and LangGraph's `ToolNode`."""

import logging
import threading
from collections.abc import Awaitable, Callable, Generator, Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, Final, cast

from ...tracer.wire import Json
from .calls import ANSWERED, PAUSED, Absence, Reply, ToolCall, failed_before
from .extras import needs_extra
from .gate import Adapter, BatchesByRun
from .ticket import Ticket

with needs_extra("langchain"):
    from langchain.agents.middleware import AgentMiddleware, ToolCallRequest
    from langchain_core.messages import AIMessage, ToolMessage
    from langchain_core.runnables import RunnableConfig
    from langchain_core.utils.function_calling import convert_to_openai_function
    from langgraph.checkpoint.base import BaseCheckpointSaver, CheckpointTuple
    from langgraph.errors import GraphBubbleUp
    from langgraph.prebuilt import ToolRuntime
    from langgraph.types import Command

Result = ToolMessage | Command[Any]

logger: Final = logging.getLogger("turnscope")
_batches: Final = BatchesByRun()
_opening: Final = threading.Lock()
_NOT_JSON: Final = Absence("invalid_arguments", "The arguments are not valid JSON.")


class TurnscopeMiddleware(Adapter, AgentMiddleware[Any, Any, Any]):
    """Put it first in `create_agent(middleware=[...])`, or give `ToolNode` its two methods."""

    _framework = "langchain"

    def wrap_tool_call(
        self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], Result]
    ) -> Result:
        saver, step = _resumed_step(request)
        ticket = self._ticket(request, saver.get_tuple(step) if saver else None)
        if refusal := ticket.refusal_sync():
            return _refused(request, refusal)
        with _running(ticket):
            return _judged(ticket, request, handler(request))

    async def awrap_tool_call(
        self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], Awaitable[Result]]
    ) -> Result:
        saver, step = _resumed_step(request)
        ticket = self._ticket(request, await saver.aget_tuple(step) if saver else None)
        if refusal := await ticket.refusal():
            return _refused(request, refusal)
        with _running(ticket):
            return _judged(ticket, request, await handler(request))

    def _ticket(self, request: ToolCallRequest, saved: CheckpointTuple | None) -> Ticket:
        asked = request.tool_call
        call = ToolCall.of(asked["id"], asked["name"], asked["args"])
        message, later = _find_response(request.state, asked["id"])
        run, step = _identify_step(request, message)
        key = (self._gate, step, message and (message.id or message.tool_calls[0]["id"]))
        with _opening:
            batches = _batches.of(run)
            batch = batches.get(key)
            # Outside a graph, only the calls' coming again tells one invocation from the next.
            if message and (batch is None or (step is None and batch.exhausted)):
                self._gate.check_names([tool.name for tool in _runtime(request).tools])
                writes = saved.pending_writes if saved else None
                answers = _tool_messages([later, [value for _, _, value in writes or ()]])
                batch = batches[key] = self._gate.open(_reply(request, message, answers))
        return self._gate.ticket(batch, call, lambda: _setting(request))


@contextmanager
def _running(ticket: Ticket) -> Generator[None]:
    with ticket.running():
        try:
            yield
        except GraphBubbleUp:
            ticket.stopped(PAUSED)
            raise


def _refused(request: ToolCallRequest, refusal: str) -> ToolMessage:
    call = request.tool_call
    return ToolMessage(refusal, name=call["name"], tool_call_id=call["id"], status="error")


def _judged(ticket: Ticket, request: ToolCallRequest, result: Result) -> Result:
    call = request.tool_call
    message = next((m for m in _tool_messages(result) if m.tool_call_id == call["id"]), None)
    if message is None or message.status != "error":
        ticket.returned(message and message.content)
    else:
        said = str(message.text)
        invalid = said.startswith(f"Error invoking tool '{call['name']}' with kwargs")
        never_ran = invalid or said.startswith(f"Error: {call['name']} is not a valid tool")
        ticket.stopped(Absence("failed", said, "none" if never_ran else "unknown"))
    return result


def _tool_messages(value: object) -> Iterator[ToolMessage]:
    """Those in a tool's result or a node's writes, under whichever key."""
    if isinstance(value, ToolMessage):
        yield value
    elif isinstance(value, Command):
        yield from _tool_messages(value.update)
    elif isinstance(value, dict):
        yield from _tool_messages(list(cast("dict[str, object]", value).values()))
    elif isinstance(value, list):
        for item in cast("list[object]", value):
            yield from _tool_messages(item)


def _find_response(state: Any, call_id: str | None) -> tuple[AIMessage | None, list[Any]]:
    """The message that made the call, under whichever key, and the messages after it."""
    whole = cast(Any, {"messages": state} if isinstance(state, list) else state)
    if not isinstance(whole, Mapping):
        whole = getattr(whole, "__dict__", None) or {"messages": getattr(whole, "messages", None)}
    fields = cast("Mapping[str, Any]", whole)
    for value in (fields.get("messages"), *fields.values()):
        messages = cast("list[Any]", value) if isinstance(value, list) else []
        for at in reversed(range(len(messages))):
            if isinstance(message := messages[at], AIMessage):
                if any(call["id"] == call_id for call in message.tool_calls):
                    return message, messages[at + 1 :]
                break
    logger.warning("call %s runs unordered, as the graph's state lacks its message", call_id)
    return None, []


def _identify_step(request: ToolCallRequest, message: AIMessage | None) -> tuple[object, object]:
    """An object that lives as long as this invocation of the graph, and the step within it."""
    runtime = _runtime(request)
    if (info := runtime.execution_info) is None:  # a `ToolNode` called outside any graph
        return message or request, None
    # A node that holds the whole batch is retried whole. One that was sent a call is retried alone.
    sent = "__pregel_push" in runtime.config.get("metadata", {}).get("langgraph_triggers", ())
    return runtime.stream_writer, (info.checkpoint_id, 1 if sent else info.node_attempt)


def _resumed_step(
    request: ToolCallRequest,
) -> tuple[BaseCheckpointSaver[Any] | None, RunnableConfig]:
    """Calls that ended before a pause do not come again, and only the checkpoint has them yet."""
    runtime = _runtime(request)
    configurable, info = runtime.config.get("configurable", {}), runtime.execution_info
    if info is None or not configurable.get("__pregel_resuming"):
        return None, {}
    step = {
        "thread_id": info.thread_id,
        "checkpoint_ns": info.checkpoint_ns.rpartition("|")[0],
        "checkpoint_id": info.checkpoint_id,
    }
    return configurable.get("__pregel_checkpointer"), {"configurable": step}


def _runtime(request: Any) -> ToolRuntime[Any, Any]:
    return request.runtime


def _setting(request: ToolCallRequest) -> Reply:
    """What the graph knows of any reply."""
    runtime = _runtime(request)

    def schema_of(name: str) -> Json | None:
        tool = next((tool for tool in runtime.tools if tool.name == name), None)
        return tool and convert_to_openai_function(tool).get("parameters")

    thread = runtime.config.get("configurable", {}).get("thread_id")
    return Reply([], None if thread is None else str(thread), schema_of=schema_of)


def _reply(request: ToolCallRequest, message: AIMessage, answers: Iterable[ToolMessage]) -> Reply:
    absences: dict[str | None, Absence] = {
        answer.tool_call_id: failed_before(answer.text) if answer.status == "error" else ANSWERED
        for answer in answers
    }
    if request.tool_call["id"] in absences:  # the whole step is being run again
        absences = {}
    # LangChain keeps unparsable calls apart, so their place is unknown, and doubt is unsafe.
    calls = [
        ToolCall.of(call["id"], call["name"] or "unnamed", call["args"], _NOT_JSON)
        for call in message.invalid_tool_calls
    ]
    calls += [
        ToolCall.of(call["id"], call["name"], call["args"], absences.get(call["id"]))
        for call in message.tool_calls
    ]
    said: dict[str, Any] = message.response_metadata
    return _setting(request)._replace(
        calls=calls,
        response_id=said.get("id") or message.id,
        model=said.get("model_name") or said.get("model"),
        stop_reason=said.get("finish_reason") or said.get("stop_reason"),
    )
