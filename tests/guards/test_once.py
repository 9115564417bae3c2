"""`once`: each write of a response runs at most once, in any number of processes."""

import asyncio
import json
import os
import signal
import threading

import pytest

from support.shop import CHARGE, DECLINED, EMAIL, LOOK_UP, REFUND, Shop, fates, run_response, told
from support.stage import Stage, calls, started
from support.stores import files_in, start_python
from turnscope.model.verdict import verdict_of
from turnscope.replay import replay
from turnscope.storage import Store
from turnscope.tracer import ContextModifier, Executor, tool
from turnscope.tracer.scripted import reply, stream

WORKER = """
    import json, sys
    from turnscope.tracer import Executor, tool

    @tool
    def write(n: int, wait: bool = False):
        print("ran", n, flush=True)
        if wait:
            sys.stdin.readline()
        return f"wrote {n}"

    turn = Executor([write], store=sys.argv[1], once=True).run_sync(json.loads(sys.argv[2]))
    print(json.dumps([call.output for call in turn.calls]))
"""
THREE = reply([("write", {"n": n, "wait": n == 1}) for n in range(3)])


def here(store, ran):
    def write(n: int, wait: bool = False):
        ran.append(n)

    return Executor([write], store=store, once=True)


def in_its_second_write(store):
    worker = start_python(WORKER, store, json.dumps(THREE))
    assert [worker.stdout.readline().strip() for _ in range(2)] == ["ran 0", "ran 1"]
    return worker


async def test_after_a_kill_nothing_runs_twice(tmp_path):
    with in_its_second_write(tmp_path) as worker:
        worker.send_signal(signal.SIGKILL)
    turn = await run_response(here(tmp_path, ran := []), THREE)
    assert (fates(turn), ran) == (["ok", "error", "prior_write_failed"], [])
    assert (turn.calls[0].output, told(turn, 1)["effect"]) == ("wrote 0", "unknown")
    assert replay(Store(tmp_path).load(turn.id)).status == "identical"


async def test_a_second_process_waits_for_the_first_and_gets_its_results(tmp_path):
    with in_its_second_write(tmp_path) as worker:
        turn = here(tmp_path, ran := []).turn(THREE)
        task = await started(turn)
        assert turn.record.calls[0].decisions[-1].rule == "earlier_run"
        theirs = (await asyncio.to_thread(worker.communicate, "\n"))[0].splitlines()[-1]
    await task
    assert ([call.output for call in turn.calls], ran) == (json.loads(theirs), [])
    assert replay(turn.record).status == "identical"


@pytest.mark.parametrize("wire", ["anthropic", "openai-chat", "openai-responses"])
async def test_a_response_that_comes_again_reads_again_and_writes_nothing(tmp_path, wire):
    shop, response = Shop(), reply([CHARGE, LOOK_UP, DECLINED, EMAIL], wire)
    first = await run_response(shop.executor(store=tmp_path, once=True), stream(response))
    again = await run_response(shop.executor(store=tmp_path, once=True), response)
    assert (again.results, shop.done) == (first.results, ["charge"])
    assert [call.reused for call in again.record.calls] == [True, False, True, False]
    assert not (tmp_path / "traces.duckdb").exists()


async def test_an_equal_response_with_other_ids_is_another_response(tmp_path):
    executor = (shop := Shop()).executor(store=tmp_path, once=True)
    for _ in range(2):
        await run_response(executor, reply([(*CHARGE, "call_0")]))
    assert shop.done == ["charge", "charge"]


async def test_an_idempotent_write_with_an_unknown_effect_runs_again_under_its_key(tmp_path):
    shop, response = Shop(OSError()), reply([(*REFUND, "call_0"), EMAIL])
    for expected in (["error", "prior_write_failed"], ["ok", "ok"], ["ok", "ok"]):
        executor = shop.executor(keyed=True, store=tmp_path, once=True)
        assert fates(await run_response(executor, response)) == expected
    assert (shop.done, len({*shop.keys})) == (["refund", "refund", "email"], 1)


async def test_a_write_that_never_started_runs(tmp_path):
    stage, response = Stage(), reply(calls("W W"))
    executor = stage.executor(store=tmp_path, once=True)
    task = await started(turn := executor.turn(response))
    turn.interrupt()
    await stage.finish(0, 1)
    assert fates(await task) == ["ok", "interrupted"]
    assert (fates(await run_response(executor, response)), stage.started) == (["ok", "ok"], [0, 1])


async def test_a_turn_that_stops_waiting_for_another_run_cannot_say_what_happened(tmp_path):
    stage, response = Stage(), reply(calls("W"))
    executor = stage.executor(store=tmp_path, once=True)
    first, second = executor.turn(response), executor.turn(response)
    tasks = [await started(turn) for turn in (first, second)]
    second.interrupt()
    await tasks[1]
    await stage.finish(0)
    assert (fates(await tasks[0]), fates(second)) == (["ok"], ["interrupted"])
    assert told(second)["effect"] == verdict_of(second.record).writes[0].effect == "unknown"


