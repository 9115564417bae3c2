"""The examples, run as a user runs them, and the stand-in that holds them to the vendors' rules."""

import os
import runpy
import subprocess
import sys
from pathlib import Path

import anthropic
import httpx2
import openai
import pytest

from turnscope.storage import Store
from turnscope.tracer import Executor, normalize, tool

EXAMPLES = Path(__file__).parents[2] / "examples"
MockVendor = runpy.run_path(str(EXAMPLES / "mock_vendor.py"))["MockVendor"]


def run_example(name, folder):
    """A 400 from the stand-in would end the example with an error."""
    command = [sys.executable, EXAMPLES / name]
    environment = os.environ | {"PYTHONDONTWRITEBYTECODE": "1"}
    printed = subprocess.check_output(command, cwd=folder, env=environment, text=True)
    return [line.strip() for line in printed.strip().splitlines()]


@pytest.mark.slow
def test_the_booking_agent_emails_only_after_a_charge_went_through(tmp_path):
    assert run_example("booking_anthropic.py", tmp_path) == [
        "find_seats ok",
        "reserve_seat ok",
        "charge_card error",
        "send_confirmation skipped prior_write_failed",
        "charge_card ok",
        "send_confirmation skipped exclusive_collapsed",
        "send_confirmation ok",
        "Emails sent: 1",
    ]
    assert Store(tmp_path / ".turnscope").count() == 5


def test_the_coding_agent_fixes_its_file(tmp_path):
    assert run_example("coding_openai.py", tmp_path)[2:7] == [
        "check_syntax error",
        "write_file ok",
        "write_file ok",
        "check_syntax ok",
        "def greet():",
    ]


def sender(wire):
    transport = httpx2.MockTransport(MockVendor([("a", {}), ("a", {})]))
    options = {"api_key": "mock", "http_client": httpx2.Client(transport=transport)}
    if wire == "anthropic":
        messages = anthropic.Anthropic(**options).messages
        return lambda history: messages.stream(model="m", max_tokens=9, messages=history)
    client = openai.OpenAI(**options)
    if wire == "openai-chat":
        return lambda history: client.chat.completions.stream(model="m", messages=history)
    return lambda history: client.responses.stream(model="m", input=history)


@pytest.mark.parametrize("wire", ["anthropic", "openai-chat", "openai-responses"])
def test_the_stand_in_refuses_bad_histories_and_takes_them_normalised(wire):
    def send(history):
        with open_stream(history) as events:  # the SDK's own helper, not its raw stream
            return executor.run_sync(events)

    open_stream = sender(wire)
    executor = Executor([tool(lambda: "done", name="a")], store=None)
    question = {"role": "user", "content": "Go."}
    turn = send([question])
    asked, results = turn.messages[: -len(turn.results)], turn.results
    assert [call.outcome for call in turn.calls] == ["ok", "ok"]
    assert send([question, *turn.messages]).error is None
    for bad in (asked, results, [*asked, question, *results], [*asked, *results, *results]):
        with pytest.raises((anthropic.BadRequestError, openai.BadRequestError)):
            send([question, *bad])
        assert send(normalize([question, *bad])).error is None
