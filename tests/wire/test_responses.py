"""Responses in each vendor's shape, and the ways in which real servers bend them."""

import json
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from support.turns import fates
from turnscope.tracer import Executor, Image, NotAResponseError, normalize, tool
from turnscope.tracer.scripted import reply, stream
from turnscope.wire import FORMATS

CUT = "skipped truncated"
BROKEN = "skipped model_error"
INVALID = "error invalid_arguments"

every_format = pytest.mark.parametrize("wire", FORMATS)
whole_or_streamed = pytest.mark.parametrize("deliver", [dict, lambda whole: list(stream(whole))])


def run(response, *names, output="done", **options):
    async def handler(**arguments):
        return output

    tools = [tool(handler, name=name) for name in names or "ab"]
    return Executor(tools, store=None, **options).run_sync(response)


def seen(turn):
    return [(call.id, call.name, call.arguments) for call in turn.calls]


def ids_in(messages):
    """Every call ID in the messages, whether on a call or on a result."""
    dumped = re.sub(r'"id": "item_\w+"', "", json.dumps(messages))
    return re.findall(r'"(?:id|toolUseId|\w+_id)": "([^"]*)"', dumped)


def delta(arguments, name=None, call_id=None, index=None):
    function = {"arguments": arguments} | ({"name": name} if name else {})
    place = {} if index is None else {"index": index}
    return {"function": function, "id": call_id, **place}


def chunks(*deltas, finish="tool_calls"):
    choices = [{"index": 0, "delta": {"tool_calls": [one]}} for one in deltas]
    choices.append({"index": 0, "delta": {}, "finish_reason": finish})
    return [{"id": "chatcmpl-1", "choices": [choice]} for choice in choices]


A, B = ("1", "a", {"x": 1}), ("2", "b", {"y": 2})


@pytest.mark.parametrize(
    "deltas",
    [
        pytest.param([('{"x":1}', "a", "1", 0), ('{"y":2}', "b", "2", 0)], id="both at index 0"),
        pytest.param([('{"x"', "a", "1"), (":1}",), ('{"y":2}', "b", "2")], id="no index"),
        pytest.param(
            [('{"x"', "a", "1", 0), ('{"y":2}', "b", "2", 1), (":1}", None, None, 0)],
            id="interleaved by index",
        ),
        pytest.param(
            [('{"x"', "a", "1"), ('{"y":2}', "b", "2"), (":1}", None, "1")], id="interleaved by ID"
        ),
        pytest.param(
            [
                ('{"x"', "a", "1", 0),
                (":1}", "a", "1", 0),
                ("", "a", "1", 0),
                ('{"y":2}', "b", "2", 1),
            ],
            id="ID and name repeated",
        ),
        pytest.param(
            [('{"x":1}', "a", "1", 0), ('{"x": 1}', "a", "1", 0), ('{"y":2}', "b", "2", 1)],
            id="a call sent twice",
        ),
    ],
)
def test_chat_deltas_find_their_call(deltas):
    turn = run(chunks(*(delta(*one) for one in deltas)))
    assert (seen(turn), fates(turn)) == ([A, B], ["ok", "ok"])
    assert ids_in(turn.messages) == ["1", "2", "1", "2"]


def test_chat_calls_with_neither_index_nor_id_stay_apart():
    turn = run(chunks(delta("{}", "a", ""), delta("", "a", ""), delta("{}"), finish="stop"))
    assert fates(turn) == ["ok", "ok"]


@every_format
@whole_or_streamed
def test_unusable_ids_are_replaced_alike_in_calls_and_results(wire, deliver):
    given_ids = ["same", "same", "", "", "null"]
    script = [("a", {"n": min(n, 2)}, call_id) for n, call_id in enumerate(given_ids)]
    whole = reply(script, wire, response_id="r")
    turn = run(deliver(whole))
    ids = [call.id for call in turn.calls]
    assert (fates(turn), len(set(ids)), ids[0]) == (["ok"] * 5, 5, "same")
    # Gemini pairs by order, so a call that came with no ID goes back with none.
    sent = [new for new, old in zip(ids, script, strict=True) if old[2] or wire != "gemini"]
    assert ids_in(turn.messages) == sent + sent
    replaced = [old if old or wire != "gemini" else None for old in given_ids[1:]]
    assert [call.arrival.original_id for call in turn.record.calls] == [None, *replaced]
    assert ids == [call.id for call in run(deliver(whole)).calls]


