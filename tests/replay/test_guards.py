"""What-if, explore, backtest and today's code, on turns that the guards had a say in."""

import asyncio

import pytest
from msgspec.structs import replace

from support.shop import CHARGE, DECLINED, EMAIL, LOOK_UP, REFUND, Shop, user
from support.stage import Stage, started
from support.turns import fates
from turnscope.model import TurnClosed, TurnRecord
from turnscope.replay import App, Changes, backtest, explore, replay, what_if
from turnscope.tracer import ToolError
from turnscope.tracer.scripted import reply

HELD, UNMET = "skipped unconfirmed_retry", "skipped requirement_not_met"
STOPPED = "skipped prior_write_failed"


async def talk(executor, *responses, **options):
    turns = [await executor.run(reply(calls), conversation="c", **options) for calls in responses]
    return [turn.record for turn in turns]


def last(turns, **changes):
    return what_if(turns[-1], Changes(**changes), earlier=turns[:-1])


def today(**options):
    return App.of(Shop().executor(**options))


async def test_planned_would_have_held_a_retry_that_gather_ran():
    turns = await talk(Shop(OSError()).executor(policy="gather"), [REFUND], [REFUND])
    result = last(turns, policy="planned")
    assert fates(result.simulated) == [HELD]
    assert result.headline == "Under planned, there would have been no retry_after_unknown_effect"
    summary = backtest(turns, Changes(policy="planned"))
    assert summary.prevented == [turns[1].id]
    assert backtest(turns, Changes(policy="planned"), only={turns[0].id}).prevented == []


@pytest.mark.parametrize("changes", [{"idempotent": ["refund"]}, {"app": today(keyed=True)}])
async def test_an_idempotent_retry_would_not_have_been_held(changes):
    turns = await talk(Shop(OSError()).executor(), [REFUND], [REFUND])
    assert (fates(last(turns).simulated), fates(last(turns, **changes).simulated)) == (
        [HELD],
        ["ok"],
    )


async def test_todays_identity_is_applied_to_the_earlier_turns_too():
    reworded = ("refund", {"order": "O-17", "reason": "again"})
    turns = await talk(Shop(OSError()).executor(), [REFUND], [reworded])
    app = today(refund={"identity": lambda order: order})
    assert (fates(turns[1]), fates(last(turns, app=app).simulated)) == (["ok"], [HELD])


async def test_a_retry_that_the_guards_let_through_stays_so_but_one_from_before_them_does_not():
    restarted = [
        *await talk(Shop(OSError()).executor(), [REFUND]),
        *await talk(Shop().executor(), [REFUND]),
    ]
    assert replay(restarted[1], today(), earlier=restarted[:1]).status == "identical"
    first, second = restarted
    old = TurnRecord.from_events([*second.events[:-1], TurnClosed(second.closed.at, "0" * 16)])
    assert fates(last([first, old]).simulated) == ["ok"]
    assert fates(last([first, old], app=today()).simulated) == [HELD]
    assert "unconfirmed_retry" in replay(old, today(), earlier=[first]).divergence.replayed


async def test_a_new_hold_ends_with_a_check_a_user_message_or_five_minutes():
    app = today(refund={"identity": lambda order: order})
    reworded = ("refund", {"order": "O-17", "reason": "again"})
    checked = await talk(Shop(OSError()).executor(), [REFUND], [LOOK_UP], [reworded])
    executor = Shop(OSError()).executor()
    asked = [
        *await talk(executor, [REFUND]),
        *await talk(executor, [reworded], history=[user("Go")]),
    ]
    first, second = await talk(Shop(OSError()).executor(), [REFUND], [reworded])
    later = replace(second.opened, started_at=second.opened.started_at + 301_000_000)
    waited = [first, TurnRecord.from_events([later, *second.events[1:]])]
    assert [fates(last(turns, app=app).simulated) for turns in (checked, asked, waited)] == [
        ["ok"]
    ] * 3


