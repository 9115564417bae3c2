"""What is said of a response that ran more than once, after a pause or a second delivery."""

import pytest

from support.shop import CHARGE, EMAIL, REFUND, Shop
from turnscope.model.conversation import Conversation
from turnscope.model.findings import check_conversation, rule
from turnscope.replay import Changes, what_if_conversation
from turnscope.storage import Store
from turnscope.tracer.scripted import reply


async def pause_then_approve(times=1):
    executor, response = (
        Shop().executor(refund={"needs_approval": True}),
        reply([CHARGE, REFUND, EMAIL]),
    )
    turns = [await executor.run(response, conversation="c")]
    approvals = {turns[0].pending[0].id: True}
    for _ in range(times):
        turns.append(await executor.run(response, conversation="c", approvals=approvals))
    return [turn.record for turn in turns]


def ledger(turns):
    return [(call.name, call.effect) for call in Conversation("c", turns).writes]


async def test_a_rule_sees_one_charge_however_often_its_response_comes(tmp_path):
    @rule("error", scope="conversation")
    def overcharged(conversation):
        if sum(call.arguments["cents"] for call in conversation.calls) > 100:
            yield "More than 100 was charged"

    response = reply([CHARGE])
    with Shop().executor(store=tmp_path, once=True, rules=[overcharged]) as executor:
        for _ in range(3):
            assert (await executor.run(response, conversation="c")).findings == []
        another = await executor.run(reply([CHARGE]), conversation="c")
        assert "overcharged" in [finding.rule for finding in another.findings]


async def test_the_ledger_has_a_paused_write_only_until_it_is_taken_up():
    turns = await pause_then_approve(times=2)
    assert ledger(turns[:1]) == [("charge", "done"), ("refund", "none"), ("email", "none")]
    assert ledger(turns) == [("charge", "done"), ("refund", "done"), ("email", "done")]
    assert ledger(turns[1:]) == ledger(turns)


async def test_the_list_of_conversations_counts_a_pause_as_the_ledger_does(tmp_path):
    with Shop().executor(refund={"needs_approval": True}, store=tmp_path) as executor:
        for name, approved in (("approved", True), ("waiting", False)):
            response = reply([REFUND])
            (call,) = (await executor.run(response, conversation=name)).pending
            await executor.run(
                response, conversation=name, approvals={call.id: True} if approved else {}
            )
    listed = {
        c.conversation_id: (c.writes_done, c.writes_none) for c in Store(tmp_path).conversations()
    }
    assert listed == {"approved": (1, 0), "waiting": (0, 1)}


@pytest.mark.parametrize(
    ("change", "happened"),
    [
        ({}, ["charge", "refund", "email"]),
        ({"approve": ["refund"]}, ["charge", "refund", "email"]),
        ({"deny": ["refund"]}, ["charge"]),
        ({"fail": ["1:0"]}, []),
        ({"fail": ["2:1"]}, ["charge"]),
    ],
)
async def test_a_what_if_gives_the_stored_results_of_its_own_earlier_runs(change, happened):
    result = what_if_conversation(await pause_then_approve(times=2), Changes(**change))
    simulated = [turn.simulated for turn in result.turns]
    assert [name for name, effect in ledger(simulated) if effect == "done"] == happened
    assert [call.name for call in simulated[-1].calls if call.outcome == "ok"] == happened
    found = {finding.rule for turn in check_conversation(simulated) for finding in turn}
    assert not found & {"repeated_write", "write_after_failure"}
