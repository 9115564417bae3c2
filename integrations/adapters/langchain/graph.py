"""Reads the graph's state and configuration from a call's request.

LangGraph has no public API for the `__pregel_*` keys, so the extra pins its minor version.
"""

import logging
from collections.abc import Mapping
from typing import Any, Final, cast

from langchain.agents.middleware import ToolCallRequest
from langchain_core.messages import AIMessage
from langchain_core.runnables import RunnableConfig
from langchain_core.utils.function_calling import convert_to_openai_function
from langgraph.checkpoint.base import BaseCheckpointSaver, CheckpointTuple
from langgraph.prebuilt import ToolRuntime

from ....wire import Json
from ..gate.calls import Reply

logger: Final = logging.getLogger("turnscope")


def find_response(state: Any, call_id: str | None) -> tuple[AIMessage | None, list[Any]]:
    """The message that made the call, under any key of the state, and the messages after it."""
    whole = cast(Any, {"messages": state} if isinstance(state, list) else state)
    if not isinstance(whole, Mapping):
        whole = getattr(whole, "__dict__", None) or {"messages": getattr(whole, "messages", None)}
    fields = cast("Mapping[str, Any]", whole)
    for value in (fields.get("messages"), *fields.values()):
        messages = cast("list[Any]", value) if isinstance(value, list) else []
        for at in reversed(range(len(messages))):
            if isinstance(message := messages[at], AIMessage):
                if any(call["id"] == call_id for call in message.tool_calls):
                    return message, messages[at + 1 :]
                break
    logger.warning("call %s runs unordered, as the graph's state lacks its message", call_id)
    return None, []


def identify_step(request: ToolCallRequest, message: AIMessage | None) -> tuple[object, object]:
    """An object that lives as long as this invocation of the graph, and the step within it."""
    runtime = runtime_of(request)
    if (info := runtime.execution_info) is None:  # a `ToolNode` called outside any graph
        return message or request, None
    # A node that holds the whole batch is retried whole. One that was sent a call is retried alone.
    sent = "__pregel_push" in runtime.config.get("metadata", {}).get("langgraph_triggers", ())
    return runtime.stream_writer, (info.checkpoint_id, 1 if sent else info.node_attempt)


def resumed_step(
    request: ToolCallRequest,
) -> tuple[BaseCheckpointSaver[Any] | None, RunnableConfig]:
    """Where to read a resumed step's checkpoint, which has the results from before the pause."""
    runtime = runtime_of(request)
    configurable, info = runtime.config.get("configurable", {}), runtime.execution_info
    if info is None or not configurable.get("__pregel_resuming"):
        return None, {}
    step = {
        "thread_id": info.thread_id,
        "checkpoint_ns": info.checkpoint_ns.rpartition("|")[0],
        "checkpoint_id": info.checkpoint_id,
    }
    return configurable.get("__pregel_checkpointer"), {"configurable": step}


def runtime_of(request: Any) -> ToolRuntime[Any, Any]:
    return request.runtime


def empty_reply(request: ToolCallRequest) -> Reply:
    """A response with no calls yet, which has the graph's thread ID and tool schemas."""
    runtime = runtime_of(request)

    def schema_of(name: str) -> Json | None:
        tool = next((tool for tool in runtime.tools if tool.name == name), None)
        return tool and convert_to_openai_function(tool).get("parameters")

    thread = runtime.config.get("configurable", {}).get("thread_id")
    return Reply([], None if thread is None else str(thread), schema_of=schema_of)


def edits_of(request: ToolCallRequest, saved: CheckpointTuple | None) -> dict[str | None, Json]:
    """By ID, the calls that `HumanInTheLoopMiddleware` will run in place of the model's."""
    state: Any = request.state
    in_state = cast(Json, state).get("hitl_edited_tool_calls") if isinstance(state, dict) else None
    edits = dict(in_state or {})
    # With `interrupt_mode="per_call"`, the edit is the answer to this task's own interrupt.
    runtime, writes = runtime_of(request), saved.pending_writes if saved else None
    task = runtime.execution_info and runtime.execution_info.task_id
    if any(write[:2] == (task, "__interrupt__") for write in writes or ()):
        pad = runtime.config.get("configurable", {})["__pregel_scratchpad"]
        match pad.resume[0] if pad.resume else pad.get_null_resume(False):
            case {"type": "edit", "edited_action": {"name": name, "args": arguments}} if (
                name == request.tool_call["name"]
            ):
                edits[request.tool_call["id"]] = {"name": name, "args": arguments}
            case _:
                pass
    return edits
