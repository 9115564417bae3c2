"""The scheduling rules, asserted on the plan and on what the handlers saw."""

import json

import pytest

from support.stage import Feed, Stage, calls, response, settle, started
from support.turns import fates
from turnscope.model.findings import check_turn
from turnscope.tracer import Context, ContextModifier, Executor, Policy, tool
from turnscope.tracer.scripted import reply

COLLAPSED = "skipped exclusive_collapsed"
PRIOR = "skipped prior_write_failed"
ALONE = Policy(exclusive="alone")


def rules(turn):
    return {finding.rule for finding in check_turn(turn.record)}


def waits(turn, position):
    decisions = turn.record.calls[position].decisions
    return [(d.rule, d.blockers) for d in decisions if d.action == "wait"]


@pytest.mark.parametrize(
    ("policy", "plan", "expected", "ran"),
    [
        ("planned", "W X W", ["ok", "ok", COLLAPSED], [0, 1]),
        ("planned", "W X! W", ["ok", "error", PRIOR], [0, 1]),
        ("gather", "W X! W", ["ok", "error", "ok"], [0, 1, 2]),
        (ALONE, "W X W", [COLLAPSED, "ok", COLLAPSED], [1]),
        (ALONE, "R X! W R", [COLLAPSED, "error", PRIOR, COLLAPSED], [1]),
        ("planned", "W! X R", ["error", PRIOR, COLLAPSED], [0]),
        ("planned", "X X", ["ok", COLLAPSED], [0]),
        ("planned", "X W W", ["ok", COLLAPSED, COLLAPSED], [0]),
        ("planned", "R! R W", ["error", "ok", "ok"], [0, 1, 2]),
        ("planned", "W! R W", ["error", "ok", PRIOR], [0, 1]),
        ("serial", "W! R W", ["error", "ok", PRIOR], [0, 1]),
        ("streaming", "W! R W", ["error", "ok", "ok"], [0, 1, 2]),
        ("streaming", "X! W", ["error", COLLAPSED], [0]),
        ("planned", "R! R! W!", ["error", "error", "error"], [0, 1, 2]),
        ("planned", "nothing W", ["error unknown_tool", PRIOR], []),
        ("planned", "W! nothing", ["error", PRIOR], [0]),
    ],
)
async def test_outcomes(policy, plan, expected, ran):
    stage = Stage(held=False)
    turn = await stage.executor(policy=policy).run(response(plan))
    assert fates(turn) == expected
    assert stage.started == ran
    (message,) = turn.results
    assert [b["tool_use_id"] for b in message["content"]] == [call.id for call in turn.calls]


async def test_a_deferred_call_is_told_to_come_again_and_then_runs():
    stage = Stage(held=False)
    executor = stage.executor()
    first = await executor.run(response("W X W"))
    told = json.loads(first.results[0]["content"][2]["content"])
    assert (told["caused_by"], told["send_again"]) == ("id1", True)
    assert fates(await executor.run(reply(calls("W X W")[2:]))) == ["ok"]
    assert stage.started == [0, 1, 2]


async def test_gather_sends_the_email_for_a_failed_charge():
    stage = Stage()
    turn = stage.executor(policy="gather").turn(response("W X! W"))
    task = await started(turn)
    assert stage.running == {0, 1, 2}
    await stage.finish(0, 2, 1)
    await task
    assert {"write_after_failure", "overlapping_writes"} <= rules(turn)


async def test_a_returned_decline_counts_as_a_clean_failure():
    @tool(mode="exclusive", failed=lambda output: output["status"] == "declined")
    async def charge(n: int, fail: bool):
        return {"status": "declined"}

    stage = Stage(held=False)
    turn = await stage.executor(charge).run(response("W charge W"))
    assert fates(turn) == ["ok", "error", PRIOR]
    assert stage.started == [0]
    told = json.loads(turn.results[0]["content"][1]["content"])
    assert (told["message"], told["effect"]) == ('{"status":"declined"}', "none")


async def test_reads_pair_up_around_a_write():
    stage = Stage()
    turn = stage.executor().turn(response("R R W R R"))
    task = await started(turn)
    for running in ({0, 1}, {2}, {3, 4}):
        assert stage.running == running
        await stage.finish(*running)
    await task
    assert [call.group for call in turn.calls] == [0, 0, 1, 2, 2]
    assert stage.overlaps == {(0, 1), (3, 4)}
    assert waits(turn, 2) == [("needs_idle", (0, 1))]
    assert waits(turn, 3) == [("order", (2,)), ("unsafe_running", (2,))]
    assert rules(turn) == set()


