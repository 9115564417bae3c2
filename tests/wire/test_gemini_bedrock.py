"""Gemini and Bedrock, as dicts and through their real SDKs over a mock transport."""

import base64
import io
import json
import struct
from functools import cache
from zlib import crc32

import httpx2
import pytest

from support.importing import run_import
from support.recordings import recorded_cases
from turnscope.cli import main
from turnscope.storage import Store
from turnscope.tracer import Executor, Image, ToolError, normalize, tool
from turnscope.tracer.scripted import reply, stream
from turnscope.wire import HistoryReader

SIGNATURE = base64.b64encode(bytes(range(190, 256))).decode()


class Server:
    """Gives one body to every request, and keeps the last request."""

    body, request = b"", None


@cache
def gemini_client():
    from google import genai

    def answer(request):
        Server.request = json.loads(request.content)
        return httpx2.Response(200, content=Server.body)

    mock = httpx2.Client(transport=httpx2.MockTransport(answer))
    options = {"base_url": "http://127.0.0.1:1", "httpx_client": mock}
    return genai.Client(vertexai=False, api_key="unused", http_options=options)


@cache
def bedrock_client():
    import boto3
    from botocore.awsrequest import AWSResponse
    from botocore.config import Config
    from urllib3 import HTTPResponse

    def answer(request, **_):
        Server.request = json.loads(request.body)
        body = HTTPResponse(io.BytesIO(Server.body), preload_content=False)
        return AWSResponse(request.url, 200, {}, body)

    session = boto3.Session("unused", "unused", region_name="us-east-1")
    config = Config(defaults_mode="legacy")
    client = session.client("bedrock-runtime", endpoint_url="http://127.0.0.1:1", config=config)
    client.meta.events.register("before-send", answer)
    return client


def ask_gemini(body, streamed, history=("Go.",), **request):
    Server.body, models = body, gemini_client().models
    ask = models.generate_content_stream if streamed else models.generate_content
    return ask(model="recorded", contents=list(history), config=request)


def ask_bedrock(body, streamed, history=(), **request):
    Server.body, client = body, bedrock_client()
    ask = client.converse_stream if streamed else client.converse
    return ask(modelId="recorded", messages=list(history), **request)


def event_stream(events):
    """AWS's binary framing."""
    framed = b""
    for event in events:
        ((kind, body),) = event.items()
        headers = b"".join(
            struct.pack("B", len(name)) + name + struct.pack(">BH", 7, len(value)) + value
            for name, value in ((b":message-type", b"event"), (b":event-type", kind.encode()))
        )
        payload = json.dumps(body).encode()
        prelude = struct.pack(">II", 16 + len(headers) + len(payload), len(headers))
        message = prelude + struct.pack(">I", crc32(prelude)) + headers + payload
        framed += message + struct.pack(">I", crc32(message))
    return framed


def as_dicts(path):
    if path.suffix == ".json":
        return json.loads(path.read_bytes())
    source = path.with_suffix(".jsonl") if path.suffix == ".eventstream" else path
    lines = source.read_bytes().splitlines()
    return [json.loads(line.removeprefix(b"data:")) for line in lines if line.strip()]


def through_the_sdk(path):
    body = event_stream(as_dicts(path)) if path.suffix == ".jsonl" else path.read_bytes()
    ask = ask_gemini if path.parent.name == "gemini" else ask_bedrock
    return ask(body, path.suffix != ".json")


