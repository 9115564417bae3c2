"""Findings as turns run: `turn.findings`, `on_finding`, users' rules and silences."""

import asyncio
import gc
import re
import weakref
from pathlib import Path

import pytest

from turnscope.model.findings import RULES, Case, rule
from turnscope.replay import replay
from turnscope.storage import Store
from turnscope.tracer import Executor, tool
from turnscope.tracer.runtime import watcher
from turnscope.tracer.scripted import reply

SECRET = "ghp_" + "a1B2c3D4e5F6" * 3


@tool(mode="read")
async def get_order(order_id: str) -> dict:
    return {"total": 40}


@tool(mode="write")
async def refund(order_id: str, amount: int = 40) -> str:
    return "refunded"


@rule("error", scope="conversation", fix="Refuse it.")
def refund_above_total(conversation):
    total = 0
    for call in conversation.calls:
        if call.name == "get_order":
            total = call.result["total"]
        elif call.arguments["amount"] > total:
            yield (
                call,
                f"{call.arguments['amount']} is over {total} for {call.arguments['order_id']}",
            )


def executor(**options):
    return Executor([get_order, refund], **{"store": None, **options})


def asking(name, order_id="O-1", **arguments):
    return reply([(name, {"order_id": order_id, **arguments})])


def rules(turn):
    return [finding.rule for finding in turn.findings]


async def test_a_turn_knows_its_findings_across_turns_whenever_it_is_asked():
    running = executor()
    turns = [await running.run(asking("refund"), conversation=name) for name in "abaa"]
    assert [rules(turn) for turn in turns] == [[], [], ["repeated_write"], ["repeated_write"]]


async def test_on_finding_can_end_a_loop():
    told, turns = [], []
    running = executor(on_finding=told.append)
    while not told and len(turns) < 9:
        turns.append(await running.run(asking("get_order"), conversation="c"))
    assert [(f.rule, f.turn_id, f.conversation) for f in told] == [("loop", turns[2].id, "c")]
    assert turns[-1].findings == told


def test_an_async_on_finding_has_ended_when_the_turn_returns():
    told = []

    async def page(finding):
        await asyncio.sleep(0.01)
        told.append(finding.rule)

    running = executor(on_finding=page)
    for _ in range(2):
        running.run_sync(asking("refund"), conversation="c")
    assert told == ["repeated_write"]


async def test_a_users_rule_runs_live_and_is_stored_redacted(tmp_path):
    with executor(store=tmp_path, rules=[refund_above_total]) as running:
        calls = [asking("get_order"), *(asking("refund", SECRET, amount=n) for n in (400, 5))]
        turns = [await running.run(call, conversation="c") for call in calls]
    assert [rules(turn) for turn in turns] == [[], ["refund_above_total"], []]
    (stored,) = Store(tmp_path).findings(turns[1].id)
    assert (stored.severity, stored.positions, stored.fix) == ("error", (0,), "Refuse it.")
    assert stored.message.startswith("400 is over 40")
    assert SECRET not in stored.message
    assert replay(Store(tmp_path).load(turns[1].id)).divergence is None


@pytest.mark.parametrize("yielded", [KeyError("total"), 7, Case((5,), "no such call")])
async def test_a_faulty_rule_or_callback_is_reported_and_fails_no_turn(yielded, caplog):
    @rule("error")
    def faulty(turn):
        yield "seen first"
        if isinstance(yielded, Exception):
            raise yielded
        yield yielded

    turn = await executor(rules=[faulty], on_finding=lambda _: 1 / 0).run(asking("refund"))
    assert (turn.calls[0].outcome, rules(turn)) == ("ok", ["faulty", "rule_raised"])
    assert "The rule faulty raised" in caplog.text
    assert "on_finding raised" in caplog.text


@pytest.mark.parametrize(
    ("silence", "left"), [("loop", []), ("loop:get_order", []), ("loop:refund", ["loop"])]
)
async def test_a_silence_holds_live_and_in_the_store(silence, left, tmp_path):
    with executor(store=tmp_path, silence=[silence]) as running:
        turns = [await running.run(asking("get_order"), conversation="c") for _ in range(3)]
    assert rules(turns[2]) == [f.rule for f in Store(tmp_path).findings(turns[2].id)] == left


def test_what_cannot_work_is_refused_at_the_start():
    with pytest.raises(ValueError, match="decorate the function"):
        executor(rules=[len])
    with pytest.raises(ValueError, match="did you mean loop"):
        executor(silence=["loops"])
    with pytest.raises(ValueError, match="needs a severity"):
        rule(len)


async def test_nothing_is_worked_out_until_someone_asks(monkeypatch):
    monkeypatch.setattr(watcher, "facts_of", pytest.fail)
    monkeypatch.setattr(watcher, "_CHARACTERS_KEPT", 5000)
    running = executor()
    for _ in range(9):
        assert (await running.run(asking("refund"), conversation="c")).calls[0].outcome == "ok"


async def test_old_turns_shrink_to_their_facts_and_are_then_forgotten(monkeypatch):
    monkeypatch.setattr(watcher, "_CHARACTERS_KEPT", 5000)
    monkeypatch.setattr(watcher, "_MOST_TURNS", 10)
    running = executor(on_finding=lambda _: None)

    async def refund_after(others):
        for number in range(others):
            await running.run(asking("get_order"), conversation=f"other{number}")
        return await running.run(asking("refund"), conversation="c")

    first = weakref.ref((await refund_after(0)).record)
    assert rules(await refund_after(5)) == ["repeated_write"]
    gc.collect()
    assert first() is None
    assert rules(await refund_after(10)) == []


def test_the_examples_of_the_findings_page():
    page = (Path(__file__).parents[2] / "docs" / "findings.md").read_text("utf-8")
    names = {}
    for snippet in re.findall(r"```python\n(.*?)```", page, re.DOTALL):
        exec(snippet, names)
    assert len(names["pages"]) == 1
    assert set(re.findall(r"^\| `(\w+)` \| [ewi]", page, re.MULTILINE)) == set(RULES)
