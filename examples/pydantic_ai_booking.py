"""A pydantic-ai agent whose charge is declined, so its email is not sent. It needs no API key."""

import os

from pydantic_ai import Agent, ModelMessage, ModelResponse, TextPart, ToolCallPart, ToolReturnPart
from pydantic_ai.exceptions import ToolFailed
from pydantic_ai.models.function import FunctionModel

from turnscope.integrations.adapters.pydantic_ai import TurnscopeCapability

os.environ["PYDANTIC_AI_NO_VERSION_CHECK"] = os.environ["PYDANTIC_AI_NO_BANNER"] = "1"


def find_seats(flight: str) -> str:
    """List the free seats on a flight."""
    return "12A, 14C"


def charge_card(cents: int) -> str:
    """Charge the customer's card."""
    raise ToolFailed("The card was declined.")


def send_confirmation(to: str) -> str:
    """Email the customer that the booking is paid."""
    return "The email was sent."


def scripted_model(messages: list[ModelMessage], _: object) -> ModelResponse:
    calls = [
        ToolCallPart("find_seats", {"flight": "TS100"}),
        ToolCallPart("charge_card", {"cents": 9900}),
        ToolCallPart("send_confirmation", {"to": "customer@example.com"}),
    ]
    retry = [ToolCallPart("send_confirmation", {"to": "customer@example.com"})]
    return ModelResponse([calls, retry, [TextPart("Try another card.")]][len(messages) // 2])


modes = {
    "find_seats": "read",
    "charge_card": "exclusive",
    "send_confirmation": {"requires": "charge_card"},
}
agent = Agent(
    FunctionModel(scripted_model),
    tools=[find_seats, charge_card, send_confirmation],
    capabilities=[TurnscopeCapability(modes)],
)

for message in agent.run_sync("Book a seat on TS100.").all_messages():
    for part in message.parts:
        if isinstance(part, ToolReturnPart):
            print(part.content)
