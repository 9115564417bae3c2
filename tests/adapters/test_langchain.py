import asyncio
import json
import tomllib
from importlib.metadata import version
from pathlib import Path

import pytest
from langchain.agents.middleware import (
    HumanInTheLoopMiddleware,
    ToolRetryMiddleware,
    wrap_tool_call,
)
from langchain_core.messages import AIMessageChunk, ToolMessage, message_chunk_to_message
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.config import get_config
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.runtime import Runtime
from langgraph.types import Command, RetryPolicy, interrupt

from support.frameworks import (
    Desk,
    ai_message,
    langchain_agent,
    langchain_results,
    langgraph_graph,
    raising,
    reason,
    recorded,
    tool_node,
)
from support.stage import MODES
from support.turns import fates
from turnscope.integrations.adapters.langchain import TurnscopeMiddleware
from turnscope.tracer import Executor, ToolError
from turnscope.tracer.scripted import reply

GO = {"messages": "Go."}
THREAD = {"configurable": {"thread_id": "booking-42"}}


@pytest.fixture
def adapter(tmp_path):
    return TurnscopeMiddleware(MODES, store=tmp_path)


@pytest.fixture(params=["sync", "async"])
def invoke(request):
    if request.param == "sync":
        return lambda graph, given: graph.invoke(given, THREAD)
    return lambda graph, given: asyncio.run(graph.ainvoke(given, THREAD))


def fails_once():
    errors = [ConnectionError("the line dropped")]

    def fail():
        if errors:
            raise errors.pop()

    return fail


def as_subgraph(agent, saver):
    return (
        StateGraph(MessagesState).add_node("agent", agent).add_edge(START, "agent").compile(saver)
    )


@pytest.mark.parametrize("nested", [False, True])
def test_no_write_slips_past_an_interrupted_one_even_in_another_process(invoke, nested, tmp_path):
    desk, saver = Desk(), InMemorySaver()
    desk.before[1] = lambda: interrupt("Charge the card?")
    for given in (GO, Command(resume="yes")):
        with TurnscopeMiddleware(MODES, store=tmp_path) as adapter:
            agent = langchain_agent(adapter, desk, "W W! W", checkpointer=None if nested else saver)
            state = invoke(as_subgraph(agent, saver) if nested else agent, given)
        assert ("__interrupt__" in state) == (given is GO)
    assert desk.started == [0, 1, 1]
    assert json.loads(langchain_results(state)["id2"])["send_again"] is True
    paused, resumed = recorded(adapter, tmp_path)
    assert fates(paused) == ["ok", "cancelled", "skipped interrupted"]
    assert [(call.id, call.outcome) for call in resumed.calls] == [("id1", "error")]
    assert resumed.opened.conversation == "booking-42"


def test_a_tool_node_governs_its_whole_batch_again_on_resume(adapter, invoke, tmp_path):
    desk = Desk()
    desk.before[0] = lambda: interrupt("Charge the card?")
    graph = langgraph_graph(adapter, desk, "W! W", checkpointer=InMemorySaver())
    assert "__interrupt__" in invoke(graph, GO)
    assert (
        reason(langchain_results(invoke(graph, Command(resume=1)))["id1"]) == "prior_write_failed"
    )
    assert desk.started == [0, 0]
    assert len(recorded(adapter, tmp_path)) == 2


@pytest.mark.parametrize(("decision", "ran"), [("approve", [0, 1, 2]), ("reject", [0])])
def test_a_rejected_write_is_a_failed_one(invoke, decision, ran):
    desk, review = Desk(), HumanInTheLoopMiddleware({"X": True})
    adapter = TurnscopeMiddleware({"R": "read"}, store=None)
    agent = langchain_agent(adapter, desk, "R X W", outer=[review], checkpointer=InMemorySaver())
    invoke(agent, GO)
    state = invoke(agent, Command(resume={"decisions": [{"type": decision}]}))
    assert desk.started == ran
    assert len(langchain_results(state)) == 3


@pytest.mark.parametrize("plan", ["W W", "R W"])
def test_an_exception_ends_the_run_before_the_next_write(adapter, invoke, plan, tmp_path):
    desk = Desk()
    desk.before[0] = fails_once()
    agent = langchain_agent(adapter, desk, plan, checkpointer=InMemorySaver())
    with pytest.raises(ConnectionError):
        invoke(agent, GO)
    assert desk.started == [0]
    assert len(langchain_results(invoke(agent, None))) == 2
    assert desk.started.count(0) == {"W W": 1, "R W": 2}[plan]  # a write may have taken effect
    assert "the line dropped" in recorded(adapter, tmp_path)[0].calls[0].finish.traceback


