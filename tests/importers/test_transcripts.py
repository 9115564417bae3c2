import pytest

from support.importing import FIXTURES, as_lines, findings_of, outcomes_of, records_in, run_import
from turnscope.integrations.importers.observed import ObservedCall, ObservedResult, ObservedTurn
from turnscope.integrations.importers.sources import transcript
from turnscope.replay import App

SECOND = 10**6


def test_claude_code_lines_are_joined_by_message_id(tmp_path):
    _, [first, second] = run_import(tmp_path, FIXTURES / "claude-code.jsonl")
    assert (first.response_id, first.response.model) == ("msg_1", "claude-test")
    assert first.opened.conversation == second.opened.conversation == "session-1"
    assert [(call.name, call.tags.mode, call.output) for call in first.calls] == [
        ("Glob", "read", "café.py"),
        ("Bash", None, "3 passed"),
    ]
    assert first.ended.assistant[0] == {"type": "text", "text": "Looking."}


def test_only_a_stated_duration_gives_a_start(tmp_path):
    _, [first, _] = run_import(tmp_path, FIXTURES / "claude-code.jsonl")
    assert [(call.duration, call.ended_at) for call in first.calls] == [
        (200_000, SECOND // 2),
        (None, 7 * SECOND),
    ]


def test_a_denied_write_did_not_run_and_changed_nothing(tmp_path):
    _, [_, turn] = run_import(tmp_path, FIXTURES / "claude-code.jsonl")
    [call] = turn.calls
    assert (call.tags.mode, call.outcome, call.effect) == ("write", "skipped", "none")
    assert findings_of(turn) == {}


def test_lines_written_twice_count_once(tmp_path):
    doubled = [record for record in records_in("claude-code.jsonl") for _ in range(2)]
    _, turns = run_import(tmp_path, as_lines(doubled))
    assert outcomes_of(turns) == [["ok", "ok"], ["skipped"]]
    assert [findings_of(turn) for turn in turns] == [{}, {}]


def test_a_sub_agent_is_a_conversation_of_its_own_wherever_its_lines_stand(tmp_path):
    records = records_in("claude-code.jsonl")
    records[5:5] = [records.pop(-2) | {"agentId": "x"}, records.pop() | {"agentId": "x"}]
    _, turns = run_import(tmp_path, as_lines(records))
    sizes = {turn.opened.conversation: len(turn.calls) for turn in turns}
    assert sizes == {"session-1": 2, "session-1/x": 1}


def test_codex_events_give_the_times_and_outputs_the_outcomes(tmp_path):
    _, [commands, patch] = run_import(tmp_path, FIXTURES / "codex.jsonl")
    assert (commands.opened.conversation, commands.response.model) == ("session-2", "gpt-test")
    assert [(call.outcome, call.duration) for call in commands.calls] == [
        ("error", 800_000),
        ("ok", 100_000),
    ]
    assert commands.calls[1].ended_at < commands.calls[0].ended_at
    assert findings_of(commands) == {}
    assert [(call.name, call.tags.mode) for call in patch.calls] == [("apply_patch", "write")]


@pytest.mark.parametrize("name", ["claude-code.jsonl", "codex.jsonl"])
@pytest.mark.slow
def test_a_transcript_imported_as_it_grows_ends_like_one_imported_whole(name, tmp_path):
    records = records_in(name)
    for length in range(2, len(records) + 1):
        _, grown = run_import(tmp_path / "grown", as_lines(records[:length]))
    _, whole = run_import(tmp_path / "whole", as_lines(records))
    assert [turn.events for turn in grown] == [turn.events for turn in whole]


def test_a_call_waits_for_its_result_after_later_turns_have_gone_to_the_store(
    tmp_path, monkeypatch
):
    monkeypatch.setattr(transcript, "RESPONSES_HELD", 1)
    records = records_in("claude-code.jsonl")
    records.append(records.pop(-3))
    _, turns = run_import(tmp_path, as_lines(records))
    assert outcomes_of(turns) == [["ok", "ok"], ["skipped"]]


def test_an_item_whose_id_is_not_text_is_a_bad_line(tmp_path):
    records = records_in("codex.jsonl")
    records[2]["payload"] = {"type": "reasoning", "call_id": []}
    report, _ = run_import(tmp_path, as_lines(records), app=App.of([]))
    assert [problem.line for problem in report.problems] == [3]


def test_a_call_that_starts_while_the_response_streams_is_logged_then():
    first = ObservedCall("a", "Read", "{}", None, 10, 11, ObservedResult("ok", at=15))
    second = ObservedCall("b", "Read", "{}", None, 20, 21, ObservedResult("ok", at=25))
    events = ObservedTurn("0" * 32, "claude-code", [first, second], [0, 1]).events()
    assert [event.at for event in events[2:]] == [0, 1, 5, 10, 10, 11, 15, 15]