@every_format
@whole_or_streamed
def test_a_repeated_call_runs_once_but_three_calls_to_one_tool_run_thrice(wire, deliver):
    script = [("a", {}, "1"), ("a", {}, "1"), ("a", {}, "2"), ("a", {}, "3")]
    assert ids_in(run(deliver(reply(script, wire))).messages) == ["1", "2", "3"] * 2


@every_format
@whole_or_streamed
def test_no_calls_means_no_result_message(wire, deliver):
    turn = run(deliver(reply([], wire, text="Hello")))
    assert (turn.results, turn.error, len(turn.messages)) == ([], None, 1)
    assert "Hello" in json.dumps(turn.messages)


json_values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.text('{}"\\ é\n😀a'),
    lambda inner: (
        st.lists(inner, max_size=3) | st.dictionaries(st.text('{}"\\k'), inner, max_size=3)
    ),
    max_leaves=6,
)
scripts = st.lists(
    st.tuples(st.sampled_from("ab"), st.dictionaries(st.text("{k"), json_values)), max_size=4
)


@given(scripts, st.sampled_from(list(FORMATS)), st.integers(1, 9))
def test_a_stream_gives_what_the_whole_response_gives(script, wire, fragment):
    whole = reply(script, wire, text="Working on it")
    turn = run(list(stream(whole, fragment=fragment)))
    assert [(call.name, call.arguments) for call in turn.calls] == script
    assert turn.messages == run(whole).messages


@given(scripts, st.sampled_from(list(FORMATS)), st.data())
def test_a_stream_cut_anywhere_runs_no_cut_call_and_leaves_a_valid_history(script, wire, data):
    events = list(stream(reply(script, wire, text="Working"), fragment=5))
    turn = run(events[: data.draw(st.integers(0, len(events) - 1))])
    if wire != "openai-chat" or turn.error:
        assert turn.error
        assert set(fates(turn)) <= {CUT, BROKEN}
    for call, (_, arguments) in zip(turn.calls, script, strict=False):
        assert call.reason == "truncated" or call.arguments == arguments
    assert normalize(turn.messages, wire) == turn.messages


def cut_by_token_limit(wire):
    whole = reply([("a", {"x": 1}, "1"), ("b", '{"y": 2', "2")], wire)
    if wire == "anthropic":
        return whole | {"stop_reason": "max_tokens"}
    if wire == "openai-chat":
        return whole | {"choices": [whole["choices"][0] | {"finish_reason": "length"}]}
    if wire == "bedrock":
        return whole | {"stopReason": "max_tokens"}
    if wire == "gemini":
        return whole | {"candidates": [whole["candidates"][0] | {"finishReason": "MAX_TOKENS"}]}
    return whole | {"status": "incomplete", "incomplete_details": {"reason": "max_output_tokens"}}


@every_format
@whole_or_streamed
def test_a_token_limit_runs_neither_write(wire, deliver):
    turn = run(deliver(cut_by_token_limit(wire)))
    assert fates(turn) == [BROKEN, CUT]
    assert ids_in(turn.messages) == ["1", "2"] * 2
    assert '\\"y\\": 2' not in json.dumps(turn.messages)


@pytest.mark.parametrize(
    ("stop_reason", "last"),
    [("max_tokens", CUT), (None, CUT), ("refusal", BROKEN), ("pause_turn", BROKEN)],
)
def test_anthropic_input_that_only_looks_whole_does_not_run(stop_reason, last):
    whole = reply([("a", {}), ("b", {"amount": 12})]) | {"stop_reason": stop_reason}
    assert fates(run(whole)) == [BROKEN, last]