@pytest.mark.parametrize(
    "load", [as_dicts, pytest.param(through_the_sdk, marks=pytest.mark.slow)], ids=["dicts", "sdk"]
)
@pytest.mark.parametrize(("path", "expected"), recorded_cases("gemini-bedrock/responses"))
def test_a_recording_runs_is_stored_and_replays(path, expected, load, tmp_path):
    calls, ran = expected["calls"] + expected.get("rejected_calls", []), []

    def echo(name):
        async def handler(**arguments):
            ran.append((name, arguments))
            return name

        return tool(handler, name=name)

    with Executor(map(echo, {call["name"] for call in calls}), store=tmp_path) as executor:
        turn = executor.run_sync(load(path))

    assert ran == [(call["name"], call["arguments"]) for call in expected["calls"]]
    assert all(c.id == (e["id"] or c.id) for c, e in zip(turn.calls, calls, strict=True))
    assert (turn.response_id, bool(turn.error)) == (expected["response_id"], expected["broken"])
    assert normalize(turn.messages, path.parent.name) == turn.messages
    parts = [part for message in turn.messages[:1] for part in message.get("parts", ())]
    signed = ["thoughtSignature" in part for part in parts if "functionCall" in part]
    assert signed == [call["has_signature"] for call in calls if "has_signature" in call]

    (stored,) = Store(tmp_path).records()
    assert [call.id for call in stored.calls] == [call.id for call in turn.calls]
    usage, tokens = stored.ended.usage, expected["tokens"]
    assert stored.ended.stop_reason == expected["stop_reason"]
    assert usage.input_tokens == tokens["input_including_cache"]
    assert usage.output_tokens == tokens["output_including_reasoning"]
    assert (usage.cached_tokens, usage.cache_write_tokens) == (
        tokens["cache_read"],
        tokens["cache_write"],
    )
    assert main(["replay", "--all", "--store", str(tmp_path)]) == 0


@pytest.mark.parametrize(("path", "expected"), recorded_cases("gemini-bedrock/traces"))
def test_a_recorded_request_imports_with_its_counts(path, expected, tmp_path):
    _, turns = run_import(tmp_path, path)
    calls = [call for turn in turns for call in turn.calls]
    assert [len(turn.calls) for turn in turns if turn.calls] == expected["calls_per_response"]
    assert sum(call.outcome == "error" for call in calls) == expected["error_results"]
    assert sum(call.outcome == "lost" for call in calls) == expected["calls_without_result"]
    assert not any(turn.faults for turn in turns)


@tool(mode="read")
def look(what: str = "", copies: int = 1):
    if what == "nothing":
        raise ToolError("not there")
    return ["A map", Image(b"\x89PNG\xff")] if what == "map" else what


EXECUTOR = Executor([look], store=None)


def candidate(*parts, **fields):
    return {"candidates": [{"content": {"role": "model", "parts": list(parts)}, **fields}]}


def call_part(what, **beside):
    return {"functionCall": {"name": "look", "args": {"what": what}}, **beside}


@pytest.mark.slow
def test_the_gemini_sdk_sends_the_request_and_the_messages_as_the_api_wants_them():
    parts = [call_part("map", thoughtSignature=SIGNATURE), call_part("nothing")]
    body = json.dumps(candidate(*parts, finishReason="STOP")).encode()
    turn = EXECUTOR.run_sync(ask_gemini(body, False))
    ask_gemini(body, False, ["Go.", *turn.messages], **EXECUTOR.request("gemini"))
    _, said, answered = Server.request["contents"]
    assert base64.urlsafe_b64decode(said["parts"][0]["thoughtSignature"]) == bytes(range(190, 256))
    assert [part["functionCall"] for part in said["parts"]] == [p["functionCall"] for p in parts]
    found, failed, picture = answered["parts"]
    assert found["functionResponse"].keys() == {"name", "response"}
    assert "not there" in failed["functionResponse"]["response"]["error"]
    assert base64.urlsafe_b64decode(picture["inlineData"]["data"]) == b"\x89PNG\xff"
    assert look.schema in Server.request["tools"][0]["functionDeclarations"][0].values()


