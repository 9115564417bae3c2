"""A booking agent on the Anthropic SDK, whose customer's first card is declined.

With ANTHROPIC_API_KEY set it talks to the live API; without, to a scripted stand-in.
Afterwards, `turnscope` shows what happened.
"""

import asyncio
import os

import anthropic
import httpx2
from mock_vendor import MockVendor

from turnscope.tracer import Executor, IdempotencyKey, ToolError, tool

emails_sent: list[str] = []


@tool(mode="read")
async def find_seats(flight: str) -> list[str]:
    """List the free seats on a flight."""
    return ["12A", "14C"]


@tool
async def reserve_seat(seat: str) -> dict[str, str]:
    """Hold a seat."""
    return {"seat": seat, "status": "held"}


@tool(mode="exclusive", timeout=30)
def charge_card(card: str, cents: int, idempotency_key: IdempotencyKey) -> str:
    """Charge one of the customer's cards, "personal" or "company"."""
    if card == "personal":
        raise ToolError("The card was declined.")
    return f"Charged {cents} cents ({idempotency_key})."


@tool(requires="charge_card")
async def send_confirmation(to: str) -> str:
    """Email the customer that the booking is paid."""
    emails_sent.append(to)
    return "sent"


RESERVE = ("reserve_seat", {"seat": "12A"})
CONFIRM = ("send_confirmation", {"to": "customer@example.com"})
vendor = MockVendor(
    [("find_seats", {"flight": "TS100"})],
    [RESERVE, ("charge_card", {"card": "personal", "cents": 9900}), CONFIRM],
    [("charge_card", {"card": "company", "cents": 9900}), CONFIRM],
    [CONFIRM],
)
TASK = (
    "Book any seat on TS100 for 9900 cents and confirm to customer@example.com. "
    "Use my personal card, or the company one if that fails."
)


def make_client() -> anthropic.AsyncAnthropic:
    if os.environ.get("ANTHROPIC_API_KEY"):
        return anthropic.AsyncAnthropic()
    http_client = httpx2.AsyncClient(transport=httpx2.MockTransport(vendor))
    return anthropic.AsyncAnthropic(api_key="mock", http_client=http_client)


async def main() -> None:
    history = [{"role": "user", "content": TASK}]
    tools = [find_seats, reserve_seat, charge_card, send_confirmation]
    async with make_client() as client, Executor(tools) as executor:
        for _ in range(10):
            events = await client.messages.create(
                model=os.environ.get("ANTHROPIC_MODEL", "claude-sonnet-4-6"),
                max_tokens=1024,
                messages=history,
                stream=True,
                **executor.request("anthropic"),
            )
            turn = executor.turn(events, conversation="booking-42", history=history)
            async for call in turn:
                print(call.name, call.outcome, call.reason or "")
            history += turn.messages
            if not turn.calls:
                break
    print(turn.error or f"Emails sent: {len(emails_sent)}")


if __name__ == "__main__":
    asyncio.run(main())
