"""Histories that a vendor refuses: each fault is named, and `normalize` mends it."""

import copy
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from turnscope.cli import main
from turnscope.tracer import Executor, ToolError, normalize, tool
from turnscope.tracer.scripted import reply
from turnscope.wire import FORMATS, Doctor, Exchange, references_in
from turnscope.wire.flaws import remove
from turnscope.wire.history import messages_field


def exchanges_in(history, wire=None):
    return [e for e in Doctor(FORMATS.get(wire)).read(history) if isinstance(e, Exchange)]


def faults_in(history, wire=None):
    return [fault for exchange in exchanges_in(history, wire) for fault in exchange.faults]


def causes_in(history, wire=None):
    missing = ["missing_result" for e in exchanges_in(history, wire) for _ in e.unanswered]
    return [fault.cause or fault.rule for fault in faults_in(history, wire)] + missing


def user_says(wire, text):
    if wire in ("gemini", "bedrock"):
        return {"role": "user", FORMATS[wire].parts_field: [{"text": text}]}
    return {"role": "user", "content": text}


@tool(mode="read")
async def look(n: int):
    if n == 2:
        raise ToolError("not there")
    return f"found {n}"


def response_with(wire, count, number):
    calls = [("look", {"n": n}, f"call{number}of{n}") for n in range(count)]
    return EXECUTOR.run_sync(reply(calls, wire, text="On it.")).messages


EXECUTOR = Executor([look], store=None)
RESPONSES = {(w, c, n): response_with(w, c, n) for w in FORMATS for c in range(4) for n in range(3)}


def valid_history(wire, counts):
    history = [user_says(wire, "Go.")]
    for number, count in enumerate(counts):
        history += copy.deepcopy(RESPONSES[wire, count, number])
        history += [] if count else [user_says(wire, "And?")]
    return history


class Site:
    """One call of a history, with its result, for a damage to work on."""

    def __init__(self, history, exchange, position):
        self.history, self.wire, self.exchange = history, exchange.wire, exchange
        self.draft, self.result = exchange.reader.drafts[position], exchange.answers[position]
        self.fields = self.wire.call_fields(self.draft.sent)
        self.asked, self.answered = exchange.said[self.draft.message][1], history[self.result.index]

    def set(self, name, value):
        theirs = getattr(self.wire.result_fields(self.result.part), name)
        for holder, key in filter(None, (getattr(self.fields, name), theirs)):
            holder[key] = value

    def double(self, message, node):
        holders = [self.history, *(v for v in message.values() if isinstance(v, list))]
        for holder in holders:
            for at in [n for n, part in enumerate(holder) if part is node]:
                holder.insert(at, copy.deepcopy(node))

    def drop(self, message, node):
        remove(message, node)
        self.history[:] = [one for one in self.history if one and self.wire.parts(one)]


def missing_result(site):
    site.drop(site.answered, site.result.part)


def orphan_result(site):
    stranger = copy.deepcopy(site.result.part)
    for holder, key in filter(None, site.wire.result_fields(stranger)):
        holder[key] = "stranger"
    site.history += site.wire.result_messages([stranger])


def duplicate_result(site):
    site.double(site.answered, site.result.part)


def misplaced_result(site):
    site.history.insert(site.exchange.last_index + 1, user_says(site.wire.name, "Hurry."))


def repeated_call(site):
    site.double(site.asked, site.draft.sent)


def duplicate_call_id(site):
    repeated_call(site)
    duplicate_result(site)
    site.set("name", "other")


def illegal_name(site):
    site.set("name", "look up<|x|>")


def bad_arguments(site):
    holder, key = site.fields.arguments
    holder[key] = '{"n": 1}{"n": 2}'


def illegal_call_id(site):
    site.set("id", f"{site.draft.id} #" * 9)


def empty_error_result(site):
    if site.wire.name == "bedrock":
        site.result.part["toolResult"] |= {"status": "error", "content": []}
    else:
        site.result.part |= {"is_error": True, "content": ""}


def empty_text(site):
    site.asked["content"].insert(0, site.asked["content"][0] | {"text": ""})


def empty_tool_calls(site):
    site.history.append({"role": "assistant", "content": "Well.", "tool_calls": []})


def empty_message(site):
    site.history.append({"role": "assistant", site.wire.parts_field or "content": None})


