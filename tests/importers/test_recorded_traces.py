import pytest

from support.importing import run_import
from support.recordings import recorded_cases
from support.tui import driving
from turnscope.model.report.verdict import verdict_of
from turnscope.replay import what_if
from turnscope.storage import Store


@pytest.mark.parametrize(("path", "expected"), recorded_cases("traces"))
@pytest.mark.slow
async def test_a_real_trace_gives_its_counts_and_no_false_finding(path, expected, tmp_path):
    report, turns = run_import(tmp_path, path)
    sizes = [len(turn.calls) for turn in turns if turn.calls]
    outcomes = [call.outcome for turn in turns for call in turn.calls]
    flagged = [outcome for outcome in outcomes if outcome in ("error", "skipped")]
    counts = {
        "responses_with_tool_calls": len(sizes),
        "tool_calls": len(outcomes),
        "max_calls_in_one_response": max(sizes, default=0),
        "calls_per_response": sizes,
        "calls_without_result": outcomes.count("lost"),
        # Codex has no error flag: a failure is stated in the output's heading.
        "error_results": len(flagged) - expected.get("failures_only_in_text", 0),
        "results_without_call": sum(len(turn.faults) for turn in turns),
    }
    stated = {name: expected[name] for name in counts if expected.get(name) is not None}
    assert {name: counts[name] for name in stated} == stated
    assert report.problems == []

    true_findings = {
        "missing_result": expected["calls_without_result"],
        "result_order": "out-of-order" in path.name,
        "loop": "starts-and-ends" in path.name,  # it polls an empty queue 17 times
        "orphan_result": expected.get("results_without_call"),
    }
    found = {rule for summary in Store(tmp_path).turns() for rule in summary.findings}
    assert found == {rule for rule, number in true_findings.items() if number}

    async with driving(tmp_path, turns[-1].id) as tui:
        assert verdict_of(turns[-1]).headline[:12] in tui.text
    for turn in turns:
        assert verdict_of(turn).headline
        assert len(what_if(turn).diff.calls) == len(turn.calls)
