"""The CPU that each adapter adds to a call, beside the same framework's run without it."""

import asyncio
import os
import tempfile
import time

import agents
import pydantic_ai
from agents.testing import ScriptedModel, assistant_message, function_call
from langchain.agents import create_agent
from langchain_core.language_models import FakeMessagesListChatModel
from langchain_core.messages import AIMessage
from mcp import Client
from mcp.server import MCPServer
from pydantic_ai.models.function import FunctionModel

from turnscope.integrations.adapters.langchain import TurnscopeMiddleware
from turnscope.integrations.adapters.mcp import mcp_tools
from turnscope.integrations.adapters.openai_agents import TurnscopeHooks
from turnscope.integrations.adapters.pydantic_ai import TurnscopeCapability
from turnscope.tracer import Executor
from turnscope.tracer.scripted import reply

from .harness import Row, real_texts

MODES = {"look": "read"}
CALLS = [(name, {"n": n}, f"call_{n}") for n, name in enumerate(["look"] * 6 + ["save"] * 2)]
TEXTS = real_texts(200, len(CALLS))
RUNS = 60


async def look(n: int) -> str:
    """Read a record."""
    await asyncio.sleep(0)
    return TEXTS[n]


async def save(n: int) -> str:
    """Write a record."""
    return await look(n)


class Chat(FakeMessagesListChatModel):
    def bind_tools(self, *_, **__):
        return self


def langchain_run(adapter):
    asked = [{"name": name, "args": args, "id": id_} for name, args, id_ in CALLS]
    model = Chat(responses=[AIMessage("", tool_calls=asked), AIMessage("Done.")])
    agent = create_agent(model, [look, save], middleware=[adapter] if adapter else [])
    return lambda: agent.ainvoke({"messages": "Go."})


def pydantic_run(adapter):
    async def respond(messages, _):
        asked = [pydantic_ai.ToolCallPart(*call) for call in CALLS]
        done = [pydantic_ai.TextPart("Done.")]
        return pydantic_ai.ModelResponse(asked if len(messages) == 1 else done)

    capabilities = [adapter] if adapter else []
    agent = pydantic_ai.Agent(FunctionModel(respond), tools=[look, save], capabilities=capabilities)
    return lambda: agent.run("Go.")


def openai_run(adapter):
    asked = [function_call(name, args, call_id=id_) for name, args, id_ in CALLS]
    model = ScriptedModel([asked, [assistant_message("Done.")]] * RUNS)
    agent = agents.Agent("a", model=model, tools=[agents.function_tool(f) for f in (look, save)])
    return lambda: agents.Runner.run(agent, "Go.", hooks=adapter)


async def compare(name, bare, governed):
    """The two take turns, and each one's best run counts, so that other load cancels out."""
    best = {bare: float("inf"), governed: float("inf")}
    for _ in range(RUNS):
        for run in best:
            start = time.thread_time()
            await run()
            best[run] = min(best[run], (time.thread_time() - start) / len(CALLS) * 1e6)
    return Row(f"{name}: CPU a call", best[governed], "µs", peer=("alone", best[bare]))


async def all_rows(store):
    rows = []
    for name, kind, build in (
        ("LangChain", TurnscopeMiddleware, langchain_run),
        ("pydantic-ai", TurnscopeCapability, pydantic_run),
        ("OpenAI Agents", TurnscopeHooks, openai_run),
    ):
        with kind(MODES, store=store) as adapter:
            rows.append(await compare(name, build(None), build(adapter)))

    server = MCPServer("records", log_level="CRITICAL")
    server.add_tool(look)
    server.add_tool(save)
    async with (
        Client(server) as client,
        Executor(await mcp_tools(client, MODES), store=store) as ex,
    ):

        def bare():
            return asyncio.gather(*(client.call_tool(name, args) for name, args, _ in CALLS))

        rows.append(await compare("MCP, server in process", bare, lambda: ex.run(reply(CALLS))))
    return rows


def measure():
    os.environ.update(PYDANTIC_AI_NO_VERSION_CHECK="1", PYDANTIC_AI_NO_BANNER="1")
    os.environ.update(LANGSMITH_TRACING_V2="false")
    agents.set_tracing_disabled(True)
    with tempfile.TemporaryDirectory() as store:
        yield from asyncio.run(all_rows(store))
