"""Random tools, policies, orders, failures and stops, judged by what the handlers saw.

`PROPERTY_TURNS=100000 pytest tests/tracer/test_properties.py -k promises --timeout 0` runs longer.
"""

import asyncio
import os
from dataclasses import dataclass
from functools import cache

import pytest
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st

from support.stage import Feed, settle
from turnscope.model import PRESETS
from turnscope.replay import replay
from turnscope.tracer import Context, ContextModifier, Executor, Policy, ToolError, tool
from turnscope.tracer.core.scheduler import Scheduler
from turnscope.tracer.scripted import reply

STOPS = ("interrupt", "force", "cancel", "drop")


@dataclass(frozen=True)
class Spec:
    """One call, and the options of its tool."""

    mode: str
    safe: bool
    key: str | None
    on_interrupt: str
    aborts: bool
    fate: str

    @property
    def runnable(self):
        return self.fate not in ("invalid", "unknown")

    @property
    def writes(self):
        return self.mode != "read" or self.fate == "unknown"

    @property
    def exclusive(self):
        return self.mode == "exclusive" and self.fate != "unknown"

    @property
    def name(self):
        return "_".join(map(str, (self.mode, self.safe, self.key, self.on_interrupt, self.aborts)))


# One draw a call: drawing field by field would take most of the test's time.
specs = st.sampled_from(
    [
        Spec(mode, safe, key, on_interrupt, aborts, fate)
        for fate in ("ok",) * 6 + ("refuse", "crash", "invalid", "unknown")
        for aborts in (False,) * 5 + (True,)
        for mode in ("read",) * 4 + ("write",) * 3 + ("exclusive",)
        for safe in (True, True, False)
        for key in (None, "a", "b")
        for on_interrupt in ("cancel", "block")
    ]
)
policies = st.sampled_from(list(PRESETS.values())) | st.builds(
    Policy,
    start_early=st.sampled_from(["reads", "all", "none"]),
    overlap=st.sampled_from(["safe", "safe", "all", "none"]),
    skip_writes_after_failure=st.booleans(),
    exclusive=st.sampled_from(["ends_turn", "alone", "ignore"]),
    honour_touches=st.booleans(),
    honour_aborts=st.booleans(),
    max_concurrency=st.sampled_from([1, 2, 3, None]),
    result_order=st.sampled_from(["call", "completion"]),
)
scenarios = st.tuples(
    policies,
    st.integers(0, 8).flatmap(lambda count: st.lists(specs, min_size=count, max_size=count)),
    st.booleans(),
    st.binary(min_size=24, max_size=24),
    st.none() | st.tuples(st.integers(0, 10), st.sampled_from(STOPS)),
)


@cache
def tool_for(name):
    mode, safe, key, on_interrupt, aborts = name.split("_")

    async def handler(n: int, context: Context):
        return await context["witness"].run(n)

    return tool(
        handler,
        name=name,
        mode=mode,
        concurrency_safe=safe == "True",
        touches=lambda: None if key == "None" else [key],
        on_interrupt=on_interrupt,
        aborts_siblings=aborts == "True",
    )


class Witness:
    """Restates the rules from the handlers' side, and notes each that a start breaks."""

    def __init__(self, policy, script):
        self.policy, self.script = policy, script
        self.started, self.running, self.endings, self.violations = [], {}, {}, []
        self.response_open = True
        self.stopped = self.forced = False

    async def run(self, n):
        self.violations += [f"call {n} started {how}" for how in self._broken_by_starting(n)]
        self.started.append(n)
        self.running[n] = asyncio.Event()
        spec, ending = self.script[n], "cancelled"
        try:
            await self.running[n].wait()
            ending = "ok" if spec.fate == "ok" else "error"
        finally:
            del self.running[n]
            self.endings[n] = ending
        if ending == "ok":
            return ContextModifier(n, set={"last": n})
        self.stopped |= spec.aborts and self.policy.honour_aborts
        raise (ToolError if spec.fate == "refuse" else RuntimeError)(n)

    def _broken_by_starting(self, n):
        policy, spec = self.policy, self.script[n]
        if self.started and n <= self.started[-1]:
            yield "out of order"
        if policy.cap and len(self.running) >= policy.cap:
            yield "over the cap"
        if not all(self._may_overlap(spec, self.script[other]) for other in self.running):
            yield "in a forbidden overlap"
        early = "none" if policy.exclusive == "alone" else policy.start_early
        if self.response_open and not (early == "all" or (early == "reads" and not spec.writes)):
            yield "before the response ended"
        if self.stopped:
            yield "after a stop"
        yield from self.reasons_not_to_run(n)

    def reasons_not_to_run(self, n):
        policy, spec, earlier = self.policy, self.script[n], self.script[:n]
        if not spec.runnable:
            yield "with no valid arguments"
        failed = (
            other.writes and (not other.runnable or self.endings.get(at, "ok") != "ok")
            for at, other in enumerate(earlier)
        )
        first = next((at for at, other in enumerate(self.script) if other.exclusive), None)
        alone = policy.exclusive == "alone" and first is not None
        if policy.skip_writes_after_failure and spec.writes and not alone and any(failed):
            yield "after a failed write"
        if (
            policy.exclusive != "ignore"
            and first is not None
            and (n > first or (alone and n < first))
        ):
            yield "beside an exclusive call"

    def _may_overlap(self, one, other):
        contend = one.key and one.key == other.key and (one.writes or other.writes)
        if contend and self.policy.honour_touches:
            return False
        safe = all(spec.safe and not spec.exclusive for spec in (one, other))
        return self.policy.overlap == "all" or (self.policy.overlap == "safe" and safe)


