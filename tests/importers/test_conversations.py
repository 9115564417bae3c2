"""Which conversation an imported turn is in, and what is said in it."""

import itertools

import pytest

from support.importing import (
    as_lines,
    asks,
    outcomes_of,
    result,
    run_import,
    said_in,
    user,
    with_calls,
)
from turnscope.model import CallRef
from turnscope.replay import replay
from turnscope.storage import Store
from turnscope.tracer import Executor, tool

A, B, C = (f"toolu_01Fq7Zk2Lw9XbT4nVc8RdE3{letter}" for letter in "abc")


def says(text):
    return {"role": "assistant", "content": text}


def calls(call_id, output="done", **arguments):
    return [asks(call_id, **arguments), user(result(call_id, output))]


def conversations_of(turns):
    found = {}
    for turn in turns:
        found.setdefault(turn.opened.conversation, []).extend(call.id for call in turn.calls)
    return sorted(found.values())


def test_a_conversation_with_no_calls_is_kept_and_grows(tmp_path):
    history = [user("Hello"), says("Hi."), user("Bye"), says("Goodbye.")]
    for length in (1, 3, 4, 2):
        _, turns = run_import(tmp_path, {"system": "Be kind.", "messages": history[:length]})
    assert [text for _, text in said_in(turns)] == ["Be kind.", "Hello", "Hi.", "Bye", "Goodbye."]
    assert (len(turns), len(conversations_of(turns))) == (2, 1)


@pytest.mark.parametrize("at_once", [True, False])
def test_histories_that_share_random_call_ids_stay_apart(at_once, tmp_path):
    histories = [
        [user("I am Pat."), *calls(A)],
        [user("I am Sam."), *calls(A), *calls(B)],
        [user("I am Kim."), *calls(C), *calls(B, cents=5)],
        *({"trial": trial, "log": [user("I am Pat."), *calls(A)]} for trial in (0, 1)),
    ]
    for some in [histories] if at_once else [histories[1::2], histories[::2]]:
        run_import(tmp_path, as_lines(some))
    report, turns = run_import(tmp_path, as_lines(histories[::-1]))
    assert conversations_of(turns) == [[A], [A], [A], [A, B], [C, B]]
    assert (report.added, report.updated) == (0, 0)


def test_a_trimmed_history_continues_its_conversation(tmp_path):
    whole = [user("Book it."), *calls(A), says("Held."), user("Pay."), *calls(B, n=2)]
    trimmed = [user("Summary: a seat is held."), *whole[3:], *calls(C, n=3), says("Paid.")]
    run_import(tmp_path, whole)
    for _ in range(2):
        _, turns = run_import(tmp_path, trimmed)
    assert conversations_of(turns) == [[A, B, C]]
    assert [text for _, text in said_in(turns)] == ["Book it.", "Held.", "Pay.", "Paid."]


def test_interleaved_requests_and_responses_find_their_own_conversations(tmp_path):
    pat, sam = [user("I am Pat.")], [user("I am Sam.")]
    usage = {"model": "m", "usage": {"input_tokens": 9, "output_tokens": 1}}
    log = [
        *({"messages": history} for history in (pat, sam)),
        *(asks(call_id) | usage | {"id": f"msg_{call_id}"} for call_id in (A, B)),
        *({"messages": history} for history in ([*pat, *calls(A)], [*sam, *calls(B)])),
    ]
    _, turns = run_import(tmp_path, as_lines(log))
    assert sorted((t.request[0].text, t.calls[0].id, t.usage.input_tokens) for t in turns) == [
        ("I am Pat.", A, 9),
        ("I am Sam.", B, 9),
    ]


def test_a_records_fields_are_attributes_and_may_name_its_conversation(tmp_path):
    record = {"session_id": "ticket-7", "score": 0.5, "notes": "long " * 99, "source": "mine"}
    _, [turn] = run_import(
        tmp_path, {"runs": [record | {"out": {"chat": [user("go"), *calls("a")]}}]}
    )
    shown = {key: value for key, value in turn.opened.attributes.items() if key[0] != "_"}
    assert shown == {"source": "history", "file": "input", "session_id": "ticket-7", "score": 0.5}
    assert turn.opened.conversation == "ticket-7"


@pytest.mark.parametrize("conversation", ["ticket-4711", None])
def test_a_history_adds_its_messages_to_what_the_executor_recorded(conversation, tmp_path):
    @tool
    def charge_card():
        return "paid"

    history = [user("Hello"), says("Hi."), user("Book it.")]
    with Executor([charge_card], store=tmp_path) as executor:
        for call_id in (A, B):
            response = asks(call_id) | {"stop_reason": "tool_use"}
            history += executor.run_sync(response, conversation=conversation).messages
    history += [says("Booked.")]
    for added in (1, 0):
        report, turns = run_import(tmp_path, history)
        assert (report.added, report.calls) == (added, 2)
    assert conversations_of(turns) == [[A, B]]
    assert conversation in (None, turns[0].opened.conversation)
    assert [text for _, text in said_in(turns)] == ["Hello", "Hi.", "Book it.", "Booked."]
    assert all(replay(turn).divergence is None for turn in with_calls(turns))


def line(kind, message, second, **fields):
    at = f"2027-01-02T09:00:{second:02}Z"
    return {"type": kind, "sessionId": "s", "timestamp": at, "message": message, **fields}


