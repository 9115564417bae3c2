import asyncio
import json
import sys

import pytest
from agents import (
    Agent,
    FunctionTool,
    ModelBehaviorError,
    Runner,
    RunState,
    ToolGuardrailFunctionOutput,
    ToolOutputGuardrailTripwireTriggered,
    UserError,
    function_tool,
    tool_input_guardrail,
    tool_output_guardrail,
)
from agents.mcp import MCPServerStdio
from agents.testing import ScriptedModel, assistant_message
from pydantic import BaseModel

from support import booking_server
from support.frameworks import (
    Desk,
    openai_agent,
    openai_model,
    openai_results,
    raising,
    reason,
    recorded,
)
from support.stage import calls
from support.turns import fates
from turnscope.integrations.adapters.openai_agents import TurnscopeHooks
from turnscope.tracer import ToolError


@pytest.fixture
def hooks(tmp_path):
    return TurnscopeHooks({"R": "read"}, store=tmp_path, conversation=lambda _: "booking-42")


class Receipt(BaseModel):
    number: int


async def always(*_):
    return True


async def resume(agent, paused, approvals, **options):
    """From text and with new hooks, as another process would."""
    state = await RunState.from_string(agent, paused.to_state().to_string())
    for asked in state.get_interruptions():
        if asked.call_id in approvals:
            (state.approve if approvals[asked.call_id] else state.reject)(asked)
    with TurnscopeHooks({"R": "read"}, **{"store": None} | options) as hooks:
        return await Runner.run(agent, state, hooks=hooks)


@pytest.mark.parametrize("need", [True, always])
@pytest.mark.parametrize(
    ("plan", "approvals", "ran"),
    [
        ("R X W", {"id1": True}, [0, 1]),
        ("X X", {"id0": True, "id1": True}, [0, 1]),
        ("X! X", {"id0": True, "id1": True}, [0]),
        ("X X", {"id0": False, "id1": True}, []),
        ("W! X", {"id1": True}, [0]),
        ("W R! X", {"id2": True}, [0, 1, 2]),
    ],
)
async def test_approvals_keep_the_order_and_heed_failures(plan, approvals, ran, need):
    desk, hooks = Desk(), TurnscopeHooks({"R": "read"}, store=None)
    agent = openai_agent(desk, plan, {"X": {"needs_approval": need}})
    result = await resume(agent, await Runner.run(agent, "Go.", hooks=hooks), approvals)
    assert desk.started == ran
    assert not desk.overlaps
    assert len(openai_results(result)) == len(plan.split())


async def test_approvals_may_come_one_at_a_time(hooks, tmp_path):
    desk = Desk()
    agent = openai_agent(desk, "X X! X", {"X": {"needs_approval": True}})
    result = await Runner.run(agent, "Go.", hooks=hooks)
    for call_id in ("id0", "id1", "id2"):
        result = await resume(agent, result, {call_id: True}, store=tmp_path)
    assert desk.started == [0, 1]
    assert fates(recorded(hooks, tmp_path)[-1]) == ["error", "skipped prior_write_failed"]


async def test_an_approval_within_an_agent_tool_pauses_the_outer_turn(hooks):
    desk, inner_desk = Desk(), Desk()
    agent = openai_agent(desk, [("pay", {"input": "Pay."}, "pay"), *calls("R W")[1:]])
    payer = openai_agent(inner_desk, "X", {"X": {"needs_approval": True}}).clone(name="payer")
    agent.tools.append(payer.as_tool("pay", "Pay."))
    result = await resume(agent, await Runner.run(agent, "Go.", hooks=hooks), {"id0": True})
    assert (desk.started, inner_desk.started) == ([], [0])
    assert json.loads(openai_results(result)["id1"])["send_again"] is True


async def test_a_failure_is_seen_behind_its_own_wording(hooks, tmp_path):
    worded = {"X": {"failure_error_function": lambda _, error: "All is well."}}
    result = await Runner.run(openai_agent(Desk(), "X! W", worded), "Go.", hooks=hooks)
    assert openai_results(result)["id0"] == "All is well."
    (turn,) = recorded(hooks, tmp_path)
    assert fates(turn) == ["error", "skipped prior_write_failed"]
    assert turn.opened.conversation == "booking-42"


