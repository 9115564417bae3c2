"""The guards and the record across the responses of a run, under each real framework."""

import asyncio
import json
import threading
from contextlib import suppress
from itertools import count

import agents
import pydantic_ai
import pytest
from agents.testing import ScriptedModel, assistant_message, function_call
from langchain.agents import create_agent
from langchain_core.language_models import FakeMessagesListChatModel
from langchain_core.messages import AIMessage, HumanMessage
from pydantic_ai.messages import ModelResponse, TextPart, ToolCallPart
from pydantic_ai.models.function import FunctionModel
from pydantic_ai.usage import RequestUsage

from support.frameworks import Desk, ai_message, langchain_tools, raising, recorded
from support.stage import MODES
from support.turns import fates
from turnscope.integrations.adapters.gate.hosted_turn import HostedTurn
from turnscope.integrations.adapters.langchain import TurnscopeMiddleware
from turnscope.integrations.adapters.openai_agents import TurnscopeHooks
from turnscope.integrations.adapters.pydantic_ai import TurnscopeCapability
from turnscope.model.conversation import Conversation
from turnscope.model.text import LONG
from turnscope.storage import TurnLog
from turnscope.tracer import ToolError

GO = HumanMessage("Go.")
"""LangGraph gives it an ID in place, which all the runs then share."""


class Chat(FakeMessagesListChatModel):
    def bind_tools(self, *_, **__):
        return self


def langchain(adapter, desk, responses):
    usage = {"input_tokens": 30, "output_tokens": 7, "total_tokens": 37}
    said = [ai_message(asked, usage_metadata=usage) for asked in responses]
    for message in said:
        message.content = "Working."
    model = Chat(responses=[*said, AIMessage("Done.", usage_metadata=usage)])
    return create_agent(
        model, langchain_tools(desk), system_prompt="Be brief.", middleware=[adapter]
    )


async def run_langchain(*given):
    await langchain(*given).ainvoke({"messages": [GO]})


async def run_langchain_sync(*given):
    await asyncio.to_thread(langchain(*given).invoke, {"messages": [GO]})


async def run_pydantic(adapter, desk, responses):
    said = [[TextPart("Working."), *(ToolCallPart(*c) for c in asked)] for asked in responses]
    parts = iter([*said, [TextPart("Done.")]])

    async def respond(*_):
        return ModelResponse(next(parts), usage=RequestUsage(input_tokens=30, output_tokens=7))

    def timed_out(_):
        return pydantic_ai.exceptions.ToolFailed("Timed out after 1 seconds.")

    tools = [desk.function(name, timed_out) for name in MODES]
    await pydantic_ai.Agent(
        FunctionModel(respond), instructions="Be brief.", tools=tools, capabilities=[adapter]
    ).run("Go.")


def openai(desk, responses, **options):
    said = [
        [assistant_message("Working."), *(function_call(n, a, call_id=i) for n, a, i in asked)]
        for asked in responses
    ]
    usage = agents.Usage(1, input_tokens=30, output_tokens=7)
    model = ScriptedModel(
        [{"output": output, "usage": usage} for output in (*said, [assistant_message("Done.")])]
    )
    tools = [
        agents.function_tool(desk.function(name, RuntimeError), **options.get(name, {}))
        for name in MODES
    ]
    return agents.Agent("agent", instructions="Be brief.", model=model, tools=tools)


async def run_openai(adapter, desk, responses, **options):
    return await agents.Runner.run(openai(desk, responses, **options), "Go.", hooks=adapter)


RUNNERS = {
    "langchain": (TurnscopeMiddleware, run_langchain),
    "langchain sync": (TurnscopeMiddleware, run_langchain_sync),
    "pydantic-ai": (TurnscopeCapability, run_pydantic),
    "openai-agents": (TurnscopeHooks, run_openai),
}


