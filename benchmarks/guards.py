"""What `once` and `history=` cost, beside a DBOS step and `json.dumps`."""

import asyncio
import json
import time
from pathlib import Path
from tempfile import TemporaryDirectory

from dbos import DBOS

from turnscope.tracer import Executor, tool
from turnscope.tracer.scripted import reply

from .harness import Row, all_cpu, real_texts

WRITES = 300
OUTPUTS = real_texts(200, WRITES)


@tool
async def write(number: int):
    return OUTPUTS[number]


def writes_under_once(folder):
    """CPU seconds of all threads for a write that has a turn to itself, as most have."""
    executor = Executor([write], store=folder, once=True)
    responses = [reply([("write", {"number": number})]) for number in range(WRITES)]

    async def run():
        await executor.run(reply([("write", {"number": 0})]))
        start = all_cpu()
        for response in responses:
            await executor.run(response)
        return (all_cpu() - start) / WRITES

    with executor:
        return asyncio.run(run())


def dbos_steps(folder):
    """All the steps share one workflow, which spares the peer the cost of starting one."""
    database = f"sqlite:///{folder / 'dbos.sqlite'}"
    settings = {"run_admin_server": False, "enable_otlp": False, "log_level": "ERROR"}
    DBOS(config={"name": "peer", "system_database_url": database, **settings})

    @DBOS.step()
    def step(number):
        return OUTPUTS[number]

    @DBOS.workflow()
    def workflow(count):
        for number in range(count):
            step(number)

    DBOS.launch()
    try:
        workflow(10)
        start = all_cpu()
        workflow(WRITES)
        return (all_cpu() - start) / WRITES
    finally:
        DBOS.destroy()


async def long_history(folder, wire, named):
    """The CPU seconds that `history=` adds to a turn, and those of `json.dumps`. Medians."""
    texts = iter(real_texts(500, 600))
    executor = Executor([tool(lambda: next(texts), name="read", mode="read")], store=folder)
    name = "long" if named else None
    history = [{"role": "user", "content": "Read it all."}]
    while len(history) < 940:
        history += (await executor.run(reply([("read", {})], wire, text="Next."))).messages
    ours, peers = [], []
    for _ in range(31):
        response = reply([("read", {})], wire, text="Next.")
        start = time.thread_time()
        executor.turn(response)
        middle = time.thread_time()
        turn = executor.turn(response, history=history, conversation=name)
        end = time.thread_time()
        json.dumps(history)
        peers.append(time.thread_time() - end)
        ours.append((end - middle) - (middle - start))
        history += (await turn.run()).messages
    executor.close()
    return sorted(ours)[15], sorted(peers)[15]


def measure():
    with TemporaryDirectory() as root:
        ours, peer = writes_under_once(Path(root, "once")), dbos_steps(Path(root))
        yield Row("A write under `once` (CPU)", ours * 1e6, "µs", 0.25, ("DBOS step", peer * 1e6))
        for wire, named in (("anthropic", True), ("openai-chat", False)):
            ours, peer = asyncio.run(long_history(Path(root, wire), wire, named))
            job = f"`history=` of 1,000 messages, two new, `{wire}`, {'' if named else 'un'}named"
            yield Row(job, ours * 1e6, "µs", 1, ("`json.dumps`", peer * 1e6))