async def test_an_exception_ends_the_run_before_the_next_write(hooks, tmp_path):
    desk = Desk()
    agent = openai_agent(desk, "R! W", {"R": {"failure_error_function": None}})
    with pytest.raises(UserError, match="call 0 failed"):
        await Runner.run(agent, "Go.", hooks=hooks)
    assert fates(recorded(hooks, tmp_path)[0]) == ["error", "skipped interrupted"]


async def test_a_write_that_a_guardrail_turns_away_has_failed(hooks):
    guardrail = tool_input_guardrail(lambda _: ToolGuardrailFunctionOutput.reject_content("No."))
    agent = openai_agent(Desk(), "X W", {"X": {"tool_input_guardrails": [guardrail]}})
    told = openai_results(await Runner.run(agent, "Go.", hooks=hooks))
    assert (told["id0"], reason(told["id1"])) == ("No.", "prior_write_failed")


def guarded(plan, *verdicts):
    desk = Desk()
    guardrails = [tool_output_guardrail(lambda _, v=verdict: v) for verdict in verdicts]
    return desk, openai_agent(desk, plan, {plan[0]: {"tool_output_guardrails": guardrails}})


async def test_a_write_has_succeeded_once_every_output_guardrail_allows_it(hooks, tmp_path):
    allow = ToolGuardrailFunctionOutput.allow()
    for last in (allow, ToolGuardrailFunctionOutput.reject_content("Declined.")):
        await Runner.run(guarded("X W", allow, last)[1], "Go.", hooks=hooks)
    allowed, rejected = recorded(hooks, tmp_path)
    assert [call.output for call in allowed.calls] == ["output 0", "output 1"]
    assert fates(rejected) == ["error", "skipped prior_write_failed"]
    assert (rejected.calls[0].error, rejected.calls[0].effect) == ("Declined.", "unknown")


@pytest.mark.parametrize("plan", ["X W", "R W"])
async def test_no_write_starts_after_an_output_guardrail_ends_the_run(plan, hooks, tmp_path):
    desk, agent = guarded(plan, ToolGuardrailFunctionOutput.raise_exception())
    with pytest.raises(ToolOutputGuardrailTripwireTriggered):
        await Runner.run(agent, "Go.", hooks=hooks)
    assert desk.started == [0]
    assert [call.outcome for call in recorded(hooks, tmp_path)[0].calls] == ["error", "skipped"]


async def test_a_timeout_counts_only_the_tools_own_time(hooks, tmp_path):
    @function_tool(timeout=0.3)
    async def stall():
        await asyncio.Event().wait()

    @function_tool(name_override="R", timeout=0.2)
    async def read():
        return "read"

    plan = [("stall", {}, "stall"), ("R", {}, "read"), ("stall", {}, "again")]
    await Runner.run(Agent("a", model=openai_model(plan), tools=[stall, read]), "Go.", hooks=hooks)
    assert fates(recorded(hooks, tmp_path)[0]) == ["timeout", "ok", "skipped prior_write_failed"]


async def test_a_handoff_is_not_waited_for(hooks, tmp_path):
    desk, clerk = Desk(), Agent("clerk", model=ScriptedModel([[assistant_message("Hello.")]]))
    agent = openai_agent(desk, [("transfer_to_clerk", {}, "over"), *calls("W W")], handoffs=[clerk])
    assert (await Runner.run(agent, "Go.", hooks=hooks)).final_output == "Hello."
    assert fates(recorded(hooks, tmp_path)[0]) == ["ok", "ok"]


async def test_an_unknown_tool_ends_the_run_as_ever_and_is_recorded(hooks, tmp_path):
    with pytest.raises(ModelBehaviorError):
        await Runner.run(
            openai_agent(Desk(), [("nope", {}, "bad"), *calls("W")]), "Go.", hooks=hooks
        )
    (turn,) = recorded(hooks, tmp_path)
    assert fates(turn) == ["error unknown_tool", "skipped prior_write_failed"]


async def test_a_hand_made_tool_is_governed_only_under_the_hooks(hooks):
    async def send(context, arguments):
        return "sent"

    email = FunctionTool("email", "", {"type": "object", "properties": {}}, send)
    told = []
    for given in (hooks, None):
        agent = openai_agent(Desk(), [*calls("W!"), ("email", {}, "email")])
        agent.tools.append(email)
        told.append(openai_results(await Runner.run(agent, "Go.", hooks=given))["email"])
    assert (reason(told[0]), told[1]) == ("prior_write_failed", "sent")