@pytest.mark.parametrize("idempotent", [False, True])
def test_a_retried_node_repeats_only_an_idempotent_write(invoke, idempotent, tmp_path):
    adapter, desk = TurnscopeMiddleware({"X": {"idempotent": idempotent}}, store=tmp_path), Desk()
    desk.before[1] = fails_once()
    retry = RetryPolicy(initial_interval=0, jitter=False)
    invoke(langgraph_graph(adapter, desk, "W X W", retry_policy=retry), GO)
    failed = ["ok", "error", "skipped prior_write_failed"]
    turns = recorded(adapter, tmp_path)
    assert [fates(turn) for turn in turns] == [failed, ["ok"] * 3 if idempotent else failed]
    assert desk.started == ([0, 1, 1, 2] if idempotent else [0, 1])


@pytest.mark.parametrize("stored", [True, False])
def test_a_resumed_tool_node_gives_finished_writes_their_results(invoke, stored, tmp_path):
    desk, saver, answers = Desk(), InMemorySaver(), []
    desk.before = {n: lambda n=n: answers.append((n, interrupt("Go on?"))) for n in (1, 2)}
    adapter = TurnscopeMiddleware(MODES, store=None)
    for given in (GO, Command(resume="first"), Command(resume="second")):
        if stored:  # as in another process
            adapter.close()
            adapter = TurnscopeMiddleware(MODES, store=tmp_path)
        state = invoke(langgraph_graph(adapter, desk, "W W W", checkpointer=saver), given)
    assert desk.started == [0, 1, 1, 2, 2]
    assert answers == [(1, "first"), (2, "second")]
    assert langchain_results(state) == {f"id{n}": f"output {n}" for n in range(3)}
    assert {message.status for message in state["messages"][2:]} == {"success"}
    if stored:
        assert [call.reused for call in recorded(adapter, tmp_path)[2].calls] == [True, True, False]


def test_threads_that_get_one_cached_response_each_run_its_writes(adapter):
    desk, message = Desk(), ai_message([("W", {"n": 0}, "call_Zq81LmNp4Rt7Vx2Kd9Hs")], id="cached")
    graph = StateGraph(MessagesState).add_node("tools", tool_node(adapter, desk))
    app = graph.add_edge(START, "tools").compile(InMemorySaver())
    for thread in "ab":
        app.invoke({"messages": [message]}, {"configurable": {"thread_id": thread}})
    assert desk.started == [0, 0]


def test_no_write_of_a_tool_node_runs_if_its_ledger_cannot_be_written(adapter, invoke, tmp_path):
    (tmp_path / "once").write_text("not a folder")
    desk = Desk()
    state = invoke(langgraph_graph(adapter, desk, "R W", checkpointer=InMemorySaver()), GO)
    assert (desk.started, json.loads(langchain_results(state)["id1"])["effect"]) == ([0], "none")


@pytest.mark.parametrize("answer", [True, False])
@pytest.mark.parametrize("build", [langchain_agent, langgraph_graph])
@pytest.mark.slow
def test_without_an_approver_modes_interrupt_the_graph(invoke, build, answer, tmp_path):
    desk, saver = Desk(), InMemorySaver()
    modes = {"X": {"needs_approval": True, "requires": "W"}}
    for given in (GO, Command(resume=answer)):
        with TurnscopeMiddleware(modes, store=tmp_path) as adapter:
            state = invoke(build(adapter, desk, "W X", checkpointer=saver), given)
        if given is GO:
            assert state["__interrupt__"][0].value["name"] == "X"
    paused, resumed = recorded(adapter, tmp_path)
    assert fates(paused) == ["ok", "skipped awaiting_approval"]
    assert fates(resumed)[-1] == ("ok" if answer else "skipped denied")
    assert desk.started == [0, 1][: 1 + answer]
    assert (paused.ended.latency is None, resumed.ended.latency) == (build is langgraph_graph, None)


def test_one_approval_does_not_serve_a_tool_nodes_next_write(invoke):
    adapter, desk = TurnscopeMiddleware({"W": {"needs_approval": True}}, store=None), Desk()
    graph = langgraph_graph(adapter, desk, "W W W", checkpointer=InMemorySaver())
    for given in (GO, Command(resume=True), Command(resume=False)):
        state = invoke(graph, given)
    assert (desk.started, reason(langchain_results(state)["id1"])) == ([0], "denied")


