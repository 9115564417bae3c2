"""The hold on a blind retry, and idempotency keys."""

import asyncio
import time

import pytest

from support.shop import EMAIL, LOOK_UP, REFUND, Shop, fates, run, run_response, told, user
from turnscope.tracer import ToolError
from turnscope.tracer.core.memory import HOLD_SECONDS
from turnscope.tracer.scripted import reply

HELD = "unconfirmed_retry"
WIRES = ["anthropic", "openai-chat", "openai-responses"]


async def test_a_refund_that_timed_out_is_held_until_the_model_has_checked():
    shop = Shop("hang")
    executor = shop.executor(refund={"timeout": 0.01})
    first = await run(executor, REFUND, conversation="c")
    second = await run(executor, REFUND, EMAIL, conversation="c")
    assert (fates(first), fates(second)) == (["timeout"], [HELD, "prior_write_failed"])
    assert (told(second)["caused_by"], told(second)["send_again"]) == (first.calls[0].id, False)
    assert shop.done == ["refund"]
    await run(executor, LOOK_UP, conversation="c")
    assert fates(await run(executor, REFUND, conversation="c")) == ["ok"]


async def test_a_check_in_the_same_response_as_the_retry_has_not_been_seen():
    executor = Shop(OSError()).executor()
    await run(executor, REFUND)
    assert fates(await run(executor, LOOK_UP, REFUND)) == ["ok", HELD]
    assert fates(await run(executor, REFUND)) == ["ok"]


@pytest.mark.parametrize(
    ("options", "arguments", "fate"),
    [
        ({}, '{"cents": "100", "order":"O-17"}', HELD),
        ({}, {"order": "O-18"}, "ok"),
        ({}, {"order": "O-17", "reason": "reworded"}, "ok"),
        ({"identity": lambda order: order}, {"order": "O-17", "reason": "reworded"}, HELD),
        ({"identity": lambda order: order}, {"order": "O-18"}, "ok"),
        ({"idempotent": True}, {"order": "O-17"}, "ok"),
        ({"idempotent": lambda cents: cents == 0}, {"order": "O-17"}, HELD),
        ({"idempotent": lambda cents: 1 / 0, "identity": lambda cents: 1 / 0}, REFUND[1], HELD),
    ],
)
async def test_what_counts_as_the_same_write(options, arguments, fate):
    executor = Shop(OSError()).executor(refund=options)
    await run(executor, REFUND)
    assert fates(await run(executor, ("refund", arguments))) == [fate]


async def test_a_clean_failure_and_another_conversation_hold_nothing():
    executor = Shop(ToolError("No."), OSError()).executor()
    await run(executor, REFUND, conversation="a")
    assert fates(await run(executor, REFUND, conversation="a")) == ["error"]
    assert fates(await run(executor, REFUND, conversation="b")) == ["ok"]
    assert fates(await run(executor, REFUND, conversation="a")) == [HELD]


async def test_unnamed_turns_are_one_conversation_only_within_a_task():
    executor = Shop(OSError()).executor()
    await run(executor, REFUND)
    assert fates(await asyncio.create_task(run(executor, REFUND))) == ["ok"]
    assert fates(await run(executor, REFUND)) == [HELD]


def test_unnamed_blocking_turns_are_one_conversation_within_a_thread():
    executor = Shop(OSError()).executor()
    turns = [executor.run_sync(reply([REFUND])) for _ in range(2)]
    assert [fates(turn) for turn in turns] == [["error"], [HELD]]


async def test_the_hold_ends_after_five_minutes(monkeypatch):
    executor = Shop(OSError()).executor()
    await run(executor, REFUND)
    now = time.monotonic
    for later, fate in ((HOLD_SECONDS - 30, HELD), (HOLD_SECONDS, "ok")):
        monkeypatch.setattr(time, "monotonic", lambda later=later: now() + later)
        assert fates(await run(executor, REFUND)) == [fate]


async def test_a_repeat_within_one_response_is_held_where_failures_skip_nothing():
    turn = await run(Shop(OSError()).executor(policy="streaming"), REFUND, REFUND)
    assert fates(turn) == ["error", HELD]


async def test_gather_lets_the_retry_through():
    executor = Shop(OSError()).executor(policy="gather")
    await run(executor, REFUND)
    assert fates(await run(executor, REFUND)) == ["ok"]


@pytest.mark.parametrize("wire", WIRES)
@pytest.mark.parametrize("kept", [True, False], ids=["one executor", "a new one each turn"])
async def test_with_a_history_any_worker_holds_the_retry_until_the_user_speaks(wire, kept):
    shop, history = Shop(OSError()), [user("Refund O-17.")]
    executor = shop.executor()

    async def step():
        turn = await run(executor if kept else shop.executor(), REFUND, wire=wire, history=history)
        history.extend(turn.messages)
        return fates(turn)

    assert [await step(), await step(), await step()] == [["error"], [HELD], [HELD]]
    history.append(user("It did not arrive. Try again."))
    assert await step() == ["ok"]


async def test_a_history_that_lacks_the_failed_turn_does_not_end_the_hold():
    executor, history = Shop(OSError()).executor(), [user("Refund O-17.")]
    history += (await run(executor, LOOK_UP, history=history)).messages
    await run(executor, REFUND, history=history)
    assert fates(await run(executor, REFUND, history=history)) == [HELD]
    assert fates(await run(executor, REFUND, history=[user("In short."), *history[1:]])) == [HELD]


async def test_a_call_without_a_result_in_the_history_may_have_happened():
    history = [user("Refund O-17."), {"role": "assistant", "content": reply([REFUND])["content"]}]
    assert fates(await run(Shop().executor(), REFUND, history=history)) == [HELD]


async def test_a_key_stays_the_same_while_the_effect_is_unknown():
    shop = Shop(OSError(), ToolError("Busy."))
    executor = shop.executor(keyed=True)
    assert "key" not in executor.request("anthropic")["tools"][0]["input_schema"]["properties"]
    for calls in ([REFUND], [LOOK_UP], [REFUND], [REFUND], [REFUND]):
        await run(executor, *calls)
    first, second, third, fourth = shop.keys
    assert first == second == third != fourth


@pytest.mark.parametrize("call_id", [(), ("call_0",)], ids=["random IDs", "recurring IDs"])
async def test_another_process_takes_the_key_from_the_history(call_id):
    shop, history = Shop(OSError(), OSError()), [user("Refund O-17.")]
    for _ in range(4):
        response = reply([(*REFUND, *call_id)], "openai-chat")
        history += (
            await run_response(shop.executor(keyed=True), response, history=history)
        ).messages
    assert len({*shop.keys[:3]}) == 1
    assert shop.keys[3] != shop.keys[0]


async def test_a_write_after_its_successful_retry_gets_a_new_key_in_the_same_response():
    shop = Shop(ConnectionError())
    executor = shop.executor(keyed=True)
    await run(executor, REFUND, conversation="c")
    await run(executor, REFUND, REFUND, conversation="c")
    assert shop.keys[0] == shop.keys[1] != shop.keys[2]
