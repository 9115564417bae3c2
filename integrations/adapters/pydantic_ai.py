"""pydantic-ai, as a capability."""

from __future__ import annotations

from typing import Any

from ...tracer.parameters import describe_problems
from ...tracer.wire import Json
from .batch import Batch
from .calls import ANSWERED, PAUSED, Absence, Reply, ToolCall, failed_before, unknown_tool
from .extras import needs_extra
from .gate import Adapter, Gate
from .ticket import Ticket

with needs_extra("pydantic-ai"):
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
    from pydantic_ai.messages import ModelResponse, ToolCallPart, ToolReturn, ToolReturnPart
    from pydantic_ai.tools import ToolApproved, ToolDefinition, ToolDenied
    from pydantic_ai.toolsets import ToolsetTool


class _Outermost(AbstractCapability[Any]):
    def get_ordering(self) -> CapabilityOrdering:
        """So that no other capability can answer a call, or retry it, without the gate knowing."""
        return CapabilityOrdering(position="outermost")


class TurnscopeCapability(Adapter, _Outermost):
    """Pass it in `Agent(capabilities=[...])`."""

    _framework = "pydantic-ai"

    async def for_run(self, ctx: RunContext[Any]) -> AbstractCapability[Any]:
        return _GovernedRun(self._gate)


class _Step:
    """One response's calls. pydantic-ai validates a call before it runs that one or any later."""

    def __init__(self, gate: Gate, number: int) -> None:
        self.number = number
        self.batch: Batch | None = None
        self.absences: dict[str, Absence | None] = {}
        """`None` for a call that has passed validation."""
        self.resumed = False
        self.validated_in: RunContext[Any] | None = None
        self._gate = gate
        self._unseen: dict[str, str] = {}

    def note(self, call_id: str, absence: Absence | None) -> None:
        self.absences[call_id] = absence
        if self.batch and absence:
            self.batch.excuse(call_id, absence)

    def reach(self, ctx: RunContext[Any], call_id: str | None) -> None:
        """This call is about to run or, if there is none, the step is over."""
        if self.batch is None and (response := _last_response(ctx)):
            if response.tool_calls:
                tools = _tools(ctx).items()
                self._gate.check_names([name for name, t in tools if t.tool_def.kind != "output"])
            calls = [_call(part, self._foresee(ctx, part)) for part in response.tool_calls]
            if call_id is None:  # the rest were skipped for a final result
                calls = [call for call in calls if call.absence]
            self._unseen = {call.id: call.name for call in calls if not call.absence}
            reply = _setting(ctx)._replace(
                calls=calls,
                response_id=response.provider_response_id,
                model=response.model_name,
                stop_reason=response.finish_reason,
            )
            self.batch = self._gate.open(reply)
        while call_id in self._unseen:
            earlier = next(iter(self._unseen))
            name = self._unseen.pop(earlier)
            if earlier not in self.absences:
                self.note(earlier, unknown_tool(name))

    def resume_inline(self, ctx: RunContext[Any]) -> None:
        """A handler has resolved the deferred calls. Those that it approved are validated next."""
        self.reach(ctx, None)
        self.end()
        response, batch = _last_response(ctx), self.batch
        for part in response.tool_calls if response else ():
            call_id = part.tool_call_id
            ok = self._foresee(ctx, part) == ANSWERED or (batch and batch.succeeded(call_id))
            self.absences[call_id] = ANSWERED if ok else failed_before()
        self.batch, self.resumed = None, True

    def end(self) -> None:
        if self.batch:
            self.batch.end()

    def _foresee(self, ctx: RunContext[Any], call: ToolCallPart) -> Absence | None:
        definition = _definition(ctx, call.tool_name)
        if definition and definition.kind == "output":
            return ANSWERED
        if definition and definition.defer and not self.resumed:
            return self.absences.get(call.tool_call_id) or PAUSED
        return self.absences.get(
            call.tool_call_id, None if definition else unknown_tool(call.tool_name)
        )


