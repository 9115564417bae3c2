"""Recording that takes long happens in a thread, and holds up only its own turn."""

import asyncio
import os
import subprocess
import sys
import threading
import time

import pytest

from support.secret_forms import TAIL
from support.stores import files_in
from turnscope.model.text import LONG
from turnscope.redaction import TurnRedactor
from turnscope.replay import replay
from turnscope.storage import Store
from turnscope.tracer import Executor, tool
from turnscope.tracer.scripted import reply, stream

LARGE = f"token={TAIL}\n" + "a line\n" * LONG


@pytest.fixture
def slow_redaction(monkeypatch):
    """Redaction outside the event loop's thread sets the first event, and waits for the second."""
    started, may_end, encode = threading.Event(), threading.Event(), TurnRedactor.encode

    def waiting(*arguments):
        if threading.current_thread().name == "turnscope-recorder":
            started.set()
            assert may_end.wait(30)
        return encode(*arguments)

    monkeypatch.setattr(TurnRedactor, "encode", waiting)
    return started, may_end


@pytest.mark.anyio
async def test_other_turns_go_on_and_a_write_waits_for_its_admission(tmp_path, slow_redaction):
    started, may_end = slow_redaction
    journaled = []

    @tool(mode="read")
    async def read():
        return LARGE

    @tool
    async def write(note: str):
        journaled.append(b"a line" in b"".join(files_in(tmp_path).values()))

    interval = sys.getswitchinterval()
    with Executor([read, write], store=tmp_path) as executor:
        large = asyncio.create_task(executor.run(reply([("read", {}), ("write", {"note": "a"})])))
        await asyncio.to_thread(started.wait)
        other = await executor.run(reply([("write", {"note": "b"})]))
        assert (other.calls[0].outcome, large.done(), journaled) == ("ok", False, [False])
        may_end.set()
        assert (await large).calls[0].output == LARGE
    assert journaled == [False, True]
    assert sys.getswitchinterval() == interval
    for record in Store(tmp_path).records():
        assert TAIL not in str(record.events)
        assert replay(record).status == "identical"


@pytest.mark.anyio
async def test_a_call_that_arrives_meanwhile_is_still_withheld(tmp_path, slow_redaction):
    started, may_end = slow_redaction

    @tool(mode="read")
    async def read():
        return LARGE

    @tool(mode="read", record_content=False)
    async def diary(entry: str):
        may_end.set()

    async def events():
        for event in stream(reply([("read", {}), ("diary", {"entry": "private"})])):
            if "diary" in str(event):
                await asyncio.to_thread(started.wait)
            yield event

    with Executor([read, diary], store=tmp_path) as executor:
        await executor.run(events())
    (record,) = Store(tmp_path).records()
    assert [call.arguments for call in record.calls] == ["{}", None]


@pytest.mark.anyio
async def test_time_spent_recording_is_no_part_of_a_timeout(tmp_path, monkeypatch):
    running, encode = asyncio.Event(), TurnRedactor.encode

    def slowly(redactor, events, deadline):
        if "slow to record" in str(events):
            time.sleep(0.3)
        return encode(redactor, events)

    @tool(timeout=0.2)
    async def charge():
        running.set()
        for _ in range(5):
            await asyncio.sleep(0.001)

    @tool(mode="read")
    async def read():
        await running.wait()
        return "slow to record"

    monkeypatch.setattr(TurnRedactor, "encode", slowly)
    executor = Executor([charge, read], store=tmp_path)
    turns = await asyncio.gather(*(executor.run(reply([(n, {})])) for n in ("read", "charge")))
    assert [turn.calls[0].outcome for turn in turns] == ["ok", "ok"]


@pytest.mark.slow
def test_the_scanner_is_compiled_once_and_again_if_its_file_is_damaged(tmp_path):
    program = """if True:
        import glob, os, sys
        from turnscope.tracer import Executor
        from turnscope.tracer.scripted import reply
        assert "hyperscan" not in sys.modules
        def login(password: str): ...
        Executor([login], store="store").run_sync(reply([("login", {"password": "hunter22"})]))
        print(open(next(glob.iglob("store/journal*/*"))).read(), flush=True)
    """

    def run():
        environment = os.environ | {"XDG_CACHE_HOME": str(tmp_path)}
        command = [sys.executable, "-c", program]
        journal = subprocess.check_output(command, env=environment, cwd=tmp_path, text=True)
        assert "REDACTED" in journal
        assert "hunter22" not in journal

    run()
    (saved,) = (tmp_path / "turnscope").iterdir()
    saved.write_bytes(damaged := saved.read_bytes()[:-100] + bytes(100 * [7]))
    run()
    assert saved.read_bytes() != damaged
