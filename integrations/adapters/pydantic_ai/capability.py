"""The hooks that hold each call until it is admitted."""

from __future__ import annotations  # some of pydantic-ai's type aliases are strings

from typing import Any

from pydantic import ValidationError
from pydantic_ai import AgentRunResult, CallToolsNode, RunContext
from pydantic_ai import exceptions as errors
from pydantic_ai.capabilities.abstract import (
    AbstractCapability,
    AgentNode,
    CapabilityOrdering,
    NodeResult,
    RawToolArgs,
    ValidatedToolArgs,
    WrapModelRequestHandler,
    WrapRunHandler,
    WrapToolExecuteHandler,
    WrapToolValidateHandler,
)
from pydantic_ai.messages import ModelResponse, ToolCallPart, ToolReturnPart
from pydantic_ai.models import ModelRequestContext
from pydantic_ai.tools import ToolApproved, ToolDefinition

from ....tracer import ToolError
from ..gate.admission import Adapter, Gate
from ..gate.calls import PAUSED, KnownEnd
from ..gate.ticket import Ticket
from .history import RunHistory
from .response_state import ResponseState, call_of, empty_reply
from .results import ERROR_RESULTS, describe, failure_of, known_end_of, report_result


class _Outermost(AbstractCapability[Any]):
    def get_ordering(self) -> CapabilityOrdering:
        """So that no other capability can answer a call, or retry it, without the gate knowing."""
        return CapabilityOrdering(position="outermost")


class TurnscopeCapability(Adapter, _Outermost):
    """Pass it in `Agent(capabilities=[...])`."""

    _framework = "pydantic-ai"

    async def for_run(self, ctx: RunContext[Any]) -> AbstractCapability[Any]:
        return _GovernedRun(self._gate)


class _GovernedRun(_Outermost):
    def __init__(self, gate: Gate) -> None:
        self._gate = gate
        self._history = RunHistory()
        self._state = ResponseState(gate, self._history, -1)

    async def wrap_run(
        self, ctx: RunContext[Any], *, handler: WrapRunHandler
    ) -> AgentRunResult[Any]:
        try:
            return await handler()
        finally:
            self._state.end()

    async def wrap_model_request(
        self,
        ctx: RunContext[Any],
        *,
        request_context: ModelRequestContext,
        handler: WrapModelRequestHandler,
    ) -> ModelResponse:
        response = await handler(request_context)
        self._current(ctx).note_response(ctx, response)
        return response

    async def before_node_run(
        self, ctx: RunContext[Any], *, node: AgentNode[Any]
    ) -> AgentNode[Any]:
        if self._state.resumed and not self._state.validated_in:
            # Record denials only now: the resumed node had no tool schemas to find secrets with.
            self._state.advance_to(ctx, None)
            self._state.resumed = False
        if isinstance(node, CallToolsNode) and node.tool_call_results is not None:
            state = self._current(ctx)
            state.resumed = True
            parts = (part for message in ctx.messages for part in message.parts)
            history = {p.tool_call_id: p for p in parts if isinstance(p, ToolReturnPart)}
            for call in node.model_response.tool_calls:
                call_id = call.tool_call_id
                result = node.tool_call_results.get(call_id)
                if isinstance(result, ToolApproved):
                    state.approved.add(call_id)
                    if result.override_args is not None:
                        state.edits[call_id] = result.override_args
                if result is not None:
                    known = history.get(call_id) if result == "skip" else result
                    state.note(call_id, known_end_of(self._gate, call.tool_name, known))
        return node

    async def after_node_run(
        self, ctx: RunContext[Any], *, node: AgentNode[Any], result: NodeResult[Any]
    ) -> NodeResult[Any]:
        if isinstance(node, CallToolsNode):
            state = self._current(ctx)
            if state.validated_in or not state.resumed:
                # This records a turn in which no call ran.
                state.advance_to(state.validated_in or ctx, None)
            state.end()
        return result

    async def on_node_run_error(
        self, ctx: RunContext[Any], *, node: AgentNode[Any], error: Exception
    ) -> NodeResult[Any]:
        if isinstance(node, CallToolsNode):
            self._state.fail()
        raise error

    async def wrap_tool_validate(
        self,
        ctx: RunContext[Any],
        *,
        call: ToolCallPart,
        tool_def: ToolDefinition,
        args: RawToolArgs,
        handler: WrapToolValidateHandler,
    ) -> ValidatedToolArgs:
        state = self._current(ctx)
        state.validated_in = ctx
        if ctx.tool_call_approved and state.known_ends.get(call.tool_call_id) == PAUSED:
            state.resume_inline(ctx)
        if ctx.tool_call_approved:
            state.approved.add(call.tool_call_id)
            state.edits[call.tool_call_id] = args
        elif tool_def.kind == "unapproved":
            state.asked_for_approval.add(call.tool_call_id)
        known_end = PAUSED if tool_def.defer and not ctx.tool_call_approved else None
        try:
            return await handler(args)
        except (ValidationError, errors.ModelRetry, errors.ToolFailed) as error:
            known_end = KnownEnd("invalid_arguments", describe(error))
            raise
        except errors.SkipToolValidation:
            raise
        except Exception:  # a deferral, which has no public type here
            known_end = PAUSED
            raise
        finally:
            state.note(call.tool_call_id, known_end)

    async def wrap_tool_execute(
        self,
        ctx: RunContext[Any],
        *,
        call: ToolCallPart,
        tool_def: ToolDefinition,
        args: ValidatedToolArgs,
        handler: WrapToolExecuteHandler,
    ) -> Any:
        state = self._current(ctx)
        state.advance_to(ctx, call.tool_call_id)
        ticket = self._gate.ticket(state.batch, call_of(call), lambda: empty_reply(ctx))
        if refusal := await self._refusal(ctx, ticket, call.tool_call_id):
            raise errors.ToolFailed(refusal)  # unlike `ModelRetry`, it spends none of the retries
        with ticket.running():
            try:
                result = await handler(args)
            except errors.SkipToolExecution as skip:
                ticket.returned(skip.result)
                raise
            except ToolError as error:
                raise errors.ToolFailed(ticket.answer(error)) from error
            except (errors.ApprovalRequired, errors.CallDeferred) as deferral:
                if isinstance(deferral, errors.ApprovalRequired):
                    state.asked_for_approval.add(call.tool_call_id)
                state.note(call.tool_call_id, PAUSED)
                ticket.stopped(PAUSED)
                raise
            except ERROR_RESULTS as error:
                fatal = isinstance(error, errors.ToolRetriesExceeded)
                ticket.stopped(failure_of(error), fatal=fatal)
                raise
            report_result(ticket, result)
            return result

    async def _refusal(self, ctx: RunContext[Any], ticket: Ticket, call_id: str) -> str | None:
        """With no approver, a call that needs approval pauses the run as pydantic-ai's own do."""
        if self._gate.approver:
            return await ticket.refusal(self._gate.approver)

        async def pause_until_approved(_: object) -> bool:
            if not ctx.tool_call_approved:
                raise errors.ApprovalRequired
            return True

        try:
            return await ticket.refusal(pause_until_approved, (errors.ApprovalRequired,))
        except errors.ApprovalRequired:
            self._state.asked_for_approval.add(call_id)
            self._state.note(call_id, PAUSED)
            raise

    def _current(self, ctx: RunContext[Any]) -> ResponseState:
        if self._state.run_step != ctx.run_step:
            self._state.end()
            self._state = ResponseState(self._gate, self._history, ctx.run_step)
        return self._state