async def test_serial_runs_even_reads_one_at_a_time():
    stage = Stage(held=False)
    await stage.executor(policy="serial").run(response("R R R"))
    assert (stage.started, stage.peak) == ([0, 1, 2], 1)


async def test_an_invalid_read_names_the_field_and_spares_the_write():
    stage = Stage(held=False)
    turn = await stage.executor().run(reply([("R", {"n": "one"}), ("W", {"n": 1})]))
    assert fates(turn) == ["error invalid_arguments", "ok"]
    assert "n: Input should be a valid integer" in turn.results[0]["content"][0]["content"]
    assert stage.started == [1]


@pytest.mark.parametrize(
    ("name", "after"), [("W", [PRIOR, "ok"]), ("sh", [PRIOR, "ok"]), ("X", [PRIOR, COLLAPSED])]
)
async def test_invalid_arguments_count_as_a_failed_write_unless_the_tool_only_reads(name, after):
    stage = Stage(held=False)
    executor = stage.executor(stage.tool("sh", mode=lambda n: "read"))
    turn = await executor.run(reply([(name, {}), ("W", {"n": 1}), ("R", {"n": 2})]))
    assert fates(turn) == ["error invalid_arguments", *after]


@pytest.mark.parametrize(
    ("setting", "policy", "cap"),
    [(None, "planned", 10), ("3", "planned", 3), ("3", ALONE, 3), ("3", "gather", 50)],
)
async def test_the_cap(monkeypatch, setting, policy, cap):
    if setting:
        monkeypatch.setenv("MAX_TOOL_CONCURRENCY", setting)
    stage = Stage(held=False)
    turn = await stage.executor(policy=policy).run(response("R " * 50))
    assert (stage.peak, stage.started) == (cap, list(range(50)))
    assert fates(turn) == ["ok"] * 50


@pytest.mark.parametrize("setting", ["0", "ten", "-1", "2.5"])
def test_a_bad_cap_is_refused_at_start_up(monkeypatch, setting):
    monkeypatch.setenv("MAX_TOOL_CONCURRENCY", setting)
    with pytest.raises(ValueError, match=f"MAX_TOOL_CONCURRENCY.*'{setting}'"):
        Executor([], store=None)


async def test_streaming_starts_calls_on_arrival():
    stage, feed = Stage(), Feed(calls("R R W R"))
    task = await started(stage.executor(policy="streaming").turn(feed))
    for running in ({0}, {0, 1}, {0, 1}, {0, 1}):
        await feed.next_call()
        assert stage.running == running
    for finished, running in ((0, {1}), (1, {2}), (2, {3}), (3, set())):
        await stage.finish(finished)
        assert stage.running == running
    assert not task.done()
    await feed.end()
    assert fates(await task) == ["ok"] * 4


async def test_planned_holds_a_write_until_the_response_has_ended():
    stage, feed = Stage(held=False), Feed(calls("R W"))
    turn = stage.executor().turn(feed)
    task = await started(turn)
    await feed.next_call()
    await feed.next_call()
    assert (stage.started, waits(turn, 1)) == ([0], [("response_open", ())])
    await feed.end()
    assert fates(await task) == ["ok", "ok"]


@pytest.mark.parametrize("policy", ["serial", "gather", ALONE])
async def test_some_policies_start_nothing_early(policy):
    stage, feed = Stage(held=False), Feed(calls("R"))
    task = await started(stage.executor(policy=policy).turn(feed))
    await feed.next_call()
    assert stage.started == []
    await feed.end()
    assert fates(await task) == ["ok"]


@pytest.mark.parametrize(
    ("mode", "second_path", "overlaps"),
    [("write", "b", {(0, 1)}), ("write", "a", set()), ("read", "a", {(0, 1)})],
)
async def test_safe_calls_overlap_unless_one_writes_a_key_that_they_share(
    mode, second_path, overlaps
):
    stage = Stage(held=False)
    save = stage.tool("save", mode=mode, concurrency_safe=True, touches=lambda path: [path])
    script = [("save", {"n": 0, "path": "a"}), ("save", {"n": 1, "path": second_path})]
    turn = await stage.executor(save).run(reply([*script, ("W", {"n": 2})]))
    assert (stage.started, stage.overlaps) == ([0, 1, 2], overlaps)
    assert waits(turn, 1) == ([] if overlaps else [("shared_key", (0,))])


async def test_mode_is_judged_for_each_call():
    stage = Stage(held=False)
    shell = stage.tool("sh", mode=lambda path: "read" if path == "ls" else "write")
    script = [("sh", {"n": n, "path": path}) for n, path in enumerate(["ls", "ls", "rm", "ls"])]
    turn = await stage.executor(shell).run(reply(script))
    assert ([call.group for call in turn.calls], stage.overlaps) == ([0, 0, 1, 2], {(0, 1)})