@pytest.mark.slow
def test_boto3_sends_the_request_and_the_messages_as_the_api_wants_them():
    whole = reply([("look", {"what": what}) for what in ("map", "nothing", "")], "bedrock")
    hidden = {"reasoningContent": {"redactedContent": SIGNATURE}}
    whole["output"]["message"]["content"].insert(0, hidden)
    body = json.dumps(whole).encode()
    turn = EXECUTOR.run_sync(ask_bedrock(body, False))
    ask_bedrock(body, False, turn.messages, **EXECUTOR.request("bedrock"))
    said, answered = Server.request["messages"]
    assert said == whole["output"]["message"]
    found, failed, empty = (block["toolResult"] for block in answered["content"])
    assert base64.b64decode(found["content"][1]["image"]["source"]["bytes"]) == b"\x89PNG\xff"
    assert (failed["status"], empty["content"]) == ("error", [{"text": "[no output]"}])
    assert (
        Server.request["toolConfig"]["tools"][0]["toolSpec"]["inputSchema"]["json"] == look.schema
    )


def test_a_gemini_call_without_an_id_is_the_same_call_in_the_history():
    parts = [call_part("a", thoughtSignature=SIGNATURE), call_part("a")]
    turn = EXECUTOR.run_sync(candidate(*parts, finishReason="STOP") | {"responseId": "r"})
    exchange, *_ = HistoryReader().read(turn.messages)
    assert [call.id for call in exchange.calls] == [call.id for call in turn.calls]
    assert [result.text for result in exchange.answers.values()] == ["a", "a"]


def test_a_gemini_history_in_snake_case_is_paired_by_name_and_order():
    def answer(name, text):
        return {"function_response": {"name": name, "response": {"output": text}}, "text": None}

    asked = [{"function_call": {"name": name, "args": None}} for name in ("a", "b", "a")]
    history = [{"role": "model", "parts": asked}, {"role": "tool", "parts": [answer("b", "B")]}]
    _, answered = normalize(history)
    names = [
        (part.get("function_response") or part["functionResponse"]) for part in answered["parts"]
    ]
    assert [(one["name"], *one["response"]) for one in names] == [
        ("a", "error"),
        ("b", "output"),
        ("a", "error"),
    ]


@pytest.mark.slow
def test_a_gemini_history_may_mix_strings_contents_and_bare_parts():
    from google.genai.types import Content, Part

    asked = Content(role="model", parts=[Part.from_function_call(name="look", args={})])
    answer = Part.from_function_response(name="look", response={"error": "not there"})
    for history in (["Go.", asked, answer], ["Go.", asked.model_dump(), answer.model_dump()]):
        question, exchange, result = HistoryReader().read(history)
        assert (question.text, result.call, result.failed) == ("Go.", exchange.calls[0], True)


def streamed_arguments(*pieces, more=True):
    return candidate({"functionCall": {"partialArgs": list(pieces), "willContinue": more}})


@pytest.mark.parametrize(("closed", "reason"), [(True, None), (False, "truncated")])
def test_arguments_that_vertex_streams_run_only_once_they_are_closed(closed, reason):
    chunks = [
        candidate({"functionCall": {"name": "look", "willContinue": True}}),
        streamed_arguments({"jsonPath": "$.what", "stringValue": "se"}),
        streamed_arguments({"jsonPath": "$.what", "stringValue": "ats"}),
        streamed_arguments({"jsonPath": "$['copies']", "numberValue": 2.0}, more=not closed),
        candidate(finishReason="STOP"),
    ]
    (call,) = EXECUTOR.run_sync(chunks).calls
    assert (call.arguments, call.reason) == ({"what": "seats", "copies": 2}, reason)


@pytest.mark.parametrize(
    ("response", "error"),
    [
        ({"promptFeedback": {"blockReason": "SAFETY"}}, "blocked for SAFETY"),
        (candidate(call_part("a"), finishReason=2), "MAX_TOKENS"),
        (
            [candidate({"text": "So"}, finishReason="STOP"), candidate(call_part("a"))],
            "no terminal",
        ),
        (
            [*list(stream(reply([], "bedrock")))[:1], {"throttlingException": {"message": "Slow"}}],
            "throttlingException: Slow",
        ),
    ],
)
def test_a_broken_response_says_why(response, error):
    assert error in EXECUTOR.run_sync(response).error
