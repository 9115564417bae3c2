"""The same tools and scripted replies, run by each real framework."""

import asyncio
import json
import threading
from typing import NamedTuple

import agents
import pydantic_ai
from agents.testing import ScriptedModel, assistant_message, function_call
from langchain.agents import create_agent
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, ToolMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from langchain_core.tools import StructuredTool, ToolException
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode
from pydantic import SecretStr
from pydantic_ai.exceptions import ToolFailed
from pydantic_ai.messages import ModelResponse, TextPart, ToolCallPart, ToolReturnPart
from pydantic_ai.models.function import FunctionModel

from support.stage import MODES, calls
from turnscope.integrations.adapters.langchain import TurnscopeMiddleware
from turnscope.integrations.adapters.openai_agents import TurnscopeHooks
from turnscope.integrations.adapters.pydantic_ai import TurnscopeCapability
from turnscope.replay import replay
from turnscope.storage import Store

agents.set_tracing_disabled(True)


class Desk:
    """Tools R, W and X, which note who ran. `before[n]` is called as call `n` begins."""

    def __init__(self):
        self.started, self.overlaps, self._running = [], set(), set()
        self.before, self.outputs = {}, {}
        self._lock = threading.Lock()

    def meet(self, *positions):
        """These calls can end only if they all run at once."""
        barrier = threading.Barrier(len(positions), timeout=20)
        self.before |= dict.fromkeys(positions, barrier.wait)

    def function(self, name, error):
        def run(n: int, fail: bool = False, door: SecretStr | None = None) -> str:
            """Do some work."""
            with self._lock:
                self.started.append(n)
                self.overlaps |= {frozenset((other, n)) for other in self._running}
                self._running.add(n)
            try:
                self.before.get(n, lambda: None)()
            finally:
                with self._lock:
                    self._running.remove(n)
            if fail:
                raise error(f"call {n} failed")
            return self.outputs.get(n, f"output {n}")

        run.__name__ = name
        return run


def raising(error):
    def raise_it():
        raise error

    return raise_it


def script(plan):
    return calls(plan) if isinstance(plan, str) else plan


def recorded(adapter, store, *, with_text_only=False):
    """Each stored turn with calls, once all are known to be whole and to replay as they ran."""
    adapter.close()
    turns = list(Store(store).records())
    for turn in turns:
        assert turn.status == "complete"
        assert replay(turn).status == "identical"
    return [turn for turn in turns if turn.calls or with_text_only]


def by_id(results):
    assert len(dict(results)) == len(results), "a call got two results"
    return dict(results)


def ai_message(plan, **fields):
    asked = [{"name": name, "args": args, "id": id_} for name, args, id_ in script(plan)]
    return AIMessage("", tool_calls=asked, **fields)


class ChatScript(BaseChatModel):
    reply: AIMessage
    _llm_type = "scripted"

    def bind_tools(self, tools, **_):
        return self

    def _generate(self, messages, *_, **__):
        message = self.reply.model_copy() if len(messages) == 1 else AIMessage("Done.")
        return ChatResult(generations=[ChatGeneration(message=message)])


def langchain_tools(desk):
    functions = (desk.function(name, ToolException) for name in MODES)
    return [StructuredTool.from_function(f, handle_tool_error=True) for f in functions]


def langchain_agent(adapter, desk, plan, *, outer=(), **options):
    model = ChatScript(reply=plan if isinstance(plan, AIMessage) else ai_message(plan))
    return create_agent(model, langchain_tools(desk), middleware=[*outer, adapter], **options)


def tool_node(adapter, desk):
    wrappers = {name: getattr(adapter, name) for name in ("wrap_tool_call", "awrap_tool_call")}
    return ToolNode(langchain_tools(desk), **wrappers)


