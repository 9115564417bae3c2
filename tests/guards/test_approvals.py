"""Approval by an approver, and in a later request."""

import asyncio
import copy

import pytest

from support.shop import CHARGE, EMAIL, LOOK_UP, REFUND, Shop, fates, run, run_response, told
from support.stage import started
from turnscope.storage import Store
from turnscope.tracer import ToolError
from turnscope.tracer.scripted import reply, stream

ASKS = {"needs_approval": True}
PAUSED = "awaiting_approval"


def refuse(call):
    raise ToolError(f"Too much for {call.arguments['order']}.")


async def agree(call):
    return call.name == "refund"


@pytest.mark.parametrize("policy", ["planned", "serial", "streaming", "gather"])
@pytest.mark.parametrize(
    ("approver", "runs"),
    [
        (agree, True),
        (lambda call: True, True),
        (lambda call: agree(call), True),
        (lambda call: "yes", False),
        (lambda call: None, False),
        (lambda call: 1 / 0, False),
        (refuse, False),
    ],
)
async def test_only_true_approves(approver, runs, policy):
    shop = Shop()
    turn = await run(shop.executor(refund=ASKS, approver=approver, policy=policy), REFUND)
    assert (fates(turn), shop.done) == ((["ok"], ["refund"]) if runs else (["denied"], []))


async def test_a_denial_has_no_effect_and_stops_later_writes():
    shop = Shop()
    turn = await run(shop.executor(refund=ASKS, approver=refuse), REFUND, EMAIL, LOOK_UP)
    assert (fates(turn), shop.done) == (["denied", "prior_write_failed", "ok"], [])
    assert (told(turn)["message"], turn.record.calls[0].effect) == ("Too much for O-17.", "none")


@pytest.mark.parametrize(("cents", "fate"), [(50, "ok"), (500, "denied"), (0, "denied")])
async def test_a_function_of_the_arguments_decides_and_asks_if_it_raises(cents, fate):
    large = {"needs_approval": lambda cents: 100 / cents < 1}
    executor = Shop().executor(refund=large, approver=refuse)
    assert fates(await run(executor, ("refund", {"order": "O-17", "cents": cents}))) == [fate]


async def test_the_wait_is_no_part_of_the_timeout_and_holds_no_key():
    async def after_another_turn(call):
        assert fates(await asyncio.create_task(run(executor, EMAIL))) == ["ok"]
        await asyncio.sleep(0.03)  # longer than the timeout
        return True

    key = {"touches": lambda: ["ledger"]}
    options = ASKS | key | {"timeout": 0.01}
    executor = Shop().executor(refund=options, email=key, approver=after_another_turn)
    assert fates(await run(executor, REFUND)) == ["ok"]


async def test_an_interrupt_cancels_the_approver():
    shop, cancelled = Shop(), asyncio.Event()

    async def never(call):
        try:
            await asyncio.Event().wait()
        finally:
            cancelled.set()

    turn = shop.executor(refund=ASKS, approver=never).turn(reply([REFUND]))
    task = await started(turn)
    turn.interrupt()
    assert (fates(await task), shop.done) == (["interrupted"], [])
    await cancelled.wait()


@pytest.mark.parametrize("policy", ["planned", "streaming", "gather"])
@pytest.mark.parametrize("stored", [True, False])
async def test_a_paused_turn_goes_on_in_a_later_request(tmp_path, policy, stored):
    shop, response = Shop(), reply([CHARGE, REFUND, EMAIL, LOOK_UP])
    executor = shop.executor(refund=ASKS, policy=policy, store=tmp_path if stored else None)
    paused = await run_response(executor, stream(response))
    assert (fates(paused), shop.done) == (["ok", PAUSED, PAUSED, "ok"], ["charge"])
    assert [call.name for call in paused.pending] == ["refund"]

    for _ in range(2):  # the approval is delivered twice
        if stored:
            executor = shop.executor(refund=ASKS, policy=policy, store=tmp_path)
        turn = await run_response(executor, response, approvals={paused.pending[0].id: True})
        assert (fates(turn), turn.pending) == (["ok"] * 4, [])
        ordered = sorted if policy == "gather" else list  # `gather` starts its writes together
        assert ordered(shop.done) == ordered(["charge", "refund", "email"])
    assert [call.output for call in turn.calls] == ["charged", {"refunded": "O-17"}, "sent", "paid"]
    if stored:
        assert Store(tmp_path).load(turn.id).calls == turn.record.calls


async def test_each_call_that_needs_approval_is_pending_and_gets_its_own_answer(tmp_path):
    shop, response = Shop(), reply([REFUND, EMAIL])
    executor = shop.executor(refund=ASKS, email=ASKS, store=tmp_path)
    refund, email = (await run_response(executor, response)).pending
    turn = await run_response(executor, response, approvals={refund.id: True})
    assert (fates(turn), [call.id for call in turn.pending]) == (["ok", PAUSED], [email.id])
    turn = await run_response(executor, response, approvals={email.id: ToolError("Not today.")})
    assert (fates(turn), told(turn, 1)["message"]) == (["ok", "denied"], "Not today.")
    assert shop.done == ["refund"]


async def test_an_approval_holds_only_for_the_arguments_that_were_shown(tmp_path):
    shop, response = Shop(), reply([REFUND])
    executor = shop.executor(refund=ASKS, store=tmp_path)
    approvals = {response["content"][0]["id"]: True}
    assert fates(await run_response(executor, response, approvals=approvals)) == [PAUSED]
    altered = copy.deepcopy(response)
    altered["content"][0]["input"]["cents"] = 99_999
    assert fates(await run_response(executor, altered, approvals=approvals)) == [PAUSED]
    assert shop.done == []
    assert fates(await run_response(executor, response, approvals=approvals)) == ["ok"]
