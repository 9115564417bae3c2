"""The hooks that hold each call until it is admitted."""

from __future__ import annotations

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
    WrapRunHandler,
    WrapToolExecuteHandler,
    WrapToolValidateHandler,
)
from pydantic_ai.messages import ToolCallPart, ToolReturnPart
from pydantic_ai.tools import ToolApproved, ToolDefinition

from ....tracer import ToolError
from ..gate.calls import PAUSED, Absence
from ..gate.gate import Adapter, Gate
from .results import ERROR_RESULTS, absence_of, describe, failure_of, judge
from .step import Step, call_of, setting_of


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
        self._step = Step(gate, -1)

    async def wrap_run(
        self, ctx: RunContext[Any], *, handler: WrapRunHandler
    ) -> AgentRunResult[Any]:
        try:
            return await handler()
        finally:
            self._step.end()

    async def before_node_run(
        self, ctx: RunContext[Any], *, node: AgentNode[Any]
    ) -> AgentNode[Any]:
        if self._step.resumed and not self._step.validated_in:
            # To record denials. The context of the resumed node had no tools to tell secrets by.
            self._step.reach(ctx, None)
            self._step.resumed = False
        if isinstance(node, CallToolsNode) and node.tool_call_results is not None:
            step = self._current(ctx)
            step.resumed = True
            parts = (part for message in ctx.messages for part in message.parts)
            history = {p.tool_call_id: p for p in parts if isinstance(p, ToolReturnPart)}
            for call in node.model_response.tool_calls:
                call_id = call.tool_call_id
                result = node.tool_call_results.get(call_id)
                if isinstance(result, ToolApproved) and result.override_args is not None:
                    step.edits[call_id] = result.override_args
                if result is not None:
                    known = history.get(call_id) if result == "skip" else result
                    step.note(call_id, absence_of(self._gate, call.tool_name, known))
        return node

    async def after_node_run(
        self, ctx: RunContext[Any], *, node: AgentNode[Any], result: NodeResult[Any]
    ) -> NodeResult[Any]:
        if isinstance(node, CallToolsNode):
            step = self._current(ctx)
            if step.validated_in or not step.resumed:
                step.reach(step.validated_in or ctx, None)  # to record a turn in which none ran
            step.end()
        return result

    async def on_node_run_error(
        self, ctx: RunContext[Any], *, node: AgentNode[Any], error: Exception
    ) -> NodeResult[Any]:
        if isinstance(node, CallToolsNode):
            self._step.fail()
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
        step = self._current(ctx)
        step.validated_in = ctx
        if ctx.tool_call_approved and step.absences.get(call.tool_call_id) == PAUSED:
            step.resume_inline(ctx)
        if ctx.tool_call_approved:
            step.edits[call.tool_call_id] = args
        elif tool_def.kind == "unapproved":
            step.asked_for_approval.add(call.tool_call_id)
        absence = PAUSED if tool_def.defer and not ctx.tool_call_approved else None
        try:
            return await handler(args)
        except (ValidationError, errors.ModelRetry, errors.ToolFailed) as error:
            absence = Absence("invalid_arguments", describe(error))
            raise
        except errors.SkipToolValidation:
            raise
        except Exception:  # a deferral, which has no public type here
            absence = PAUSED
            raise
        finally:
            step.note(call.tool_call_id, absence)

    async def wrap_tool_execute(
        self,
        ctx: RunContext[Any],
        *,
        call: ToolCallPart,
        tool_def: ToolDefinition,
        args: ValidatedToolArgs,
        handler: WrapToolExecuteHandler,
    ) -> Any:
        step = self._current(ctx)
        step.reach(ctx, call.tool_call_id)
        ticket = self._gate.ticket(step.batch, call_of(call), lambda: setting_of(ctx))
        if refusal := await ticket.refusal():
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
                    step.asked_for_approval.add(call.tool_call_id)
                step.note(call.tool_call_id, PAUSED)
                ticket.stopped(PAUSED)
                raise
            except ERROR_RESULTS as error:
                ticket.stopped(
                    failure_of(error), fatal=isinstance(error, errors.ToolRetriesExceeded)
                )
                raise
            judge(ticket, result)
            return result

    def _current(self, ctx: RunContext[Any]) -> Step:
        if self._step.number != ctx.run_step:
            self._step.end()
            self._step = Step(self._gate, ctx.run_step)
        return self._step