@pytest.mark.parametrize("wire", ["openai-chat", "openai-responses"])
@whole_or_streamed
@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (["", "null"], ["ok", "ok"]),
        (["{}", '{"x": "cu'], [BROKEN, CUT]),
        (['{"x": "cu', "{}"], [INVALID, "ok"]),
        (["{'x': 1}", "[1]"], [INVALID, INVALID]),
        (['{"x": NaN}', '{"x": 1,}'], [INVALID, INVALID]),
    ],
)
def test_arguments_are_parsed_strictly(wire, deliver, arguments, expected):
    turn = run(deliver(reply([("a", raw) for raw in arguments], wire)), policy="gather")
    assert fates(turn) == expected


@pytest.mark.parametrize(
    ("make", "limit"),
    [
        (lambda size: '{"x":"' + "é" * 4 + "a" * (size - 16) + '"}', 16 * 2**20),
        (lambda depth: '{"x":' * depth + "1" + "}" * depth, 200),
    ],
)
def test_limits_on_arguments(make, limit):
    turn = run(reply([("a", make(limit)), ("a", make(limit + 1))], "openai-chat"))
    assert fates(turn) == ["ok", INVALID]


@pytest.mark.parametrize(("arguments", "expected"), [("{}", "ok"), ("", CUT)])
def test_a_chat_stream_may_end_with_no_finish_reason_only_after_whole_calls(arguments, expected):
    assert fates(run(chunks(delta(arguments, "a", "1", 0), finish=None))) == [expected]


def test_arguments_that_go_on_after_they_were_whole_break_the_response():
    turn = run(chunks(delta("{}", "a", "1", 0), delta('{"x":1}', index=0)))
    assert (fates(turn), "went on" in turn.error) == ([BROKEN], True)


def test_a_delta_that_is_no_text_is_bad_arguments_and_no_hang():
    events = list(stream(reply([("a", {})])))
    events[2]["delta"]["partial_json"] = 7
    assert fates(run(events)) == [INVALID]


def test_a_surrogate_pair_split_between_deltas_is_joined():
    turn = run(chunks(delta('{"x":"\ud83d', "a", "1", 0), delta('\ude00"}', index=0)))
    assert turn.calls[0].arguments == {"x": "😀"}


def test_only_the_first_chat_choice_runs():
    whole = reply([("a", {})], "openai-chat")
    other = reply([("b", {})], "openai-chat")["choices"][0] | {"index": 1}
    assert [call.name for call in run(whole | {"choices": [other, *whole["choices"]]}).calls] == [
        "a"
    ]


def test_anthropic_keeps_thinking_unknown_fields_and_provider_run_tools():
    whole = reply([("a", {"x": 1}, "1")])
    whole["content"][0]["novel"] = {"kept": True}
    whole["content"][:0] = [
        {"type": "thinking", "thinking": "Hm.", "signature": "c2ln"},
        {"type": "server_tool_use", "id": "srvtoolu_1", "name": "a", "input": {"q": "x"}},
        {"type": "web_search_tool_result", "tool_use_id": "srvtoolu_1", "content": []},
    ]
    turn = run(whole)
    assert seen(turn) == [A]
    assert turn.messages[0] == {"role": "assistant", "content": whole["content"]}


def test_a_streamed_thinking_block_is_assembled_with_its_signature():
    start, *rest = stream(reply([("a", {})]))
    opening = {"type": "thinking", "thinking": "", "signature": ""}
    thinking = [
        {"type": "content_block_start", "content_block": opening},
        {"type": "content_block_delta", "delta": {"type": "thinking_delta", "thinking": "H"}},
        {"type": "content_block_delta", "delta": {"type": "thinking_delta", "thinking": "m"}},
        {"type": "content_block_delta", "delta": {"type": "signature_delta", "signature": "s"}},
        {"type": "content_block_stop"},
    ]
    turn = run([start, *(event | {"index": 9} for event in thinking), *rest])
    assert turn.messages[0]["content"][0] == opening | {"thinking": "Hm", "signature": "s"}


def test_a_toolset_call_goes_only_to_the_tool_with_both_names():
    whole = reply([("a", {}, "1")])
    whole["content"][0]["toolset_name"] = "crm"
    assert fates(run(whole, "a")) == ["error unknown_tool"]
    (result,) = run(whole, "crm.a").results[0]["content"]
    assert (result["content"], result["toolset_name"]) == ("done", "crm")


