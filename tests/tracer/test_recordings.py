"""Real responses from many vendors, as dicts and as the real SDKs' objects."""

import json

import anthropic
import httpx2
import openai
import pytest

from support.recordings import recorded_cases
from turnscope.cli import main
from turnscope.storage import Store
from turnscope.tracer import Executor, normalize, tool


def as_dicts(path):
    text = path.read_text(encoding="utf-8")
    if path.suffix == ".json":
        return json.loads(text)
    data = (line.removeprefix("data:") for line in text.splitlines() if line.startswith("data:"))
    return [json.loads(event) for event in data if event.strip() != "[DONE]"]


def through_the_sdk(path):
    streamed = path.suffix == ".sse"
    # A few recordings lack the blank line that ends their last event.
    body = path.read_bytes() + b"\n\n"
    headers = {"content-type": "text/event-stream" if streamed else "application/json"}
    transport = httpx2.MockTransport(lambda _: httpx2.Response(200, content=body, headers=headers))
    options = {"api_key": "unused", "http_client": httpx2.Client(transport=transport)}
    request = {"model": "recorded", "stream": streamed}
    if path.parent.name == "anthropic":
        return anthropic.Anthropic(**options).messages.create(messages=[], max_tokens=1, **request)
    if path.parent.name == "openai-chat":
        return openai.OpenAI(**options).chat.completions.create(messages=[], **request)
    return openai.OpenAI(**options).responses.create(input=[], **request)


@pytest.mark.parametrize(("path", "expected"), recorded_cases("responses"))
def test_a_recording_runs_is_stored_and_replays(path, expected, tmp_path):
    whole, cut = expected["calls"], expected.get("incomplete_calls", [])
    wanted = [(call["name"] or call["type"], call["arguments"]) for call in whole]
    ran = []

    def echo(name):
        async def handler(**arguments):
            ran.append((name, arguments))
            return name

        return tool(handler, name=name)

    tools = map(echo, {call["name"] or call["type"] for call in whole + cut})
    with Executor(tools, store=tmp_path) as executor:
        turn, by_sdk = (executor.run_sync(load(path)) for load in (as_dicts, through_the_sdk))

    broken = bool(cut or expected.get("stream_error"))
    assert (turn.response_id or "", bool(turn.error)) == (expected["response_id"], broken)
    assert [(call.name, call.arguments) for call in turn.calls[: len(whole)]] == wanted
    assert all(c.id == (e["id"] or c.id) for c, e in zip(turn.calls, whole + cut, strict=True))
    reasons = ["model_error" if broken else None] * len(whole) + ["truncated"] * len(cut)
    assert [call.reason for call in turn.calls] == reasons
    assert ran == ([] if broken else wanted * 2)
    # Normalising would drop a result too many, and add one that is missing.
    assert normalize(turn.messages, path.parent.name) == turn.messages == by_sdk.messages

    _, rows = Store(tmp_path).sql(
        "SELECT call_id FROM calls WHERE turn_id = ? ORDER BY position", [turn.id]
    )
    assert [call_id for (call_id,) in rows] == [call.id for call in turn.calls]
    assert main(["replay", "--all", "--store", str(tmp_path)]) == 0
