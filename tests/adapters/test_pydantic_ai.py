import json

import pytest
from pydantic import BaseModel
from pydantic_ai import (
    Agent,
    ApprovalRequired,
    CallDeferred,
    DeferredToolRequests,
    IncompleteToolCall,
    ModelRetry,
    RunContext,
    ToolApproved,
)
from pydantic_ai.capabilities import HandleDeferredToolCalls
from pydantic_ai.messages import (
    BinaryContent,
    ModelMessagesTypeAdapter,
    ModelResponse,
    TextPart,
    ToolCallPart,
)
from pydantic_ai.models.function import DeltaToolCall, FunctionModel
from pydantic_ai.tools import DeferredToolResults

from support.frameworks import Desk, pydantic_agent, pydantic_results, raising, reason, recorded
from support.stage import MODES, calls
from support.turns import fates
from turnscope.integrations.adapters.pydantic_ai import TurnscopeCapability

DEFERRABLE = [str, DeferredToolRequests]


@pytest.fixture
def adapter(tmp_path):
    return TurnscopeCapability({"R": "read"}, store=tmp_path)


async def resume(agent, paused, approvals):
    history = ModelMessagesTypeAdapter.validate_json(paused.all_messages_json())
    results = DeferredToolResults(approvals=approvals)
    return await agent.run(message_history=history, deferred_tool_results=results)


async def approve(adapter, desk, plan, approvals, *, inline=False):
    """X needs approval, which comes in a later run or from a handler within this one."""
    handler = HandleDeferredToolCalls(lambda *_: DeferredToolResults(approvals=approvals))
    others = [handler] if inline else []
    agent = pydantic_agent(adapter, desk, plan, approve="X", others=others, output_type=DEFERRABLE)
    result = await agent.run("Go.")
    return pydantic_results(result if inline else await resume(agent, result, approvals))


async def test_a_write_does_not_overtake_one_that_awaits_approval(adapter, tmp_path):
    desk = Desk()
    agent = pydantic_agent(adapter, desk, "R X W", approve="X", output_type=DEFERRABLE)
    paused = await agent.run("Go.", conversation_id="booking-42")
    assert desk.started == [0]
    told = pydantic_results(await resume(agent, paused, {"id1": True}))
    assert desk.started == [0, 1]
    assert json.loads(told["id2"])["send_again"] is True
    first, second = recorded(adapter, tmp_path)
    assert fates(first) == ["ok", "skipped awaiting_approval", "skipped awaiting_approval"]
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
    told = await approve(adapter, desk, plan, approvals, inline=inline)
    assert desk.started == ran
    assert len(told) == len(plan.split())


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
    assert reason(told["id0"]) == {"validated": "awaiting_approval", "run": "interrupted"}[when]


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


@pytest.mark.parametrize("inline", [False, True])
@pytest.mark.parametrize(
    ("plan", "expected"),
    [
        ("X W X", ["ok", "skipped awaiting_approval", "skipped awaiting_approval"]),
        ("X! W X", ["error", "skipped prior_write_failed", "skipped prior_write_failed"]),
        ("X R X", ["ok", "ok"]),
    ],
)
async def test_a_call_skipped_for_a_pause_has_not_failed(adapter, plan, expected, inline, tmp_path):
    await approve(adapter, Desk(), plan, {"id0": True, "id2": True}, inline=inline)
    assert fates(recorded(adapter, tmp_path)[-1]) == expected


@pytest.mark.parametrize("inline", [False, True])
async def test_an_edited_call_is_recorded_as_it_ran(adapter, inline, tmp_path):
    approvals = {"id0": True, "id1": ToolApproved(override_args={"n": 7})}
    await approve(adapter, Desk(), "X X", approvals, inline=inline)
    call = recorded(adapter, tmp_path)[-1].calls[1]
    assert (call.arguments, call.output) == ('{"n":7}', "output 7")


@pytest.mark.parametrize("inline", [False, True])
async def test_a_timeout_keeps_its_effect_on_resumption(adapter, inline, tmp_path):
    desk = Desk()
    desk.before[0] = raising(ModelRetry("Timed out after 1 seconds."))
    await approve(adapter, desk, "W X", {"id1": True}, inline=inline)
    assert [turn.calls[0].effect for turn in recorded(adapter, tmp_path)] == ["unknown"] * 2