def test_chat_custom_and_legacy_calls_are_answered_in_kind():
    custom = {"id": "1", "type": "custom", "custom": {"name": "a", "input": "SELECT {1}"}}
    turn = run({"choices": [{"message": {"tool_calls": [custom]}}]})
    assert (seen(turn), turn.messages[0]["tool_calls"]) == (
        [("1", "a", {"input": "SELECT {1}"})],
        [custom],
    )

    legacy = {
        "role": "assistant",
        "content": None,
        "function_call": {"name": "a", "arguments": "{}"},
    }
    turn = run({"choices": [{"message": legacy}]})
    assert turn.messages == [legacy, {"role": "function", "name": "a", "content": "done"}]


@whole_or_streamed
def test_responses_answers_client_calls_in_their_own_types_and_leaves_hosted_ones(deliver):
    caller = {"type": "program", "caller_id": "p"}
    items = [
        {"type": "web_search_call", "status": "completed"},
        {"type": "clock_call", "call_id": "hosted"},
        {"type": "shell_call", "call_id": "far", "environment": {"type": "container_reference"}},
        {"type": "function_call", "call_id": "1", "name": "a", "arguments": "{}", "caller": caller},
        {"type": "custom_tool_call", "call_id": "2", "name": "a", "input": "free text"},
        {"type": "local_shell_call", "call_id": "3", "action": {"command": ["ls"]}},
        {"type": "shell_call", "call_id": "4", "action": {"commands": ["ls"]}},
        {"type": "apply_patch_call", "call_id": "5", "operation": {"path": "x"}},
        {"type": "mcp_approval_request", "id": "6", "name": "rm", "arguments": "{}"},
    ]
    items = [{"id": "item", "status": "in_progress"} | item for item in items]
    whole = reply([], "openai-responses") | {"output": items}
    turn = run(deliver(whole), "a", "local_shell_call", "shell_call")
    assert turn.messages[: len(items)] == items
    exited = {"stdout": "done", "stderr": "", "outcome": {"type": "exit", "exit_code": 0}}
    assert turn.results[:4] == [
        {"type": "function_call_output", "call_id": "1", "output": "done", "caller": caller},
        {"type": "custom_tool_call_output", "call_id": "2", "output": "done"},
        {"type": "local_shell_call_output", "call_id": "3", "output": "done"},
        {"type": "shell_call_output", "call_id": "4", "output": [exited]},
    ]
    patch, approval = turn.results[4:]
    assert (patch["type"], patch["status"]) == ("apply_patch_call_output", "failed")
    assert (approval["approval_request_id"], approval["approve"]) == ("6", False)


def test_an_image_reaches_each_vendor_as_well_as_it_can():
    def result(wire):
        return run(reply([("a", {})], wire), output=["Seat map", Image(b"png")]).results[0]

    source = {"type": "base64", "media_type": "image/png", "data": "cG5n"}
    assert result("anthropic")["content"][0]["content"] == [
        {"type": "text", "text": "Seat map"},
        {"type": "image", "source": source},
    ]
    assert result("openai-responses")["output"] == [
        {"type": "input_text", "text": "Seat map"},
        {"type": "input_image", "image_url": "data:image/png;base64,cG5n"},
    ]
    assert result("openai-chat")["content"].startswith("Seat map\n[an image")


@pytest.mark.parametrize(
    "junk",
    [
        None,
        42,
        "text",
        b"data: {}",
        {"hello": 1},
        {"choices": [1]},
        {"type": "error", "error": {"message": "overloaded"}},
        ["data: {}"],
        [{"role": "user", "content": "a history"}],
    ],
)
def test_what_is_no_response_is_refused_by_name(junk):
    with pytest.raises(NotAResponseError, match="anthropic, openai-chat, openai-responses"):
        run(junk)


@pytest.mark.parametrize(
    ("event", "says"),
    [
        ({"type": "error", "error": {"type": "overloaded_error"}}, "overloaded_error"),
        ({"type": "content_block_delta", "index": 7}, "malformed event"),
        ("junk", "malformed event"),
    ],
)
def test_a_bad_event_breaks_the_response(event, says):
    *events, last = stream(reply([("a", {"x": 1})]))
    turn = run([*events, event, last])
    assert (fates(turn), says in turn.error) == ([BROKEN], True)
