import random

import pytest
from msgspec.structs import replace

from support.stage import Feed, Stage, calls, response, started
from support.turns import executed, observed, opened
from turnscope.model import CallFinished, Decision, TurnRecord
from turnscope.replay import replay
from turnscope.tracer import ContextModifier, Executor, tool
from turnscope.tracer.scripted import reply


def altered(turn, pick, **fields):
    events = list(turn.events)
    step = next(step for step, event in enumerate(events) if pick(event))
    events[step] = replace(events[step], **fields)
    return TurnRecord.from_events(events), step


def decision(position, action):
    return lambda e: isinstance(e, Decision) and (e.position, e.action) == (position, action)


async def test_the_recorded_completion_order_is_reproduced_with_no_handler():
    order, stage = [5, 2, 7, 0, 3, 6, 1, 4], Stage()
    turn = stage.executor().turn(response("R " * 8))
    running = await started(turn)
    await stage.finish(*order)
    await running
    for _ in range(100):
        result = replay(turn.record)
        assert (result.status, result.turn.emitted) == ("identical", order)
    assert result.turn is not turn.record
    assert result.events == turn.record.events
    assert len(stage.started) == 8


async def test_an_interrupted_stream_replays():
    stage, feed = Stage(), Feed(calls("R W R"))
    turn = stage.executor().turn(feed)
    running = await started(turn)
    await feed.next_call()
    await feed.next_call()
    turn.interrupt()
    await running
    assert [call.outcome for call in turn.calls] == ["cancelled", "skipped"]
    assert replay(turn.record).status == "identical"


async def test_the_context_comes_out_the_same():
    @tool(mode="read")
    async def choose(seat: str):
        return ContextModifier(seat, set={"seat": seat})

    script = reply([("choose", {"seat": "3A"}), ("choose", {"seat": "9C"})])
    turn = await Executor([choose], store=None).run(script)
    assert replay(turn.record).turn.context == turn.context == {"seat": "9C"}


def test_each_step_has_a_state():
    result = replay(executed("R W"))
    states = [[c.state for c in result.state_at(n).calls] for n in range(len(result.events) + 1)]
    assert states[0] == []
    assert ["running", "waiting"] in states
    assert states[-1] == ["done", "done"]


def test_an_altered_decision_is_reported_with_both_values():
    record, step = altered(executed("W! W"), decision(1, "skip"), rule="interrupted")
    found = replay(record).divergence
    assert (found.aspect, found.step, found.position) == ("decision", step, 1)
    assert "[interrupted]" in found.recorded
    assert "[prior_write_failed]" in found.replayed


def test_a_difference_that_the_sentence_leaves_out_is_spelled_out():
    record, _ = altered(executed("R R"), decision(1, "start"), group=4)
    found = replay(record).divergence
    assert ("group 4" in found.recorded, "group 0" in found.replayed) == (True, True)


def test_an_altered_output_breaks_the_digest():
    record, _ = altered(executed("R"), lambda e: isinstance(e, CallFinished), output="forged")
    assert replay(record).divergence.aspect == "results"


@pytest.mark.parametrize(
    ("aspect", "tamper"),
    [
        ("outcome", lambda turn: setattr(turn.calls[0], "outcome", "error")),
        ("emission order", lambda turn: turn.emitted.reverse()),
        ("context", lambda turn: turn.context.update(seat="3A")),
    ],
)
def test_a_view_that_does_not_follow_from_its_log_diverges(aspect, tamper):
    record = executed("R R")
    tamper(record)
    assert replay(record).divergence.aspect == aspect


def test_any_event_dropped_doubled_or_moved_diverges_and_never_raises():
    events, chance = executed("R R W! X R", order=[1]).events, random.Random(0)
    first = next(step for step, event in enumerate(events) if isinstance(event, Decision))
    for _ in range(300):
        log = list(events)
        taken = log.pop(chance.randrange(first, len(log) - 1))
        for _ in range(chance.randrange(3)):
            log.insert(chance.randrange(first, len(log)), taken)
        if log != events:
            assert replay(TurnRecord.from_events(log)).status == "diverged"


def test_a_lost_turn_replays_up_to_its_end_wherever_that_is():
    events = executed("R W W").events
    for end in range(1, len(events)):
        record = TurnRecord.from_events(events[:end])
        record.mark_recorder_gone()
        result = replay(record)
        assert (result.status, result.events) == ("identical", events[:end])
        assert result.turn.status == "lost"


def test_a_running_turn_replays_so_far():
    assert replay(opened("W W").record).status == "identical"


def test_an_observed_turn_is_not_called_identical():
    assert replay(observed("R W", [(0, 1), (1, 2)])).status == "observed"
