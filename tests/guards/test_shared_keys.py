"""`touches` across the turns of one executor."""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor

from support.shop import fates, run
from support.stage import Stage, settle, started
from turnscope.replay import replay
from turnscope.tracer import Executor, tool
from turnscope.tracer.scripted import reply


def bank(accounts):
    @tool(touches=lambda account: [account])
    async def debit(account: str, cents: int):
        balance = accounts[account]
        await settle()
        accounts[account] = balance - cents

    return Executor([debit], store=None)


async def test_two_turns_at_once_lose_no_update():
    executor = bank(accounts := {"a": 100})
    _, second = await asyncio.gather(
        *(run(executor, ("debit", {"account": "a", "cents": cents})) for cents in (5, 15))
    )
    assert accounts == {"a": 80}
    assert [d.rule for d in second.record.calls[0].decisions] == ["other_turn", "alone", None]


def test_turns_in_many_threads_lose_no_update():
    executor = bank(accounts := {"a": 100})
    responses = [reply([("debit", {"account": "a", "cents": 1})]) for _ in range(60)]
    with ThreadPoolExecutor(6) as pool:
        turns = list(pool.map(executor.run_sync, responses))
    assert accounts == {"a": 40}
    assert {replay(turn.record).status for turn in turns} == {"identical"}


def staged(**options):
    stage, keys = Stage(), {"touches": lambda path: path.split()}
    tools = [stage.tool("get", mode="read", **keys), stage.tool("put", **keys)]
    executor = stage.executor(*tools, **options)
    return stage, lambda name, n, path: executor.turn(reply([(name, {"n": n, "path": path})]))


async def test_reads_share_a_key_and_a_waiting_write_goes_before_later_ones():
    stage, turn = staged()
    plan = [("get", "a"), ("get", "a"), ("put", "a b"), ("get", "a"), ("put", "c")]
    tasks = [await started(turn(name, n, path)) for n, (name, path) in enumerate(plan)]
    assert stage.started == [0, 1, 4]
    await stage.finish(1, 4)
    assert stage.started == [0, 1, 4]
    await stage.finish(0, 2, 3)
    await asyncio.gather(*tasks)
    assert stage.started == [0, 1, 4, 2, 3]


async def test_a_turn_that_is_interrupted_while_it_waits_gives_up_its_place():
    stage, turn = staged()
    turns = [turn("put", n, "a") for n in range(3)]
    tasks = [await started(each) for each in turns]
    turns[1].interrupt()
    assert fates(await tasks[1]) == ["interrupted"]
    await stage.finish(0, 2)
    await asyncio.gather(*tasks)
    assert (stage.started, stage.overlaps) == ([0, 2], set())


async def test_gather_honours_no_keys():
    stage, turn = staged(policy="gather")
    tasks = [await started(turn("put", n, "a")) for n in range(2)]
    await stage.finish(0, 1)
    await asyncio.gather(*tasks)
    assert stage.overlaps == {(0, 1)}


def delegating(barrier):
    @tool(touches=lambda key: [key])
    async def write(key: str):
        return "written"

    @tool(touches=lambda holds: [holds])
    async def delegate(holds: str, wants: str):
        await barrier.wait()
        return fates(await run(executor, ("write", {"key": wants})))[0]

    executor = Executor([write, delegate], store=None)
    return lambda holds, wants: run(executor, ("delegate", {"holds": holds, "wants": wants}))


async def test_a_sub_agent_uses_its_parents_key_while_another_turn_waits_for_it():
    delegate = delegating(asyncio.Barrier(1))
    turns = await asyncio.gather(delegate("a", "a"), delegate("a", "a"))
    assert [turn.calls[0].output for turn in turns] == ["ok", "ok"]


async def test_sub_agents_that_would_wait_for_each_other_do_not_deadlock():
    delegate = delegating(asyncio.Barrier(3))
    turns = await asyncio.gather(delegate("a", "b"), delegate("b", "c"), delegate("c", "a"))
    assert sorted(turn.calls[0].output for turn in turns) == ["key_unavailable", "ok", "ok"]


async def test_a_stray_write_keeps_its_key_and_blocks_nobody_elses_other_work():
    entered, release = threading.Event(), threading.Event()

    @tool(touches=lambda key: [key])
    def write(key: str, hang: bool = False):
        if hang:
            entered.set()
            release.wait()

    def elsewhere(key):
        return asyncio.create_task(run(executor, ("write", {"key": key})))

    executor = Executor([write], store=None)
    first = executor.turn(reply([("write", {"key": "a", "hang": True})]))
    task = await started(first)
    await asyncio.to_thread(entered.wait)
    waiting = elsewhere("a")
    await settle()
    first.interrupt(force=True)
    await task
    try:
        assert fates(await waiting) == fates(await elsewhere("a")) == ["key_unavailable"]
        assert fates(await elsewhere("b")) == ["ok"]
        assert fates(await run(executor, ("write", {"key": "b"}))) == ["prior_write_failed"]
    finally:
        release.set()
    while fates(await elsewhere("a")) != ["ok"]:
        await settle()
