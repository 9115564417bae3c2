"""Responses and results that would make a write run twice, or the next request fail."""

import base64
import json

import pytest

from turnscope.replay import replay
from turnscope.tracer import Executor, Image, Policy, normalize, tool
from turnscope.tracer.scripted import reply, stream
from turnscope.wire import FORMATS

every_format = pytest.mark.parametrize("wire", FORMATS)
whole_or_streamed = pytest.mark.parametrize("deliver", [dict, lambda whole: list(stream(whole))])

FALLBACK = {"type": "fallback", "from": {"model": "one"}, "to": {"model": "other"}}


def thinking(signature):
    return {"type": "thinking", "thinking": "Hm.", "signature": signature}


def charging(cents, call_id):
    return {"type": "tool_use", "id": call_id, "name": "charge", "input": {"cents": cents}}


def charged_by(response, **options):
    charged = []

    async def charge(cents: int):
        charged.append(cents)

    return Executor([charge], store=None, **options).run_sync(response), charged


@whole_or_streamed
@pytest.mark.parametrize(
    ("declined", "served"),
    [
        ([charging(100, "a")], [charging(100, "b")]),
        ([charging(100, "a")], [charging(100, "a")]),
        ([charging(1, "a"), FALLBACK, charging(2, "b"), charging(3, "c")], [charging(90, "d")]),
        ([charging(100, "a") | {"input": '{"cents": 1'}], [charging(100, "b")]),
        ([charging(100, "a")], [{"type": "text", "text": "I will not."}]),
    ],
)
def test_only_the_calls_after_a_fallback_run_and_are_sent_back(declined, served, deliver):
    content = [thinking("one"), *declined, FALLBACK, thinking("other"), *served]
    turn, charged = charged_by(deliver(reply([("charge", {})]) | {"content": content}))
    calls = [block for block in served if block["type"] == "tool_use"]
    assert (charged, turn.error) == ([call["input"]["cents"] for call in calls], None)
    assert turn.messages[0]["content"] == [FALLBACK] * content.count(FALLBACK) + [
        thinking("other"),
        *served,
    ]
    assert len(turn.messages) == 1 + len(calls)
    assert normalize(turn.messages) == turn.messages
    assert replay(turn.record).divergence is None


def test_a_write_that_started_before_a_fallback_is_not_run_again():
    whole = reply([("charge", {})]) | {
        "content": [charging(100, "a"), FALLBACK, charging(100, "b")]
    }
    turn, charged = charged_by(list(stream(whole)), policy=Policy(start_early="all"))
    assert (charged, turn.calls[1].reason) == ([100], "model_error")


@every_format
def test_an_invented_name_is_sent_back_legal_and_recorded_as_it_came(wire):
    turn, _ = charged_by(reply([("hold_seat<|x|>note", {})], wire))
    assert (turn.record.calls[0].name, turn.calls[0].reason) == (
        "hold_seat<|x|>note",
        "unknown_tool",
    )
    assert '"name": "hold_seat__x__note"' in json.dumps(turn.messages[0])
    assert normalize(turn.messages) == turn.messages


@whole_or_streamed
def test_a_client_item_of_an_unknown_type_breaks_the_response(deliver):
    whole = reply([("charge", {"cents": 1})], "openai-responses")
    whole["output"].append({"type": "teleport_call", "id": "t", "execution": "client"})
    turn, charged = charged_by(deliver(whole))
    assert ("teleport_call" in turn.error, charged) == (True, [])
    assert [item["type"] for item in turn.messages] == ["function_call", "function_call_output"]


@pytest.mark.parametrize("approver", [None, lambda call: False, lambda call: True])
def test_safety_checks_need_approval_and_only_then_are_acknowledged(approver):
    checks, clicked = [{"id": "check_1", "code": "malicious_instructions"}], []
    item = {"type": "computer_call", "call_id": "a", "action": {"type": "click"}}
    whole = reply([], "openai-responses") | {"output": [item | {"pending_safety_checks": checks}]}

    async def computer_call(action: dict):
        clicked.append(action)
        return Image(b"screen")

    turn = Executor([computer_call], store=None, approver=approver).run_sync(whole)
    approved = bool(approver and approver(None))
    assert clicked == [{"type": "click"}] * approved
    assert turn.results[0].get("acknowledged_safety_checks") == (checks if approved else None)


def told(wire, output):
    executor = Executor([tool(lambda: output, name="a")], store=None)
    return repr(executor.run_sync(reply([("a", {})], wire)).results)


@every_format
def test_a_picture_that_no_vendor_takes_goes_as_text(wire):
    said = told(wire, [Image(b"<svg>seats</svg>", "image/svg+xml"), Image(b"II*", "image/tiff")])
    assert "<svg>seats</svg>" in said
    assert "image/tiff" in said
    assert base64.b64encode(b"II*").decode() not in said


@pytest.mark.parametrize(
    ("wire", "sent"),
    [
        ("anthropic", "'type': 'document', 'source': {'type': 'base64'"),
        ("openai-chat", "[a document, which this API cannot carry"),
        ("openai-responses", "'file_data': 'data:application/pdf;base64,JVBERg=='"),
        ("gemini", "'mimeType': 'application/pdf', 'data': 'JVBERg=='"),
        ("bedrock", "'format': 'pdf', 'source': {'bytes': b'%PDF'}"),
    ],
)
def test_a_document_goes_as_the_format_takes_it(wire, sent):
    pdf = {"type": "base64", "media_type": "application/pdf", "data": "JVBERg=="}
    plain = {"type": "text", "media_type": "text/plain", "data": "The terms."}
    said = told(wire, [{"type": "document", "source": source} for source in (pdf, plain)])
    assert sent in said
    assert "The terms." in said


def test_a_tool_name_that_is_too_long_is_refused_at_start_up():
    Executor([tool(lambda: None, name="n" * 64)], store=None)
    with pytest.raises(ValueError, match=r"70 characters.*64"):
        Executor([tool(lambda: None, name="n" * 70)], store=None)