class _GovernedRun(_Outermost):
    def __init__(self, gate: Gate) -> None:
        self._gate = gate
        self._step = _Step(gate, -1)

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
        if isinstance(node, CallToolsNode) and node.tool_call_results is not None:
            step = self._current(ctx)
            step.resumed = True
            parts = (part for message in ctx.messages for part in message.parts)
            history = {p.tool_call_id: p for p in parts if isinstance(p, ToolReturnPart)}
            for call_id, result in node.tool_call_results.items():
                step.note(call_id, _absence(history.get(call_id) if result == "skip" else result))
        return node

    async def after_node_run(
        self, ctx: RunContext[Any], *, node: AgentNode[Any], result: NodeResult[Any]
    ) -> NodeResult[Any]:
        if isinstance(node, CallToolsNode):
            step = self._current(ctx)
            # To record a response of which no call ran. In a resumed run, `ctx` has no tools.
            step.reach(step.validated_in or ctx, None)
            step.end()
        return result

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
        absence = PAUSED if tool_def.defer and not ctx.tool_call_approved else None
        try:
            return await handler(args)
        except (ValidationError, errors.ModelRetry, errors.ToolFailed) as error:
            absence = Absence("invalid_arguments", _describe(error))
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
        ticket = self._gate.ticket(step.batch, _call(call), lambda: _setting(ctx))
        if refusal := await ticket.refusal():
            raise errors.ToolFailed(refusal)  # unlike `ModelRetry`, it spends none of the retries
        with ticket.running():
            try:
                result = await handler(args)
            except errors.SkipToolExecution as skip:
                ticket.returned(skip.result)
                raise
            except (errors.ApprovalRequired, errors.CallDeferred):
                step.note(call.tool_call_id, PAUSED)
                ticket.stopped(PAUSED)
                raise
            except _ERROR_RESULTS as error:
                ticket.stopped(_failure(error), fatal=isinstance(error, errors.ToolRetriesExceeded))
                raise
            _judge(ticket, result)
            return result

    def _current(self, ctx: RunContext[Any]) -> _Step:
        if self._step.number != ctx.run_step:
            self._step.end()
            self._step = _Step(self._gate, ctx.run_step)
        return self._step


_ERROR_RESULTS = (
    errors.ModelRetry,
    errors.ToolRetryError,
    errors.ToolFailed,
    errors.ToolFailedError,
    errors.ToolRetriesExceeded,
    ValidationError,
)


def _judge(ticket: Ticket, result: object) -> None:
    if isinstance(result, ToolDenied):
        ticket.stopped(Absence("failed", result.message))
    else:
        ticket.returned(result.return_value if isinstance(result, ToolReturn) else result)


def _failure(error: Exception) -> Absence:
    """A tool raises these on purpose, as it would a `ToolError`, but so does a tool's timeout."""
    said = _describe(error)
    if said.startswith("Timed out after"):
        return Absence("timeout", said, "unknown")
    return Absence("failed", said, "unknown" if isinstance(error, ValidationError) else "none")


def _describe(error: Exception) -> str:
    return describe_problems(error) if isinstance(error, ValidationError) else str(error)


def _absence(result: object) -> Absence | None:
    """What a result from before a pause, or from outside the run, says of its call."""
    match result:
        case ToolApproved():
            return None
        case ToolReturn() | ToolReturnPart(outcome="success"):
            return ANSWERED
        case ToolReturnPart(content=detail) | ToolDenied(message=detail):
            return failed_before(detail)
        case _:
            return failed_before(result)


def _call(part: ToolCallPart, absence: Absence | None = None) -> ToolCall:
    return ToolCall.of(part.tool_call_id, part.tool_name, part.args, absence)


def _tools(ctx: RunContext[Any]) -> dict[str, ToolsetTool[Any]]:
    return (ctx.tool_manager and ctx.tool_manager.tools) or {}


def _definition(ctx: RunContext[Any], name: str) -> ToolDefinition | None:
    tool = _tools(ctx).get(name)
    return tool and tool.tool_def


def _setting(ctx: RunContext[Any]) -> Reply:
    """What the run knows of any reply."""

    def schema_of(name: str) -> Json | None:
        definition = _definition(ctx, name)
        return definition.parameters_json_schema if definition else None

    return Reply([], ctx.conversation_id, schema_of=schema_of)


def _last_response(ctx: RunContext[Any]) -> ModelResponse | None:
    return next((m for m in reversed(ctx.messages) if isinstance(m, ModelResponse)), None)