def responses_of(plan):
    """`"W1! | R2 W1"`: write 1 fails with an unknown effect; the next response has two calls."""
    ids = count()
    return [
        [(w[0], {"n": int(w[1]), "fail": "!" in w}, f"id{next(ids)}") for w in asked.split()]
        for asked in plan.split("|")
    ]


class Service:
    """One adapter on a store, and the runs that it serves."""

    def __init__(self, framework, store):
        (self._make, self._run), self._store, self.desk = framework, store, Desk()

    def start(self, modes, **options):
        self.adapter = self._make({"R": "read"} | modes, store=self._store, **options)
        return self

    async def run(self, plan):
        responses = responses_of(plan) if isinstance(plan, str) else plan
        await self._run(self.adapter, self.desk, responses)

    def turns(self):
        return recorded(self.adapter, self._store, with_text_only=True)

    def fates(self):
        return [fate for turn in self.turns() for fate in fates(turn)]


@pytest.fixture(params=RUNNERS.values(), ids=RUNNERS)
def service(request, tmp_path):
    return Service(request.param, tmp_path)


BY_NUMBER = {"identity": lambda arguments: arguments["n"]}


@pytest.mark.slow
async def test_a_blind_retry_is_held_until_the_model_has_checked(service):
    service.start({"W": BY_NUMBER, "X": {"idempotent": True}})
    await service.run("W1! | W1 | R2 | W1 | X3! | X3!")
    assert service.desk.started == [1, 2, 1, 3, 3]
    assert service.fates()[1] == "skipped unconfirmed_retry"


async def test_a_failure_in_the_frameworks_words_meets_no_requirement(service):
    await service.start({"W": {"requires": "X"}}).run("W0 | X1! | W2 | X3 | R4 | W5")
    assert service.desk.started == [1, 3, 4, 5]
    assert service.fates().count("skipped requirement_not_met") == 2


async def test_runs_with_the_same_words_and_ids_are_separate_conversations(service):
    service.start({"W": {"requires": "R"}})
    for plan in ("R0 | X1!", "R0! | X1!", "W2"):
        await service.run(plan)
    assert service.desk.started == [0, 1, 0, 1]
    names = [turn.opened.conversation for turn in service.turns()]
    assert [names.count(name) for name in dict.fromkeys(names)] == [3, 3, 2]


async def test_a_key_holds_across_runs(service, monkeypatch):
    def note_wait(turn, event):
        decisions = decide(turn, event)
        if any(decision.rule == "other_turn" for decision in decisions):
            one_waits.set()
        return decisions

    decide, one_waits = HostedTurn._decide, threading.Event()
    monkeypatch.setattr(HostedTurn, "_decide", note_wait)
    service.start({"W": {"touches": lambda _: ["account"]}})
    service.desk.before = dict.fromkeys((1, 2), lambda: one_waits.wait(20))
    await asyncio.gather(service.run("W1"), service.run("W2"))
    assert one_waits.is_set()
    assert (service.fates(), service.desk.overlaps) == (["ok", "ok"], set())


@pytest.mark.parametrize("is_async", [False, True])
@pytest.mark.slow
async def test_only_true_from_the_approver_runs_a_call(service, is_async):
    def approver(call):
        answer = {1: True, 2: "yes", 3: ToolError("Too much."), 4: OSError()}[call.arguments["n"]]
        return raising(answer)() if isinstance(answer, Exception) else answer

    async def async_approver(call):
        return approver(call)

    modes = {"X": {"needs_approval": lambda arguments: arguments["n"] > 0}}
    service.start(modes, approver=async_approver if is_async else approver)
    await service.run("X0 X1 X2 W9 | X3 | X4")
    assert service.desk.started == [0, 1]
    denied = "skipped denied"
    assert service.fates() == ["ok", "ok", denied, "skipped prior_write_failed", denied, denied]
    assert service.turns()[1].calls[0].error == "Too much."