CALLER = [
    line("user", user("Count the files."), 0),
    line("assistant", asks(A, B, name="Agent", prompt="Count.") | {"id": "msg_1"}, 2),
    line("user", user(result(A, "7")), 9, toolUseResult={"agentId": "x"}),
]
SUB_AGENT = [
    line("user", user("Count."), 3, agentId="x"),
    line("assistant", asks(C, name="Glob") | {"id": "msg_2"}, 4, agentId="x"),
]


@pytest.mark.parametrize(("order", "at_once"), [*itertools.product([1, -1], [True, False])])
def test_a_sub_agent_hangs_under_the_call_that_started_it(order, at_once, tmp_path):
    files = [as_lines(CALLER), as_lines(SUB_AGENT)][::order]
    for some in [files] if at_once else [files[:1], files[1:]]:
        _, turns = run_import(tmp_path, *some)
    caller, sub_agent = turns
    assert sub_agent.opened.parent == CallRef(caller.id, 0)
    assert Store(tmp_path).conversation("s").under(CallRef(caller.id, 0))[0].id == sub_agent.id


def test_a_sub_agent_that_still_runs_is_known_by_its_prompt(tmp_path):
    _, [caller, sub_agent] = run_import(tmp_path, as_lines(CALLER[:2]), as_lines(SUB_AGENT))
    assert sub_agent.opened.parent.turn_id == caller.id


def test_a_codex_sub_agent_hangs_under_its_spawn(tmp_path):
    def record(kind, **payload):
        return {"type": kind, "payload": payload}

    caller = [
        record("session_meta", id="parent"),
        record(
            "response_item", type="function_call", call_id=A, name="spawn_agent", arguments="{}"
        ),
        record(
            "response_item", type="function_call_output", call_id=A, output='{"agent_id":"child"}'
        ),
    ]
    source = {"subagent": {"thread_spawn": {"parent_thread_id": "parent"}}}
    own = record(
        "response_item", type="function_call", call_id=B, name="grep_files", arguments="{}"
    )
    child = [record("session_meta", id="child", source=source), *caller, own]
    _, [spawn, search] = run_import(tmp_path, as_lines(caller), as_lines(child))
    assert (spawn.opened.parent, search.opened.parent) == (None, CallRef(spawn.id, 0))
    assert search.opened.conversation == "child"


def test_a_transcript_gives_its_text_tokens_and_latency(tmp_path):
    usage = {"input_tokens": 3, "cache_read_input_tokens": 90, "output_tokens": 5}
    reply = {"id": "msg_3", "content": [{"type": "text", "text": "Seven."}], "usage": usage}
    reminder = line("user", user("<system-reminder>Be brief.</system-reminder>"), 0)
    lines = [reminder, *CALLER, line("assistant", reply, 12), line("user", user("Thanks"), 20)]
    _, turns = run_import(tmp_path, as_lines(lines))
    assert [role for role, _ in said_in(turns)] == ["system", "user", "assistant", "user"]
    assert [turn.ended.latency for turn in turns] == [2 * 10**6, 3 * 10**6, None]
    assert (turns[1].usage.input_tokens, turns[1].usage.cached_tokens) == (93, 90)


def test_a_gemini_cli_message_that_is_written_again_counts_once(tmp_path):
    header = {"sessionId": "s", "projectHash": "p"}
    message = {"id": "m", "type": "gemini", "content": "Trying."}
    reply = {"functionResponse": {"response": {"output": "Output: (empty)\nExit Code: 2"}}}
    call = {
        "id": "c",
        "name": "run_shell_command",
        "args": {},
        "status": "success",
        "result": [reply],
    }
    lines = [header, message, message | {"toolCalls": [call]}]
    for form in (as_lines(lines[:2]), as_lines(lines), header | {"messages": lines[2:]}):
        _, turns = run_import(tmp_path, form)
    assert (outcomes_of(turns), said_in(turns)) == ([["error"]], [("assistant", "Trying.")])


def test_a_roots_attributes_are_its_turns_labels_and_conversation(tmp_path):
    def span(number, parent, attributes):
        ids = {"trace_id": 7, "span_id": number, "parent_id": parent}
        return ids | {"start_time": 1_800_000_000 + number, "attributes": attributes}

    labels = {"user.id": "4711", "session.id": "ticket-7", "deploy": 12, "input.value": "private"}
    spans = [span(2, 1, {"gen_ai.tool.name": "refund"}), span(1, None, labels)]
    for length in (1, 2, 1):
        _, [turn] = run_import(tmp_path, spans[:length])
    assert turn.opened.conversation == "ticket-7"
    assert turn.opened.attributes == {
        "source": "spans",
        "user.id": "4711",
        "session.id": "ticket-7",
        "deploy": 12,
    }


def test_a_langfuse_generation_and_its_untyped_tool(tmp_path):
    call = {"id": A, "type": "function", "function": {"name": "refund", "arguments": "{}"}}
    answer = {"type": "tool", "tool_call_id": A, "content": "too late", "status": "error"}
    observations = [
        {
            "type": "GENERATION",
            "input": [user("Refund me.")],
            "usageDetails": {"input": 5, "input_cache_read": 4},
        }
        | {"output": {"role": "assistant", "additional_kwargs": {"tool_calls": [call]}}},
        {"type": "SPAN", "name": "refund", "output": answer},
    ]
    for n, observation in enumerate(observations):
        observation |= {"id": f"o{n}", "level": "DEFAULT", "startTime": f"2027-01-02T09:00:0{n}Z"}
    _, [turn] = run_import(tmp_path, {"id": "t", "sessionId": "s", "observations": observations})
    assert (turn.calls[0].error, turn.opened.conversation) == ("too late", "s")
    assert (turn.request[0].text, turn.usage.input_tokens) == ("Refund me.", 9)