def orphan_thinking(site):
    site.asked["content"].append({"type": "thinking", "thinking": "Hm.", "signature": "s"})


def orphan_reasoning(site):
    site.history.append({"type": "reasoning", "id": "rs_0123456789", "summary": []})


def orphan_server_result(site):
    site.asked["content"].insert(0, {"type": "web_search_tool_result", "tool_use_id": "srvtoolu_1"})


def result_not_an_object(site):
    site.result.part["toolResult"]["content"] = [{"json": [1, 2]}]


EVERYWHERE = [missing_result, orphan_result, duplicate_result, repeated_call, duplicate_call_id]
EVERYWHERE += [illegal_name, bad_arguments]
IN_BLOCKS = [misplaced_result, illegal_call_id, empty_error_result, empty_text, empty_message]
DAMAGES = {
    "anthropic": [*EVERYWHERE, *IN_BLOCKS, orphan_thinking, orphan_server_result],
    "openai-chat": [*EVERYWHERE, misplaced_result, empty_tool_calls, empty_message],
    "openai-responses": [*EVERYWHERE, illegal_call_id, orphan_reasoning],
    "gemini": [*EVERYWHERE, misplaced_result, empty_message],
    "bedrock": [*EVERYWHERE, *IN_BLOCKS, result_not_an_object],
}


def sites_in(history, wire):
    exchanges = exchanges_in(history, wire)
    return [
        Site(history, exchange, position)
        for exchange in exchanges
        if len(exchange.calls) == len(exchange.reader.drafts)
        for position in exchange.answers
    ]


def assert_is_mended(history, wire):
    before = copy.deepcopy(history)
    mended = normalize(history, wire)
    assert history == before
    assert causes_in(mended, wire) == []
    assert normalize(mended, wire) == mended
    return json.dumps(mended)


@pytest.mark.parametrize(
    ("wire", "damage"), [(wire, damage) for wire, known in DAMAGES.items() for damage in known]
)
def test_a_damage_is_named_and_mended_wherever_it_is(wire, damage):
    for at in range(5):
        history = valid_history(wire, [3, 0, 2])
        site = sites_in(history, wire)[at]
        damage(site)
        assert set(causes_in(history)) == {damage.__name__}
        mended = assert_is_mended(history, wire)
        lost = damage in (missing_result, empty_error_result, result_not_an_object)
        assert mended.count("found ") >= 4 - lost


@given(st.sampled_from(list(FORMATS)), st.lists(st.integers(0, 3), max_size=3), st.data())
def test_a_valid_history_is_kept_and_any_mix_of_damages_is_named_and_mended(wire, counts, data):
    history = valid_history(wire, counts)
    assert (causes_in(history), normalize(history)) == ([], history)
    for damage in data.draw(st.lists(st.sampled_from(DAMAGES[wire]), max_size=4, unique=True)):
        if sites := sites_in(history, wire):
            was_valid = not causes_in(history, wire)
            damage(sites[data.draw(st.integers(0, len(sites) - 1))])
            assert not was_valid or damage.__name__ in causes_in(history, wire)
    assert_is_mended(history, wire)


def chat_exchange(call_id="call_Rt5Yu8Io2Pa4Sd7Fg1Hj3KlZ"):
    turn = EXECUTOR.run_sync(reply([("look", {"n": 1}, call_id)], "openai-chat"))
    return [user_says("openai-chat", "Go."), *turn.messages]


def split_results():
    question, asked, answered = valid_history("anthropic", [2])
    return [question, asked, *(answered | {"content": [block]} for block in answered["content"])]


def without_reasoning():
    question, _, call, output = valid_history("openai-responses", [1])
    return [question, call | {"id": "fc_0a1b2c3d4e5f"}, output]


@pytest.mark.parametrize(
    ("body", "fault"),
    [
        (
            {"anthropic_version": "bedrock-2023-05-31", "messages": split_results()},
            ("split_results", "Amazon Bedrock", 3),
        ),
        ({"model": "gpt-5", "input": without_reasoning()}, ("missing_reasoning", "OpenAI", 1)),
        (
            {"model": "gemini-3-pro-preview", "messages": chat_exchange()},
            ("missing_signature", "Gemini 3", 1),
        ),
        (
            {"model": "gemini-3-flash", "contents": valid_history("gemini", [2])},
            ("missing_signature", "Gemini 3", 1),
        ),
        (
            {"model": "mistral-large-latest", "messages": chat_exchange()},
            ("illegal_call_id", "Mistral", 1),
        ),
    ],
)
def test_what_one_vendor_refuses_is_a_fault_only_in_a_request_to_it(body, fault):
    field = messages_field(body)
    (found,) = faults_in(body)
    assert (found.cause, found.vendor, found.message_index) == fault
    assert f"{found.vendor} refuses" in found.detail
    assert causes_in(body | {field: normalize(body)}) == []
    assert causes_in({"model": "another", field: body[field]}) == []