async def test_a_write_that_happened_is_never_reported_as_skipped(tmp_path):
    stage, response = Stage(held=False), reply(calls("S! S"))
    executor = stage.executor(stage.tool("S", concurrency_safe=True), store=tmp_path, once=True)
    first = await run_response(executor, response)
    assert fates(await run_response(executor, response)) == fates(first)


async def test_a_write_whose_admission_cannot_be_synced_does_not_run(tmp_path, monkeypatch):
    def full(descriptor):
        assert threading.current_thread() is not threading.main_thread()
        raise OSError("No space left on device")

    shop, response = Shop(), reply([CHARGE, EMAIL])
    executor = shop.executor(store=tmp_path, once=True)
    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", full)
        turn = await run_response(executor, response)
    assert (fates(turn), told(turn)["effect"]) == (["error", "prior_write_failed"], "none")
    assert shop.done == []
    assert fates(await run_response(executor, response)) == ["ok", "ok"]


@pytest.mark.parametrize(("tail", "fate"), [(b'["torn', "ok"), (b"damaged\n", "error")])
async def test_a_torn_ledger_is_mended_and_a_damaged_one_runs_no_write(tmp_path, tail, fate):
    shop, response = Shop(), reply([CHARGE])
    executor = shop.executor(store=tmp_path, once=True)
    await run_response(executor, response)
    (ledger,) = (tmp_path / "once").iterdir()
    ledger.write_bytes(ledger.read_bytes() + tail)
    assert (fates(await run_response(executor, response)), shop.done) == ([fate], ["charge"])


async def test_a_stored_result_is_redacted_and_brings_its_context_change(tmp_path):
    secret = "Zq8xLw2mNv7pRt4k"

    async def issue():
        return ContextModifier({"api_key": secret}, set={"issued": True})

    async def private():
        return "the diagnosis"

    executor = Executor([issue, tool(private, record_content=False)], store=tmp_path, once=True)
    response = reply([("issue", {}), ("private", {})])
    await executor.run(response)
    again = await executor.run(response)
    assert (fates(again), again.context) == (["ok", "ok"], {"issued": True})
    assert again.calls[0].output["api_key"] != secret
    assert "not stored" in again.calls[1].output
    stored = b"".join(files_in(tmp_path).values())
    assert (secret.encode() in stored, b"diagnosis" in stored) == (False, False)


def test_once_needs_a_store():
    with pytest.raises(ValueError, match="needs a store"):
        Shop().executor(once=True)


def with_a_fallback():
    """Two charges, of which the model that took over made only the second."""
    response = reply([CHARGE, CHARGE])
    first, second = response["content"]
    fallback = {"type": "fallback", "from": {"model": "a"}, "to": {"model": "b"}}
    return response | {"content": [first, fallback, second]}


def events_of(response):
    yield {"type": "message_start", "message": response | {"content": [], "stop_reason": None}}
    for index, block in enumerate(response["content"]):
        yield {"type": "content_block_start", "index": index, "content_block": block}
        yield {"type": "content_block_stop", "index": index}
    yield {"type": "message_delta", "delta": {"stop_reason": "tool_use"}}
    yield {"type": "message_stop"}


async def test_a_response_with_a_fallback_is_the_same_one_streamed_and_whole(tmp_path):
    executor, response = (shop := Shop()).executor(store=tmp_path, once=True), with_a_fallback()
    await run_response(executor, [*events_of(response)])
    assert (fates(await run_response(executor, response)), shop.done) == (["ok"], ["charge"])


async def test_a_write_that_ran_before_a_fallback_is_not_blindly_repeated():
    executor = (shop := Shop()).executor(policy="streaming")
    await run_response(executor, [*events_of(with_a_fallback())])
    again = await run_response(executor, reply([CHARGE]))
    assert (fates(again), shop.done) == (["unconfirmed_retry"], ["charge"])


async def test_a_turn_stopped_while_another_run_is_under_way_does_not_deny_its_writes(tmp_path):
    stage, response = Stage(), reply([("W", {"n": 0, "fail": False})])
    one, other = (stage.executor(store=tmp_path, once=True) for _ in range(2))
    running = await started(one.turn(response))
    waiting = await started(stopped := other.turn(response, conversation="c"))
    stopped.interrupt()
    await waiting
    await stage.finish(0)
    assert fates(await running) == ["ok"]
    assert (told(stopped)["effect"], told(stopped)["send_again"]) == ("unknown", False)
    assert replay(stopped.record).status == "identical"
    retry = await other.run(reply([("W", {"n": 0, "fail": False})]), conversation="c")
    assert (fates(retry), stage.started) == (["unconfirmed_retry"], [0])
