import anthropic
import httpx2
import pytest

from turnscope.replay import ConversationDivergedError, EndOfRecordError, RecordedConversation
from turnscope.tracer import Executor, Turn, tool
from turnscope.tracer.scripted import reply, stream

SCRIPT = [
    [("fare", {"flight": "TS1"})],
    [("charge", {"cents": 5}), ("fare", {"flight": "TS2"})],
    [],
]


async def agent(ask_model, executor):
    """A user's own loop."""
    history, outputs = [{"role": "user", "content": "Book it."}], []
    while True:
        async with executor.turn(ask_model(history), conversation="booking") as turn:
            outputs += [call.output async for call in turn]
        assert isinstance(turn, Turn)
        assert (turn.done, turn.exception, turn.error, turn.context) == (True, None, None, {})
        history += turn.messages
        if not turn.calls:
            return history, outputs


def tools(ran, charge_mode="exclusive"):
    def fare(flight: str):
        ran.append("fare")
        return {"cents": 5}

    def charge(cents: int):
        ran.append("charge")
        return "paid"

    return [tool(fare, mode="read"), tool(charge, mode=charge_mode)]


class Recording(Executor):
    def __init__(self):
        super().__init__(tools([]), store=None)
        self.records = []

    def turn(self, response, **options):
        turn = super().turn(response, **options)
        self.records.append(turn.record)
        return turn


async def recorded(wire="anthropic", deliver=lambda whole: whole):
    responses = (deliver(reply(calls, wire, text="On it.")) for calls in SCRIPT)
    executor = Recording()
    return await agent(lambda _: next(responses), executor), executor.records


@pytest.mark.parametrize("deliver", [lambda whole: whole, lambda whole: list(stream(whole))])
@pytest.mark.parametrize("wire", ["anthropic", "openai-chat", "openai-responses"])
async def test_a_loop_builds_the_same_history_with_no_model_and_no_handler(wire, deliver):
    live, records = await recorded(wire, deliver)
    ran = []
    conversation = RecordedConversation(records, tools(ran))
    assert await agent(conversation.respond, conversation) == live
    assert (ran, conversation.remaining) == ([], 0)
    with pytest.raises(EndOfRecordError):
        conversation.respond()


async def test_a_real_sdk_client_can_be_served_from_the_record():
    live, records = await recorded()
    conversation = RecordedConversation(records)
    transport = httpx2.MockTransport(lambda _: httpx2.Response(200, json=conversation.respond()))
    client = anthropic.Anthropic(api_key="unused", http_client=httpx2.Client(transport=transport))

    def ask_model(history):
        return client.messages.create(model="scripted", max_tokens=100, messages=history)

    assert await agent(ask_model, conversation) == live


async def test_a_loop_that_leaves_the_record_is_stopped():
    _, records = await recorded()
    with pytest.raises(ConversationDivergedError, match=r"turn 1 of 3 .* was given the calls"):
        await RecordedConversation(records).run(reply([("fare", {"flight": "other"})]))
    changed = RecordedConversation(records, tools([], charge_mode="write"))
    with pytest.raises(ConversationDivergedError, match=r"turn 2 of 3 .* charge is a write"):
        await agent(changed.respond, changed)
