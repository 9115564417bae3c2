"""Wraps the SDK's tools in place. In a run without the hooks, the wrappers do nothing."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Mapping
from contextvars import ContextVar
from types import MappingProxyType
from typing import Any, Final, NamedTuple
from weakref import WeakKeyDictionary

from agents import (
    FunctionTool,
    ModelBehaviorError,
    RunContextWrapper,
    ToolGuardrailFunctionOutput,
    ToolOutputGuardrailData,
)
from agents.agent_tool_state import get_agent_tool_state_scope, peek_agent_tool_run_result
from agents.mcp import MCPServer
from agents.tool import default_tool_error_function, resolve_function_tool_failure_error_function
from agents.tool_context import ToolContext
from openai.types.responses import ResponseFunctionToolCall

from ....tracer import ToolError
from ....tracer.runtime.outcomes import timeout_message
from ..gate.calls import KnownEnd
from ..gate.ticket import Ticket
from . import approvals

Admit = Callable[[ToolContext[Any]], Awaitable[None]]


class _Expected(NamedTuple):
    tool: FunctionTool
    ticket: Ticket
    refusal: str | None
    since: float


_expected: Final = WeakKeyDictionary[ToolContext[Any], _Expected]()
_unchecked: Final = WeakKeyDictionary[ToolContext[Any], tuple[Ticket, int]]()
"""Calls that have returned, and how many output guardrails have yet to allow each."""
_running: Final = ContextVar[Ticket | None]("turnscope_ticket", default=None)
resuming: Final = ContextVar[Mapping[str, Admit]](
    "turnscope_resuming", default=MappingProxyType({})
)
"""By call ID, the function that admits each resuming agent tool. The SDK calls no hook for it."""


def expect(
    context: ToolContext[Any], tool: FunctionTool, ticket: Ticket, refusal: str | None
) -> None:
    _expected[context] = _Expected(tool, ticket, refusal, time.monotonic())


def patch(owner: object, name: str, around: Callable[..., Awaitable[Any]]) -> None:
    """Replace an async function with `around(original, ...)`, unless that is done already."""
    original = getattr(owner, name)
    if hasattr(original, "_turnscope"):
        return

    async def patched(*args: Any, **kwargs: Any) -> Any:
        return await around(original, *args, **kwargs)

    vars(patched).update(getattr(original, "__dict__", {}), _turnscope=True)
    setattr(owner, name, patched)


def watch_tool(tool: FunctionTool) -> None:
    """The SDK's own invoker turns exceptions into plain text, so the wrapper goes inside it."""
    if invoker := _own_invoker(tool):
        patch(invoker, "_invoke_tool_impl", _invoke)
    else:
        patch(tool, "on_invoke_tool", _invoke)
    for guardrail in tool.tool_output_guardrails or ():
        patch(guardrail, "run", _check_output)


def watch_server(server: MCPServer) -> None:
    """The SDK passes an MCP error result on as if it were any other."""
    patch(server, "call_tool", _call_server)


def rejection_message(verdict: ToolGuardrailFunctionOutput) -> str:
    return str(verdict.behavior.get("message", "A guardrail stopped the call."))


def _own_invoker(tool: FunctionTool) -> object:
    invoker = getattr(tool.on_invoke_tool, "_invoke", tool.on_invoke_tool)  # under an MCP policy
    return invoker if hasattr(invoker, "_invoke_tool_impl") else None


async def _invoke(invoke: Any, context: ToolContext[Any], arguments: str) -> Any:
    start = resuming.get().get(getattr(context, "tool_call_id", ""))
    if start and context not in _expected:
        await start(context)
    if (expected := _expected.pop(context, None)) is None:
        return await invoke(context, arguments)
    tool, ticket, refusal, since = expected
    if refusal:
        return _as_error(context, refusal)
    _running.set(ticket if getattr(tool, "_mcp_server_ref", None) else None)
    with ticket.running():
        try:
            output = await invoke(context, arguments)
        except Exception as error:
            wording = resolve_function_tool_failure_error_function(tool, context)
            if isinstance(error, ToolError) and wording is default_tool_error_function:
                return _as_error(context, ticket.answer(error))
            if wording and _own_invoker(tool):
                _note_handled(ticket, error)
            raise
        except asyncio.CancelledError:
            if (limit := tool.timeout_seconds) and time.monotonic() - since >= limit:
                timeout = KnownEnd("timeout", timeout_message(limit), "unknown")
                ticket.stopped(timeout, fatal=tool.timeout_behavior == "raise_exception")
            raise
        if context.tool_call and awaits_approval_within(context, context.tool_call):
            ticket.stopped(approvals.PAUSED_WITHIN)
            approvals.note_ending(context, approvals.PAUSED_WITHIN)
        elif tool.tool_output_guardrails:
            _unchecked[context] = ticket, len(tool.tool_output_guardrails)
        else:
            ticket.returned(output)
        return output


def _as_error(context: ToolContext[Any], text: str) -> str:
    """An error need not fit the tool's output schema."""
    vars(context)["_function_tool_default_failure_handled"] = True
    return text


async def _check_output(run: Any, data: ToolOutputGuardrailData) -> ToolGuardrailFunctionOutput:
    """A call has succeeded only once the last of its output guardrails allows it."""
    if (unchecked := _unchecked.pop(data.context, None)) is None:
        return await run(data)
    ticket, left = unchecked
    with ticket.running():
        verdict: ToolGuardrailFunctionOutput = await run(data)
        if (behavior := verdict.behavior["type"]) != "allow":
            rejection = KnownEnd("failed", rejection_message(verdict), "unknown")
            ticket.stopped(rejection, fatal=behavior == "raise_exception")
        elif left > 1:
            _unchecked[data.context] = ticket, left - 1
        else:
            ticket.returned(data.output)
    return verdict


def _note_handled(ticket: Ticket, error: Exception) -> None:
    if isinstance(error, ModelBehaviorError) and str(error).startswith("Invalid JSON input"):
        ticket.stopped(KnownEnd("failed", str(error)))
    else:
        ticket.raised(error)


async def _call_server(call_tool: Any, *args: Any, **kwargs: Any) -> Any:
    result = await call_tool(*args, **kwargs)
    if result.is_error and (ticket := _running.get()):
        said = "\n".join(block.text for block in result.content if block.type == "text")
        ticket.stopped(KnownEnd("failed", said, "unknown"))
    return result


def awaits_approval_within(context: RunContextWrapper[Any], call: ResponseFunctionToolCall) -> bool:
    """An agent that is used as a tool returns early when one of its own calls needs approval."""
    nested = peek_agent_tool_run_result(call, scope_id=get_agent_tool_state_scope(context))
    return bool(getattr(nested, "interruptions", None))
