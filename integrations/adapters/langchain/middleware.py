"""The middleware that holds each call until it is admitted."""

import threading
import time
from collections.abc import Awaitable, Callable, Generator
from contextlib import contextmanager
from typing import Any, Final, cast

from langchain.agents.middleware import (
    AgentMiddleware,
    ModelRequest,
    ModelResponse,
    ToolCallRequest,
)
from langchain_core.messages import AIMessage, ToolMessage
from langgraph.checkpoint.base import CheckpointTuple
from langgraph.errors import GraphBubbleUp
from langgraph.types import Command, interrupt

from ....tracer import Call, ToolError
from ....tracer.runtime.recent import Recent
from ....tracer.turn import recorded_output
from ..gate.admission import Adapter, ByRun
from ..gate.batch import Batch
from ..gate.calls import PAUSED, KnownEnd, Reply
from ..gate.ticket import Ticket
from . import graph
from .graph import Found
from .messages import ModelCall, call_of, effect_of, reply_of, tool_messages, with_response

ToolOutput = ToolMessage | Command[Any]

_batches: Final = ByRun[Batch | None]()
_model_calls: Final = Recent[tuple[str, str | None], ModelCall](2000)
"""By conversation and message ID. An entry outlives its run, which may pause before its tools."""
_lock: Final = threading.Lock()


class TurnscopeMiddleware(Adapter, AgentMiddleware[Any, Any, Any]):
    """Put it first in `create_agent(middleware=[...])`, or give `ToolNode` its two methods."""

    _framework = "langchain"

    def wrap_model_call(
        self, request: ModelRequest[Any], handler: Callable[[ModelRequest[Any]], ModelResponse[Any]]
    ) -> ModelResponse[Any]:
        began = time.perf_counter_ns()
        return self._note_response(request, handler(request), began)

    async def awrap_model_call(
        self,
        request: ModelRequest[Any],
        handler: Callable[[ModelRequest[Any]], Awaitable[ModelResponse[Any]]],
    ) -> ModelResponse[Any]:
        began = time.perf_counter_ns()
        return self._note_response(request, await handler(request), began)

    def wrap_tool_call(
        self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], ToolOutput]
    ) -> ToolOutput:
        saver, step = graph.resumed_step(request)
        ticket = self._ticket(request, saver.get_tuple(step) if saver else None)
        refusal = ticket.refusal_sync(self._gate.approver or _ask_by_interrupt, (GraphBubbleUp,))
        if refusal is not None:
            return _in_place_of_running(ticket, request, refusal)
        with _running(ticket):
            try:
                return _reported(ticket, request, handler(request))
            except ToolError as error:
                return _as_error(request, ticket.answer(error))

    async def awrap_tool_call(
        self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], Awaitable[ToolOutput]]
    ) -> ToolOutput:
        saver, step = graph.resumed_step(request)
        ticket = self._ticket(request, await saver.aget_tuple(step) if saver else None)
        refusal = await ticket.refusal(self._gate.approver or _ask_by_interrupt, (GraphBubbleUp,))
        if refusal is not None:
            return _in_place_of_running(ticket, request, refusal)
        with _running(ticket):
            try:
                return _reported(ticket, request, await handler(request))
            except ToolError as error:
                return _as_error(request, ticket.answer(error))

    def _note_response(
        self, request: ModelRequest[Any], response: ModelResponse[Any], began_ns: int
    ) -> ModelResponse[Any]:
        """A response with calls is recorded once they come to the gate, and any other now."""
        latency = (time.perf_counter_ns() - began_ns) // 1000
        if (
            message := next((m for m in response.result if isinstance(m, AIMessage)), None)
        ) is None:
            return response
        conversation = graph.conversation_of(request.runtime)
        model_call = ModelCall(request.system_message and str(request.system_message.text), latency)
        answered = {answer.tool_call_id for answer in tool_messages(response.result)}
        if all(call["id"] in answered for call in message.tool_calls):
            found = Found(request.messages, message, [])
            self._gate.open(with_response(Reply([], conversation), found, model_call))
        else:
            with _lock:
                _model_calls.put((conversation, message.id), model_call)
        return response

    def _ticket(self, request: ToolCallRequest, saved: CheckpointTuple | None) -> Ticket:
        asked, edits = request.tool_call, graph.edits_of(request, saved)
        found = graph.find_response(request.state, asked["id"])
        message = found and found.message
        run, step = graph.identify_step(request, message)
        key = (self._gate, step, message and (message.id or message.tool_calls[0]["id"]))
        with _lock:
            batches = _batches.of(run)
            batch = batches.get(key)
            # Outside a graph, a call that arrives again is the only sign of a new invocation.
            if found and (batch is None or (step is None and batch.exhausted)):
                batch = batches[key] = self._open(request, found, saved)
        return self._gate.ticket(batch, call_of(asked, edits), lambda: graph.empty_reply(request))

    def _open(
        self, request: ToolCallRequest, found: Found, saved: CheckpointTuple | None
    ) -> Batch | None:
        gate, runtime = self._gate, graph.runtime_of(request)
        gate.check_names([tool.name for tool in runtime.tools])
        writes = saved.pending_writes if saved else None
        answers = tool_messages([found.later, [value for _, _, value in writes or ()]])
        edits = graph.edits_of(request, saved)
        model_call = _model_calls.get((graph.conversation_of(runtime), found.message.id))
        reply = reply_of(gate, request, found, answers, edits, model_call or ModelCall())
        said = None if graph.ran_before(request, saved) else reply.said
        return gate.open(reply._replace(said=said, rerun=graph.rerun_of(gate, request, found)))


def _ask_by_interrupt(call: Call) -> object:
    return interrupt({"id": call.id, "name": call.name, "args": call.arguments})


@contextmanager
def _running(ticket: Ticket) -> Generator[None]:
    with ticket.running():
        try:
            yield
        except GraphBubbleUp:
            ticket.stopped(PAUSED)
            raise


def _as_error(request: ToolCallRequest, text: str) -> ToolMessage:
    call = request.tool_call
    return ToolMessage(text, name=call["name"], tool_call_id=call["id"], status="error")


def _in_place_of_running(ticket: Ticket, request: ToolCallRequest, text: str) -> ToolMessage:
    if not (ticket.stored and ticket.stored.outcome == "ok"):
        return _as_error(request, text)
    call, output = request.tool_call, recorded_output(ticket.stored)
    content = cast("list[Any]", output) if isinstance(output, list) else text
    return ToolMessage(content, name=call["name"], tool_call_id=call["id"])


def _reported(ticket: Ticket, request: ToolCallRequest, result: ToolOutput) -> ToolOutput:
    call = request.tool_call
    message = next((m for m in tool_messages(result) if m.tool_call_id == call["id"]), None)
    if message is None or message.status != "error":
        ticket.returned(message and message.content)
    else:
        said = str(message.text)
        ticket.stopped(KnownEnd("failed", said, effect_of(said)))
    return result
