import pytest

from support.importing import (
    FIXTURES,
    as_lines,
    asks,
    findings_of,
    outcomes_of,
    result,
    run_import,
    user,
)
from turnscope.integrations.importers.sources import histories
from turnscope.storage import Store

RANDOM_ID = "toolu_01Fq7Zk2Lw9XbT4nVc8RdE3h"


def chat_call(call_id, name="search", arguments="{}"):
    return {"id": call_id, "type": "function", "function": {"name": name, "arguments": arguments}}


def chat_asks(*calls):
    return {"role": "assistant", "content": None, "tool_calls": list(calls)}


def tool_message(call_id, content="done"):
    return {"role": "tool", "tool_call_id": call_id, "content": content}


@pytest.mark.parametrize(
    ("name", "wire"),
    [("anthropic", "anthropic"), ("chat", "openai-chat"), ("responses", "openai-responses")],
)
def test_a_history_gives_its_calls_and_nothing_that_it_lacks(name, wire, tmp_path):
    _, [turn] = run_import(tmp_path, FIXTURES / f"{name}.json")
    assert (turn.response.format, turn.opened.origin) == (wire, "imported")
    assert [(call.name, call.output or call.error) for call in turn.calls] == [
        ("charge_card", "card declined"),
        ("send_email", "sent"),
    ]
    assert turn.policy is turn.response_id is turn.opened.started_at is turn.duration is None
    assert {(c.tags.mode, c.started_at, c.group) for c in turn.calls} == {(None, None, None)}
    assert findings_of(turn) == {}


def test_calls_without_results_are_lost_and_named(tmp_path):
    _, turns = run_import(tmp_path, [user("go"), asks("toolu_a", "toolu_b"), user("well?")])
    assert outcomes_of(turns) == [["lost", "lost"], []]
    message = findings_of(turns[0])["missing_result"]
    assert "toolu_a" in message
    assert "toolu_b" in message


def test_a_result_whose_call_was_summarised_away_is_an_orphan(tmp_path):
    history = [user("Summary: we booked"), user(result("toolu_gone")), asks("a"), user(result("a"))]
    _, [orphaned, healthy] = run_import(tmp_path, history)
    assert "toolu_gone" in findings_of(orphaned)["orphan_result"]
    assert findings_of(healthy) == {}
    for pasted in ("toolu_gone", "unexpected `tool_use_id` found in blocks: toolu_gone. Each"):
        assert Store(tmp_path).resolve(pasted).id == orphaned.id


@pytest.mark.parametrize(
    ("replies", "named"),
    [
        ([user("note", result("a"), result("b"))], "a text block (block 1 of message 3)"),
        ([user(result("a"), "note", result("b"))], "a text block (block 2 of message 3)"),
        ([user("note"), user(result("a"), result("b"))], "a user message (message 3)"),
        ([user(result("a")), asks("c"), user(result("c"), result("b"))], "a later assistant"),
    ],
)
def test_a_misplaced_result_names_what_is_in_its_way(replies, named, tmp_path):
    _, [turn, *_] = run_import(tmp_path, [user("go"), asks("a", "b"), *replies])
    assert named in findings_of(turn)["misplaced_result"]
    assert outcomes_of([turn]) == [["ok", "ok"]]


def test_what_anthropic_accepts_is_not_misplaced(tmp_path):
    history = [user("go"), asks("a"), asks("b"), user(result("a")), user(result("b"), "thanks")]
    _, turns = run_import(tmp_path, history)
    assert [findings_of(turn) for turn in turns] == [{}, {}, {}]


def test_results_in_completion_order_are_paired_by_id(tmp_path):
    _, [turn] = run_import(tmp_path, [asks("a", "b"), user(result("b", "B"), result("a", "A"))])
    assert [call.output for call in turn.calls] == ["A", "B"]
    assert list(findings_of(turn)) == ["result_order"]


def test_a_second_result_is_a_duplicate_and_the_first_stands(tmp_path):
    history = [chat_asks(chat_call("a")), tool_message("a", "first"), tool_message("a", "second")]
    _, [turn] = run_import(tmp_path, history)
    assert turn.calls[0].output == "first"
    assert list(findings_of(turn)) == ["duplicate_result"]


def test_an_api_error_finds_the_turn_that_made_the_call(tmp_path):
    _, [_, turn, _] = run_import(
        tmp_path, [asks("a"), user(result("a")), asks(RANDOM_ID), user("hm")]
    )
    error = f"messages.3: `tool_use` ids were found without `tool_result` blocks: {RANDOM_ID}. Each"
    assert Store(tmp_path).resolve(error).id == turn.id