async def play(policy, script, streamed, choices, stop):
    calls = [
        ("missing" if s.fate == "unknown" else s.name, {"n": "x" if s.fate == "invalid" else n})
        for n, s in enumerate(script)
    ]
    witness, feed = Witness(policy, script), Feed(calls)
    witness.response_open = streamed
    unsent = len(script) if streamed else 0
    executor = Executor({tool_for(spec.name) for spec in script}, policy=policy, store=None)
    turn = executor.turn(feed if streamed else reply(calls), context={"witness": witness})
    task = asyncio.create_task(turn.run())
    await settle()
    for step, choice in enumerate(choices):
        if task.done():
            break
        if stop and stop[0] == step and (stop[1] != "drop" or witness.response_open):
            witness.stopped, witness.forced, witness.response_open = True, stop[1] == "force", False
            if stop[1] == "drop":
                await feed.drop(ConnectionError())
            elif stop[1] == "cancel":
                task.cancel()
            else:
                turn.interrupt(force=witness.forced)
        else:
            moves = [*witness.running.values(), *["stream"] * witness.response_open]
            assert moves, "the turn waits, but for nothing"
            if (move := moves[choice % len(moves)]) != "stream":
                move.set()
            elif unsent:
                unsent -= 1
                await feed.next_call()
            else:
                witness.response_open = False
                await feed.end()
        await settle()
    assert task.done()
    assert task.cancelled() or task.result() is turn
    assert asyncio.all_tasks() == {asyncio.current_task()}, "a task was left running"
    return turn, witness, len(script) - unsent


def check(scenario):
    turn, witness, arrived = asyncio.run(play(*scenario))
    assert witness.violations == []

    answered = [block["tool_use_id"] for m in turn.results for block in m["content"]]
    asked = [block["id"] for m in turn.messages[:1] for block in m["content"]]
    assert (len(asked), sorted(answered)) == (arrived, sorted(asked))
    assert sorted(turn.record.emitted) == list(range(arrived))

    for n, call in enumerate(turn.calls):
        if n not in witness.endings:
            assert call.outcome in ("skipped", "error")
            assert witness.stopped or any(witness.reasons_not_to_run(n)), f"call {n} never ran"
            continue
        assert call.outcome == witness.endings[n]
        if call.outcome == "cancelled":
            assert witness.forced or witness.script[n].on_interrupt == "cancel"

    replayed = replay(turn.record)
    assert replayed.status == "identical"
    assert replayed.turn.context.get("last") == turn.context.get("last")


@settings(
    max_examples=int(os.environ.get("PROPERTY_TURNS", "600")),
    suppress_health_check=[HealthCheck.too_slow],
)
@given(scenarios)
def test_the_executor_keeps_its_promises(scenario):
    check(scenario)


def blind_to_the_cap(init):
    def planted(self, policy):
        init(self, policy)
        self._cap = self._cap and self._cap + 1

    return planted


@pytest.mark.parametrize(
    ("method", "plant", "caught_as"),
    [
        ("_note_failure", lambda _: lambda self, call: None, "after a failed write"),
        ("_contend", lambda _: lambda self, call, other: False, "in a forbidden overlap"),
        ("__init__", blind_to_the_cap, "over the cap"),
    ],
)
def test_a_bug_planted_in_the_scheduler_is_caught(monkeypatch, method, plant, caught_as):
    monkeypatch.setattr(Scheduler, method, plant(getattr(Scheduler, method)))
    hunt = settings(
        max_examples=5000,
        phases=[Phase.generate],
        report_multiple_bugs=False,
        suppress_health_check=[HealthCheck.too_slow],
    )
    with pytest.raises(AssertionError, match=caught_as):
        hunt(given(scenarios)(lambda scenario: check(scenario)))()
