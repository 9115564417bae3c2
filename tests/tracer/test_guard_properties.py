"""Random conversations under every guard, judged by what the handlers saw.

`PROPERTY_CONVERSATIONS=50000 pytest tests/tracer/test_guard_properties.py -k promises --timeout 0`
runs longer. A failure names its seed, and `Workers(folder).play(seed)` plays it again.
"""

import os
from contextlib import closing
from itertools import count

import pytest
from msgspec.structs import replace

from support.world import Workers
from turnscope.replay import App, Changes, replay, what_if, what_if_conversation
from turnscope.tracer.core.memory import Memory
from turnscope.tracer.runtime import approvals
from turnscope.tracer.runtime.once import Once
from turnscope.tracer.runtime.shared_keys import Claim, SharedKeys
from turnscope.tracer.tools.toolbox import Toolbox

CONVERSATIONS = int(os.environ.get("PROPERTY_CONVERSATIONS", "300"))


@pytest.fixture
def workers(tmp_path):
    with closing(Workers(tmp_path)) as workers:
        yield workers


def test_the_guards_keep_their_promises(workers):
    seeds, played, rules = count(), 0, set()
    while played < CONVERSATIONS:
        world = workers.play(seed := next(seeds))
        assert world.faults == [], f"seed {seed}"
        for record in (record for talk in world.talks for record in talk.records):
            assert record.status == "complete", f"seed {seed}"
            assert replay(record).divergence is None, f"seed {seed}"
            rules |= {decision.rule for call in record.calls for decision in call.decisions}
        played += sum(not talk.above for talk in world.talks)
    assert rules >= {
        *("unconfirmed_retry", "requirement_not_met", "denied", "awaiting_approval"),
        *("other_turn", "requirement_running", "earlier_run", "already_ran", "interrupted"),
    }


def test_a_what_if_that_changes_nothing_gives_the_record(workers):
    for seed in range(CONVERSATIONS // 6):
        world = workers.play(seed)
        app = App.of(world.executors[0])
        for turns in (talk.records for talk in world.talks):
            whole = what_if_conversation(turns, Changes(app=app))
            for number, (turn, result) in enumerate(zip(turns, whole.turns, strict=True)):
                assert result.simulated.calls == turn.calls, f"seed {seed}"
                assert what_if(turn).simulated.calls == turn.calls, f"seed {seed}"
                assert replay(turn, app, earlier=turns[:number]).divergence is None, f"seed {seed}"


def answering(change):
    """Plants a bug in what the memory says of a call."""
    return lambda check: lambda self, call, *rest: replace(check(self, call, *rest), **change(call))


BUGS = {
    "hold": (Memory, "check", answering(lambda _: {"unconfirmed": None}), "as a blind retry"),
    "identity": (
        Toolbox,
        "identify",
        lambda _: lambda self, call: (call.name, call.arguments.replace(" ", "")),
        "refund ran as a blind retry",
    ),
    "key": (Memory, "check", answering(lambda _: {"idempotency_key": None}), "with a new key"),
    "requires": (Memory, "check", answering(lambda call: {"met": call.tags.requires}), "not met"),
    "touches": (SharedKeys, "_rivals", lambda _: lambda *_, **__: [], "that it contends with"),
    "circle": (Claim, "is_hopeless", lambda _: False, "deadlocked"),
    "approval": (
        approvals,
        "verdict_on",
        lambda verdict_on: lambda position, _: verdict_on(position, True),
        "without approval",
    ),
    "once": (Once, "stored_result", lambda _: lambda self, call: None, "twice for one response"),
}


@pytest.mark.parametrize(
    "bug", [pytest.param(bug, marks=[pytest.mark.slow] * (bug == "circle")) for bug in BUGS]
)
def test_a_bug_planted_in_a_guard_is_caught(workers, monkeypatch, bug):
    owner, name, plant, caught_as = BUGS[bug]
    monkeypatch.setattr(owner, name, plant(getattr(owner, name)))
    faults = (fault for seed in range(2000) for fault in workers.play(seed).faults)
    assert any(caught_as in fault for fault in faults)