def test_calls_with_empty_ids_take_their_results_in_order(tmp_path):
    calls = chat_asks(chat_call("", "one"), chat_call("", "two"))
    _, [turn] = run_import(tmp_path, [calls, tool_message("", "1"), tool_message("", "2")])
    assert [(call.name, call.output) for call in turn.calls] == [("one", "1"), ("two", "2")]
    assert list(findings_of(turn)) == ["bad_call_id"]


def test_a_legacy_call_is_paired_by_name_and_gets_no_id(tmp_path):
    asked = {"role": "assistant", "function_call": {"name": "search", "arguments": "{}"}}
    _, [turn] = run_import(
        tmp_path, [asked, {"role": "function", "name": "search", "content": "x"}]
    )
    assert [(call.id, call.output) for call in turn.calls] == [("", "x")]


def test_a_saved_response_and_the_next_request_make_one_turn(tmp_path):
    asked = chat_asks(chat_call(RANDOM_ID, arguments='{"q": 1}'))
    choice = {"message": asked, "finish_reason": "tool_calls"}
    _, turns = run_import(tmp_path, {"id": "chatcmpl-1", "model": "m", "choices": [choice]})
    assert outcomes_of(turns) == [["lost"]]
    respelled = chat_asks(chat_call(RANDOM_ID, arguments='{"q":1}'))
    _, [turn] = run_import(tmp_path, {"messages": [user("go"), respelled, tool_message(RANDOM_ID)]})
    assert (turn.response_id, turn.calls[0].outcome) == ("chatcmpl-1", "ok")


def test_a_log_of_requests_and_responses_gives_each_turn_once(tmp_path):
    history, log = [user("go")], []
    for n in range(3):
        response = asks(f"{RANDOM_ID}{n}") | {"id": f"msg_{n}", "model": "m"}
        log += [{"messages": history}, response]
        history = [*history, asks(f"{RANDOM_ID}{n}"), user(result(f"{RANDOM_ID}{n}"))]
    _, turns = run_import(tmp_path, as_lines([*log, {"messages": history}]))
    assert outcomes_of(turns) == [["ok"]] * 3
    assert [turn.response_id for turn in turns] == ["msg_0", "msg_1", "msg_2"]


@pytest.mark.parametrize("call_id", [RANDOM_ID, "functions_chargeCustomerCreditCard_0"])
def test_the_very_same_call_made_twice_is_a_repeated_write(call_id, tmp_path):
    history = [asks(call_id), user(result(call_id))] * 2
    run_import(tmp_path, history, modes={"charge_card": "write"})
    assert [turn.findings for turn in Store(tmp_path).turns()] == [("repeated_write",), ()]


def test_a_request_that_continues_a_response_answers_its_calls(tmp_path):
    call = {"type": "function_call", "call_id": "a", "name": "search", "arguments": "{}"}
    output = {"type": "function_call_output", "call_id": "a", "output": "found"}
    response = {"id": "resp_1", "model": "m", "status": "completed", "output": [call]}
    log = as_lines([response, {"previous_response_id": "resp_1", "input": [output]}])
    _, [turn] = run_import(tmp_path, log)
    assert (turn.response_id, turn.calls[0].output) == ("resp_1", "found")


@pytest.mark.parametrize("prefix", ["call_", RANDOM_ID])
@pytest.mark.slow
def test_a_growing_history_adds_its_new_part_and_completes_its_last_turn(prefix, tmp_path):
    a, b = f"{prefix}0", f"{prefix}1"
    history = [user("go"), asks(a, b), user(result(a)), user(result(b)), asks(f"{prefix}2", n=2)]
    counts = []
    for length in (2, 3, 4, 5, 5, 2):
        report, turns = run_import(tmp_path, history[:length])
        counts.append((report.added, report.updated))
    assert counts == [(1, 0), (0, 1), (0, 1), (1, 0), (0, 0), (0, 0)]
    assert outcomes_of(turns) == [["ok", "ok"], ["lost"]]
    assert len({turn.opened.conversation for turn in turns}) == 1


def test_a_moving_cache_marker_does_not_make_a_new_conversation(tmp_path):
    marked = {"type": "text", "text": "go", "cache_control": {"type": "ephemeral"}}
    rest = [asks("a"), user(result("a"))]
    _, turns = run_import(
        tmp_path, [user(marked), *rest], [{"role": "user", "content": "go"}, *rest]
    )
    assert len(turns) == 1


