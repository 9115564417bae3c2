"""What holds of every adapter, under its real framework."""

import asyncio
import gc
import json
import random
import threading

import pytest
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from support.frameworks import FRAMEWORKS, Desk, raising, reason, recorded
from support.stage import MODES, Stage, calls, response, settle
from support.turns import fates
from turnscope.integrations.adapters.gate.batch import Batch
from turnscope.model.findings import check_turn
from turnscope.tracer import ToolError, Tracing

ASYNC = ["create_agent", "ToolNode", "pydantic-ai", "openai-agents"]
every_framework = pytest.mark.parametrize("framework", FRAMEWORKS.values(), ids=FRAMEWORKS)
async_frameworks = pytest.mark.parametrize(
    "framework", [FRAMEWORKS[name] for name in ASYNC], ids=ASYNC
)


@every_framework
async def test_the_cases_end_as_they_do_under_the_executor(framework, tmp_path):
    adapter = framework.adapter(MODES, store=tmp_path)

    desk = Desk()
    told = await framework.run(adapter, desk, "W X! W")
    assert desk.started == [0, 1]
    assert told.keys() == {"id0", "id1", "id2"}
    assert told["id0"] == "output 0"
    expected = await Stage(held=False).executor().run(response("W X! W", "openai-chat"))
    assert told["id2"] == expected.results[2]["content"]

    desk = Desk()
    desk.meet(0, 1)
    desk.meet(3, 4)
    await framework.run(adapter, desk, "R R W R R")
    assert desk.overlaps == {frozenset((0, 1)), frozenset((3, 4))}

    unknown = [("nope", {}, "bad"), *calls("R W")]
    bad_write = [("W", {"n": "many"}, "bad"), *calls("R W")]
    bad_read = [("R", {"n": "many"}, "bad"), *calls("R W")]
    for plan, ran in ((unknown, [0]), (bad_write, [0]), (bad_read, [0, 1]), (unknown[:1], [])):
        desk = Desk()
        assert (await framework.run(adapter, desk, plan)).keys() == {call[2] for call in plan}
        assert desk.started == ran

    booking, reads, *bad = recorded(adapter, tmp_path)
    assert fates(booking) == ["ok", "error", "skipped prior_write_failed"]
    assert booking.calls[0].output == "output 0"
    assert "call 1 failed" in booking.calls[1].error
    assert [call.group for call in reads.calls] == [0, 0, 1, 2, 2]
    assert check_turn(reads) == []
    assert [(turn.calls[0].outcome, turn.calls[0].effect) for turn in bad] == [
        ("error", "none")
    ] * 4


@every_framework
async def test_gather_only_observes(framework, tmp_path):
    adapter, desk = framework.adapter(MODES, store=tmp_path, policy="gather"), Desk()
    desk.meet(0, 1, 2)
    assert (await framework.run(adapter, desk, "W X! W"))["id2"] == "output 2"
    (turn,) = recorded(adapter, tmp_path)
    assert {"write_after_failure", "overlapping_writes"} <= {f.rule for f in check_turn(turn)}


@every_framework
@pytest.mark.slow
async def test_random_turns_at_once_in_any_pool_run_what_the_executor_runs(framework):
    adapter, chance = framework.adapter(MODES, store=None), random.Random(8)

    async def check(plan, limit):
        desk, stage = Desk(), Stage(held=False)
        told = await framework.run(adapter, desk, plan, limit)
        turn = await stage.executor().run(response(plan))
        assert sorted(desk.started) == stage.started, plan
        assert all(plan.split()[n][0] == "R" for pair in desk.overlaps for n in pair), plan
        assert len(told) == len(turn.calls)
        assert all(reason(told[call.id]) == call.reason for call in turn.calls if call.reason)

    words, weights = ["R", "R!", "W", "W!", "X", "X!"], [12, 2, 8, 2, 1, 1]
    plans = [" ".join(chance.choices(words, weights, k=size)) for size in (1, 3, 5, 8, 13, 13)]
    await asyncio.gather(*map(check, plans * 2, [None, 1, 2] * 2 + [1, 2, None] * 2))


@async_frameworks
async def test_cancelling_the_run_starts_no_further_write(framework, tmp_path):
    adapter, desk = framework.adapter(MODES, store=tmp_path), Desk()
    began, release = threading.Event(), threading.Event()
    desk.before[0] = lambda: (began.set(), release.wait(20))
    others = asyncio.all_tasks()
    run = asyncio.create_task(framework.run(adapter, desk, "W W"))
    await asyncio.to_thread(began.wait, 20)
    run.cancel()
    for _ in range(4):  # a framework takes some passes of the loop to reach its tools
        await settle()
    release.set()
    await asyncio.wait(asyncio.all_tasks() - others | {run})
    assert run.cancelled()
    assert desk.started == [0]
    (turn,) = recorded(adapter, tmp_path)
    assert turn.calls[0].effect != "none"
    assert fates(turn)[1] == "skipped interrupted"