async def test_a_returned_failure_still_counts_on_resumption():
    adapter = TurnscopeCapability({"W": {"failed": lambda out: out == "output 0"}}, store=None)
    told = await approve(adapter, Desk(), "W X", {"id1": True})
    assert reason(told["id1"]) == "prior_write_failed"


async def test_a_denial_is_recorded_without_its_secret(adapter, tmp_path):
    await approve(adapter, Desk(), [("X", {"n": 1, "door": "open sesame"}, "id")], {"id": False})
    _, turn = recorded(adapter, tmp_path)
    assert (fates(turn), turn.calls[0].effect) == (["skipped denied"], "none")
    assert "sesame" not in repr(turn.events)


def agent_given(adapter, desk, *arguments, **fields):
    def respond(messages, _):
        asked = ModelResponse([ToolCallPart("W", each) for each in arguments], **fields)
        return asked if len(messages) == 1 else ModelResponse([TextPart("Done.")])

    tools = [desk.function("W", ModelRetry)]
    return Agent(FunctionModel(respond), tools=tools, capabilities=[adapter])


async def test_a_response_that_ends_the_run_by_being_cut_is_recorded(adapter, tmp_path):
    with pytest.raises(IncompleteToolCall):
        await agent_given(adapter, Desk(), '{"n": 0}', '{"n": ', finish_reason="length").run("Go.")
    assert fates(recorded(adapter, tmp_path)[0]) == ["skipped model_error", "skipped truncated"]


@pytest.mark.parametrize(
    ("finish_reason", "native", "ran"),
    [
        ("tool_call", "tool_invoked", [0]),
        ("stop", "MAX_TOKENS", []),
        ("error", "STOP", []),
        (None, "tool_invoked", []),
    ],
)
async def test_an_unfamiliar_native_reason_counts_only_if_it_is_the_only_one(
    finish_reason, native, ran
):
    desk, adapter = Desk(), TurnscopeCapability(store=None)
    fields = {"finish_reason": finish_reason, "provider_details": {"finish_reason": native}}
    await agent_given(adapter, desk, '{"n": 0}', **fields).run("Go.")
    assert desk.started == ran


@pytest.mark.parametrize("inline", [False, True])
@pytest.mark.parametrize(
    ("answer", "ran", "fate"), [(True, [0, 1], "ok"), (False, [0], "skipped denied")]
)
async def test_without_an_approver_modes_pause_the_run(answer, ran, fate, inline, tmp_path):
    desk, modes = Desk(), {"X": {"needs_approval": True, "requires": "W"}}
    handler = HandleDeferredToolCalls(lambda *_: DeferredToolResults(approvals={"id1": answer}))
    result = None
    for _ in range(1 if inline else 2):  # each with a new adapter, as in another process
        with TurnscopeCapability(modes, store=tmp_path) as adapter:
            others = [handler] * inline
            agent = pydantic_agent(adapter, desk, "W X", others=others, output_type=DEFERRABLE)
            result = await (resume(agent, result, {"id1": answer}) if result else agent.run("Go."))
    paused, *resumed = recorded(adapter, tmp_path)
    assert (desk.started, fates(paused)) == (ran, ["ok", "skipped awaiting_approval"])
    assert [fates(turn) for turn in resumed] == [[fate]] * (answer or not inline)


async def test_a_streamed_answer_is_recorded(adapter, tmp_path):
    async def stream(*_):
        yield "Hello"
        yield " there."

    agent = Agent(FunctionModel(stream_function=stream), capabilities=[adapter])
    async with agent.run_stream("Hi.") as result:
        await result.get_output()
    (turn,) = recorded(adapter, tmp_path, with_text_only=True)
    assert [message.text for message in turn.messages] == ["Hi.", "Hello there."]


async def test_no_call_runs_from_a_stream_with_no_terminal_event(adapter, tmp_path):
    await agent_given(adapter, Desk(), '{"n": 0}', state="incomplete").run("Go.")
    assert fates(recorded(adapter, tmp_path)[0]) == ["skipped model_error"]