@pytest.mark.parametrize(("charge", "email"), [(CHARGE, "ok"), (DECLINED, UNMET)])
async def test_a_new_requirement_goes_by_the_earlier_turns(charge, email):
    turns = await talk(Shop().executor(), [charge], [EMAIL])
    for changes in (
        {"requires": {"email": ["charge"]}},
        {"app": today(email={"requires": "charge"})},
    ):
        assert fates(last(turns, **changes).simulated) == [email]


async def test_without_the_earlier_turns_a_new_requirement_is_said_to_be_assumed():
    _, turn = await talk(Shop().executor(), [DECLINED], [EMAIL])
    result = what_if(turn, Changes(requires={"email": ["charge"]}))
    assert fates(result.simulated) == ["ok"]
    assert "assumed met" in result.assumptions[0].why


async def test_an_approval_takes_as_long_as_it_did_and_can_be_turned_round():
    async def refuse(call):
        await asyncio.sleep(0.01)
        raise ToolError("Not today.")

    executor = Shop().executor(refund={"needs_approval": True}, approver=refuse)
    turns = await talk(executor, [REFUND, EMAIL])
    assert last(turns).simulated.calls == turns[0].calls
    approved = last(turns, approve=["refund"]).simulated
    assert (fates(approved), approved.calls[0].started_at) == (
        ["ok", "ok"],
        turns[0].calls[0].ended_at,
    )
    unasked = last(turns, app=today()).simulated
    assert (fates(unasked), unasked.calls[0].queue_time < 10_000) == (["ok", "ok"], True)


async def test_a_new_approval_is_assumed_unless_it_is_denied():
    turns = await talk(Shop().executor(), [REFUND, EMAIL])
    assumed = last(turns, needs_approval=["refund"])
    assert (fates(assumed.simulated), assumed.latency_is_lower_bound) == (["ok", "ok"], True)
    denied = last(turns, needs_approval=["refund"], deny=[0])
    assert fates(denied.simulated) == ["skipped denied", STOPPED]


async def test_explore_tries_a_denial_and_knows_the_earlier_turns():
    options = {"refund": {"needs_approval": True}, "email": {"requires": "refund"}}
    executor = Shop().executor(policy="gather", approver=lambda call: True, **options)
    (turn,) = await talk(executor, [REFUND, EMAIL])
    unforced = Changes(succeed=["refund"])
    reachable = explore(turn, unforced, earlier=[]).reachable
    (unmet,) = (each for each in reachable if each.finding.rule == "unmet_requirement")
    assert unmet.shortest.deny == 0
    assert (
        fates(what_if(turn, unmet.shortest.applied_to(unforced)).simulated)[0] == "skipped denied"
    )
    assert explore(turn, Changes(policy="planned"), earlier=[]).clear
    first, retry = await talk(Shop(OSError()).executor(policy="gather"), [REFUND], [REFUND])
    assert not explore(retry, earlier=[first]).clear
    assert explore(retry, Changes(policy="planned"), earlier=[first]).clear


async def test_another_turn_holds_its_key_until_it_did():
    stage = Stage()
    executor = stage.executor(stage.tool("K", touches=lambda path: path))
    holder, waiter = (executor.turn(reply([("K", {"n": n, "path": "a"})])) for n in (0, 1))
    tasks = [await started(holder), await started(waiter)]
    await stage.finish(0, 1)
    await asyncio.gather(*tasks)
    (waited,) = waiter.record.calls
    assert waited.decisions[0].rule == "other_turn"
    assert (
        what_if(waiter.record, Changes(fail=[0])).simulated.calls[0].started_at == waited.started_at
    )
    for changes in (Changes(policy="gather"), Changes(app=App.of([stage.tool("K")]))):
        assert what_if(waiter.record, changes).simulated.calls[0].started_at < waited.started_at
    assert explore(waiter.record).clear


async def test_a_stored_result_is_reused_under_any_policy(tmp_path):
    response = reply([CHARGE, LOOK_UP])
    with Shop().executor(store=tmp_path, once=True) as executor:
        await executor.run(response)
        again = (await executor.run(response)).record
    for changes in (Changes(policy="serial"), Changes(order=[1, 0])):
        calls = what_if(again, changes).simulated.calls
        assert [(call.reused, call.output) for call in calls] == [
            (True, "charged"),
            (False, "paid"),
        ]
    assert explore(again).clear
