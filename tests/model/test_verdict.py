import pytest
from markdown_it import MarkdownIt
from msgspec.structs import replace

from support.turns import TAGS, arrivals, executed, observed, opened, timed_out
from turnscope.model import (
    CallArrived,
    CallFinished,
    CallRef,
    Decision,
    Policy,
    ResponseEnded,
    Stray,
    StraysChanged,
    TurnClosed,
)
from turnscope.model.report.critical_path import Leg, critical_path
from turnscope.model.report.markdown import markdown_report
from turnscope.model.report.narration import narrate, timeline_events
from turnscope.model.report.verdict import verdict_of
from turnscope.model.wording import Names
from turnscope.tracer.core.engine import Engine


def broken(event):
    return replace(event, error="max_tokens") if isinstance(event, ResponseEnded) else event


@pytest.mark.parametrize(
    ("turn", "headline"),
    [
        (executed(""), "The model called no tools"),
        (executed("R"), "R succeeded"),
        (executed("R R W"), "All 3 calls succeeded"),
        (executed("R X! W"), "X failed (declined); W was skipped"),
        (executed("X W"), "1 call succeeded; W was deferred to the model's next response"),
        (executed("W", edit=broken), "The response broke (max_tokens); W was skipped"),
        (executed("W W W", step=900_000), "All 3 calls succeeded"),
        (executed("X! W", "gather"), "W started 1 ms before X failed"),
        (opened("W W").record, "Still running: 0 of 2 calls ended; waiting for W #0"),
    ],
)
def test_the_headline(turn, headline):
    assert verdict_of(turn).headline == headline


def test_a_running_turn_is_timed_up_to_now():
    turn = opened("W").record
    verdict = verdict_of(turn, now=turn.opened.started_at + 7_000_000)
    assert verdict.headline.startswith("Still running after 7 s")
    assert "| running | 7 s+ |" in markdown_report(turn, verdict)
    assert verdict_of(executed("W"), now=2**60).running_for is None


def test_the_fix_fits_why_an_effect_is_unknown():
    died = opened("W W").record
    died.mark_recorder_gone()
    assert verdict_of(died).headline.startswith("The process died during W #0")
    assert "why the process died" in verdict_of(died).fix
    assert "Raise its timeout" in verdict_of(timed_out("W")).fix
    ran_on = verdict_of(timed_out("W", ran_until=3000))
    assert "do not retry" in ran_on.fix
    assert ran_on.writes[0].note == "timed out, but ran on and succeeded after 3 ms"


@pytest.mark.parametrize(
    ("stop_reason", "error", "cause"),
    [
        ("max_tokens", "the response stopped with max_tokens", "token_limit"),
        ("incomplete", "the response stopped with max_output_tokens", "token_limit"),
        ("content_filter", "the response stopped with content_filter", "other"),
        ("max_tokens", "as format 1 stored a token limit", None),
        (None, "as format 1 stored a broken stream", None),
        (None, "the stream raised ConnectionError", "other"),
    ],
)
def test_only_a_token_limit_is_blamed_on_the_token_limit(stop_reason, error, cause):
    def cut(event):
        if isinstance(event, ResponseEnded):
            return replace(event, stop_reason=stop_reason, error=error, cause=cause)
        return replace(event, defect="truncated") if isinstance(event, CallArrived) else event

    verdict = verdict_of(executed("W", edit=cut))
    limit = stop_reason in ("max_tokens", "incomplete")
    assert ("token limit" in verdict.fix, error in verdict.headline) == (limit, not limit)


def test_a_turn_blocked_by_a_stray_write_names_its_turn():
    write = CallRef("ab" * 16, 2)
    engine = Engine(opened("").record.opened)
    engine.feed(StraysChanged(0, (Stray(write, "earlier", TAGS["W"]),)))
    for event in (*arrivals("W", 0), ResponseEnded(0)):
        engine.feed(event)
    engine.record.apply(TurnClosed(0))
    verdict = verdict_of(engine.record)
    assert "call #2 of turn abababababab" in verdict.headline
    assert (verdict.blocked_by, "timeout" in verdict.fix) == (write, True)


def test_writes_happened_did_not_or_are_unknown():
    def times_out(event):
        late = isinstance(event, CallFinished) and event.position == 2
        return replace(event, outcome="timeout", effect="unknown") if late else event

    verdict = verdict_of(executed("R W W W", edit=times_out))
    assert [(write.position, write.effect) for write in verdict.writes] == [
        (1, "done"),
        (2, "unknown"),
        (3, "none"),
    ]
    assert verdict.writes[2].note == "was skipped: W #2, an earlier write, failed"


def test_an_observed_write_with_no_result_is_not_said_not_to_have_happened():
    verdict = verdict_of(observed("W U", [None, None]))
    assert ([write.effect for write in verdict.writes], verdict.unknown_modes) == (["unknown"], 1)


def test_planned_is_suggested_only_where_it_would_help():
    assert verdict_of(executed("W! W", "gather")).policy_to_try == "planned"
    assert verdict_of(executed("R R", "gather")).policy_to_try is None


def test_each_wait_names_its_rule_and_blockers():
    turn = executed("R:a S:a R R W R", Policy(max_concurrency=2))
    names = Names(turn)
    waits = [e for e in timeline_events(turn) if isinstance(e, Decision) and e.action == "wait"]
    said = [narrate(event, turn, names) for event in waits]
    assert "S waits [shared_key]: it shares a resource with R #0" in said
    assert "R #3 waits [cap]: the concurrency cap is taken up by S and R #2" in said
    assert "W waits [needs_idle]: it must run alone, after R #2 and R #3" in said
    assert all(narrate(event, turn, names) for event in turn.events)


def test_the_critical_path_runs_through_the_call_that_released_the_next():
    assert critical_path(executed("R R W", order=[1])) == [Leg(0, 2000), Leg(2, 1000)]
    seen = observed("R R W", [(0, 5), (0, 8), (9, 12)])
    assert critical_path(seen) == [Leg(1, 8), Leg(2, 3)]
    assert critical_path(observed("R", [(None, None)])) == []


def test_recorded_text_stays_text_in_markdown():
    nasty = "<b>a</b> | *b* _c_ [d](e) `f` ~~g~~ &amp;\x1b[2J\n# h"

    def edit(event):
        if isinstance(event, CallArrived):
            return replace(event, name=nasty, arguments=nasty)
        return replace(event, error=nasty) if isinstance(event, CallFinished) else event

    turn = executed("W! W", "gather", edit=edit)
    report = markdown_report(turn, verdict_of(turn))
    tokens = MarkdownIt("commonmark").enable(["table", "strikethrough"]).parse(report)
    inline = [child for token in tokens for child in token.children or ()]
    assert {child.type for child in inline} == {"text"}
    assert any("<b>a</b> | *b* _c_ [d](e) `f` ~~g~~ &amp;" in child.content for child in inline)
    assert "\x1b" not in report
