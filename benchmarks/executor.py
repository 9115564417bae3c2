"""Scheduling, running and recording a call, beside agent-rewind and LangGraph with SQLite."""

import asyncio
import json
import subprocess
import sys
import time
from functools import cache
from itertools import cycle
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import rewind

from turnscope.tracer import Executor, tool
from turnscope.tracer.scripted import reply, stream

from .harness import Row, all_cpu, real_texts, whole_files

REPEATS = 3


@cache
def texts_of(size):
    return whole_files(2000) if size is None else real_texts(size, min(2000, 40_000_000 // size))


class Load(NamedTuple):
    calls: int = 8
    size: int | None = 200
    """`None` stands for whole files of 1 to 60 kB."""
    wire: str = "anthropic"
    streamed: bool = False
    plain: bool = False

    def __str__(self):
        size = {200: "200 B", None: "files of 1 to 60 kB", 20_000: "20 kB", 2_000_000: "2 MB"}[
            self.size
        ]
        kind = "streamed" if self.streamed else "whole"
        tools = ", plain tools" if self.plain else ""
        return f"{self.calls:,} a turn, {size}, {self.wire} {kind}{tools}"

    def responses(self, total):
        script = [("look_up", {"query": f"order {n}", "limit": n}) for n in range(self.calls)]
        wholes = [reply(script, self.wire) for _ in range(max(total // self.calls, 1))]
        return [list(stream(whole)) for whole in wholes] if self.streamed else wholes

    def handler(self):
        outputs = cycle(texts_of(self.size))

        async def look_up(query: str, limit: int) -> str:
            """Look an order up."""
            await asyncio.sleep(0)
            return next(outputs)

        def look_up_plainly(query: str, limit: int) -> str:
            return next(outputs)

        return look_up_plainly if self.plain else look_up


def arguments_in(response):
    """The least that a peer's user must do to get the calls out of a response."""
    if isinstance(response, dict):
        if "content" in response:
            return [block["input"] for block in response["content"]]
        if "output" in response:
            return [json.loads(item["arguments"]) for item in response["output"]]
        calls = response["choices"][0]["message"]["tool_calls"]
        return [json.loads(call["function"]["arguments"]) for call in calls]
    texts = {}
    for event in response:
        match event:
            case (
                {"index": index, "delta": {"partial_json": text}}
                | {"output_index": index, "delta": text}
                | {
                    "choices": [
                        {
                            "delta": {
                                "tool_calls": [{"index": index, "function": {"arguments": text}}]
                            }
                        }
                    ]
                }
            ):
                texts[index] = texts.get(index, "") + text
    return [json.loads(text) for text in texts.values()]


async def with_turnscope(load, responses, folder, clock):
    executor = Executor([tool(load.handler(), name="look_up", mode="read")], store=folder)
    start = clock()
    for response in responses:
        turn = await executor.run(response)
        assert turn.done
    if clock is all_cpu:
        executor.close()
    spent = clock() - start
    executor.close()
    assert {call.outcome for call in turn.calls} == {"ok"}
    return spent


async def with_rewind(load, responses, folder, clock):
    recorded, plain = rewind.tool(load.handler()), load.plain
    with rewind.record(str(Path(folder, "run.rewind"))):
        start = clock()
        for response in responses:
            await asyncio.gather(
                *(
                    asyncio.to_thread(recorded, **arguments) if plain else recorded(**arguments)
                    for arguments in arguments_in(response)
                )
            )
        return clock() - start


async def with_langgraph(load, responses, folder, clock):
    from langchain_core.messages import AIMessage
    from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
    from langgraph.graph import START, MessagesState, StateGraph
    from langgraph.prebuilt import ToolNode

    graph = (
        StateGraph(MessagesState)
        .add_node("tools", ToolNode([load.handler()]))
        .add_edge(START, "tools")
    )
    async with AsyncSqliteSaver.from_conn_string(str(Path(folder, "graph.db"))) as saver:
        agent = graph.compile(checkpointer=saver)
        start = clock()
        for response in responses:
            calls = [
                {"id": b["id"], "name": b["name"], "args": b["input"]} for b in response["content"]
            ]
            thread = {"configurable": {"thread_id": response["id"]}}
            state = await agent.ainvoke({"messages": [AIMessage("", tool_calls=calls)]}, thread)
        assert state["messages"][-1].status == "success"
        return clock() - start


def cost(runner, load, total, clock):
    """CPU microseconds a call, in one run of about `total` calls."""
    responses = load.responses(total)
    with TemporaryDirectory() as folder:
        spent = asyncio.run(runner(load, responses, folder, clock))
    return spent / (len(responses) * load.calls) * 1e6


def beside_rewind(load):
    # A plain tool is recorded by the peer in its thread, so every thread has to count.
    clock = time.process_time if load.plain else time.thread_time
    total = min(2000, 40_000_000 // (load.size or 1))
    runs = [
        [cost(r, load, total, clock) for r in (with_turnscope, with_rewind)] for _ in range(REPEATS)
    ]
    ours, theirs = map(min, zip(*runs, strict=True))
    return Row(f"Record a call: {load}", ours, "µs", 0.5, ("agent-rewind", theirs))


def beside_langgraph(load, total):
    ours = min(cost(with_turnscope, load, total, all_cpu) for _ in range(2))
    theirs = min(cost(with_langgraph, load, 800, all_cpu) for _ in range(2))
    return Row(f"Record and fold, all CPU: {load}", ours, "µs", 0.25, ("LangGraph", theirs))


def import_time():
    code = "from time import time; t = time(); import turnscope.tracer; print(time() - t)"
    runs = [float(subprocess.check_output([sys.executable, "-c", code])) for _ in range(REPEATS)]
    return Row("`import turnscope.tracer`", min(runs) * 1000, "ms", 200)


def growth():
    small, large = (
        min(cost(with_turnscope, Load(calls), 10_000, time.thread_time) for _ in range(3)) * calls
        for calls in (1000, 10_000)
    )
    return Row("A turn of 10,000 calls over one of 1,000", large / small, "x", 12)


def measure():
    yield from map(beside_rewind, [Load(calls=1), Load(), Load(streamed=True), Load(plain=True)])
    yield from (beside_rewind(Load(wire=wire)) for wire in ("openai-chat", "openai-responses"))
    yield from map(beside_rewind, [Load(1, None), Load(size=None), Load(1, 2_000_000)])
    yield beside_langgraph(Load(size=None), 4000)
    yield growth()
    yield import_time()
