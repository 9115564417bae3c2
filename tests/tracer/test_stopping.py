"""Interrupts, cancellation, broken responses, timeouts, and threads that cannot be stopped."""

import asyncio
import json
import threading
from itertools import product

import anyio
import pytest

from support.stage import Feed, Stage, calls, response, settle, started
from support.turns import fates
from turnscope.tracer import Executor, ToolError, tool
from turnscope.tracer.scripted import reply, stream

INTERRUPTED = "skipped interrupted"
PRIOR = "skipped prior_write_failed"


def told(turn, position):
    return json.loads(turn.results[0]["content"][position]["content"])


async def by_interrupt(turn):
    task = await started(turn)
    turn.interrupt()
    return task, None


async def by_interrupt_from_a_thread(turn):
    task = await started(turn)
    await asyncio.to_thread(turn.interrupt)
    return task, None


async def by_cancelling_twice(turn):
    task = await started(turn)
    task.cancel()
    await settle()
    task.cancel()
    return task, asyncio.CancelledError


async def by_asyncio_timeout(turn):
    timeout = asyncio.timeout(None)

    async def run():
        async with timeout:
            await turn.run()

    task = asyncio.create_task(run())
    await settle()
    timeout.reschedule(0)
    return task, TimeoutError


async def by_cancel_scope(turn):
    scope = anyio.CancelScope()

    async def run():
        with scope:
            await turn.run()
            raise AssertionError("the cancellation did not propagate")

    task = asyncio.create_task(run())
    await settle()
    scope.cancel()
    return task, None


@pytest.mark.parametrize(
    "stop",
    [
        by_interrupt,
        by_interrupt_from_a_thread,
        by_cancelling_twice,
        by_asyncio_timeout,
        by_cancel_scope,
    ],
)
async def test_a_running_write_finishes_and_a_queued_one_is_skipped(stop):
    stage = Stage()
    turn = stage.executor().turn(response("W W"))
    task, raises = await stop(turn)
    await settle()
    assert (stage.running, task.done()) == ({0}, False)
    await stage.finish(0)
    (ending,) = await asyncio.gather(task, return_exceptions=True)
    assert isinstance(ending, raises) if raises else not isinstance(ending, BaseException)
    assert (fates(turn), turn.calls[0].output) == (["ok", INTERRUPTED], "output 0")
    assert (stage.started, len(turn.messages)) == ([0], 2)


async def test_a_cancellation_that_races_a_finishing_write_still_stops_the_next():
    @tool
    async def cancel_owner(n: int, fail: bool):
        task.cancel()

    stage = Stage(held=False)
    turn = stage.executor(cancel_owner).turn(response("cancel_owner W"))
    task = asyncio.create_task(turn.run())
    with pytest.raises(asyncio.CancelledError):
        await task
    assert (fates(turn), stage.started) == (["ok", INTERRUPTED], [])


async def test_an_interrupt_keeps_a_finished_read_and_cancels_a_stalled_one():
    stage = Stage()
    turn = stage.executor().turn(response("R R"))
    task = await started(turn)
    await stage.finish(0)
    turn.interrupt()
    assert (fates(await task), stage.cancelled) == (["ok", "cancelled interrupted"], [1])


async def test_an_interrupt_before_the_run_starts_nothing():
    stage = Stage(held=False)
    turn = stage.executor().turn(response("R W"))
    turn.interrupt()
    assert (fates(await turn.run()), stage.started) == ([INTERRUPTED] * 2, [])


async def test_only_force_abandons_a_blocking_call():
    stage = Stage()
    turn = stage.executor().turn(response("W W"))
    task, _ = await by_interrupt(turn)
    await settle()
    assert stage.cancelled == []
    turn.interrupt(force=True)
    assert fates(await task) == ["cancelled interrupted", INTERRUPTED]
    assert told(turn, 0)["effect"] == "unknown"


async def test_leaving_the_loop_early_interrupts_the_turn():
    stage = Stage(held=False)
    turn = stage.executor().turn(response("W W W"))
    async for _ in turn:
        break
    assert [told(turn, n)["outcome"] for n in (1, 2)] == ["running", "waiting"]
    assert fates(await turn.run()) == ["ok", "ok", INTERRUPTED]


