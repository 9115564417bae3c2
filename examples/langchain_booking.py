"""A LangChain agent whose charge is declined, so its email is not sent. It needs no API key."""

from langchain.agents import create_agent
from langchain_core.language_models import FakeMessagesListChatModel
from langchain_core.messages import AIMessage, ToolMessage
from langchain_core.tools import tool

from turnscope.integrations.adapters.langchain import TurnscopeMiddleware
from turnscope.tracer import ToolError


@tool
def find_seats(flight: str) -> str:
    """List the free seats on a flight."""
    return "12A, 14C"


@tool
def charge_card(cents: int) -> str:
    """Charge the customer's card."""
    raise ToolError("The card was declined.")


@tool
def send_confirmation(to: str) -> str:
    """Email the customer that the booking is paid."""
    return "The email was sent."


class ScriptedModel(FakeMessagesListChatModel):
    def bind_tools(self, *_: object, **__: object) -> "ScriptedModel":
        return self


calls = [
    {"id": "call_1", "name": "find_seats", "args": {"flight": "TS100"}},
    {"id": "call_2", "name": "charge_card", "args": {"cents": 9900}},
    {"id": "call_3", "name": "send_confirmation", "args": {"to": "customer@example.com"}},
]
retry = [calls[2] | {"id": "call_4"}]
responses = [AIMessage("", tool_calls=asked) for asked in (calls, retry)]
model = ScriptedModel(responses=[*responses, AIMessage("Try another card.")])

modes = {
    "find_seats": "read",
    "charge_card": "exclusive",
    "send_confirmation": {"requires": "charge_card"},
}
turnscope = TurnscopeMiddleware(modes)
agent = create_agent(model, [find_seats, charge_card, send_confirmation], middleware=[turnscope])

for message in agent.invoke({"messages": "Book a seat on TS100."})["messages"]:
    if isinstance(message, ToolMessage):
        print(message.content)