@pytest.mark.parametrize(
    ("options", "mode"),
    [
        ({"mode": lambda n: 1 / 0}, "write"),
        ({"mode": lambda n: "reed"}, "write"),
        ({"mode": "read", "concurrency_safe": lambda n: 1 / 0}, "write"),
        ({"mode": "read", "touches": lambda n: 1 / 0}, "write"),
        ({"mode": "exclusive", "touches": lambda n: 1 / 0}, "exclusive"),
        ({"mode": "exclusive", "concurrency_safe": True}, "exclusive"),
    ],
)
async def test_doubt_is_unsafe_and_never_lowers_a_mode(options, mode):
    stage = Stage(held=False)
    turn = await stage.executor(stage.tool("odd", **options)).run(response("R odd R"))
    assert (turn.record.calls[1].tags.mode, stage.overlaps) == (mode, set())
    assert fates(turn) == ["ok", "ok", COLLAPSED if mode == "exclusive" else "ok"]


@pytest.mark.parametrize(("order", "expected"), [("call", [0, 1, 2]), ("completion", [1, 2, 0])])
async def test_results_are_emitted_as_they_finish(order, expected):
    stage, emitted = Stage(), []
    turn = stage.executor(policy=Policy(result_order=order)).turn(response("R R R"))
    results = aiter(turn)
    for position in (1, 2, 0):
        await stage.finish(position)
        emitted.append((await anext(results)).position)
    assert emitted == [1, 2, 0]
    assert await anext(results, None) is None
    blocks = [
        {"type": "tool_result", "tool_use_id": f"id{n}", "content": f"output {n}"} for n in expected
    ]
    assert json.dumps(turn.results) == json.dumps([{"role": "user", "content": blocks}])


async def test_a_skip_is_not_emitted_before_the_earlier_unsafe_call_ends():
    stage = Stage()
    turn = stage.executor().turn(response("X! W"))
    task = await started(turn)
    assert turn.record.emitted == []
    await stage.finish(0)
    assert (fates(await task), turn.record.emitted) == (["error", PRIOR], [0, 1])


async def test_a_failing_shell_aborts_its_siblings():
    stage = Stage()
    shell = stage.tool("sh", mode="read", aborts_siblings=True)
    patient = stage.tool("patient", mode="read", on_interrupt="block")
    turn = stage.executor(shell, patient).turn(response("sh! R patient W"))
    task = await started(turn)
    await stage.finish(0)
    assert (stage.cancelled, stage.running) == ([1], {2})
    await stage.finish(2)
    await task
    assert fates(turn) == ["error", "cancelled sibling_failed", "ok", "skipped sibling_failed"]
    assert json.loads(turn.results[0]["content"][3]["content"])["caused_by"] == "id0"


async def test_one_failed_search_leaves_the_other_reads_alone():
    turn = await Stage(held=False).executor().run(response("R " * 5 + "R! " + "R " * 20))
    assert fates(turn) == ["ok"] * 5 + ["error"] + ["ok"] * 20


async def test_the_later_emitted_context_change_wins():
    stage = Stage()
    read = stage.tool("R", mode="read")

    @tool(mode="read")
    async def pick(n: int, fail: bool, context: Context):
        await read(n)
        return ContextModifier(context["seat"], set={"seat": n}, delete=["stale"])

    given = {"seat": None, "stale": 1}
    turn = Executor([pick], store=None).turn(response("pick pick"), context=given)
    task = await started(turn)
    await stage.finish(1, 0)
    await task
    assert turn.context == turn.record.context == {"seat": 0}
    assert [call.output for call in turn.calls] == [None, None]
    assert given == {"seat": None, "stale": 1}
    assert "context_conflict" in rules(turn)


async def test_a_handler_cannot_change_the_context_directly():
    @tool
    async def meddle(context: Context):
        context["cart"].append("smuggled")
        context["other"] = 1

    turn = await Executor([meddle], store=None).run(reply([("meddle", {})]), context={"cart": []})
    await settle()
    assert (fates(turn), turn.context) == (["error"], {"cart": []})


async def test_calls_past_the_limit_get_an_error_and_do_not_run():
    stage = Stage(held=False)
    turn = await stage.executor().run(response("R " * 10_002))
    assert fates(turn)[9_999:] == ["ok", "error too_many_calls", "error too_many_calls"]
    assert len(stage.started) == 10_000
    assert len(turn.record.events) < 7 * len(turn.calls)
