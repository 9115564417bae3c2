"""Reads the graph's state and configuration from a call's request.

LangGraph has no public API for the `__pregel_*` keys, so the extra pins its minor version.
"""

import logging
from collections.abc import Callable, Mapping
from itertools import count
from typing import Any, Final, NamedTuple, cast

from langchain.agents.middleware import ToolCallRequest
from langchain_core.messages import AIMessage
from langchain_core.runnables import RunnableConfig
from langchain_core.utils.function_calling import convert_to_openai_function
from langgraph.checkpoint.base import BaseCheckpointSaver, CheckpointTuple
from langgraph.prebuilt import ToolRuntime
from langgraph.runtime import Runtime

from ....tracer.runtime.once import Ledger, LedgerInMemory
from ....tracer.runtime.open_turn import current_call
from ....wire import Json
from ..gate.admission import ByRun, Gate
from ..gate.calls import Reply
from ..gate.hosted_turn import new_conversation_name

logger: Final = logging.getLogger("turnscope")

_names: Final = ByRun[str]()
_ledgers: Final = ByRun[LedgerInMemory]()
_COUNTERS: Final = ("interrupt_counter", "subgraph_counter", "call_counter")


class Found(NamedTuple):
    """The message that made a call, and the messages around it."""

    earlier: list[Any]
    message: AIMessage
    later: list[Any]


class NodeRerun(NamedTuple):
    """A plain `ToolNode` runs all of its calls again when it resumes or is retried.

    LangGraph matches a node's interrupts, subgraphs and tasks with their saved results by counting
    them. If a write that does not run again were left out of the count, the next write would be
    given its approval.
    """

    ledger: Callable[[], Ledger]
    scratchpad: object

    def bookmark(self) -> tuple[int, ...]:
        counts = tuple(getattr(self.scratchpad, counter)() for counter in _COUNTERS)
        self.go_to(counts)  # reading a counter advances it
        return counts

    def go_to(self, bookmark: tuple[int, ...]) -> None:
        for counter, start in zip(_COUNTERS, bookmark, strict=True):
            object.__setattr__(self.scratchpad, counter, count(start).__next__)


def find_response(state: Any, call_id: str | None) -> Found | None:
    """It may be under any key of the state."""
    whole = cast(Any, {"messages": state} if isinstance(state, list) else state)
    if not isinstance(whole, Mapping):
        whole = getattr(whole, "__dict__", None) or {"messages": getattr(whole, "messages", None)}
    fields = cast("Mapping[str, Any]", whole)
    for value in (fields.get("messages"), *fields.values()):
        messages = cast("list[Any]", value) if isinstance(value, list) else []
        for at in reversed(range(len(messages))):
            if isinstance(message := messages[at], AIMessage):
                if any(call["id"] == call_id for call in message.tool_calls):
                    return Found(messages[:at], message, messages[at + 1 :])
                break
    logger.warning("call %s runs unordered, as the graph's state lacks its message", call_id)
    return None


def identify_step(request: ToolCallRequest, message: AIMessage | None) -> tuple[object, object]:
    """An object that lives as long as this invocation of the graph, and the step within it."""
    runtime = runtime_of(request)
    if (info := runtime.execution_info) is None:  # a `ToolNode` called outside any graph
        return message or request, None
    return runtime.stream_writer, (info.checkpoint_id, _attempt(runtime))


def conversation_of(runtime: Runtime[Any] | ToolRuntime[Any, Any]) -> str:
    """The graph's thread, or else a name for this invocation of the graph."""
    if (info := runtime.execution_info) is None:
        config: RunnableConfig = runtime.config if isinstance(runtime, ToolRuntime) else {}
        thread = config.get("configurable", {}).get("thread_id")
        return new_conversation_name() if thread is None else str(thread)
    if info.thread_id is not None:
        return str(info.thread_id)
    # A subgraph shares its parent's `stream_writer`. One that a tool runs is a run of its own.
    subgraph = current_call.get() and info.checkpoint_ns.rpartition("|")[0]
    return _names.of(runtime.stream_writer).setdefault(subgraph, new_conversation_name())


def rerun_of(gate: Gate, request: ToolCallRequest, found: Found) -> NodeRerun | None:
    """`None` where each call is a task of its own, whose result LangGraph keeps."""
    runtime = runtime_of(request)
    if (info := runtime.execution_info) is None or _was_sent(runtime):
        return None
    private = runtime.config.get("configurable", {})
    # Call IDs will not do: a model's cache gives the same ones to different users.
    response = conversation_of(runtime), len(found.earlier), found.message.id or info.checkpoint_id

    def ledger() -> Ledger:
        if private.get("__pregel_checkpointer"):
            return gate.ledger(ascii(response).encode())
        return _ledgers.of(runtime.stream_writer).setdefault((gate, response), LedgerInMemory())

    return NodeRerun(ledger, private["__pregel_scratchpad"])


def ran_before(request: ToolCallRequest, saved: CheckpointTuple | None) -> bool:
    """Whether this step was begun before, and was then interrupted or failed."""
    channels = {channel for _, channel, _ in (saved and saved.pending_writes) or ()}
    return _attempt(runtime_of(request)) > 1 or bool(channels & {"__interrupt__", "__error__"})


def _attempt(runtime: ToolRuntime[Any, Any]) -> int:
    """A node that holds the whole batch is retried whole. One that was sent a call is not."""
    info = runtime.execution_info
    return 1 if info is None or _was_sent(runtime) else info.node_attempt


def _was_sent(runtime: ToolRuntime[Any, Any]) -> bool:
    return "__pregel_push" in runtime.config.get("metadata", {}).get("langgraph_triggers", ())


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
    """A response with no calls yet, which has the run's conversation and tool schemas."""
    runtime = runtime_of(request)

    def schema_of(name: str) -> Json | None:
        tool = next((tool for tool in runtime.tools if tool.name == name), None)
        return tool and convert_to_openai_function(tool).get("parameters")

    return Reply([], conversation_of(runtime), schema_of=schema_of)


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
