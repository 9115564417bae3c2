"""Opens a turn when the model has answered, and holds each call until it is admitted."""

import time
from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import partial
from typing import Any, Final, Unpack

from agents import (
    Agent,
    FunctionTool,
    Handoff,
    ModelResponse,
    RunHooks,
    Tool,
    ToolGuardrailFunctionOutput,
    ToolInputGuardrailData,
)
from agents.run_internal import tool_execution
from agents.tool_context import ToolContext
from openai.types.responses import ResponseFunctionToolCall

from ....tracer.runtime.open_turn import current_call
from ....wire import Request
from ..gate.admission import Adapter, AdapterOptions, ByRun
from ..gate.batch import Batch
from ..gate.calls import ANSWERED, KnownEnd, Reply, ToolCall, unknown_tool
from ..gate.modes import Modes
from . import approvals, wrappers
from .approvals import AgentContext
from .history import history_of, said_by

_batches: Final = ByRun[Batch | None]()
_requests: Final = ByRun[tuple[Request, int]]()
"""By hooks, the history that the model is answering, and when it was sent."""


class TurnscopeHooks(Adapter, RunHooks[Any]):
    """Pass it as `Runner.run(..., hooks=...)`. `conversation` names the run's conversation."""

    _framework = "openai-agents"

    def __init__(
        self,
        modes: Modes | None = None,
        *,
        conversation: Callable[[AgentContext], str | None] = lambda _: None,
        **options: Unpack[AdapterOptions],
    ) -> None:
        super().__init__(modes, **options)
        if self._gate.toolbox.may_need_approval and not self._gate.approver:
            raise ValueError(
                "`needs_approval` in modes needs an `approver=`, as a hook cannot pause a run. "
                "To pause it, use the SDK's `function_tool(needs_approval=...)`."
            )
        self._conversation = conversation
        wrappers.patch(vars(tool_execution)["_FunctionToolBatchExecutor"], "execute", _execute)

    async def on_llm_start(
        self,
        context: AgentContext,
        agent: Agent[Any],
        system_prompt: str | None,
        input_items: list[Any],
    ) -> None:
        await self._record_denials(context, agent)
        _requests.of(context)[self] = history_of(system_prompt, input_items), time.perf_counter_ns()

    async def on_handoff(
        self, context: AgentContext, from_agent: Agent[Any], to_agent: Agent[Any]
    ) -> None:
        await self._record_denials(context, from_agent)

    async def on_agent_end(self, context: AgentContext, agent: Agent[Any], output: Any) -> None:
        await self._record_denials(context, agent)

    async def on_llm_end(
        self, context: AgentContext, agent: Agent[Any], response: ModelResponse
    ) -> None:
        items = [item for item in response.output if isinstance(item, ResponseFunctionToolCall)]
        history, sent_ns = _requests.of(context).pop(self, (None, None))
        said = said_by(response, sent_ns and (time.perf_counter_ns() - sent_ns) // 1000)
        tools = await _function_tools(context, agent, items)
        own = _own_tools(agent)
        if items and (not agent.mcp_servers or tools.keys() - own.keys()):  # all tools are listed
            self._gate.check_names(own | tools)
        calls: list[ToolCall] = []
        for item in items:
            if tool := tools.get(_name(item)):
                _watch(tool)
                known_end = await approvals.why_held(context, agent, tool, item)
            else:
                known_end = _other_call(agent, item.name)
            calls.append(_call(item, known_end))
        reply = self._reply(context, agent, tools, calls)
        reply = reply._replace(
            response_id=response.response_id,
            possible_error=_possible_error(calls),
            history=history,
            said=said,
        )
        batch = self._open(context, agent, items, reply)
        # Runs of agents as tools share a `usage`, and may share call IDs too.
        _batches.of(context.usage).update((id(item), batch) for item in items)

    async def on_tool_start(self, context: AgentContext, agent: Agent[Any], tool: Tool) -> None:
        """Waiting here, not in the tool, keeps the wait out of the tool's own timeout."""
        if not (isinstance(tool, FunctionTool) and isinstance(context, ToolContext)):
            return
        if item := context.tool_call:
            _watch(tool)
            for server in agent.mcp_servers:
                wrappers.watch_server(server)
            batch = _batch_of(context) or await self._resume(context, agent, item)
            alone = partial(self._reply, context, agent, {_name(item): tool}, [])
            ticket = self._gate.ticket(batch, _call(item), alone)
            wrappers.expect(context, tool, ticket, await ticket.refusal(self._gate.approver))

    async def on_tool_end(
        self, context: AgentContext, agent: Agent[Any], tool: Tool, result: object
    ) -> None:
        if isinstance(context, ToolContext) and (batch := _batch_of(context)):
            approvals.note_ending(context, batch.ending(context.tool_call_id))
            approvals.note_outcomes(context, agent, batch.succeeded())

    async def _record_denials(self, context: AgentContext, agent: Agent[Any]) -> None:
        """No hook is called for a denied call, so this waits for the run's next step."""
        if noted := approvals.take_denials(context, agent):
            tools = await _function_tools(context, agent, [item for item, _ in noted])
            # Without its tool, nothing says which of a call's arguments are secret.
            calls = [_call(item, why) for item, why in noted if _name(item) in tools]
            self._gate.open(self._reply(context, agent, tools, calls))

    async def _resume(
        self, context: ToolContext[Any], agent: Agent[Any], approved: ResponseFunctionToolCall
    ) -> Batch | None:
        """A resumed run, perhaps in another process, runs approved calls with no model call."""
        noted = approvals.recall(
            context, agent, {approved.call_id, *wrappers.resuming.get()}, approved
        )
        items = [item for item, _ in noted]
        tools = await _function_tools(context, agent, items)
        calls = [
            _call(item, why)._replace(approved=approvals.was_approved(context, agent, item))
            for item, why in noted
        ]
        succeeded = approvals.run_note(context, agent).succeeded
        reply = self._reply(context, agent, tools, calls)._replace(succeeded=succeeded)
        # Another approved call may have opened the batch during that wait.
        return _batch_of(context) or self._open(context, agent, items, reply)

    def _reply(
        self,
        context: AgentContext,
        agent: Agent[Any],
        tools: Mapping[str, FunctionTool],
        calls: Sequence[ToolCall],
    ) -> Reply:
        schemas = {name: tool.params_json_schema for name, tool in tools.items()}
        model = agent.model if isinstance(agent.model, str) else getattr(agent.model, "model", None)
        name = self._conversation(context) or approvals.run_note(context, agent).conversation
        return Reply(calls, str(name), model=model, schema_of=schemas.get)

    def _open(
        self,
        context: AgentContext,
        agent: Agent[Any],
        items: Sequence[ResponseFunctionToolCall],
        reply: Reply,
    ) -> Batch | None:
        approvals.note_batch(context, agent, items, [call.known_end for call in reply.calls])
        if batch := self._gate.open(reply):
            approvals.note_outcomes(context, agent, batch.succeeded())
        _batches.of(context.usage).update((_key(item.call_id), batch) for item in items)
        return batch


def _batch_of(context: ToolContext[Any]) -> Batch | None:
    batches = _batches.of(context.usage)
    return batches.get(id(context.tool_call)) or batches.get(_key(context.tool_call_id))


def _key(call_id: str) -> Hashable:
    """An agent used as a tool may repeat a call ID of its parent, so the key names the parent."""
    above = current_call.get()
    return above and (above.turn.record.id, above.arrival.position), call_id


async def _execute(execute: Any, executor: Any) -> Any:
    """Wraps the SDK's tool runner, the only place that shows a paused agent tool resuming."""
    hooks, agent = executor.hooks, executor.public_agent
    starts: dict[str, wrappers.Admit] = {}
    for run in executor.tool_runs if isinstance(hooks, TurnscopeHooks) else ():
        if wrappers.awaits_approval_within(executor.context_wrapper, run.tool_call):
            _watch(tool := run.function_tool)
            starts[run.tool_call.call_id] = partial(
                TurnscopeHooks.on_tool_start, hooks, agent=agent, tool=tool
            )
    outer = wrappers.resuming.set(starts)
    try:
        return await execute(executor)
    finally:
        wrappers.resuming.reset(outer)


def _possible_error(calls: Sequence[ToolCall]) -> str | None:
    """By default an unknown tool ends the run before any call starts. Hooks are not told."""
    known_ends = [call.known_end for call in calls if call.known_end != ANSWERED]
    unknown = next((why for why in known_ends if why and why.kind == "unknown_tool"), None)
    # If the first call is the unknown one, the turn need not wait to see whether any call arrives.
    return unknown.detail if unknown and known_ends[0] is None else None


def _watch(tool: FunctionTool) -> None:
    wrappers.watch_tool(tool)
    for guardrail in tool.tool_input_guardrails or ():
        wrappers.patch(guardrail, "run", _check_input)


async def _check_input(run: Any, data: ToolInputGuardrailData) -> ToolGuardrailFunctionOutput:
    """A call that an input guardrail rejects never starts."""
    verdict: ToolGuardrailFunctionOutput = await run(data)
    if verdict.behavior["type"] != "allow" and (batch := _batch_of(data.context)):
        rejection = KnownEnd("failed", wrappers.rejection_message(verdict))
        batch.settle(data.context.tool_call_id, rejection)
        approvals.note_ending(data.context, rejection)
    return verdict


def _own_tools(agent: Agent[Any]) -> dict[str, FunctionTool]:
    return {t.qualified_name: t for t in agent.tools if isinstance(t, FunctionTool)}


async def _function_tools(
    context: AgentContext, agent: Agent[Any], items: Sequence[ResponseFunctionToolCall]
) -> dict[str, FunctionTool]:
    own = _own_tools(agent)
    if all((tool := own.get(_name(item))) and tool.is_enabled is True for item in items):
        return own  # spares the MCP servers another listing
    offered = await agent.get_all_tools(context)
    return {tool.qualified_name: tool for tool in offered if isinstance(tool, FunctionTool)}


def _other_call(agent: Agent[Any], name: str) -> KnownEnd | None:
    """What becomes of a call whose name none of the agent's function tools has."""
    handoffs = [
        to.tool_name if isinstance(to, Handoff) else Handoff.default_tool_name(to)
        for to in agent.handoffs
    ]
    if name in handoffs or (agent.output_type and name == "json_tool_call"):
        return ANSWERED
    # A sandbox agent gets its tools from its capabilities, out of sight of hooks.
    return None if hasattr(agent, "capabilities") else unknown_tool(name)


def _name(item: ResponseFunctionToolCall) -> str:
    return item.name if item.namespace in (None, "", item.name) else f"{item.namespace}.{item.name}"


def _call(item: ResponseFunctionToolCall, known_end: KnownEnd | None = None) -> ToolCall:
    return ToolCall.of(item.call_id, _name(item), item.arguments, known_end)
