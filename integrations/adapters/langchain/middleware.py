"""Holds each call until it is admitted."""

import threading
from collections.abc import Awaitable, Callable, Generator
from contextlib import contextmanager
from typing import Any, Final

from langchain.agents.middleware import AgentMiddleware, ToolCallRequest
from langchain_core.messages import ToolMessage
from langgraph.checkpoint.base import CheckpointTuple
from langgraph.errors import GraphBubbleUp
from langgraph.types import Command

from ....tracer import ToolError
from ..gate.calls import PAUSED, Absence
from ..gate.gate import Adapter, BatchesByRun
from ..gate.ticket import Ticket
from .graph import edits_of, find_response, identify_step, resumed_step, runtime_of, setting_of
from .messages import call_of, effect_of, reply_of, tool_messages

Result = ToolMessage | Command[Any]

_batches: Final = BatchesByRun()
_opening: Final = threading.Lock()


class TurnscopeMiddleware(Adapter, AgentMiddleware[Any, Any, Any]):
    """Put it first in `create_agent(middleware=[...])`, or give `ToolNode` its two methods."""

    _framework = "langchain"

    def wrap_tool_call(
        self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], Result]
    ) -> Result:
        saver, step = resumed_step(request)
        ticket = self._ticket(request, saver.get_tuple(step) if saver else None)
        if refusal := ticket.refusal_sync():
            return _as_error(request, refusal)
        with _running(ticket):
            try:
                return _judged(ticket, request, handler(request))
            except ToolError as error:
                return _as_error(request, ticket.answer(error))

    async def awrap_tool_call(
        self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], Awaitable[Result]]
    ) -> Result:
        saver, step = resumed_step(request)
        ticket = self._ticket(request, await saver.aget_tuple(step) if saver else None)
        if refusal := await ticket.refusal():
            return _as_error(request, refusal)
        with _running(ticket):
            try:
                return _judged(ticket, request, await handler(request))
            except ToolError as error:
                return _as_error(request, ticket.answer(error))

    def _ticket(self, request: ToolCallRequest, saved: CheckpointTuple | None) -> Ticket:
        asked = request.tool_call
        edits = edits_of(request, saved)
        call = call_of(asked, edits)
        message, later = find_response(request.state, asked["id"])
        run, step = identify_step(request, message)
        key = (self._gate, step, message and (message.id or message.tool_calls[0]["id"]))
        with _opening:
            batches = _batches.of(run)
            batch = batches.get(key)
            # Outside a graph, only the calls' coming again tells one invocation from the next.
            if message and (batch is None or (step is None and batch.exhausted)):
                self._gate.check_names([tool.name for tool in runtime_of(request).tools])
                writes = saved.pending_writes if saved else None
                answers = tool_messages([later, [value for _, _, value in writes or ()]])
                reply = reply_of(self._gate, request, message, answers, edits)
                batch = batches[key] = self._gate.open(reply)
        return self._gate.ticket(batch, call, lambda: setting_of(request))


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


def _judged(ticket: Ticket, request: ToolCallRequest, result: Result) -> Result:
    call = request.tool_call
    message = next((m for m in tool_messages(result) if m.tool_call_id == call["id"]), None)
    if message is None or message.status != "error":
        ticket.returned(message and message.content)
    else:
        said = str(message.text)
        ticket.stopped(Absence("failed", said, effect_of(call["name"], said)))
    return result
