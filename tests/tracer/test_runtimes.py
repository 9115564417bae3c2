"""Event loops, threads, sub-agents, and Ctrl-C in a real process."""

import asyncio
import json
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextvars import ContextVar

import pytest

from support.stage import Stage, response, settle, started
from support.turns import fates
from turnscope.model import CallRef
from turnscope.tracer import Executor, tool
from turnscope.tracer.scripted import reply, stream


def test_uvloop():
    uvloop = pytest.importorskip("uvloop")
    stage = Stage(held=False)
    plain = tool(lambda n, fail: n, name="plain", mode="read")
    turn = uvloop.run(stage.executor(plain).run(stream(response("R plain W! W"))))
    assert fates(turn) == ["ok", "ok", "error", "skipped prior_write_failed"]


async def test_many_turns_share_one_executor_and_each_has_its_own_cap():
    stage = Stage()
    executor = stage.executor(policy="serial")
    turns = [executor.turn(reply([("W", {"n": n}), ("W", {"n": n + 100})])) for n in range(100)]
    together = asyncio.gather(*(turn.run() for turn in turns))
    await settle()
    assert stage.running == set(range(100))
    await stage.finish(*range(200))
    assert [fates(turn) for turn in await together] == [["ok", "ok"]] * 100


def test_threads_share_one_executor():
    executor = Executor([tool(lambda n: n, name="echo")], store=None)
    with ThreadPoolExecutor(8) as pool:
        turns = pool.map(executor.run_sync, (reply([("echo", {"n": n})]) for n in range(64)))
    assert [turn.calls[0].output for turn in turns] == list(range(64))


async def test_run_sync_refuses_to_block_a_loop():
    with pytest.raises(RuntimeError, match="await run instead"):
        Stage().executor().run_sync(response("R"))


async def test_a_turn_runs_only_once():
    stage = Stage(held=False)
    turn = stage.executor().turn(response("W"))
    await asyncio.gather(turn.run(), turn.run())
    assert ([call.position async for call in turn], stage.started) == ([0], [0])


async def test_a_handler_sees_the_callers_variables_and_not_its_siblings():
    who = ContextVar("who")
    who.set("caller")

    @tool
    async def swap():
        return who.set("sibling").old_value

    turn = await Executor([swap], store=None).run(reply([("swap", {})] * 2))
    assert [call.output for call in turn.calls] == ["caller", "caller"]


@pytest.mark.parametrize("in_thread", [False, True])
async def test_a_sub_agents_turn_is_a_child_of_its_call(in_thread):
    async def awaiting(n: int, fail: bool):
        children.append(await executor.run(response("R W")))

    def blocking(n: int, fail: bool):
        children.append(executor.run_sync(response("R W")))

    children = []
    executor = Stage(held=False).executor(tool(blocking if in_thread else awaiting, name="agent"))
    turn = await executor.run(response("R agent"))
    (child,) = children
    assert (fates(turn), fates(child)) == (["ok", "ok"], ["ok", "ok"])
    assert (turn.record.opened.parent, child.record.opened.parent) == (None, CallRef(turn.id, 1))


async def test_stopping_reaches_a_sub_agent_and_only_force_abandons_its_write():
    async def agent(n: int, fail: bool):
        child.append(executor.turn(response("W W")))
        await child[0].run()

    stage, child = Stage(), []
    executor = stage.executor(tool(agent, on_interrupt="cancel"))
    turn = executor.turn(response("agent"))
    task = await started(turn)
    turn.interrupt()
    await settle()
    assert (stage.running, task.done()) == ({0}, False)
    turn.interrupt(force=True)
    assert fates(await task) == ["cancelled interrupted"]
    assert fates(child[0]) == ["cancelled interrupted", "skipped interrupted"]


def test_a_loop_that_exits_under_a_turn_starts_no_further_write():
    async def main():
        turns.append(stage.executor().turn(response("R W")))
        tasks.append(await started(turns[0]))

    stage, turns, tasks = Stage(), [], []
    asyncio.run(main())
    assert fates(turns[0]) == ["cancelled interrupted", "skipped interrupted"]


CTRL_C = """
import asyncio, json, os, signal, sys
from turnscope.tracer import Executor, tool
from turnscope.tracer.scripted import reply

# A shell starts background jobs with SIGINT ignored, and Python would keep it so.
signal.signal(signal.SIGINT, signal.default_int_handler)

@tool(mode="read")
async def watch():
    # This gives the loop a wake-up pipe. Without one, a signal just before its select is missed.
    asyncio.get_running_loop().add_signal_handler(signal.SIGUSR1, print)
    try:
        await asyncio.Event().wait()
    finally:
        asyncio.get_running_loop().call_later(0.01, os.write, 1, b"interrupted\\n")

@tool(concurrency_safe=True)
def pay():
    os.write(1, b"paying\\n")
    os.read(0, 1)

turn = Executor([watch, pay, tool(lambda: 0, name="email")], store=None).turn(
    reply([("watch", {}), ("pay", {}), ("email", {})])
)
async def beside_other_work():
    await asyncio.gather(turn.run(), asyncio.Event().wait())

try:
    if sys.argv[1] == "run_sync":
        turn.run_sync()
    else:
        asyncio.run(turn.run() if sys.argv[1] == "await" else beside_other_work())
except KeyboardInterrupt:
    print(json.dumps([call.outcome for call in turn.calls]), flush=True)
"""


@pytest.mark.skipif(sys.platform == "win32", reason="sends SIGINT")
@pytest.mark.parametrize(
    ("runner", "presses", "payment"),
    [
        *((runner, 1, "ok") for runner in ("run_sync", "await", "gather")),
        *((runner, 2, "cancelled") for runner in ("run_sync", "await")),
    ],
)
def test_ctrl_c_waits_for_a_write_and_a_second_one_does_not(runner, presses, payment, request):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    process = subprocess.Popen([sys.executable, "-c", CTRL_C, runner], **pipes)
    request.addfinalizer(process.kill)
    assert process.stdout.readline() == "paying\n"
    process.send_signal(signal.SIGINT)
    assert process.stdout.readline() == "interrupted\n"
    if presses == 2:
        process.send_signal(signal.SIGINT)
    else:
        process.stdin.close()
    assert json.loads(process.stdout.readline()) == ["cancelled", payment, "skipped"]
    assert process.wait() == 0


def test_importing_the_tracer_loads_nothing_heavy():
    code = "import sys, turnscope.tracer; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    heavy = ("duckdb", "textual", "rich", "opentelemetry.sdk", "opentelemetry.exporter")
    assert [module for module in loaded if module.startswith(heavy)] == []