async def test_a_turn_has_ended_when_its_block_is_left_by_a_cancellation():
    async def consume():
        async with turn:
            async for _ in turn:
                await asyncio.Event().wait()

    stage = Stage()
    turn = stage.executor().turn(response("W W W"))
    task = asyncio.create_task(consume())
    await stage.finish(0)
    task.cancel()
    await settle()
    assert not task.done()
    await stage.finish(1)
    assert (task.cancelled(), fates(turn)) == (True, ["ok", "ok", INTERRUPTED])


async def test_cancelling_every_task_is_one_interrupt():
    stage, before = Stage(), asyncio.all_tasks()
    turn = stage.executor(stage.tool("S", concurrency_safe=True)).turn(response("R S W"))
    task = await started(turn)
    for other in asyncio.all_tasks() - before:
        other.cancel()
    await settle()
    await stage.finish(1)
    assert (task.cancelled(), fates(turn)) == (
        True,
        ["cancelled interrupted", "ok", INTERRUPTED],
    )


async def test_a_writes_own_timeouts_and_task_groups_still_work():
    async def fail():
        raise ValueError

    @tool
    async def careful():
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(asyncio.Event().wait(), 0.001)
        with pytest.raises(TimeoutError):
            async with asyncio.timeout(0):
                await asyncio.Event().wait()
        with anyio.move_on_after(0):
            await asyncio.Event().wait()
        try:
            async with asyncio.TaskGroup() as group:
                group.create_task(fail())
                await asyncio.Event().wait()
        except* ValueError:
            pass

    turn = await Executor([careful], store=None).run(reply([("careful", {})] * 2))
    assert fates(turn) == ["ok", "ok"]


async def test_an_interrupt_closes_the_stream():
    stage, feed = Stage(), Feed(calls("R W W"))
    turn = stage.executor().turn(feed)
    task = await started(turn)
    await feed.next_call()
    await feed.next_call()
    turn.interrupt()
    assert fates(await task) == ["cancelled interrupted", INTERRUPTED]
    assert feed.closed
    assert "interrupted" in turn.error


async def test_an_interrupt_does_not_wait_for_a_blocked_sync_stream():
    blocked, release, closed = threading.Event(), threading.Event(), threading.Event()

    def events():
        try:
            *opening, ending, _ = stream(response("W"))
            yield from opening
            blocked.set()
            release.wait()
            yield ending
        finally:
            closed.set()

    turn = Stage().executor().turn(events())
    task = await started(turn)
    await asyncio.to_thread(blocked.wait)
    turn.interrupt()
    assert fates(await task) == [INTERRUPTED]
    release.set()
    assert await asyncio.to_thread(closed.wait, 30)


@pytest.mark.parametrize(
    ("error", "says"),
    [(ConnectionResetError("peer"), "ConnectionResetError: peer"), (None, "no terminal event")],
)
async def test_a_write_never_starts_from_a_broken_stream(error, says):
    stage, feed = Stage(held=False), Feed(calls("R W"))
    turn = stage.executor().turn(feed)
    task = await started(turn)
    await feed.next_call()
    await feed.next_call()
    await feed.drop(error)
    assert (fates(await task), stage.started) == (["ok", "skipped model_error"], [0])
    assert says in turn.error
    assert turn.exception is error
    assert [len(message["content"]) for message in turn.messages] == [2, 2]


async def test_the_first_stopping_reason_wins():
    stage, feed = Stage(), Feed(calls("W W"))
    turn = stage.executor(policy="streaming").turn(feed)
    task = await started(turn)
    await feed.next_call()
    await feed.next_call()
    await feed.drop()
    turn.interrupt()
    await stage.finish(0)
    assert fates(await task) == ["ok", "skipped model_error"]


@pytest.mark.parametrize(
    ("error", "in_thread"),
    [
        *product([asyncio.CancelledError, GeneratorExit, StopIteration], [False, True]),
        (SystemExit, True),
    ],
)
async def test_whatever_a_handler_raises_is_its_own_error(error, in_thread):
    def plain(n: int, fail: bool):
        raise error

    async def suspending(n: int, fail: bool):
        raise error

    odd = tool(plain if in_thread else suspending, name="odd", mode="read")
    turn = await Stage(held=False).executor(odd).run(response("R odd R W"))
    assert fates(turn) == ["ok", "error", "ok", "ok"]


