"""Calls that wait for approval, and what their batch was when the run resumes.

A hook sees nothing of a resumed run's past but its approval decisions. So notes on the run and on
its batch travel in the `RunState`, as the messages of rejected calls to a tool named `turnscope`.
"""

import json
from collections.abc import Collection, Sequence
from typing import Any, Final, NamedTuple

from agents import Agent, FunctionTool, RunContextWrapper, ToolApprovalItem
from agents.tool_context import ToolContext
from agents.util._approvals import evaluate_function_tool_approval
from openai.types.responses import ResponseFunctionToolCall

from ..gate.calls import ANSWERED, PAUSED, SKIPPED, KnownEnd, denied, failed_before
from ..gate.hosted_turn import new_conversation_name

AgentContext = RunContextWrapper[Any]
NotedCall = tuple[ResponseFunctionToolCall, KnownEnd | None]

PAUSED_WITHIN: Final = PAUSED._replace(effect="unknown")
"""An agent that is used as a tool waits for an approval, and may have done some of its work."""

_NOTE: Final = "turnscope"
_RUN_NOTE: Final = "turnscope-run"
_ENDINGS: Final = {
    "skipped": SKIPPED,
    "paused": PAUSED_WITHIN,
    "none": failed_before(effect="none"),
    "unknown": failed_before(),
}
"""The note names a call's end by its kind, or a failure's by its effect. It has no error text."""


class RunNote(NamedTuple):
    conversation: str
    """The name of the run's conversation, for when the program gives it none."""
    succeeded: dict[str, bool]
    """For each tool that another requires, whether its latest call succeeded."""


def run_note(context: AgentContext, agent: Agent[Any]) -> RunNote:
    if noted := context.get_rejection_message(_NOTE, _RUN_NOTE):
        return RunNote(*json.loads(noted))
    note = RunNote(new_conversation_name(), {})
    _write(context, agent, note, _RUN_NOTE)
    return note


def note_outcomes(context: AgentContext, agent: Any, succeeded: dict[str, bool]) -> None:
    if succeeded:
        _write(context, agent, run_note(context, agent)._replace(succeeded=succeeded), _RUN_NOTE)


def was_approved(context: AgentContext, agent: Agent[Any], item: ResponseFunctionToolCall) -> bool:
    return _decision(context, agent, item) is True


async def why_held(
    context: AgentContext, agent: Agent[Any], tool: FunctionTool, item: ResponseFunctionToolCall
) -> KnownEnd | None:
    """Why the SDK will hold the call back, if it will. The SDK calls no hook for that."""
    if tool.needs_approval is False:
        return None
    if (approved := _decision(context, agent, item)) is not None:
        return None if approved else denied()
    need = await evaluate_function_tool_approval(tool, context, item.arguments, item.call_id)
    return None if need.outcome == "invoke" else PAUSED


def note_batch(
    context: AgentContext,
    agent: Agent[Any],
    items: Sequence[ResponseFunctionToolCall],
    known_ends: Sequence[KnownEnd | None],
) -> None:
    """Until `note_ending` says otherwise, each call that is to run counts as failed."""
    if PAUSED in known_ends or (items and _read(context, items[0])):
        entries = [
            {
                "call": item.model_dump(exclude_none=True),
                "held": known_end == PAUSED,
                "ended": _word_for(known_end) if known_end else "unknown",
            }
            for item, known_end in zip(items, known_ends, strict=True)
            if known_end != ANSWERED
        ]
        _write(context, agent, entries)


def note_ending(context: ToolContext[Any], ending: KnownEnd | None) -> None:
    if not (ending and context.tool_call and (entries := _read(context, context.tool_call))):
        return
    for entry in entries:
        if entry["call"]["call_id"] == context.tool_call_id:
            entry.update(held=False, ended=_word_for(ending))
    _write(context, context.agent, [e for e in entries if e["ended"] != ANSWERED.kind])


def recall(
    context: AgentContext,
    agent: Agent[Any],
    running: Collection[str],
    item: ResponseFunctionToolCall,
) -> list[NotedCall]:
    """The calls of this one's batch that have not succeeded, and why they will not run."""
    return _recall(context, agent, running, _read(context, item)) or [(item, None)]


def take_denials(context: AgentContext, agent: Agent[Any]) -> list[NotedCall]:
    """Clear the note, and return the denied calls that no resumed turn has recorded."""
    if not (entries := _read(context)):
        return []
    _write(context, agent, [])
    return [noted for noted in _recall(context, agent, (), entries) if noted[1] == denied()]


def _recall(
    context: AgentContext, agent: Agent[Any], running: Collection[str], entries: list[Any]
) -> list[NotedCall]:
    calls: list[NotedCall] = []
    for entry in entries:
        item = ResponseFunctionToolCall(**entry["call"])
        if item.call_id in running:
            known_end = None
        elif entry["held"]:
            known_end = {True: None, False: denied(), None: PAUSED}[_decision(context, agent, item)]
        else:
            known_end = _ENDINGS[entry["ended"]]
        calls.append((item, known_end))
    return calls


def _word_for(ending: KnownEnd) -> str:
    return ending.kind if ending.kind in ("answered", "skipped", "paused") else ending.effect


def _decision(
    context: AgentContext, agent: Agent[Any], item: ResponseFunctionToolCall
) -> bool | None:
    asked = ToolApprovalItem(agent, item)
    return context.get_approval_status(
        item.name, item.call_id, tool_namespace=item.namespace, current_invocation=asked
    )


def _write(context: AgentContext, agent: Any, note: object, call_id: str = _NOTE) -> None:
    call = ResponseFunctionToolCall(
        type="function_call", name=_NOTE, call_id=call_id, arguments="{}"
    )
    context.reject_tool(ToolApprovalItem(agent, call), rejection_message=json.dumps(note))


def _read(context: AgentContext, about: ResponseFunctionToolCall | None = None) -> list[Any]:
    """The note's entries, or none if `about` is a call of another batch."""
    entries: list[Any] = json.loads(context.get_rejection_message(_NOTE, _NOTE) or "[]")
    fits = about is None or any(entry["call"]["call_id"] == about.call_id for entry in entries)
    return entries if fits else []
