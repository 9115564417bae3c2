"""An OpenAI Agents run whose charge is declined, so its email is not sent. It needs no API key."""

from agents import Agent, Runner, ToolCallOutputItem, function_tool, set_tracing_disabled
from agents.testing import ScriptedModel, assistant_message, function_call

from turnscope.integrations.adapters.openai_agents import TurnscopeHooks
from turnscope.tracer import ToolError

set_tracing_disabled(True)


@function_tool
def find_seats(flight: str) -> str:
    """List the free seats on a flight."""
    return "12A, 14C"


@function_tool
def charge_card(cents: int) -> str:
    """Charge the customer's card."""
    raise ToolError("The card was declined.")


@function_tool
def send_confirmation(to: str) -> str:
    """Email the customer that the booking is paid."""
    return "The email was sent."


calls = [
    function_call("find_seats", {"flight": "TS100"}, call_id="call_1"),
    function_call("charge_card", {"cents": 9900}, call_id="call_2"),
    function_call("send_confirmation", {"to": "customer@example.com"}, call_id="call_3"),
]
retry = [function_call("send_confirmation", {"to": "customer@example.com"}, call_id="call_4")]
model = ScriptedModel([calls, retry, [assistant_message("Try another card.")]])
agent = Agent("booking", model=model, tools=[find_seats, charge_card, send_confirmation])

modes = {
    "find_seats": "read",
    "charge_card": "exclusive",
    "send_confirmation": {"requires": "charge_card"},
}
turnscope = TurnscopeHooks(modes)

for item in Runner.run_sync(agent, "Book a seat on TS100.", hooks=turnscope).new_items:
    if isinstance(item, ToolCallOutputItem):
        print(item.output)
