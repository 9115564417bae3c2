import json

import pytest
from pydantic import BaseModel
from pydantic_ai import (
    Agent,
    ApprovalRequired,
    CallDeferred,
    DeferredToolRequests,
    ModelRetry,
    RunContext,
    ToolApproved,
)
from pydantic_ai.capabilities import HandleDeferredToolCalls
from pydantic_ai.messages import BinaryContent, ModelMessagesTypeAdapter
from pydantic_ai.models.function import DeltaToolCall, FunctionModel
from pydantic_ai.tools import DeferredToolResults

from support.frameworks import Desk, pydantic_agent, pydantic_results, reason, recorded
from support.stage import MODES, calls
from support.turns import fates
from turnscope.integrations.adapters.pydantic_ai import TurnscopeCapability

DEFERRABLE = [str, DeferredToolRequests]


@pytest.fixture
def adapter(tmp_path):
    return TurnscopeCapability({"R": "read"}, store=tmp_path)


def raising(error):
    def raise_it():
        raise error

    return raise_it


async def resume(agent, paused, approvals):
    history = ModelMessagesTypeAdapter.validate_json(paused.all_messages_json())
    results = DeferredToolResults(approvals=approvals)
    return await agent.run(message_history=history, deferred_tool_results=results)


async def test_a_write_does_not_overtake_one_that_awaits_approval(adapter, tmp_path):
    desk = Desk()
    agent = pydantic_agent(adapter, desk, "R X W", approve="X", output_type=DEFERRABLE)
    paused = await agent.run("Go.", conversation_id="booking-42")
    assert desk.started == [0]
    told = pydantic_results(await resume(agent, paused, {"id1": True}))
    assert desk.started == [0, 1]
    assert json.loads(told["id2"])["send_again"] is True
    first, second = recorded(adapter, tmp_path)
    assert fates(first) == ["ok", "cancelled", "skipped interrupted"]
    assert first.calls[1].effect == "none"
    assert fates(second) == ["ok"]
    assert second.opened.conversation == "booking-42"


@pytest.mark.parametrize("inline", [False, True])
@pytest.mark.parametrize(
    ("plan", "approvals", "ran"),
    [
        ("X X", {"id0": True, "id1": True}, [0, 1]),
        ("X! X", {"id0": True, "id1": True}, [0]),
        ("X X", {"id0": False, "id1": True}, []),
        ("X", {"id0": False}, []),
        ("W X X", {"id1": False, "id2": False}, [0]),
        ("W! X", {"id1": True}, [0]),
        ("W R! X", {"id2": True}, [0, 1, 2]),
    ],
)
async def test_an_approved_write_still_heeds_earlier_failures(plan, approvals, ran, inline):
    desk, adapter = Desk(), TurnscopeCapability({"R": "read"}, store=None)
    handler = HandleDeferredToolCalls(lambda *_: DeferredToolResults(approvals=approvals))
    others = [handler] if inline else []
    agent = pydantic_agent(adapter, desk, plan, approve="X", others=others, output_type=DEFERRABLE)
    result = await agent.run("Go.")
    result = result if inline else await resume(agent, result, approvals)
    assert desk.started == ran
    assert len(pydantic_results(result)) == len(plan.split())


@pytest.mark.parametrize("when", ["validated", "run"])
async def test_a_tool_may_ask_for_approval_itself(adapter, when):
    def ask(ctx: RunContext):
        if not ctx.tool_call_approved:
            raise ApprovalRequired

    desk = Desk()
    plan = [("charge", {}, "charge"), *calls("W")]
    agent = pydantic_agent(adapter, desk, plan, output_type=DEFERRABLE)
    agent.tool(name="charge", args_validator=ask if when == "validated" else None)(ask)
    told = pydantic_results(await resume(agent, await agent.run("Go."), {"charge": True}))
    assert told["charge"] is None
    assert reason(told["id0"]) == "interrupted"


async def test_a_run_resumes_with_nothing_but_an_outside_result(adapter):
    desk = Desk()
    desk.before[0] = raising(CallDeferred())
    agent = pydantic_agent(adapter, desk, "X", output_type=DEFERRABLE)
    history, results = (
        (await agent.run("Go.")).all_messages(),
        DeferredToolResults(calls={"id0": "paid"}),
    )
    resumed = await agent.run(message_history=history, deferred_tool_results=results)
    assert pydantic_results(resumed) == {"id0": "paid"}


async def test_a_resumed_call_that_never_runs_keeps_its_secret(adapter, tmp_path):
    plan = [("X", {"n": 1, "door": "open sesame"}, "id")]
    first, second = (
        pydantic_agent(each, Desk(), plan, approve="X", output_type=DEFERRABLE)
        for each in (TurnscopeCapability(store=None), adapter)
    )
    await resume(second, await first.run("Go."), {"id": ToolApproved(override_args={"n": "?"})})
    (turn,) = recorded(adapter, tmp_path)
    assert fates(turn) == ["error invalid_arguments"]
    assert "sesame" not in repr(turn.events)


async def test_an_output_tool_between_calls_splits_nothing(adapter, tmp_path):
    class Booking(BaseModel):
        seat: str

    desk = Desk()
    first, last = calls("W W")
    plan = [first, ("final_result", {"seat": "12A"}, "end"), ("X", {"n": "?"}, "bad"), last]
    agent = pydantic_agent(adapter, desk, plan, output_type=[Booking, str], end_strategy="graceful")
    await agent.run("Go.")
    assert desk.started == [0]
    assert fates(recorded(adapter, tmp_path)[0]) == ["ok", "error", "skipped prior_write_failed"]


def test_a_retry_request_is_a_failure_and_skips_spend_no_retries(adapter):
    desk = Desk()
    desk.before[0] = raising(ModelRetry("Try the other card."))
    agent = pydantic_agent(adapter, desk, "X W W W")
    told = pydantic_results(agent.run_sync("Go."))
    assert [reason(told[f"id{n}"]) for n in (1, 2, 3)] == ["prior_write_failed"] * 3


async def test_an_exception_passes_through_and_closes_the_turn(adapter, tmp_path):
    desk = Desk()
    desk.before[0] = raising(ConnectionError("the line dropped"))
    agent = pydantic_agent(adapter, desk, "R W")
    with pytest.raises(ConnectionError):
        await agent.run("Go.")
    assert desk.started == [0]
    assert fates(recorded(adapter, tmp_path)[0]) == ["error", "skipped interrupted"]


async def test_an_output_with_no_json_form_is_no_failure(adapter, tmp_path):
    agent = pydantic_agent(adapter, Desk(), [("photo", {}, "photo"), *calls("W")])
    agent.tool_plain(name="photo")(lambda: BinaryContent(b"\x89PNG", media_type="image/png"))
    await agent.run("Go.")
    assert fates(recorded(adapter, tmp_path)[0]) == ["ok", "ok"]


async def test_a_streamed_run_is_governed():
    async def stream(messages, _):
        asked = [DeltaToolCall(n, json.dumps(a), tool_call_id=i) for n, a, i in calls("W! W")]
        yield dict(enumerate(asked)) if len(messages) == 1 else "Done."

    desk, adapter = Desk(), TurnscopeCapability(MODES, store=None)
    tools = [desk.function("W", ModelRetry)]
    agent = Agent(FunctionModel(stream_function=stream), tools=tools, capabilities=[adapter])
    async with agent.run_stream("Go.") as result:
        assert await result.get_output() == "Done."
    assert desk.started == [0]
