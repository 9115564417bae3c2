import asyncio
import threading

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from support.stage import Feed, Stage, calls, response, settle, started
from support.turns import executed, fates, observed, opened
from turnscope.model import PRESETS, CallFinished, Decision, Interrupted, Policy, TurnClosed
from turnscope.replay import Changes, SimulationError, backtest, diff, replay, what_if
from turnscope.tracer import Executor, tool
from turnscope.tracer.core.results import results_digest
from turnscope.tracer.scripted import reply

POLICIES = st.sampled_from(
    [*PRESETS.values(), Policy(exclusive="alone"), Policy(max_concurrency=2)]
)
PLANS = st.lists(
    st.builds("{}{}".format, st.sampled_from("RRWWXSA?"), st.sampled_from(["", "", "!"])),
    min_size=1,
    max_size=6,
).map(" ".join)


def executor_on(stage, policy):
    safe = stage.tool("S", concurrency_safe=True)
    aborting = stage.tool("A", concurrency_safe=True, aborts_siblings=True)
    return stage.executor(safe, aborting, policy=policy)


async def really_run(plan, policy, priorities):
    """Of the calls that are running, the one first in `priorities` is let finish."""
    stage = Stage()
    turn = executor_on(stage, policy).turn(response(plan))
    running = await started(turn)
    while not turn.done:
        await stage.finish(min(stage.running, key=priorities.index))
    await running
    return turn.record


async def run_at_random(plan, policy, streamed, chance):
    """Arrivals, completions, a break and interrupts come in any order."""
    stage, feed = Stage(), Feed(calls(plan))
    turn = executor_on(stage, policy).turn(feed if streamed else response(plan))
    running = await started(turn)
    to_come = len(plan.split())
    while not turn.done:
        roll = chance.random()
        if roll < 0.1:
            turn.interrupt(force=roll < 0.04)
            await settle()
        elif stage.running and (turn.record.ended or roll < 0.5):
            await stage.finish(chance.choice(sorted(stage.running)))
        elif roll > 0.95:
            await feed.drop(ConnectionError())
        else:
            await (feed.next_call() if to_come > 0 else feed.end())
            to_come -= 1
    await running
    return turn.record


def decisions(turn):
    return [
        (event.position, event.group, event.action, event.rule, event.blockers)
        for event in turn.events
        if isinstance(event, Decision)
    ]


@settings(max_examples=200)
@given(PLANS, POLICIES, st.booleans(), st.randoms(use_true_random=True))
def test_with_nothing_changed_the_simulation_is_the_record(plan, policy, streamed, chance):
    record = asyncio.run(run_at_random(plan, policy, streamed, chance))
    result = what_if(record)
    assert result.simulated.events == record.events
    assert results_digest(result.simulated) == results_digest(record)
    assert (result.diff.same, result.assumptions) == (True, [])


@settings(max_examples=150)
@given(PLANS, POLICIES, POLICIES, st.permutations(range(6)))
def test_a_prediction_agrees_with_a_real_run(plan, before, after, priorities):
    record = asyncio.run(really_run(plan, before, priorities))
    failing = [at for at, word in enumerate(plan.split()) if word[-1] == "!" and word[0] != "?"]
    predicted = what_if(record, Changes(policy=after, fail=failing)).simulated
    ends = [event.position for event in predicted.events if isinstance(event, CallFinished)]
    real = asyncio.run(really_run(plan, after, [*ends, *range(6)]))
    assert fates(predicted) == fates(real)
    if "cancelled sibling_failed" not in fates(real):  # cancelled handlers end in no set order
        assert decisions(predicted) == decisions(real)
    assert replay(predicted).status == "identical"


def labels(result):
    return {a.position: (a.assumed, a.unknown) for a in result.assumptions}


def test_planned_would_have_prevented_the_incident():
    result = what_if(executed("W X! W", "gather", [2, 0, 1]), Changes(policy="planned"))
    assert fates(result.simulated) == ["ok", "error", "skipped prior_write_failed"]
    assert [found.rule for found in result.diff.gone] == [
        "write_after_failure",
        "overlapping_writes",
    ]
    assert (result.diff.before.latency, result.diff.after.latency) == (3000, 5000)
    assert labels(result) == dict.fromkeys((0, 1), (("outcome", "output"), ()))
    assert not result.latency_is_lower_bound


