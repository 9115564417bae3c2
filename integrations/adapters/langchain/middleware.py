"""The middleware that holds each call until it is admitted."""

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
from ..gate.admission import Adapter, BatchesByRun
from ..gate.calls import PAUSED, KnownEnd
from ..gate.ticket import Ticket
from .graph import edits_of, empty_reply, find_response, identify_step, resumed_step, runtime_of
from .messages import call_of, effect_of, reply_of, tool_messages

ToolOutput = ToolMessage | Command[Any]

_batches: Final = BatchesByRun()
_opening: Final = threading.Lock()


class TurnscopeMiddleware(Adapter, AgentMiddleware[Any, Any, Any]):
    """Put it first in `create_agent(middleware=[...])`, or give `ToolNode` its two methods."""

    _framework = "langchain"

    def wrap_tool_call(
        self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], ToolOutput]
    ) -> ToolOutput:
        saver, step = resumed_step(request)
        ticket = self._ticket(request, saver.get_tuple(step) if saver else None)
        if refusal := ticket.refusal_sync():
            return _as_error(request, refusal)
        with _running(ticket):
            try:
                return _reported(ticket, request, handler(request))
            except ToolError as error:
                return _as_error(request, ticket.answer(error))

    async def awrap_tool_call(
        self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], Awaitable[ToolOutput]]
    ) -> ToolOutput:
        saver, step = resumed_step(request)
        ticket = self._ticket(request, await saver.aget_tuple(step) if saver else None)
        if refusal := await ticket.refusal():
            return _as_error(request, refusal)
        with _running(ticket):
            try:
                return _reported(ticket, request, await handler(request))
            except ToolError as error:
                return _as_error(request, ticket.answer(error))

    def _ticket(self, request: ToolCallRequest, saved: CheckpointTuple | None) -> Ticket:
        asked, edits = request.tool_call, edits_of(request, saved)
        message, later = find_response(request.state, asked["id"])
        run, step = identify_step(request, message)
        key = (self._gate, step, message and (message.id or message.tool_calls[0]["id"]))
        with _opening:
            batches = _batches.of(run)
            batch = batches.get(key)
            # Outside a graph, a call that arrives again is the only sign of a new invocation.
            if message and (batch is None or (step is None and batch.exhausted)):
                self._gate.check_names([tool.name for tool in runtime_of(request).tools])
                writes = saved.pending_writes if saved else None
                answers = tool_messages([later, [value for _, _, value in writes or ()]])
                reply = reply_of(self._gate, request, message, answers, edits)
                batch = batches[key] = self._gate.open(reply)
        return self._gate.ticket(batch, call_of(asked, edits), lambda: empty_reply(request))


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


def _reported(ticket: Ticket, request: ToolCallRequest, result: ToolOutput) -> ToolOutput:
    call = request.tool_call
    message = next((m for m in tool_messages(result) if m.tool_call_id == call["id"]), None)
    if message is None or message.status != "error":
        ticket.returned(message and message.content)
    else:
        said = str(message.text)
        ticket.stopped(KnownEnd("failed", said, effect_of(call["name"], said)))
    return result