def test_a_sub_agent_that_inherits_the_thread_is_its_own_conversation(adapter, invoke, tmp_path):
    desk = Desk()
    desk.before[0] = lambda: langchain_agent(adapter, Desk(), "W").invoke(GO)
    invoke(langchain_agent(adapter, desk, "W"), GO)
    names = [turn.opened.conversation for turn in recorded(adapter, tmp_path)]
    assert names == ["booking-42", "booking-42/id0"]


def test_a_call_retried_from_outside_is_a_turn_of_its_own(invoke, tmp_path):
    adapter = TurnscopeMiddleware({"W": {"idempotent": True}}, store=tmp_path)
    desk, retry = Desk(), ToolRetryMiddleware(initial_delay=0, jitter=False)
    desk.before[1] = fails_once()
    invoke(langchain_agent(adapter, desk, "W W W", outer=[retry]), GO)
    assert desk.started == [0, 1, 1]
    assert fates(recorded(adapter, tmp_path)[1]) == ["ok"]


def test_a_call_swallowed_outside_the_gate_hangs_nothing(tmp_path):
    @wrap_tool_call
    def cache(request, handler):
        cached = request.tool_call["id"] == "id0"
        return ToolMessage("cached", tool_call_id="id0") if cached else handler(request)

    adapter, desk = TurnscopeMiddleware(MODES, store=tmp_path, patience=0.2), Desk()
    told = langchain_results(langchain_agent(adapter, desk, "W W", outer=[cache]).invoke(GO))
    assert desk.started == []
    assert json.loads(told["id1"])["outcome"] == "skipped"
    assert "never handed" in recorded(adapter, tmp_path)[0].calls[0].error


@pytest.mark.parametrize(
    ("fields", "why"),
    [
        ({"invalid_tool_calls": [{"name": "W", "args": "{", "id": "bad"}]}, "prior_write_failed"),
        ({"response_metadata": {"stop_reason": "max_tokens"}}, "model_error"),
        ({"response_metadata": {"finish_reason": "model_length"}}, "model_error"),
        ({"response_metadata": {"finish_reason": "incomplete"}}, "model_error"),
        ({"response_metadata": {"finish_reason": "MAX_TOKENS"}}, "model_error"),
        ({"response_metadata": {"stopReason": "guardrail_intervened"}}, "model_error"),
        ({"response_metadata": {"done_reason": "length"}}, "model_error"),
        ({"response_metadata": {"finish_reason": "a_new_reason"}}, "model_error"),
        (
            {"response_metadata": {"finish_reason": "new", "normalized_finish_reason": "error"}},
            "model_error",
        ),
    ],
)
def test_no_write_runs_in_a_damaged_response(adapter, fields, why):
    desk = Desk()
    state = langchain_agent(adapter, desk, ai_message("W", **fields)).invoke(GO)
    assert reason(langchain_results(state)["id0"]) == why
    assert desk.started == []


@pytest.mark.parametrize(
    ("stop_reason", "cause"),
    [("tool_calls", None), ("stopstop", None), ("length", "token_limit"), ("new", "other")],
)
def test_the_cause_of_a_broken_response_is_recorded(adapter, stop_reason, cause, tmp_path):
    message = ai_message("W", response_metadata={"finish_reason": stop_reason})
    langchain_agent(adapter, Desk(), message).invoke(GO)
    [turn] = recorded(adapter, tmp_path)
    assert (turn.ended.cause, turn.calls[0].started) == (cause, cause is None)


def test_langgraph_keeps_the_private_keys_that_the_adapter_reads(adapter):
    """This must pass on a new LangGraph before the extra's upper bound is raised."""
    desk, saver, seen = Desk(), InMemorySaver(), []

    def look_then_pause():
        config = get_config()
        private = config["configurable"]
        pad = private["__pregel_scratchpad"]
        assert private["__pregel_checkpointer"] is saver
        assert "__pregel_push" in config["metadata"]["langgraph_triggers"]
        resuming = bool(private.get("__pregel_resuming"))
        seen.append((resuming, pad.get_null_resume(False), [*pad.resume]))
        interrupt("Go on?")
        seen.append([*pad.resume])

    desk.before[0] = look_then_pause
    agent = langchain_agent(adapter, desk, "W", checkpointer=saver)
    for given in (GO, Command(resume="yes")):
        agent.invoke(given, THREAD)
    assert seen == [(False, None, []), (True, "yes", []), ["yes"]]

    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text("utf-8"))
    major, minor = version("langgraph").split(".")[:2]
    _, required = project["project"]["optional-dependencies"]["langchain"]
    assert required.endswith(f",<{major}.{int(minor) + 1}")