def test_a_call_that_never_ran_gets_no_invented_output_or_duration():
    result = what_if(executed("R W! W"), Changes(succeed=[1]))
    last = result.simulated.calls[2]
    assert (last.outcome, last.output, last.duration) == ("ok", None, 0)
    assert labels(result)[2] == (("outcome",), ("output", "duration"))
    assert 0 not in labels(result)
    assert result.latency_is_lower_bound


@pytest.mark.parametrize(
    ("plan", "exclusive", "trips"),
    [
        ("W X", "ends_turn", 0),
        ("X W W", "ends_turn", 1),
        ("X X X", "ends_turn", 2),
        ("X X W", "ends_turn", 2),
        ("W X X", "alone", 2),
    ],
)
def test_deferred_calls_cost_round_trips(plan, exclusive, trips):
    result = what_if(executed(plan, "gather"), Changes(policy=Policy(exclusive=exclusive)))
    assert result.diff.after.round_trips == trips


def test_tags_and_the_cap_can_be_changed():
    record = executed("W W W")

    def latency(**changes):
        return what_if(record, Changes(**changes)).diff.after.latency

    assert latency(modes={"W": "read"}) == latency(safe={"W": True}) == 1000
    assert latency(modes={"W": "read"}, cap=2) == 2000


def test_an_interrupt_keeps_its_time():
    engine = opened("R R R", "serial")
    engine.feed(CallFinished(1000, 0, "ok", "first"))
    engine.feed(Interrupted(1500))
    engine.feed(CallFinished(1600, 1, "cancelled", effect="unknown"))
    engine.record.apply(TurnClosed(1600))
    sooner = what_if(engine.record, Changes(policy="planned"))
    assert (fates(sooner.simulated), sooner.simulated.interrupts) == (["ok"] * 3, [])
    assert labels(sooner)[1] == (("outcome",), ("output", "duration"))
    blocking = what_if(engine.record, Changes(modes={"R": "write"}))
    assert fates(blocking.simulated) == ["ok", "ok", "skipped interrupted"]


@pytest.mark.parametrize("plan", ["W W", "R W"])
def test_a_pause_goes_with_the_call_that_brought_it_about(plan):
    engine = opened(plan)
    engine.feed(Interrupted(500, paused=True))
    engine.feed(CallFinished(500, 0, "cancelled", effect="none"))
    engine.record.apply(TurnClosed(500))
    for changes in (Changes(), Changes(order=[0])):
        assert what_if(engine.record, changes).simulated.events == engine.record.events
    assert fates(what_if(engine.record, Changes(succeed=[0])).simulated) == ["ok", "ok"]


def test_a_call_that_is_held_back_for_an_order_is_labelled():
    result = what_if(executed("R R"), Changes(order=[1, 0]))
    assert [each.position for each in result.assumptions if "duration" in each.assumed] == [0]


def test_a_running_call_is_not_called_lost():
    (assumption,) = what_if(opened("W").record).assumptions
    assert assumption.why.startswith("still running")


def test_a_new_failure_cancels_siblings():
    result = what_if(executed("A R S W"), Changes(fail=["A"]))
    assert fates(result.simulated) == [
        "error",
        "cancelled sibling_failed",
        "ok",
        "skipped sibling_failed",
    ]


async def test_a_broken_response_breaks_under_any_policy():
    stage, feed = Stage(), Feed(calls("W W"))
    turn = stage.executor(policy="streaming").turn(feed)
    running = await started(turn)
    await feed.next_call()
    await stage.finish(0)
    await feed.drop(ConnectionError())
    await running
    assert fates(turn) == ["ok"]
    assert fates(what_if(turn.record, Changes(policy="planned")).simulated) == [
        "skipped model_error"
    ]


