"""One response of a run, and what is known of its calls."""

from dataclasses import replace
from typing import Any

from pydantic_ai import RunContext
from pydantic_ai.capabilities.abstract import RawToolArgs
from pydantic_ai.messages import ModelResponse, ToolCallPart
from pydantic_ai.tools import ToolDefinition
from pydantic_ai.toolsets import ToolsetTool

from ....wire import Json
from ..gate.admission import Gate
from ..gate.batch import Batch
from ..gate.calls import ANSWERED, PAUSED, KnownEnd, Reply, ToolCall, failed_before, unknown_tool
from ..gate.hosted_turn import new_conversation_name
from .history import RunHistory, said_by, stop_reason_of


class ResponseState:
    """One response's calls. pydantic-ai validates a call before it runs that one or any later."""

    def __init__(self, gate: Gate, history: RunHistory, run_step: int) -> None:
        self.run_step = run_step
        self.batch: Batch | None = None
        self.known_ends: dict[str, KnownEnd | None] = {}
        """`None` for a call that has passed validation."""
        self.edits: dict[str, RawToolArgs] = {}
        """The arguments of approved calls, which an approver may have changed."""
        self.asked_for_approval: set[str] = set()
        self.approved: set[str] = set()
        self.resumed = False
        self.validated_in: RunContext[Any] | None = None
        self._gate = gate
        self._history = history
        self._unrecorded: Reply | None = None
        """The model's response without its calls, until a turn has recorded it."""
        self._unseen: dict[str, str] = {}

    def note_response(self, ctx: RunContext[Any], response: ModelResponse) -> None:
        self.end()
        self._unrecorded = self._without_calls(ctx, response)._replace(said=said_by(response))
        if not response.tool_calls:
            self.end()

    def note(self, call_id: str, known_end: KnownEnd | None) -> None:
        self.known_ends[call_id] = known_end
        if self.batch and known_end:
            self.batch.settle(call_id, known_end)

    def advance_to(self, ctx: RunContext[Any], call_id: str | None) -> None:
        """Open the batch, and end unknown calls before this one. `None` means the step's end."""
        if self.batch is None and (reply := self._reply(ctx)):
            if call_id is None:  # the rest were skipped for a final result
                reply = reply._replace(calls=[call for call in reply.calls if call.known_end])
            self._unseen = {call.id: call.name for call in reply.calls if not call.known_end}
            self._open(reply)
        while call_id in self._unseen:
            earlier = next(iter(self._unseen))
            name = self._unseen.pop(earlier)
            if earlier not in self.known_ends:
                self.note(earlier, unknown_tool(name))

    def resume_inline(self, ctx: RunContext[Any]) -> None:
        """A handler has resolved the deferred calls. Those that it approved are validated next."""
        self.advance_to(ctx, None)
        self.end()
        response, batch = _last_response(ctx), self.batch
        for part in response.tool_calls if response else ():
            call_id, known_end = part.tool_call_id, self._expected_end(ctx, part)
            if known_end == PAUSED:  # it was not approved, or no hook sees its outside result
                effect = "none" if call_id in self.asked_for_approval else "unknown"
                self.known_ends[call_id] = failed_before(effect=effect)
            else:
                ending = batch and batch.ending(call_id)
                self.known_ends[call_id] = ending or known_end or failed_before()
        self.batch, self.resumed = None, True

    def fail(self) -> None:
        """The run failed. Record the response if it is broken, as no call of it has arrived."""
        reply = self.batch is None and self.validated_in and self._reply(self.validated_in)
        if reply and reply.calls and reply.breakage:
            self._open(reply)
        self.end()

    def end(self) -> None:
        if self.batch:
            self.batch.end()
        if reply := self._unrecorded:
            self._unrecorded = None
            self._gate.open(reply)

    def _open(self, reply: Reply) -> None:
        unrecorded, self._unrecorded = self._unrecorded, None
        self.batch = self._gate.open(reply._replace(said=unrecorded and unrecorded.said))

    def _reply(self, ctx: RunContext[Any]) -> Reply | None:
        if not ((response := _last_response(ctx)) and response.tool_calls):
            return None
        tools = _tools(ctx).items()
        self._gate.check_names([name for name, t in tools if t.tool_def.kind != "output"])
        calls = [self._call(ctx, part) for part in response.tool_calls]
        return self._without_calls(ctx, response)._replace(calls=calls)

    def _without_calls(self, ctx: RunContext[Any], response: ModelResponse) -> Reply:
        return empty_reply(ctx)._replace(
            response_id=response.provider_response_id,
            model=response.model_name,
            stop_reason=stop_reason_of(response),
            history=self._history.before(response, ctx.messages),
        )

    def _call(self, ctx: RunContext[Any], part: ToolCallPart) -> ToolCall:
        edited = replace(part, args=self.edits.get(part.tool_call_id, part.args))
        call = call_of(edited, self._expected_end(ctx, part))
        return call._replace(approved=part.tool_call_id in self.approved)

    def _expected_end(self, ctx: RunContext[Any], call: ToolCallPart) -> KnownEnd | None:
        definition = _definition(ctx, call.tool_name)
        if definition and definition.kind == "output":
            return ANSWERED
        if definition and definition.defer and not self.resumed:
            return self.known_ends.get(call.tool_call_id) or PAUSED
        return self.known_ends.get(
            call.tool_call_id, None if definition else unknown_tool(call.tool_name)
        )


def call_of(part: ToolCallPart, known_end: KnownEnd | None = None) -> ToolCall:
    return ToolCall.of(part.tool_call_id, part.tool_name, part.args, known_end)


def _tools(ctx: RunContext[Any]) -> dict[str, ToolsetTool[Any]]:
    return (ctx.tool_manager and ctx.tool_manager.tools) or {}


def _definition(ctx: RunContext[Any], name: str) -> ToolDefinition | None:
    tool = _tools(ctx).get(name)
    return tool and tool.tool_def


def empty_reply(ctx: RunContext[Any]) -> Reply:
    """A response with no calls yet, which has the run's conversation and tool schemas."""

    def schema_of(name: str) -> Json | None:
        definition = _definition(ctx, name)
        return definition and definition.parameters_json_schema

    return Reply([], ctx.conversation_id or new_conversation_name(), schema_of=schema_of)


def _last_response(ctx: RunContext[Any]) -> ModelResponse | None:
    return next((m for m in reversed(ctx.messages) if isinstance(m, ModelResponse)), None)
