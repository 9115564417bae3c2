"""From a saved history, through import and a pasted error, to the fault and its repair."""

import json

import pytest

from support.importing import asks, result, run_import, user
from turnscope.model.findings import check_turn
from turnscope.storage import Store
from turnscope.tracer import normalize
from turnscope.wire.history import messages_field

QUESTION = {"role": "user", "content": "Hold seat 4C."}
ITEM_ID = "fc_68d1f0c2a7b94e53"


def chat(name="hold", arguments="{}"):
    call = {"id": "call_1", "type": "function", "function": {"name": name, "arguments": arguments}}
    answer = {"role": "tool", "tool_call_id": "call_1", "content": "held"}
    return [QUESTION, {"role": "assistant", "content": None, "tool_calls": [call]}, answer]


ITEMS = [
    QUESTION,
    {"type": "function_call", "id": ITEM_ID, "call_id": "a", "name": "hold", "arguments": "{}"},
    {"type": "function_call_output", "call_id": "a", "output": "held"},
]
SPLIT = [QUESTION, asks("a", "b"), user(result("a")), user(result("b"))]
EMPTY_LIST = [QUESTION, {"role": "assistant", "content": "Which flight?", "tool_calls": []}]


def findings_in(folder, history):
    return [finding for turn in run_import(folder, history)[1] for finding in check_turn(turn)]


@pytest.mark.parametrize(
    ("history", "vendor"),
    [
        ([QUESTION, asks("a", "a"), user(result("a"))], None),
        (chat(arguments='{"seat": 1}{"seat": 2}'), None),
        (chat(name="hold seat"), None),
        (EMPTY_LIST, None),
        ([QUESTION, asks("a"), user(result("a", "", is_error=True))], None),
        ({"anthropic_version": "bedrock-2023-05-31", "messages": SPLIT}, "Bedrock"),
        ({"model": "gpt-5", "input": ITEMS}, "OpenAI"),
        ({"model": "gemini-3-pro-preview", "messages": chat()}, "Gemini"),
        ({"model": "mistral-large-latest", "messages": chat()}, "Mistral"),
    ],
)
@pytest.mark.slow
def test_a_history_that_is_refused_has_a_finding_until_it_is_mended(history, vendor, tmp_path):
    (found,) = (f for f in findings_in(tmp_path / "a", history) if f.rule == "invalid_history")
    assert found.severity == ("warning" if vendor else "error")
    assert (vendor or "The API") in found.message
    mended = normalize(history)
    saved = history | {messages_field(history): mended} if vendor else mended
    assert findings_in(tmp_path / "b", saved) == []


def test_a_server_tool_s_result_without_its_call_is_an_orphan(tmp_path):
    stray = {"type": "web_search_tool_result", "tool_use_id": "srvtoolu_1", "content": []}
    history = [QUESTION, {"role": "assistant", "content": [stray, {"type": "text", "text": "No."}]}]
    assert [finding.rule for finding in findings_in(tmp_path, history)] == ["orphan_result"]


@pytest.mark.parametrize(
    ("history", "error"),
    [
        (EMPTY_LIST, "Invalid 'messages[1].tool_calls': empty array."),
        ([QUESTION, asks("a", "a")], "messages.1.content.1: `tool_use` ids must be unique"),
        (
            ITEMS,
            f"Item '{ITEM_ID}' was provided without its required 'reasoning' item: 'rs_0123abcd9'.",
        ),
    ],
)
def test_an_error_that_names_only_a_position_or_an_item_finds_the_turn(history, error, tmp_path):
    _, healthy = run_import(tmp_path, [user("Go."), asks("z"), user(result("z"))])
    _, turns = run_import(tmp_path, history)
    pasted = json.dumps({"error": {"type": "invalid_request_error", "message": error}})
    wanted = {turn.id for turn in turns if turn.ended.assistant} - {turn.id for turn in healthy}
    assert {Store(tmp_path).resolve(pasted).id} == wanted