async def turns_with_a_stray(timeout=0.01):
    release = threading.Event()

    @tool(timeout=timeout)
    def stuck():
        release.wait()

    @tool(mode="read")
    async def look():
        return "seen"

    executor, name = Executor([stuck, look], store=None), f"stray-{id(release)}"
    try:
        first = await executor.run(reply([("stuck", {}), ("look", {})]), conversation=name)
        second = await executor.run(reply([("look", {})]), conversation=name)
    finally:
        release.set()
    began = first.record.calls[0].effect == "unknown"  # on a busy machine the thread may not have
    return (first, second) if began else await turns_with_a_stray(timeout * 4)


async def test_a_stray_goes_with_the_call_that_left_it():
    first, second = await turns_with_a_stray()
    assert fates(first) == ["timeout", "skipped prior_write_failed"]
    for turn in (first, second):
        assert what_if(turn.record).simulated.events == turn.record.events
    assert fates(what_if(first.record, Changes(succeed=["stuck"])).simulated) == ["ok", "ok"]
    blocked = what_if(second.record, Changes(policy="serial")).simulated
    assert fates(blocked) == ["skipped prior_write_failed"]


def test_a_lost_call_stays_lost_unless_it_is_given_an_outcome():
    record = opened("W W").record
    record.mark_recorder_gone()
    assert what_if(record).simulated.events == record.events
    assert fates(what_if(record, Changes(policy="gather")).simulated) == ["lost", "ok"]
    assert fates(what_if(record, Changes(fail=[0])).simulated)[1] == "skipped prior_write_failed"


def test_an_observed_turn_is_judged_by_the_modes_that_are_given():
    record = observed("U! U", [(100, 900), (120, 300)])
    assert labels(what_if(record))[1] == ((), ("mode",))
    result = what_if(record, Changes(modes={"U": "write"}))
    assert result.diff.gone[0].rule == "write_after_failure"
    assert fates(result.simulated) == ["error", "skipped prior_write_failed"]


def test_a_history_without_times_has_unknown_durations():
    result = what_if(observed("R W", [(None, None)] * 2))
    assert (fates(result.simulated), result.latency_is_lower_bound) == (["ok", "ok"], True)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"fail": ["nope"]}, "no call nope; its calls are #0 R and #1 W"),
        ({"order": [7]}, "no call 7"),
        ({"fail": ["W"], "succeed": ["id1"]}, "cannot both fail and succeed"),
        ({"policy": "fast"}, "use one of planned"),
        ({"cap": 0}, "at least 1"),
        ({"modes": {"W": "reads"}}, "read, write or exclusive"),
    ],
)
def test_bad_changes_are_named(changes, message):
    with pytest.raises(SimulationError, match=message):
        what_if(executed("R W"), Changes(**changes))


def test_a_backtest_counts_what_is_prevented_and_what_it_costs():
    incident, booking, reads = (executed(plan, "gather") for plan in ("W X! W", "W X W", "R R"))
    result = backtest([incident, booking, reads, opened("W").record], Changes(policy="planned"))
    assert (result.turns, result.bad, result.prevented) == (3, 1, [incident.id])
    assert (result.changed, result.extra_round_trips) == ([booking.id], 1)
    assert result.changes[0].after == "skipped exclusive_collapsed"
    assert (result.latency_before.p50, result.latency_after.p95) == (3000, 3000)
    assert (result.rules["overlapping_writes"].before, result.assumed) == (2, 0)


def test_a_backtest_counts_what_a_policy_would_break():
    safe = executed("W! W")
    result = backtest([safe], Changes(policy="gather"))
    assert (result.made_bad, result.assumed) == ([safe.id], 1)
    with pytest.raises(SimulationError, match="none of the turns has a call typo"):
        backtest([safe], Changes(modes={"typo": "read"}))


def test_a_backtest_compares_latency_only_where_it_is_known():
    untimed = observed("R R", [(None, 9000), (None, 9000)])
    result = backtest([untimed, executed("R")], Changes(policy="serial"))
    assert (result.untimed, result.latency_before.p95, result.latency_after.p50) == (1, 1000, 1000)


def test_a_diff_pairs_calls_by_tool():
    changes = [call.changed for call in diff(executed("R W"), executed("W! R X")).calls]
    assert changes[0] == ("position", "group", "output", "arguments")
    assert ("outcome" in changes[1], changes[2]) == (True, ("call",))
    assert diff(executed("R W"), executed("R W", step=5)).same
