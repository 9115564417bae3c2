import pytest

from turnscope.model.failure import read_failure
from turnscope.model.messages import Message
from turnscope.tracer import Executor, ToolError, tool
from turnscope.tracer.scripted import reply, stream
from turnscope.wire import (
    FORMATS,
    Exchange,
    HistoryReader,
    break_cause,
    read_whole,
    whole_response,
)


@tool(mode="read")
def look(fail: bool = False):
    if fail:
        raise ToolError("not there")
    return "found"


def said(wire, text):
    content = [{"text": text}] if wire in ("gemini", "bedrock") else text
    return {"role": "user", FORMATS[wire].parts_field or "content": content}


def conversation(wire):
    """Each step's new messages, and the turn of the response that followed them."""
    executor, new = Executor([look], store=None), [said(wire, "Go.")]
    calls = [("look", {}, "a"), ("look", {"fail": True}, "b")]
    for response in (reply(calls, wire, text="On it."), reply([], wire, text="Done.")) * 2:
        turn = executor.run_sync(response)
        yield new, turn
        new = turn.messages + ([] if turn.calls else [said(wire, "Again.")])


@pytest.mark.parametrize("wire", FORMATS)
def test_a_history_gives_placed_messages_and_paired_calls(wire):
    history = [message for new, _ in conversation(wire) for message in new]
    entries = HistoryReader().read({FORMATS[wire].messages_field: history, "system": "Be brief."})
    assert [entry for entry in entries if isinstance(entry, Message)] == [
        Message("system", "Be brief.", "+0"),
        Message("user", "Go.", "+1"),
        Message("assistant", "On it.", "a"),
        Message("assistant", "Done.", "a+1"),
        Message("user", "Again.", "a+2"),
        Message("assistant", "On it.", "a#2"),
    ]
    exchanges = [entry for entry in entries if isinstance(entry, Exchange)]
    assert [(exchange.format, exchange.faults) for exchange in exchanges] == [(wire, [])] * 2
    for exchange in exchanges:
        assert exchange.answers[0].text == "found"
        assert read_failure(exchange.answers[1].text).message == "not there"


@pytest.mark.parametrize("wire", FORMATS)
def test_a_reader_continues_and_places_a_live_response_where_the_history_will(wire):
    reader, history, piecemeal, live = HistoryReader(), [], [], []
    for new, turn in conversation(wire):
        history += new
        piecemeal += [entry for entry in reader.read(new) if isinstance(entry, Message)]
        reader.forget_answered()
        live.append(reader.place_response(turn.record.ended).message)
    assert piecemeal == [e for e in HistoryReader().read(history) if isinstance(e, Message)]
    assert live[:-1] == [message for message in piecemeal if message.role == "assistant"]


@pytest.mark.parametrize("wire", FORMATS)
def test_a_streamed_turn_gives_its_whole_response_back(wire):
    whole = reply([("look", {"fail": False})], wire, text="On it.")
    record = Executor([look], store=None).run_sync(stream(whole)).record
    rebuilt, original = read_whole(whole_response(record)), read_whole(whole)
    assert rebuilt.end() == original.end()
    assert rebuilt.ended(0).message == original.ended(0).message == record.ended.message


@pytest.mark.parametrize(
    ("wire", "usage"),
    [
        ("anthropic", {"input_tokens": 30, "cache_read_input_tokens": 70, "output_tokens": 9}),
        (
            "openai-chat",
            {
                "prompt_tokens": 100,
                "prompt_tokens_details": {"cached_tokens": 70},
                "completion_tokens": 4,
                "total_tokens": 109,
            },
        ),
        (
            "openai-responses",
            {
                "input_tokens": 100,
                "input_tokens_details": {"cached_tokens": 70},
                "output_tokens": 9,
            },
        ),
    ],
)
def test_tokens_are_counted_by_one_convention(wire, usage):
    whole = reply([("look", {})], wire) | {"usage": usage}
    for response in (whole, stream(whole)):
        found = Executor([look], store=None).run_sync(response).record.ended.usage
        assert (found.input_tokens, found.cached_tokens, found.output_tokens) == (100, 70, 9)


@pytest.mark.parametrize(
    ("cause", "reasons"),
    [
        (None, [None, "tool_use", "STOP", "stopstop", "stop_sequence", "completed", "eos_token"]),
        ("token_limit", ["length", "MAX_TOKENS", "max_output_tokens", "model_length"]),
        ("other", ["refusal", "schema_enforcement_failed", "UNEXPECTED_TOOL_CALL", "new_reason"]),
    ],
)
def test_only_a_known_good_stop_reason_leaves_a_response_whole(cause, reasons):
    assert {break_cause(reason) for reason in reasons} == {cause}
