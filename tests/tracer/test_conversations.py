"""`history=`: which conversation a turn joins, and which messages it records."""

import pytest

from support.shop import CHARGE, LOOK_UP, Shop, run, run_response, user
from turnscope.storage import Store
from turnscope.tracer.scripted import reply, stream

WIRES = ["anthropic", "openai-chat", "openai-responses"]


def said(*turns):
    return [(message.role, message.text) for turn in turns for message in turn.record.messages]


def conversations(*turns):
    return {turn.record.opened.conversation for turn in turns}


async def talk(executors, wire="anthropic", streamed=False, greeting=False):
    history, turns = [], []
    script = [("Pay.", "Looking.", [LOOK_UP]), (None, None, [CHARGE]), (None, "Paid.", [])]
    script = [("Hello.", "Hi.", []), *script] if greeting else script
    for asked, text, calls in [*script, ("Thanks.", "Bye.", [])]:
        history += [user(asked)] if asked else []
        response = reply(calls, wire, text=text)
        turn = await run_response(
            executors(), stream(response) if streamed else response, history=history
        )
        history += turn.messages
        turns.append(turn)
    return turns


@pytest.mark.parametrize("wire", WIRES)
@pytest.mark.parametrize("streamed", [False, True])
async def test_each_message_is_recorded_once_in_one_conversation(tmp_path, wire, streamed):
    executor = Shop().executor(store=tmp_path)
    first, second = [await talk(lambda: executor, wire, streamed, greeting=True) for _ in range(2)]
    texts = ["Hello.", "Hi.", "Pay.", "Looking.", "Paid.", "Thanks.", "Bye."]
    assert [text for _, text in said(*first)] == [text for _, text in said(*second)] == texts
    assert (len(conversations(*first)), len(conversations(*first, *second))) == (1, 2)
    assert not any(turn.record.history_rewritten for turn in first + second)
    assert Store(tmp_path).load(first[0].id).opened == first[0].record.opened


@pytest.mark.parametrize("wire", WIRES)
async def test_workers_that_share_nothing_agree_on_the_conversation_and_its_messages(wire):
    turns = await talk(Shop().executor, wire)
    assert len(conversations(*turns) - {None}) == len(conversations(*turns)) == 1
    assert len({message for turn in turns for message in turn.record.messages}) == 5


async def test_a_turn_joins_the_named_conversation_whose_calls_its_history_holds():
    executor = Shop().executor()
    first = await run(executor, LOOK_UP, conversation="ticket-1")
    for history in ([user("Pay."), *first.messages], first.results):
        assert conversations(await run(executor, CHARGE, history=history)) == {"ticket-1"}


async def test_a_request_body_gives_its_system_prompt_again_only_when_it_changes():
    executor, history, turns = Shop().executor(), [user("Pay.")], []
    for system in ("Be brief.", "Be brief.", "Be kind."):
        turns.append(await run(executor, LOOK_UP, history={"system": system, "messages": history}))
        history += turns[-1].messages
    assert said(*turns) == [("system", "Be brief."), ("user", "Pay."), ("system", "Be kind.")]
    assert [turn.record.history_rewritten for turn in turns] == [False, False, True]


async def test_a_moved_cache_marker_is_no_rewrite_and_a_trimmed_history_is_one():
    executor, block = Shop().executor(), {"type": "text", "text": "Pay."}
    marked = [user([block | {"cache_control": {"type": "ephemeral"}}])]
    first = await run(executor, LOOK_UP, history=marked)
    history = [user([block]), *first.messages]
    second = await run(executor, LOOK_UP, history=history)
    third = await run(executor, CHARGE, history=[*history[1:], *second.messages, user("Go on.")])
    assert said(first, second, third) == [("user", "Pay."), ("user", "Go on.")]
    assert [turn.record.history_rewritten for turn in (second, third)] == [False, True]
    assert len(conversations(first, second, third)) == 1


async def test_where_the_vendor_keeps_the_history_equal_messages_are_all_kept():
    executor, turns = Shop().executor(), []
    for _ in range(3):
        request = {"input": "yes", "previous_response_id": turns[-1].response_id if turns else None}
        turns.append(await run(executor, wire="openai-responses", history=request))
    assert (said(*turns), len(conversations(*turns))) == ([("user", "yes")] * 3, 1)
    assert [turn.record.request[0].place for turn in turns[1:]] == [None, None]


async def test_messages_can_be_left_out():
    executor = Shop().executor(record_messages=False)
    turns = await talk(lambda: executor)
    assert (said(*turns), len(conversations(*turns))) == ([], 1)


@pytest.mark.parametrize("history", ["Pay.", [7], {"prompt": "Pay."}])
def test_something_that_is_no_history_is_refused_before_anything_runs(history):
    with pytest.raises(TypeError, match=r"history|messages"):
        Shop().executor().turn(reply([CHARGE]), history=history)


async def test_a_history_that_its_vendor_would_refuse_is_a_finding_of_the_turn():
    executor = Shop().executor()
    first = await run(executor, LOOK_UP, history=[user("Pay.")])
    history = [user("Pay."), *first.messages]
    history[1]["content"][0]["name"] = "look up!"
    second = await run(executor, CHARGE, history=history)
    assert [finding.rule for finding in second.findings] == ["invalid_history"]
    assert (await run(executor, LOOK_UP, history=history + second.messages)).findings == []
