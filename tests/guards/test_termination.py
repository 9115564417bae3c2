"""SIGTERM and `sys.exit` while a turn runs, in real processes."""

import signal
import sys

import pytest

from support.shop import CHARGE, Shop, run
from support.stores import start_python
from turnscope.storage import Store

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="needs SIGTERM")

TRANSFER = """
    import asyncio, os, signal, sys, threading
    from turnscope.tracer import Executor, tool
    from turnscope.tracer.scripted import reply

    def say(word):
        print(word, flush=True)

    @tool
    async def transfer():
        say("debit")
        os.kill(os.getpid(), signal.SIGTERM)
        await asyncio.sleep(0)
        await executor.run(reply([("credit", {})]))

    @tool
    def credit():
        say("credit")

    @tool
    async def pay():
        say("paid")

    executor = Executor([transfer, credit, pay], store=sys.argv[1])
    response = reply([("transfer", {}), ("pay", {})])
"""


def ended(program, store):
    with start_python(TRANSFER + program, store) as process:
        try:
            said = process.communicate(timeout=60)[0].split()
        finally:
            process.kill()
    return process.returncode, said


@pytest.mark.parametrize(
    "program",
    [
        "    executor.run_sync(response)",
        "    asyncio.run(executor.run(response))",
        "    import uvloop; uvloop.run(executor.run(response))",
    ],
)
def test_a_running_write_ends_and_is_recorded_before_the_signal_takes_its_course(tmp_path, program):
    status, said = ended(f"{program}\n    say('went-on')", tmp_path)
    assert (status, said) == (-signal.SIGTERM, ["debit", "credit"])
    turn, sub_turn = Store(tmp_path).records()
    assert [call.fate for call in turn.calls] == ["ok", "skipped interrupted"]
    assert turn.status == sub_turn.status == "complete"


def test_it_also_waits_for_the_turns_of_other_threads(tmp_path):
    program = """
    entered, main_turn_ended = threading.Event(), threading.Event()

    @tool
    def slow():
        entered.set()
        main_turn_ended.wait()
        say("slow")

    other = Executor([slow, pay], store=None)
    thread = threading.Thread(target=other.run_sync, args=[reply([("slow", {}), ("pay", {})])])
    thread.start()
    entered.wait()
    executor.run_sync(response)
    executor.run_sync(reply([("pay", {})]))
    main_turn_ended.set()
    threading.Event().wait()
    """
    assert ended(program, tmp_path) == (-signal.SIGTERM, ["debit", "credit", "slow"])


def test_a_turn_on_a_loop_that_has_stopped_does_not_hold_the_signal_back(tmp_path):
    program = """
    async def hang():
        asyncio.get_running_loop().stop()
        await asyncio.Event().wait()

    loop = asyncio.new_event_loop()
    task = loop.create_task(Executor([hang], store=None).run(reply([("hang", {})])))
    loop.run_forever()
    os.kill(os.getpid(), signal.SIGTERM)
    say("went-on")
    """
    assert ended(program, tmp_path) == (-signal.SIGTERM, [])


def test_the_programs_own_handler_exits_and_no_further_write_starts(tmp_path):
    program = """
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(3))

    async def agent():
        for _ in range(3):
            await executor.run(response)
            await executor.run(reply([("pay", {})]))

    asyncio.run(agent())
    """
    assert ended(program, tmp_path) == (3, ["debit"])
    (turn,) = Store(tmp_path).records()
    assert [call.effect for call in turn.calls] == ["unknown", "none"]
    assert turn.status == "complete"


async def test_the_handler_stands_only_while_a_turn_runs():
    before = signal.getsignal(signal.SIGTERM)
    await run(Shop().executor(), CHARGE)
    assert signal.getsignal(signal.SIGTERM) is before is signal.SIG_DFL
