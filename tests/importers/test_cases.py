"""Inputs that were once misread or refused, and real files of other tools."""

import json
from collections import Counter

import pytest

from support.importing import findings_of, outcomes_of, run_import, said_in, with_calls
from support.recordings import shared_file
from support.turns import fates
from turnscope.model import CallRef
from turnscope.model.effects import effect_in_words
from turnscope.storage import Store

WRITES = dict.fromkeys(("charge_card", "send_email", "charge", "email"), "write")


@pytest.fixture
def imported(tmp_path):
    """Gives a file's turns with calls, and the rules of all findings in the store."""

    def run(name, modes=WRITES):
        report, turns = run_import(tmp_path, shared_file(name), modes=modes)
        assert report.problems == []
        rules = [rule for (rule,) in Store(tmp_path).sql("SELECT rule FROM findings")[1]]
        return with_calls(turns), rules

    return run


def test_errors_in_text_are_marked_as_read_from_it(imported):
    turns, rules = imported("inputs/failure-in-text.json")
    assert [(c.outcome, c.finish.evidence) for t in turns for c in t.calls] == [
        ("error", "inferred")
    ] * 2
    assert "repeated_write" not in rules


@pytest.mark.parametrize(
    "name", ["openinference-handled-error", "openllmetry-one-message-a-call", "vercel-ai-sdk-spans"]
)
def test_spans_show_the_email_after_the_failed_charge(name, imported):
    turns, rules = imported(f"inputs/{name}.json")
    assert outcomes_of(turns) == [["error", "ok"]]
    assert "write_after_failure" in rules


def test_what_claude_code_denied_did_not_happen(imported):
    [_, edits, shell], rules = imported("inputs/claude-code-2.1-denials.jsonl")
    denied = "skipped denied"
    assert fates(edits) == [denied, denied, "error unknown_tool", "error invalid_arguments"]
    assert (fates(shell), shell.calls[0].effect) == ([denied], "none")
    assert "needs approval" in shell.calls[0].error
    assert not {"unknown_effect", "write_after_failure"} & set(rules)


def test_a_sibling_that_claude_code_cancelled(imported):
    [turn], _ = imported("inputs/claude-code-sibling-cancelled.jsonl")
    assert fates(turn) == ["error", "skipped sibling_failed"]
    assert turn.calls[1].stopped_by.blockers == (0,)


def test_codex_failures(imported):
    [commands, patches, bad, declined, *_], _ = imported("inputs/codex-0.177-failures.jsonl")
    assert outcomes_of([commands, bad]) == [["ok", "error"], ["error"] * 4]
    assert commands.calls[1].ended_at < commands.calls[0].ended_at
    assert [call.effect for call in patches.calls + declined.calls] == ["none", "done", "none"]
    assert (commands.response_id[:5], commands.usage.input_tokens) == ("resp_", 1)


def test_what_a_codex_script_ran_shows_under_it(imported):
    [script, ran], _ = imported("inputs/codex-0.177-script.jsonl")
    assert ran.opened.parent == CallRef(script.id, 0)
    assert [(call.name, call.outcome) for call in ran.calls] == [
        ("exec_command", "error"),
        ("exec_command", "ok"),
        ("apply_patch", "ok"),
    ]


def test_histories_that_share_call_ids(imported):
    turns, rules = imported("inputs/call-ids-shared-by-two-histories.jsonl")
    assert sorted(Counter(turn.opened.conversation for turn in turns).values()) == [1, 3]
    assert rules == ["repeated_write"]


@pytest.mark.parametrize(
    "name",
    [
        *("inputs/tool-calls-as-json-text.jsonl", "inputs/tool-call-ids-list.json"),
        *("inputs/history-under-another-key.json", "inputs/span-ids-as-integers.json"),
        "inputs/gemini-cli-session.jsonl",
        "recordings/other-tools/langfuse-vercel-aisdk-2025-11-17.json",
    ],
)
def test_one_call_that_is_ok(name, imported):
    turns, rules = imported(name)
    assert (outcomes_of(turns), rules) == ([["ok"]], [])