def test_gemini_checks_only_the_signatures_since_the_user_last_spoke():
    history = valid_history("gemini", [1, 0])
    assert causes_in({"model": "gemini-3-pro", "contents": history}) == []


def test_an_id_that_recurs_in_a_later_message_is_no_fault():
    history = chat_exchange("call_0") * 2
    assert (causes_in(history), normalize(history)) == ([], history)


def test_a_call_that_is_still_running_keeps_both_its_results():
    history = valid_history("anthropic", [1, 1])
    started = history[2]["content"][0]
    history[4]["content"].append(started | {"content": "card declined", "status": "failed"})
    started["status"] = "running"
    assert exchanges_in(history[:3])[0].running == [0]
    ended = exchanges_in(history)[0]
    assert (ended.running, ended.answers[0].failed) == ([], True)
    assert (causes_in(history), normalize(history)) == ([], history)


def test_an_async_call_is_not_answered_and_its_late_result_stays():
    question, _, call, output = valid_history("openai-responses", [1])
    history = [question, call | {"async": True}, question]
    assert exchanges_in(history)[0].running == [0]
    assert normalize(history) == history
    assert normalize([*history, output]) == [*history, output]


def test_a_result_is_no_orphan_to_drop_where_the_vendor_keeps_its_call():
    *_, output = valid_history("openai-responses", [1])
    assert normalize({"previous_response_id": "resp_1", "input": [output]}) == [output]


@pytest.mark.parametrize(
    ("error", "found"),
    [
        ("messages.3.content.1: `tool_use` ids must be unique", ["message:3"]),
        ("Invalid 'messages[12].tool_calls': empty array.", ["message:12"]),
        (
            "Item 'fc_0a1b2c3d4e5f' of type 'function_call' (input[1])",
            ["fc_0a1b2c3d4e5f", "message:1"],
        ),
        ("overloaded", []),
    ],
)
def test_an_error_names_positions_and_items(error, found):
    assert references_in(error) == found


def repaired(tmp_path, capsys, content, *options):
    path = tmp_path / "history.json"
    path.write_bytes(content.encode("utf-8-sig"))
    code = main(["repair", str(path), *options])
    return code, *capsys.readouterr()


def test_repair_prints_a_request_as_a_request_and_says_what_it_mended(tmp_path, capsys):
    body = {"model": "mistral-small", "messages": chat_exchange()[:2], "temperature": 0}
    code, out, err = repaired(tmp_path, capsys, json.dumps(body, indent=2).replace("\n", "\r\n"))
    assert (code, json.loads(out)) == (0, body | {"messages": normalize(body)})
    assert "Message 2 (index 1) has the illegal call ID" in err
    assert "has no result" in err


def test_repair_keeps_one_message_on_each_line(tmp_path, capsys):
    history = chat_exchange()
    code, out, err = repaired(tmp_path, capsys, "\n".join(map(json.dumps, history)))
    assert (code, [*map(json.loads, out.splitlines())]) == (0, history)
    assert err == "No fault was found.\n"


def test_repair_fails_for_a_fault_outside_the_messages(tmp_path, capsys):
    body = {"modelId": "amazon.nova-lite-v1:0", "messages": valid_history("bedrock", [1])}
    code, _, err = repaired(tmp_path, capsys, json.dumps(body))
    assert (code, err.startswith("Not mended"), "toolConfig" in err) == (1, True, True)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ('{"role": "user", "content": "Go."}\n{"role": ', "line 2"),
        ('{"type": "user", "message": {}}', "no list of messages"),
        ("", "no list of messages"),
    ],
)
def test_repair_prints_nothing_for_what_it_cannot_read_whole(content, cause, tmp_path, capsys):
    code, out, err = repaired(tmp_path, capsys, content)
    assert (bool(code), out, cause in " ".join(err.split())) == (True, "", True)