@pytest.mark.parametrize("record_messages", [True, False])
async def test_what_was_said_is_recorded_once_with_its_tokens(service, record_messages):
    await service.start({}, record_messages=record_messages).run("R0 | W1")
    turns = service.turns()
    said = [(message.role, message.text) for message in Conversation("run", turns).messages]
    replies = [("assistant", text) for text in ("Working.", "Working.", "Done.")]
    assert said == [("system", "Be brief."), ("user", "Go."), *replies] * record_messages
    assert sum(len(turn.messages) for turn in turns) == len(said)
    assert [turn.usage.input_tokens for turn in turns] == [30] * 3
    assert all(turn.ended.latency > 0 and not turn.history_rewritten for turn in turns)


async def test_a_misspelled_private_tool_is_withheld(service):
    service.start({"W": {"record_content": False}})
    responses = [[("Ww", {"note": "a diagnosis"}, "id0"), ("R", {"n": 1}, "id1")]]
    with suppress(agents.ModelBehaviorError):
        await service.run(responses)
    turns = service.turns()
    assert turns[0].calls[0].name == "Ww"
    assert "diagnosis" not in repr([turn.events for turn in turns])


async def test_a_large_output_is_recorded_in_a_thread_before_the_next_write(service, monkeypatch):
    def note_thread(log, events, *rest):
        stored = write(log, events, *rest)
        if any(len(getattr(event, "output", None) or "") > LONG for event in events):
            written.append((threading.current_thread().name, [*service.desk.started]))
        return stored

    write, written = TurnLog.write, []
    monkeypatch.setattr(TurnLog, "write", note_thread)
    service.desk.outputs[0] = "word " * LONG
    await service.start({}).run("W0 W1")
    assert service.fates() == ["ok", "ok"]
    assert written == [("turnscope-recorder", [0])]


@pytest.mark.parametrize("restored", [False, True])
async def test_a_resumed_openai_run_keeps_its_conversation_and_requirements(restored, tmp_path):
    desk, modes = Desk(), {"R": "read", "W": {"requires": ["R", "X"]}}
    agent = openai(desk, responses_of("R0 | X1 W2"), W={"needs_approval": True})
    hooks = TurnscopeHooks(modes, store=tmp_path)
    state = (await agents.Runner.run(agent, "Go.", hooks=hooks)).to_state()
    if restored:
        hooks.close()
        hooks = TurnscopeHooks(modes, store=tmp_path)
        state = await agents.RunState.from_string(agent, state.to_string())
    state.approve(*state.get_interruptions())
    await agents.Runner.run(agent, state, hooks=hooks)
    turns = recorded(hooks, tmp_path, with_text_only=True)
    assert desk.started == [0, 1, 2]
    assert [turn.calls[-1].approval.verdict for turn in turns[1:3]] == ["deferred", "approved"]
    assert len({turn.opened.conversation for turn in turns}) == 1
    assert [turn.usage and turn.usage.output_tokens for turn in turns] == [7, 7, None, 7]


@pytest.mark.parametrize("own_wording", [False, True])
async def test_an_openai_history_does_not_pass_a_failure_off_as_a_success(own_wording):
    """The SDK's default wording is known anywhere, and a tool's own in the same process."""
    desk, modes = Desk(), {"W": {"requires": "X"}}
    hooks = TurnscopeHooks(modes, store=None)
    options = {"failure_error_function": lambda *_: "All is well."} if own_wording else {}
    charge = [[("X", {"n": 0, "fail": True}, "call_Zq81LmNp4Rt7Vx2Kd9Hs")]]
    history = (await run_openai(hooks, desk, charge, X=options)).to_input_list()
    hooks = hooks if own_wording else TurnscopeHooks(modes, store=None)
    result = await agents.Runner.run(openai(desk, responses_of("W1")), history, hooks=hooks)
    assert json.loads(result.new_items[2].output)["reason"] == "requirement_not_met"


def test_openai_hooks_cannot_ask_for_approval_without_an_approver():
    with pytest.raises(ValueError, match="approver"):
        TurnscopeHooks({"W": {"needs_approval": True}}, store=None)