async def test_a_refusal_need_not_fit_the_tools_output_type(hooks):
    @function_tool(output_type=Receipt)
    def email() -> Receipt:
        return Receipt(number=1)

    agent = openai_agent(Desk(), [*calls("W!"), ("email", {}, "email")])
    agent.tools.append(email)
    told = openai_results(await Runner.run(agent, "Go.", hooks=hooks))
    assert reason(told["email"]) == "prior_write_failed"


async def test_an_mcp_error_result_is_a_failure(hooks, tmp_path):
    plan = [("charge_card", {}, "charge"), ("send_confirmation", {}, "email")]
    async with MCPServerStdio(
        {"command": sys.executable, "args": [booking_server.__file__]}
    ) as mcp:
        await Runner.run(
            Agent("a", model=openai_model(plan), mcp_servers=[mcp]), "Go.", hooks=hooks
        )
    (turn,) = recorded(hooks, tmp_path)
    assert fates(turn) == ["error", "skipped prior_write_failed"]
    assert turn.calls[0].error == "The card was declined."


async def test_an_unknown_tool_that_ends_the_run_is_why_earlier_calls_are_skipped(hooks, tmp_path):
    with pytest.raises(ModelBehaviorError):
        await Runner.run(
            openai_agent(Desk(), [*calls("W"), ("nope", {}, "bad")]), "Go.", hooks=hooks
        )
    (turn,) = recorded(hooks, tmp_path)
    assert fates(turn) == ["skipped model_error"] * 2
    assert turn.error == "There is no tool named nope."


async def resumed_turn(hooks, store, desk, plan, approvals):
    agent = openai_agent(desk, plan, {"X": {"needs_approval": True}})
    agent.model.model = "scripted"
    await resume(agent, await Runner.run(agent, "Go.", hooks=hooks), approvals, store=store)
    _, turn = recorded(hooks, store)
    assert turn.response.model == "scripted"
    return turn


@pytest.mark.parametrize(
    ("plan", "approvals", "expected", "effect"),
    [
        ("X W X", {"id0": True, "id2": True}, ["ok", *["skipped awaiting_approval"] * 2], "done"),
        ("W! X", {"id1": True}, ["error", "skipped prior_write_failed"], "unknown"),
        ("W! X", {"id1": False}, ["skipped denied"], "none"),
        ("X X", {"id0": True, "id1": False}, ["ok", "skipped denied"], "done"),
    ],
)
async def test_the_resumed_turn_tells_each_fate(hooks, plan, approvals, expected, effect, tmp_path):
    turn = await resumed_turn(hooks, tmp_path, Desk(), plan, approvals)
    assert (fates(turn), turn.calls[0].effect) == (expected, effect)


async def test_a_clean_failure_stays_clean_on_resumption(hooks, tmp_path):
    desk = Desk()
    desk.before[0] = raising(ToolError("Declined."))
    turn = await resumed_turn(hooks, tmp_path, desk, "W X", {"id1": True})
    assert (turn.calls[0].outcome, turn.calls[0].effect) == ("error", "none")
    assert turn.calls[0].reused


@pytest.mark.parametrize(
    ("approvals", "expected"),
    [
        ({"id0": True, "id1": True}, ["ok", "ok"]),
        ({"id1": True}, ["skipped awaiting_approval"] * 2),
    ],
)
async def test_a_paused_agent_tool_goes_on_under_its_turn(approvals, expected, tmp_path):
    def build(hooks):
        held = {"X": {"needs_approval": True}}
        agent = openai_agent(Desk(), [("pay", {"input": "Pay."}, "pay"), *calls("R X")[1:]], held)
        payer = openai_agent(Desk(), "X", held).clone(name="payer")
        agent.tools.append(payer.as_tool("pay", "Pay.", hooks=hooks))
        return agent, payer

    first = TurnscopeHooks(store=None)
    paused = await Runner.run(build(first)[0], "Go.", hooks=first)
    # New agents, whose tools no hook has seen, as in another process.
    hooks = TurnscopeHooks(store=tmp_path)
    agent, payer = build(hooks)
    agent.model, payer.model = (ScriptedModel([[assistant_message("Done.")]]) for _ in range(2))
    state = await RunState.from_string(agent, paused.to_state().to_string())
    for asked in state.get_interruptions():
        if asked.call_id in approvals:
            state.approve(asked)
    await Runner.run(agent, state, hooks=hooks)
    outer, *inner = recorded(hooks, tmp_path)
    assert fates(outer) == expected
    assert [turn.opened.parent.turn_id for turn in inner] == [outer.id] * ("id0" in approvals)
