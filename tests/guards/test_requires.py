"""A call that requires another tool's success."""

import pytest

from support.shop import CHARGE, DECLINED, EMAIL, REFUND, Shop, fates, run, told, user
from support.stage import Stage, response, started
from turnscope.tracer import tool
from turnscope.tracer.scripted import reply

UNMET = "requirement_not_met"
NEEDS_CHARGE = {"requires": "charge"}


@pytest.mark.parametrize(
    ("earlier", "fate"),
    [
        ([], UNMET),
        ([[DECLINED]], UNMET),
        ([[CHARGE]], "ok"),
        ([[CHARGE], [DECLINED]], UNMET),
        ([[DECLINED], [CHARGE]], "ok"),
        ([[DECLINED, CHARGE]], UNMET),
        ([[CHARGE], [("charge", {"cents": "many"})]], UNMET),
    ],
)
@pytest.mark.parametrize("where", ["memory", "anthropic", "openai-chat", "openai-responses"])
async def test_the_latest_call_must_have_succeeded(earlier, fate, where):
    shop, history = Shop(), [user("Pay.")]
    kept = shop.executor(email=NEEDS_CHARGE)
    for calls in [*earlier, [EMAIL]]:
        if where == "memory":
            turn = await run(kept, *calls, conversation="c")
        else:
            turn = await run(shop.executor(email=NEEDS_CHARGE), *calls, wire=where, history=history)
            history += turn.messages
    assert (fates(turn), "email" in shop.done) == ([fate], fate == "ok")


async def test_the_model_is_told_what_is_required():
    turn = await run(Shop().executor(email={"requires": ["look_up", "charge"]}), CHARGE, EMAIL)
    assert fates(turn) == ["ok", UNMET]
    assert "look_up" in told(turn, 1)["message"]


@pytest.mark.parametrize(("plan", "fate"), [("R after", "ok"), ("R! after", UNMET)])
async def test_a_call_waits_for_a_required_one_that_it_could_overlap(plan, fate):
    stage = Stage()
    turn = stage.executor(stage.tool("after", mode="read", requires="R")).turn(response(plan))
    task = await started(turn)
    assert (stage.started, turn.record.calls[1].decisions[-1].rule) == ([0], "requirement_running")
    await stage.finish(0, 1)
    assert fates(await task)[1] == fate


async def test_a_required_call_that_another_turn_is_still_running_is_not_known_to_succeed():
    stage = Stage()
    executor = stage.executor(stage.tool("after", requires="W"))
    task = await started(executor.turn(response("W"), conversation="c"))
    assert fates(await executor.run(response("after"), conversation="c")) == [UNMET]
    await stage.finish(0)
    await task
    assert fates(await executor.run(response("after"), conversation="c")) == ["ok"]


async def test_conversations_that_begin_alike_with_recurring_ids_do_not_vouch_for_each_other():
    executor = Shop().executor(email=NEEDS_CHARGE)
    look = ("look_up", {"order": "O-17"}, "call_0")
    histories = [[user("Pay.")], [user("Pay.")]]
    for calls in ([look, look], [(*DECLINED, "call_0"), (*CHARGE, "call_0")]):
        for history, call in zip(histories, calls, strict=True):
            history += (await run(executor, call, history=history)).messages
    assert [fates(await run(executor, EMAIL, history=h)) for h in histories] == [[UNMET], ["ok"]]


async def test_gather_does_not_enforce_it():
    assert fates(await run(Shop().executor(email=NEEDS_CHARGE, policy="gather"), EMAIL)) == ["ok"]


def test_a_mistaken_requirement_is_refused_at_start_up():
    with pytest.raises(ValueError, match="'chrage', but there is no such tool"):
        Shop().executor(email={"requires": "chrage"})
    with pytest.raises(TypeError, match="a tool's name or a list of names"):
        tool(lambda: None, name="email", requires=print)


async def test_a_resumed_response_does_not_count_its_own_later_calls_as_earlier():
    shop = Shop()
    executor = shop.executor(email=NEEDS_CHARGE, refund={"needs_approval": True})
    await run(executor, CHARGE, conversation="c")
    paused = reply([REFUND, EMAIL, CHARGE])
    (asked,) = (await executor.run(paused, conversation="c")).pending
    await executor.run(paused, conversation="c", approvals={asked.id: True})
    assert shop.done == ["charge", "refund", "email", "charge"]