@pytest.mark.parametrize("at_once", [True, False])
def test_conversations_that_look_alike_stay_apart(at_once, tmp_path):
    lookalikes = [
        [user("go"), asks("call_0"), user("never mind")],
        [user("go"), asks("call_0"), user(result("call_0", "receipt 1"))],
        [user("go"), asks("call_0"), user(result("call_0", "receipt 2"))],
        [user("go"), asks("call_0"), user(result("call_0", "receipt 1", is_error=True))],
        [user("go on"), asks("call_0"), user(result("call_0", "receipt 1"))],
        [user("go"), asks(RANDOM_ID, cents=1), user(result(RANDOM_ID))],
        [user("go"), asks(RANDOM_ID, cents=2), user(result(RANDOM_ID))],
    ]
    for some in [lookalikes] if at_once else [lookalikes[::2], lookalikes[1::2]]:
        run_import(tmp_path, *some, modes={"charge_card": "write"})
    report, turns = run_import(tmp_path, *lookalikes[::-1])
    assert (len(turns), report.unchanged) == (len(lookalikes) + 1,) * 2  # and "never mind"
    assert len({turn.opened.conversation for turn in turns}) == len(lookalikes)


def test_secrets_are_redacted_and_cannot_be_guessed_from_a_turn_id(tmp_path):
    history = [user("log in"), asks("a", password="hunter22"), user(result("a", "as hunter22"))]
    _, [turn] = run_import(tmp_path / "one", history)
    _, [elsewhere] = run_import(tmp_path / "other", history)
    assert "hunter22" not in repr(turn.events)
    assert turn.id != elsewhere.id
    assert run_import(tmp_path / "one", history)[0].unchanged == 1


CHAT_CALL = {"id": "call_0", "type": "function", "function": {"name": "pay", "arguments": "{}"}}
CHAT_SAID = {"role": "assistant", "content": "Paying.", "tool_calls": [CHAT_CALL]}
ITEMS_SAID = [
    {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "On it"}]},
    {"type": "function_call", "call_id": "call_0", "name": "pay", "arguments": "{}"},
]


@pytest.mark.parametrize(
    ("response", "added"),
    [
        (asks("call_0"), [asks("call_0"), user(result("call_0"))]),
        (
            {"choices": [{"message": CHAT_SAID}]},
            [CHAT_SAID, {"role": "tool", "tool_call_id": "call_0", "content": "done"}],
        ),
        (
            {"output": ITEMS_SAID},
            [*ITEMS_SAID, {"type": "function_call_output", "call_id": "call_0", "output": "done"}],
        ),
    ],
)
@pytest.mark.slow
def test_a_log_of_requests_and_responses_pairs_ids_that_recur(response, added, tmp_path):
    log = []
    for number in range(3):
        log.append({"model": "m", "messages": [user("book"), *added * number]})
        log.append(response | {"id": f"response_{number}", "model": "m"})
    for length in (2, 5):
        _, turns = run_import(tmp_path, as_lines(log[:length]))
    assert outcomes_of(turns) == [["ok"], ["ok"]]
    assert [turn.response_id for turn in turns] == ["response_0", "response_1"]


@pytest.mark.parametrize(
    ("document", "named"),
    [
        ([{"role": "assistant", "content": [{"type": "toolCall", "name": "pay"}]}], "toolCall"),
        ([user("go"), {"role": "assistant", "content": "", "toolCalls": [{"id": 1}]}], "toolCalls"),
        ([user("go"), {"role": "tool_call", "content": "pay()"}], "tool_call"),
        ({"type": "assistant", "message": {"parts": [{"functionCall": {"a": 1}}]}}, "functionCall"),
        ({"type": "tool_call", "sessionId": "s", "name": "pay"}, "tool_call"),
        ({"steps": [{"tool": "pay", "args": {}}]}, "tool"),
        (
            {"trace_id": 1, "span_id": 1, "start_time": 1, "attributes": {"x.tool_name": "pay"}},
            "x.tool_name",
        ),
    ],
)
def test_calls_in_another_form_are_refused_even_in_a_folder(document, named, tmp_path):
    (folder := tmp_path / "logs").mkdir()
    (folder / "odd.json").write_bytes(as_lines([document]))
    (folder / "fine.json").write_bytes(as_lines([[asks("a")]]))
    for _ in range(2):
        [problem] = run_import(tmp_path / "store", folder)[0].problems
        assert (problem.severity, problem.file) == ("error", str(folder / "odd.json"))
        assert "tool calls in a form that is not read" in problem.message
        assert named in problem.message


def test_a_history_too_long_to_hold_stays_one_conversation(tmp_path, monkeypatch):
    monkeypatch.setattr(histories, "RESPONSES_HELD", 2)
    rounds = ([asks("a", n=n), user(result("a", str(n)))] for n in range(9))
    lines = as_lines([user("go"), *(message for pair in rounds for message in pair)])
    for added in (9, 0):
        report, turns = run_import(tmp_path, lines)
        assert (report.added, len({turn.opened.conversation for turn in turns})) == (added, 1)
    assert [turn.calls[0].output for turn in turns] == [*map(str, range(9))]