async def test_a_write_that_times_out_may_have_happened_and_is_not_retried():
    stage = Stage()
    turn = await stage.executor(stage.tool("slow", timeout=0.01)).run(response("slow W"))
    assert (fates(turn), stage.started) == (["timeout", PRIOR], [0])
    assert (told(turn, 0)["effect"], told(turn, 0)["send_again"]) == ("unknown", False)


async def test_a_cancelled_handler_can_clean_up_before_the_turn_ends():
    @tool(mode="read")
    async def tidy():
        try:
            await asyncio.Event().wait()
        finally:
            await settle()
            cleaned.append(True)

    cleaned = []
    turn = await Executor([tidy], store=None, timeout=0.01).run(reply([("tidy", {})]))
    assert (fates(turn), cleaned) == (["timeout"], [True])


async def test_a_handler_that_swallows_its_cancellation_is_cancelled_again(monkeypatch):
    monkeypatch.setattr("turnscope.tracer.runtime.handler.SECONDS_TO_CLEAN_UP", 0)

    @tool(mode="read")
    async def stubborn():
        try:
            await asyncio.Event().wait()
        except asyncio.CancelledError:
            await asyncio.Event().wait()

    turn = await Executor([stubborn], store=None, timeout=0.01).run(reply([("stubborn", {})]))
    assert (fates(turn), told(turn, 0)["send_again"]) == (["timeout"], True)


@pytest.mark.parametrize(("error", "effect"), [(TimeoutError, "unknown"), (ToolError, "none")])
async def test_only_tool_error_promises_no_effect(error, effect):
    @tool
    async def pay():
        raise error("the gateway did not answer")

    turn = await Executor([pay], store=None).run(reply([("pay", {})]))
    assert (fates(turn), told(turn, 0)["effect"]) == (["error"], effect)
    assert "Traceback" in turn.record.calls[0].finish.traceback
    assert "Traceback" not in json.dumps(turn.results)


class StuckThread:
    """A plain-function tool whose thread outlives its turn."""

    def __init__(self, **options):
        self.entered, self.release = threading.Event(), threading.Event()

        def stuck(n: int, fail: bool):
            self.entered.set()
            self.release.wait()
            return "late"

        self.tool = tool(stuck, **options)

    async def abandon(self, turn):
        task = await started(turn)
        await asyncio.to_thread(self.entered.wait)
        turn.interrupt(force=True)
        return await task


async def test_nothing_in_the_conversation_overlaps_an_abandoned_write():
    stage, stuck = Stage(held=False), StuckThread(timeout=0.25)
    executor = stage.executor(stuck.tool)
    first = await executor.run(response("stuck R"), conversation="stuck-1")
    second = await stage.executor().run(response("R W"), conversation="stuck-1")
    assert (fates(first), fates(second)) == (["timeout", PRIOR], [PRIOR, PRIOR])
    assert (told(second, 1)["caused_by"], stage.started) == ("id0", [])
    assert fates(await executor.run(response("W"), conversation="another")) == ["ok"]

    stuck.release.set()
    while fates(await executor.run(response("W"), conversation="stuck-1")) == [PRIOR]:
        await settle()
    assert stage.started == [0, 0]


@pytest.mark.parametrize(
    ("options", "after"),
    [
        ({"mode": "read"}, ["ok", "ok"]),
        ({"concurrency_safe": True}, ["ok", PRIOR]),
        ({}, ["ok", PRIOR]),
    ],
)
async def test_an_abandoned_thread_blocks_only_what_may_not_overlap_it(options, after):
    stuck = StuckThread(**options)
    executor = Stage(held=False).executor(stuck.tool)
    first = await stuck.abandon(executor.turn(response("stuck")))
    second = await executor.run(response("R W"))
    stuck.release.set()
    assert (fates(first), fates(second)) == (["cancelled interrupted"], after)
