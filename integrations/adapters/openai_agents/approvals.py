"""Calls that wait for approval, and what their batch was when the run resumes.

A hook sees nothing of a resumed run's past but its approval decisions. So a note on the batch
travels in the `RunState` as the message of a rejected call to a tool named `turnscope`.
"""

import json
from collections.abc import Sequence
from typing import Any, Final

from agents import Agent, FunctionTool, RunContextWrapper, ToolApprovalItem
from agents.util._approvals import evaluate_function_tool_approval
from openai.types.responses import ResponseFunctionToolCall

from ..calls import ANSWERED, PAUSED, Absence, failed_before

Context = RunContextWrapper[Any]

_NOTE: Final = "turnscope"


async def hold_on(
    context: Context, agent: Agent[Any], tool: FunctionTool, item: ResponseFunctionToolCall
) -> Absence | None:
    """Why the SDK will keep the call back, if it will. It tells no hook."""
    if tool.needs_approval is False:
        return None
    if (approved := _decision(context, agent, item)) is not None:
        return None if approved else failed_before()
    need = await evaluate_function_tool_approval(tool, context, item.arguments, item.call_id)
    return None if need.outcome == "invoke" else PAUSED


def note_batch(
    context: Context,
    agent: Agent[Any],
    items: Sequence[ResponseFunctionToolCall],
    absences: Sequence[Absence | None],
) -> None:
    """Until `note_success` says otherwise, each call that is not held counts as failed."""
    if PAUSED in absences:
        entries = [
            {"call": item.model_dump(exclude_none=True), "held": absence == PAUSED}
            for item, absence in zip(items, absences, strict=True)
            if absence != ANSWERED
        ]
        _write(context, agent, entries)


def note_success(context: Context, agent: Agent[Any], item: ResponseFunctionToolCall) -> None:
    if entries := _read(context, item):
        _write(context, agent, [e for e in entries if e["call"]["call_id"] != item.call_id])


def recall(
    context: Context, agent: Agent[Any], approved: ResponseFunctionToolCall
) -> list[tuple[ResponseFunctionToolCall, Absence | None]]:
    """The calls of an approved call's batch that have not succeeded, and why they will not run."""
    calls: list[tuple[ResponseFunctionToolCall, Absence | None]] = []
    for entry in _read(context, approved):
        item = ResponseFunctionToolCall(**entry["call"])
        decision = entry["held"] and _decision(context, agent, item)
        runs = decision or item.call_id == approved.call_id
        calls.append((item, None if runs else PAUSED if decision is None else failed_before()))
    return calls or [(approved, None)]


def _decision(context: Context, agent: Agent[Any], item: ResponseFunctionToolCall) -> bool | None:
    asked = ToolApprovalItem(agent, item)
    return context.get_approval_status(
        item.name, item.call_id, tool_namespace=item.namespace, current_invocation=asked
    )


def _write(context: Context, agent: Agent[Any], entries: list[Any]) -> None:
    call = ResponseFunctionToolCall(type="function_call", name=_NOTE, call_id=_NOTE, arguments="{}")
    context.reject_tool(ToolApprovalItem(agent, call), rejection_message=json.dumps(entries))


def _read(context: Context, item: ResponseFunctionToolCall) -> list[Any]:
    """The note's entries, if it is about this call's batch."""
    entries: list[Any] = json.loads(context.get_rejection_message(_NOTE, _NOTE) or "[]")
    return entries if any(e["call"]["call_id"] == item.call_id for e in entries) else []