def test_calls_that_share_an_id_keep_their_places(adapter, invoke):
    desk = Desk()
    plan = [("W", {"n": n, "fail": n == 1}, "same") for n in range(3)]
    invoke(langgraph_graph(adapter, desk, plan), GO)
    assert desk.started == [0, 1]


def test_a_tool_node_outside_a_graph_can_be_given_one_message_twice(adapter, tmp_path):
    node, messages = tool_node(adapter, Desk()), [ai_message("W! W")]
    for _ in range(2):
        node.invoke(messages, runtime=Runtime())
    expected = ["error", "skipped prior_write_failed"]
    assert [fates(turn) for turn in recorded(adapter, tmp_path)] == [expected] * 2


def test_a_turn_run_by_a_tool_names_its_call(adapter, invoke, tmp_path):
    desk = Desk()
    with Executor([], store=tmp_path) as executor:
        desk.before[1] = lambda: executor.run_sync(reply([("lookup", {})]))
        invoke(langchain_agent(adapter, desk, "R W"), GO)
    outer, inner = recorded(adapter, tmp_path)
    assert (inner.opened.parent.turn_id, inner.opened.parent.position) == (outer.id, 1)


@pytest.mark.parametrize(
    "block",
    [
        {"type": "function_call", "call_id": "id", "arguments": '{"n": 12'},
        {"type": "tool_use", "id": "id", "input": {}, "partial_json": '{"n": 12'},
    ],
)
def test_a_streamed_call_that_langchain_completed_does_not_run(adapter, block):
    chunk = AIMessageChunk(
        [block], tool_call_chunks=[{"name": "W", "args": '{"n": 12', "id": "id"}]
    )
    assert chunk.tool_calls[0]["args"] == {"n": 12}
    state = langchain_agent(adapter, Desk(), message_chunk_to_message(chunk)).invoke(GO)
    assert reason(langchain_results(state)["id"]) == "truncated"


@pytest.mark.parametrize("per_call", [False, True])
def test_an_edited_call_is_judged_and_recorded_as_it_ran(per_call, tmp_path):
    adapter, desk = (
        TurnscopeMiddleware({"W": {"touches": lambda a: [a["n"]]}}, store=tmp_path),
        Desk(),
    )
    review = HumanInTheLoopMiddleware(
        {"W": True}, **({"interrupt_mode": "per_call"} if per_call else {})
    )
    agent = langchain_agent(review, desk, "W", outer=[adapter], checkpointer=InMemorySaver())
    agent.invoke(GO, THREAD)
    edit = {"type": "edit", "edited_action": {"name": "W", "args": {"n": 7}}}
    agent.invoke(Command(resume=edit if per_call else {"decisions": [edit]}), THREAD)
    (call,) = recorded(adapter, tmp_path)[-1].calls
    assert (desk.started, call.arguments, call.tags.touches) == ([7], '{"n":7}', ("7",))


@pytest.mark.parametrize(("clean", "effect"), [(False, "unknown"), (True, "none")])
def test_a_failure_keeps_its_effect_on_resumption(adapter, clean, effect, tmp_path):
    desk = Desk()
    desk.before = {1: lambda: interrupt("Go on?")} | (
        {0: raising(ToolError("No."))} if clean else {}
    )
    agent = langchain_agent(adapter, desk, "W! R", checkpointer=InMemorySaver())
    for given in (GO, Command(resume="yes")):
        agent.invoke(given, THREAD)
    assert [turn.calls[0].effect for turn in recorded(adapter, tmp_path)] == [effect] * 2


def test_a_thread_replayed_from_a_checkpoint_repeats_only_reads(adapter):
    desk = Desk()
    graph = langgraph_graph(adapter, desk, "R W", checkpointer=InMemorySaver())
    graph.invoke(GO, THREAD)
    before_tools = next(s for s in graph.get_state_history(THREAD) if s.next == ("tools",))
    assert langchain_results(graph.invoke(None, before_tools.config))["id1"] == "output 1"
    assert desk.started == [0, 1, 0]
