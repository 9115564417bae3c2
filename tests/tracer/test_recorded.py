"""What the store holds after the executor's odder paths."""

import asyncio
import subprocess
import sys

from pydantic import BaseModel, SecretStr

from support.stage import Stage, response, started
from turnscope.replay import replay
from turnscope.storage import Store
from turnscope.tracer import Context, ContextModifier, Executor, Image, tool
from turnscope.tracer.scripted import reply
from turnscope.tracer.spans import spans_of


def test_odd_outputs_survive_the_store_replay_and_spans(tmp_path):
    cycle = []
    cycle.append(cycle)
    outputs = [b"\xff", float("nan"), {1}, "\ud800", cycle, Image(b"png"), 2**70, "\0"]
    odd = tool(lambda n: outputs[n], name="odd", mode="read")
    with Executor([odd], store=tmp_path) as executor:
        turn = executor.run_sync(reply([("odd", {"n": n}) for n in range(len(outputs))]))
    record = Store(tmp_path).load(turn.id)
    assert (record.status, replay(record).status) == ("complete", "identical")
    assert record.calls == turn.record.calls
    assert len(list(spans_of(record, content=True))) == len(outputs) + 1


def test_ids_that_restart_in_each_response_find_every_turn(tmp_path):
    with Stage(held=False).executor(store=tmp_path) as executor:
        turns = [executor.run_sync(response("W")) for _ in range(3)]
    assert {found.turn_id for found in Store(tmp_path).find("id0")} == {turn.id for turn in turns}


async def test_an_admission_is_on_disk_before_its_handler_and_an_outcome_before_its_result(
    tmp_path,
):
    def stored():
        return [call.state for call in Store(tmp_path, read_only=True).load(turn.id).calls]

    @tool(mode="read")
    async def look(n: int, fail: bool):
        return stored()

    stage = Stage()
    with stage.executor(look, store=tmp_path) as executor:
        turn = executor.turn(response("look R"))
        results = aiter(turn)
        assert (await anext(results)).output == ["running", "running"]
        assert stored() == ["done", "running"]
        await asyncio.gather(await started(turn), stage.finish(1))


def test_private_context_stays_out_of_later_turns_too(tmp_path):
    class Settings(BaseModel):
        gateway: SecretStr

    @tool(record_content=False)
    def look_up():
        return ContextModifier("found", set={"patient": "private-diagnosis"})

    @tool
    def send(context: Context):
        assert context["patient"] == "private-diagnosis"
        raise ValueError(f"refused {context['settings'].gateway.get_secret_value()}")

    with Executor([look_up, send], store=tmp_path) as executor:
        context = {"settings": Settings(gateway="private-gateway")}
        for name in ("look_up", "send", "send"):
            context = executor.run_sync(reply([(name, {})]), context=context).context
    stored = repr([record.events for record in Store(tmp_path).records()])
    assert "ValueError: refused" in stored
    assert "private-" not in stored


LATE_WRITE = """
import atexit, threading
from turnscope.tracer import Executor, tool
from turnscope.tracer.scripted import reply

exiting = threading.Event()

@tool(timeout=0.25)
def pay():
    exiting.wait()
    return "paid"

Executor([pay]).run_sync(reply([("pay", {})]))
atexit.register(exiting.set)
"""


def test_the_exit_waits_for_a_timed_out_write_and_records_its_end(tmp_path):
    subprocess.run([sys.executable, "-c", LATE_WRITE], cwd=tmp_path, check=True, timeout=60)
    (record,) = Store(tmp_path / ".turnscope").records()
    (call,) = record.calls
    assert (call.outcome, call.late.output, call.effect) == ("timeout", "paid", "done")
    assert replay(record).status == "identical"