@pytest.mark.parametrize(
    "name",
    [
        "langchain-messages",
        "pydantic-ai-messages",
        "ui-message-parts",
        "bedrock-converse",
        "langfuse-export",
    ],
)
def test_one_call_that_failed(name, imported):
    assert outcomes_of(imported(f"inputs/{name}.json")[0]) == [["error"]]


def test_a_gemini_cli_command_that_exits_with_1(tmp_path):
    _, turns = run_import(tmp_path, shared_file("recordings/other-tools/gemini-cli-session.jsonl"))
    assert outcomes_of(turns) == [["error"], ["ok"], []]
    assert [role for role, _ in said_in(turns)] == ["system", "user", "assistant"]
    assert (turns[0].usage.input_tokens, turns[0].usage.output_tokens) == (11523, 552)


def test_a_result_that_replaces_a_running_one(imported):
    turns, rules = imported("inputs/result-still-running.json")
    assert outcomes_of(turns) == [["error"], ["ok"]]
    assert "duplicate_result" not in rules


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        *[
            (f"{name}.json", {"invalid_history"})
            for name in (
                *("same-call-block-twice", "arguments-not-json", "illegal-tool-name"),
                *("empty-tool-calls-list", "results-in-two-messages", "reasoning-item-dropped"),
                *("thought-signature-dropped", "mistral-call-id"),
            )
        ],
        ("server-result-without-call.json", {"orphan_result", "misplaced_result"}),
        ("claude-code-result-after-compaction.jsonl", {"orphan_result", "misplaced_result"}),
        ("call-written-as-text.json", {"call_as_text"}),
        ("loop.json", {"repeated_failure"}),
    ],
)
@pytest.mark.slow
def test_a_faulty_history_gets_its_finding(name, expected, imported):
    assert expected & set(imported(f"inputs/{name}")[1])


def test_swapped_results_are_named(imported):
    [turn], _ = imported("inputs/result-order-hides-the-swap.jsonl")
    assert "#5 and #4" in findings_of(turn)["result_order"]


@pytest.mark.slow
def test_the_runs_of_a_benchmark(imported, tmp_path):
    name = "recordings/runs/tau-bench-airline.json"
    tools = ["book_reservation", "cancel_reservation", "send_certificate"]
    tools += [f"update_reservation_{what}" for what in ("baggages", "flights", "passengers")]
    turns, rules = imported(name, dict.fromkeys(tools, "write"))
    runs = {}
    for turn in turns:
        labels = turn.opened.attributes
        run = labels["task_id"], labels["trial"], labels["reward"]
        runs.setdefault(run, []).extend(call.id for call in turn.calls)
    expected = {
        (run["task_id"], run["trial"], run["reward"]): ids
        for run in json.loads(shared_file(name).read_bytes())
        if (ids := [call["id"] for said in run["traj"] for call in said.get("tool_calls") or ()])
    }
    assert runs == expected
    assert Counter(call.outcome for turn in turns for call in turn.calls) == {
        "ok": 1164 - 73,
        "error": 73,
    }
    assert Store(tmp_path).sql("SELECT count(DISTINCT conversation_id) FROM turns")[1] == [(200,)]
    assert rules.count("repeated_write") == 1
    flagged = """
        SELECT attributes ->> 'reward', count(DISTINCT conversation_id)
        FROM findings JOIN turns USING (turn_id) GROUP BY 1
    """
    assert dict(Store(tmp_path).sql(flagged)[1]) == {"0.0": 12, "1.0": 2}
    booked = next(turn for turn in turns if turn.calls[0].tags.writes and not turn.calls[0].failed)
    assert effect_in_words(booked, booked.calls[0]) == "returned no error"