@async_frameworks
async def test_modes_take_functions_and_options_and_untagged_tools_write(framework, tmp_path):
    modes = {
        "R": lambda arguments: "read" if arguments["n"] < 2 else "write",
        "X": {"failed": lambda output: output == "output 3", "record_content": False},
    }
    adapter = framework.adapter(modes, store=tmp_path, attributes={"deploy": "blue"})
    told = await framework.run(adapter, Desk(), "R R R X W")
    assert told["id3"] == "output 3"
    assert json.loads(told["id4"])["caused_by"] == "id3"
    (turn,) = recorded(adapter, tmp_path)
    assert [call.tags.mode for call in turn.calls] == ["read"] * 2 + ["write"] * 3
    assert turn.calls[3].output != "output 3"
    assert turn.opened.attributes["deploy"] == "blue"


@async_frameworks
async def test_an_argument_typed_as_secret_is_not_stored(framework, tmp_path):
    adapter = framework.adapter(MODES, store=tmp_path)
    await framework.run(adapter, Desk(), [("W", {"n": 41, "door": "open sesame"}, "id")])
    stored = recorded(adapter, tmp_path)[0].calls[0].arguments
    assert "41" in stored
    assert "sesame" not in stored


@async_frameworks
async def test_a_misspelt_name_in_modes_is_logged_once(framework, caplog):
    for modes in ({"R": "read"}, MODES | {"of_another_agent": "read"}, {"Q": "read", "W": "write"}):
        adapter = framework.adapter(modes, store=None)
        for _ in range(2):
            await framework.run(adapter, Desk(), "W")
    assert caplog.messages == [
        "modes names Q, but this agent has no such tool; modes leaves out R and X"
    ]


@every_framework
async def test_each_call_gets_a_span_with_its_handlers_own_under_it(framework):
    exporter, provider = InMemorySpanExporter(), TracerProvider()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    adapter = framework.adapter(MODES, store=None, tracing=Tracing(provider=provider))
    desk = Desk()
    desk.before[1] = lambda: provider.get_tracer("app").start_span("query").end()
    await framework.run(adapter, desk, "R X! W")
    *spans, turn = exporter.get_finished_spans()[:5]  # a turn for the last text may follow
    query = spans.pop(1)
    assert query.parent.span_id == spans[1].context.span_id
    assert "call 1 failed" not in spans[1].to_json()
    assert [span.name for span in spans] == [f"execute_tool {name}" for name in "RXW"]
    assert {span.parent.span_id for span in spans} == {turn.context.span_id}


@pytest.mark.slow
async def test_nothing_of_a_run_outlives_it():
    adapters = [framework.adapter(MODES, store=None) for framework in FRAMEWORKS.values()]
    for framework, adapter in zip(FRAMEWORKS.values(), adapters, strict=True):
        await framework.run(adapter, Desk(), "R W! W")
    await asyncio.sleep(0)
    gc.collect()
    gc.collect()
    assert [kept for kept in gc.get_objects() if type(kept) is Batch] == []


@pytest.mark.parametrize("name", ["pydantic-ai", "openai-agents", "openai-agents streamed"])
async def test_no_call_runs_from_a_response_that_ends_inside_a_call(name, tmp_path):
    """LangChain's messages keep no order between whole calls and broken ones."""
    adapter, desk = FRAMEWORKS[name].adapter(MODES, store=tmp_path), Desk()
    plan = [("W", '{"n": 0}', "whole"), ("R", '{"n": ', "cut")]
    told = await FRAMEWORKS[name].run(adapter, desk, plan)
    assert desk.started == []
    assert reason(told["whole"]) == "model_error"
    [turn] = recorded(adapter, tmp_path)
    assert fates(turn) == ["skipped model_error", "skipped truncated"]
    assert turn.ended.cause == "cut_call"


@every_framework
async def test_a_tool_error_is_a_clean_failure_that_the_model_is_told(framework, tmp_path):
    adapter, desk = framework.adapter(MODES, store=tmp_path), Desk()
    desk.before[0] = raising(ToolError("Declined."))
    told = await framework.run(adapter, desk, "W W")
    expected = {"outcome": "error", "message": "Declined.", "effect": "none", "send_again": False}
    assert json.loads(told["id0"]) == expected
    assert reason(told["id1"]) == "prior_write_failed"
    assert check_turn(recorded(adapter, tmp_path)[0]) == []
