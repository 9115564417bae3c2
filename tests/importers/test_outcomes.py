"""How a call ended, where its source has no flag or has more than one."""

import json

import pytest

from support.importing import FIXTURES, as_lines, asks, findings_of, result, run_import, user
from support.turns import fates
from turnscope.integrations.importers.observed import ObservedCall
from turnscope.integrations.importers.outcomes import shows_failure
from turnscope.model.report.verdict import verdict_of
from turnscope.replay import what_if

TRACEBACK = 'Traceback (most recent call last):\n  File "pay.py", line 3\nKeyError: 7'
FAILURES = [
    "Error: the card was declined",
    "Error executing tool charge: timed out",
    "An error occurred while running the tool.",
    "<tool_error>declined</tool_error>",
    "ValueError('declined')",
    "requests.exceptions.ConnectionError: refused",
    TRACEBACK,
    '{"content": [{"type": "text", "text": "declined"}], "isError": true}',
    '{"error": "declined"}',
    '{"error": {"code": 402}, "message": "declined"}',
    '{"success": false, "message": "declined"}',
]
SUCCESSES = [
    "Charged. Error: none",
    "Errors: 0",
    "error: null",
    "Error rates by region are attached",
    "Failed: 0, passed: 12",
    '{"error": null}',
    '{"isError": false, "content": []}',
    '{"id": "pay_1", "status": "error", "error": "an earlier attempt"}',
    '[{"error": "declined"}]',
]


def is_failure(output, name="charge_card", arguments="{}", writes=False):
    return shows_failure(ObservedCall("a", name, arguments), output, writes=writes)


@pytest.mark.parametrize("output", FAILURES)
def test_a_failure_is_recognised_unless_a_file_holds_it(output):
    assert is_failure(output)
    assert is_failure(output, "write_file", writes=True)
    assert not is_failure(output, "readFile")
    assert not is_failure(output, "get", '{"path": "app.log"}')
    assert not is_failure(output, "bash", '{"command": "cat app.log"}')


@pytest.mark.parametrize("output", SUCCESSES)
def test_a_result_that_only_speaks_of_errors_is_no_failure(output):
    assert not is_failure(output)


def test_a_file_that_cannot_be_read_is_a_failure():
    assert is_failure("Error: ENOENT: no such file or directory", "read_file")


def chat(*outputs):
    function = {"name": "charge_card", "arguments": "{}"}
    calls = [{"id": f"c{n}", "type": "function", "function": function} for n in range(len(outputs))]
    answers = (
        {"role": "tool", "tool_call_id": f"c{n}", "content": o} for n, o in enumerate(outputs)
    )
    return [{"role": "assistant", "tool_calls": calls}, *answers]


def test_the_report_says_how_it_knows(tmp_path):
    flagged = [asks("a", "b"), user(result("a"), result("b", "Error: declined"))]
    histories = chat("paid", "Error: declined"), flagged
    _, turns = run_import(tmp_path, *histories, modes={"charge_card": "write"})
    words = [write.effect_words for turn in turns for write in verdict_of(turn).writes]
    assert (words[0], words[2]) == ("returned no error", "happened")
    assert [turn.calls[1].finish.evidence for turn in turns] == ["inferred"] * 2
    assert [turn.calls[1].effect for turn in turns] == ["unknown"] * 2


@pytest.mark.parametrize(
    ("output", "fate"),
    [
        ({"type": "execution-denied", "reason": "no"}, "skipped denied"),
        ({"type": "error-json", "value": {"code": 402}}, "error"),
        ({"type": "json", "value": {"paid": True}}, "ok"),
    ],
)
def test_the_vercel_sdks_kinds_of_output(output, fate, tmp_path):
    call = {"toolCallId": "a", "toolName": "charge_card"}
    asked = {"role": "assistant", "content": [call | {"type": "tool-call", "input": {}}]}
    answered = {"role": "tool", "content": [call | {"type": "tool-result", "output": output}]}
    assert fates(run_import(tmp_path, [asked, answered])[1][0]) == [fate]


def test_an_async_call_with_no_result_is_still_running(tmp_path):
    call = {
        "type": "function_call",
        "call_id": "a",
        "name": "build",
        "arguments": "{}",
        "async": True,
    }
    _, [turn, _] = run_import(tmp_path, [call, user("Any news?")], modes={"build": "write"})
    assert (turn.calls[0].status, findings_of(turn)) == ("running", {})
    assert "still running" in verdict_of(turn).headline.lower()
    assert len(what_if(turn).simulated.calls) == 1
    output = {"type": "function_call_output", "call_id": "a", "output": "built"}
    assert fates(run_import(tmp_path, [call, user("Any news?"), output])[1][0]) == ["ok"]


def claude_code(name, output, is_error, **fields):
    said = asks("a", name=name) | {"id": "msg_1"}
    answer = user(result("a", output, is_error=is_error))
    lines = [{"type": "assistant", "message": said}, {"type": "user", "message": answer, **fields}]
    return as_lines(line | {"sessionId": "s"} for line in lines)


@pytest.mark.parametrize(
    ("transcript", "fate", "effect"),
    [
        (claude_code("Bash", "Error: printed by a passing test", False), "ok", "done"),
        (claude_code("mcp__pay__charge", "Error: declined", False), "error", "unknown"),
        (
            claude_code("Bash", "needs approval", True, toolDenialKind="permission-rule"),
            "skipped denied",
            "none",
        ),
        (
            claude_code("Bash", "", False, toolUseResult={"interrupted": True}),
            "cancelled",
            "unknown",
        ),
        (
            claude_code("Edit", "<tool_use_error>Not read yet</tool_use_error>", True),
            "error",
            "none",
        ),
    ],
    ids=["shell", "mcp", "denied", "interrupted", "refused"],
)
def test_claude_codes_flags_outrank_the_text(transcript, fate, effect, tmp_path):
    _, [turn] = run_import(tmp_path, transcript)
    assert (fates(turn), turn.calls[0].effect) == ([fate], effect)


def test_a_patch_that_codex_declined_and_what_its_script_ran(tmp_path):
    def item(kind, call_id, **fields):
        return {"type": "response_item", "payload": {"type": kind, "call_id": call_id, **fields}}

    def completed(kind, item_id, **fields):
        event = {"type": "item_completed", "item": {"type": kind, "id": item_id, **fields}}
        return {"type": "event_msg", "payload": event}

    lines = [
        item("custom_tool_call", "a", name="apply_patch", input="*** Begin Patch"),
        completed("FileChange", "a", status="declined"),
        item("custom_tool_call_output", "a", output="approval request failed"),
        item("custom_tool_call", "b", name="exec", input="await tools.exec_command()"),
        completed("CommandExecution", "exec-1", command=["sh", "-c", "false"], exit_code=1),
        item("custom_tool_call_output", "b", output="Script completed\n"),
    ]
    _, [patch, script, ran] = run_import(tmp_path, as_lines(lines))
    assert [fates(turn) for turn in (patch, script, ran)] == [["skipped denied"], ["ok"], ["error"]]
    assert (ran.opened.parent.turn_id, json.loads(ran.calls[0].arguments)) == (
        script.id,
        {"cmd": "false"},
    )


@pytest.mark.parametrize(
    ("name", "fate"), [("gemini-cli.jsonl", "skipped denied"), ("langfuse.json", "error")]
)
def test_the_flags_of_gemini_cli_and_langfuse(name, fate, tmp_path):
    _, [turn] = run_import(tmp_path, FIXTURES / name)
    assert fates(turn) == [fate]
