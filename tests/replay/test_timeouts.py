"""Today's timeouts, and calls that timed out."""

import pytest
from msgspec.structs import replace

from support.turns import executed, fates, timed_out
from turnscope.model import TurnRecord
from turnscope.replay import App, Changes, replay, what_if
from turnscope.tracer import Executor, tool

SKIPPED = "skipped prior_write_failed"


def threaded(**_):
    raise AssertionError("a debugger ran a handler")


async def awaited(**_):
    raise AssertionError("a debugger ran a handler")


def app(handler=threaded, **options):
    return App.of([tool(handler, name="W", **options), tool(awaited, name="R", mode="read")])


@pytest.mark.parametrize(("handler", "read"), [(awaited, "ok"), (threaded, SKIPPED)])
def test_a_shorter_timeout_strikes_and_only_a_thread_runs_on(handler, read):
    record, today = executed("W W R"), app(handler, timeout=0.0004)
    turn = what_if(record, Changes(app=today)).simulated
    assert fates(turn) == ["timeout", SKIPPED, read]
    assert (turn.calls[0].duration, bool(turn.calls[0].late)) == (400, handler is threaded)
    assert "times out after 400 µs" in replay(record, today).divergence.replayed


@pytest.mark.parametrize("record", [executed("W R"), timed_out("W R", ran_until=3000)])
def test_a_timeout_that_changes_nothing_is_no_divergence(record):
    today = app(timeout=0.001)
    assert replay(record, today).status == "identical"
    assert what_if(record, Changes(app=today)).simulated.calls == record.calls


@pytest.mark.parametrize(
    "changes", [Changes(app=app(timeout=5)), Changes(app=app(timeout=None)), Changes(succeed=[0])]
)
def test_past_its_timeout_a_call_ends_as_its_thread_did_or_at_an_unknown_time(changes):
    known = what_if(timed_out("W R", ran_until=3000), changes)
    call = known.simulated.calls[0]
    assert fates(known.simulated) == ["ok", "ok"]
    assert (call.duration, call.output, call.late) == (3000, "output 0", None)
    unknown = what_if(timed_out("W"), changes)
    assert (fates(unknown.simulated), unknown.latency_is_lower_bound) == (["ok"], True)


def test_a_timeout_that_is_raised_too_little_strikes_later():
    result = what_if(timed_out("W R", ran_until=3000), Changes(app=app(timeout=0.002)))
    call = result.simulated.calls[0]
    assert fates(result.simulated) == ["timeout", SKIPPED]
    assert (call.duration, call.late.at) == (2000, 3000)


def test_replay_says_what_it_does_not_know_of_a_timeout():
    assert "not on record" in replay(timed_out("W"), app(timeout=5)).divergence.replayed
    assert "its timeout" in replay(timed_out("W"), app()).unverifiable[0].what


def test_the_executors_timeout_holds_for_tools_that_set_none():
    today = Executor([tool(awaited, name="W")], store=None, timeout=0.0004)
    assert "times out after 400 µs" in replay(executed("W"), today).divergence.replayed


def test_a_timeout_is_known_by_its_limit_whatever_its_message_says():
    def reworded(event):
        timeout = getattr(event, "outcome", None) == "timeout"
        return replace(event, error="Too slow.", time_limit=0.001) if timeout else event

    record = TurnRecord.from_events(map(reworded, timed_out("W").events))
    assert replay(record, app(awaited, timeout=0.001)).status == "identical"
    assert replay(record, app(awaited, timeout=0.0009)).status == "diverged"
