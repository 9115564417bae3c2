import copy
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from turnscope.tracer import Executor, normalize, tool
from turnscope.tracer.scripted import reply
from turnscope.wire import FORMATS

THINKING = {"type": "thinking", "thinking": "Hm.", "signature": "s"}


def text(words):
    return {"type": "text", "text": words}


def use(call_id):
    return {"type": "tool_use", "id": call_id, "name": "a", "input": {}}


def result(call_id, content="done"):
    return {"type": "tool_result", "tool_use_id": call_id, "content": content}


def user(*blocks):
    return {"role": "user", "content": list(blocks)}


def assistant(*blocks):
    return {"role": "assistant", "content": list(blocks)}


def test_adjacent_user_messages_merge_with_results_first():
    history = [
        assistant(use("1"), use("2")),
        {"role": "user", "content": "Hurry."},
        user(result("2"), text("Still there?")),
        user(result("1")),
    ]
    before = copy.deepcopy(history)
    merged = user(result("2"), result("1"), text("Hurry."), text("Still there?"))
    assert normalize(history) == [history[0], merged]
    assert history == before


def test_orphan_thinking_and_orphan_or_second_results_are_dropped():
    history = [
        user(result("summarised"), text("Go on.")),
        assistant(THINKING),
        user(text("Well?")),
        assistant(THINKING),
        assistant(use("1")),
        user(result("1"), result("1", "again")),
    ]
    assert normalize(history) == [
        user(text("Go on."), text("Well?")),
        assistant(THINKING, use("1")),
        user(result("1")),
    ]


def test_a_reused_id_pairs_with_its_own_round():
    history = [assistant(use("0")), user(text("No.")), assistant(use("0")), user(result("0"))]
    _, first, _, second = normalize(history)
    assert (first["content"][0]["is_error"], second) == (True, user(result("0")))


def conversation(wire):
    executor = Executor([tool(lambda: "done", name="a")], store=None)
    history = [{"role": "user", FORMATS[wire].parts_field or "content": "Go."}]
    for count in (2, 1):
        history += executor.run_sync(reply([("a", {})] * count, wire, text="On it.")).messages
    return history


@pytest.mark.parametrize("wire", FORMATS)
def test_a_missing_result_is_filled_with_an_error_that_admits_doubt(wire):
    *history, _ = conversation(wire)
    *kept, filled = normalize(history)
    assert kept == history
    assert '\\"effect\\":\\"unknown\\"' in json.dumps(filled)


CONVERSATIONS = {wire: conversation(wire) for wire in FORMATS}


@given(st.sampled_from(list(FORMATS)), st.data())
def test_any_shuffle_becomes_a_history_that_needs_no_more_repair(wire, data):
    healthy = CONVERSATIONS[wire]
    assert normalize(healthy) == healthy
    damaged = data.draw(st.permutations(healthy))[: data.draw(st.integers(0, len(healthy)))]
    repaired = normalize(damaged, wire)
    assert normalize(repaired, wire) == repaired
    dumped = json.dumps(repaired)
    results = ("tool_result", '"role": "tool"', "_call_output", "functionResponse", "toolResult")
    calls = dumped.count('"name": "a"') - dumped.count("functionResponse")
    assert calls == sum(map(dumped.count, results))


def test_what_is_no_message_is_refused():
    with pytest.raises(TypeError, match="a history holds messages"):
        normalize(["Hello"])