def langgraph_graph(adapter, desk, plan, *, retry_policy=None, **options):
    graph = StateGraph(MessagesState)
    graph.add_node("model", lambda _: {"messages": [ai_message(plan)]})
    graph.add_node("tools", tool_node(adapter, desk), retry_policy=retry_policy)
    return graph.add_edge(START, "model").add_edge("model", "tools").compile(**options)


def langchain_results(state):
    answers = [m for m in state["messages"] if isinstance(m, ToolMessage)]
    return by_id([(answer.tool_call_id, answer.content) for answer in answers])


def langchain_runner(build, *, sync):
    async def run(adapter, desk, plan, limit=None):
        graph, given = build(adapter, desk, plan), ({"messages": "Go."}, {"max_concurrency": limit})
        state = await (asyncio.to_thread(graph.invoke, *given) if sync else graph.ainvoke(*given))
        return langchain_results(state)

    return run


def pydantic_agent(adapter, desk, plan, *, approve=(), others=(), **options):
    def respond(messages, _):
        asked = [ToolCallPart(*call) for call in script(plan)]
        return ModelResponse(asked if len(messages) == 1 else [TextPart("Done.")])

    tools = [
        pydantic_ai.Tool(desk.function(name, ToolFailed), requires_approval=name in approve)
        for name in MODES
    ]
    capabilities = [*others, adapter]
    return pydantic_ai.Agent(
        FunctionModel(respond), tools=tools, capabilities=capabilities, **options
    )


def pydantic_results(result):
    parts = [part for message in result.all_messages() for part in message.parts]
    return by_id([(p.tool_call_id, p.content) for p in parts if isinstance(p, ToolReturnPart)])


async def run_pydantic(adapter, desk, plan, limit=None):
    agent = pydantic_agent(adapter, desk, plan)
    with agent.parallel_tool_call_execution_mode("sequential" if limit else "parallel"):
        return pydantic_results(await agent.run("Go."))


def openai_model(plan):
    asked = [function_call(name, args, call_id=id_) for name, args, id_ in script(plan)]
    return ScriptedModel([asked, [assistant_message("Done.")]])


def openai_agent(desk, plan, options_by_tool=None, **options):
    tools = [
        agents.function_tool(
            desk.function(name, RuntimeError), **(options_by_tool or {}).get(name, {})
        )
        for name in MODES
    ]
    return agents.Agent("agent", model=openai_model(plan), tools=tools, **options)


def openai_results(result):
    items = [i for i in result.to_input_list() if i.get("type") == "function_call_output"]
    return by_id([(item["call_id"], item["output"]) for item in items])


def openai_runner(*, streamed):
    async def run(adapter, desk, plan, limit=None):
        config = agents.RunConfig(
            tool_not_found_behavior="return_error_to_model",
            tool_execution=agents.ToolExecutionConfig(max_function_tool_concurrency=limit),
        )
        start = agents.Runner.run_streamed if streamed else agents.Runner.run
        result = start(openai_agent(desk, plan), "Go.", hooks=adapter, run_config=config)
        if not streamed:
            return openai_results(await result)
        async for _ in result.stream_events():
            pass
        return openai_results(result)

    return run


class Framework(NamedTuple):
    adapter: type
    run: object
    """Gives what the model was told, by call ID."""


FRAMEWORKS = {
    "create_agent": Framework(TurnscopeMiddleware, langchain_runner(langchain_agent, sync=False)),
    "create_agent sync": Framework(
        TurnscopeMiddleware, langchain_runner(langchain_agent, sync=True)
    ),
    "ToolNode": Framework(TurnscopeMiddleware, langchain_runner(langgraph_graph, sync=False)),
    "ToolNode sync": Framework(TurnscopeMiddleware, langchain_runner(langgraph_graph, sync=True)),
    "pydantic-ai": Framework(TurnscopeCapability, run_pydantic),
    "openai-agents": Framework(TurnscopeHooks, openai_runner(streamed=False)),
    "openai-agents streamed": Framework(TurnscopeHooks, openai_runner(streamed=True)),
}


def reason(told):
    return json.loads(told)["reason"]
