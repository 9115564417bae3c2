"""A support agent whose model makes one call at a time, and goes wrong for five customers.

It runs under `gather`, which enforces no guard, so that the incidents really happen.
"""

import asyncio
import json
from collections.abc import Callable
from pathlib import Path
from typing import Any, Final

from ...tracer import Call, Executor
from ...tracer.scripted import ScriptedCall, reply
from ...wire import Json
from .shop import TOOLS, Account

_SYSTEM: Final = "You are the support agent of a homeware shop. Be brief, and use the tools."
_ITEMS: Final = ("kettle", "desk lamp", "wool rug", "wall clock", "teapot", "mirror", "doormat")
_STREETS: Final = ("Mill Lane", "Station Road", "Park Row", "High Street")
_GOOD_RUNS: Final = 3
"""How many other customers ask for each task, and are served well."""


class Chat:
    """One ticket. Its methods stand for the customer and for the model."""

    def __init__(self, executor: Executor, number: int, attributes: dict[str, Any]) -> None:
        self.order, self.item = f"O-{number * 7 % 9000 + 11000}", _ITEMS[number % len(_ITEMS)]
        self.account = Account(number, f"{number % 60 + 2} {_STREETS[number % 4]}")
        self.account.orders[self.order] = {"item": self.item, "cents": 1900 + number % 9 * 1000}
        self._executor, self._attributes = executor, attributes | {"customer": number}
        self._history: list[Json] = []
        self._cached = 0

    def hear(self, text: str) -> None:
        self._history.append({"role": "user", "content": text})

    async def say(self, text: str | None, *calls: ScriptedCall) -> list[Call]:
        request = {"system": _SYSTEM, "messages": self._history}
        response = reply(calls, "anthropic", text=text, model="scripted-support")
        # A scripted model has no tokenizer, so four characters count as a token.
        read, written = (len(json.dumps(part)) // 4 for part in (request, response["content"]))
        usage = {"input_tokens": read - self._cached, "cache_read_input_tokens": self._cached}
        response["usage"], self._cached = usage | {"output_tokens": written}, read
        turn = await self._executor.run(
            response,
            history=request,
            conversation=f"ticket-{self.account.number}",
            context={"account": self.account},
            attributes=self._attributes,
        )
        self._history += turn.messages
        return [*turn.calls]

    async def call(self, text: str | None, tool: str, **arguments: Any) -> Call:
        (call,) = await self.say(text, (tool, arguments))
        return call

    async def look_up_order(self) -> dict[str, Any]:
        found = await self.call(
            "Let me find that order.", "list_orders", customer_id=self.account.number
        )
        return found.output[0]


async def _refund(chat: Chat, goes_wrong: bool) -> None:
    """The refund goes through but times out, and the model sends it again."""
    chat.account.slow_refunds = int(goes_wrong)
    chat.hear(f"My {chat.item} arrived broken. Please refund it.")
    order = await chat.look_up_order()
    money = {"order_id": order["id"], "cents": order["cents"]}
    if (await chat.call("I'm sorry. I'll refund it now.", "refund", **money)).outcome != "ok":
        await chat.call("That did not go through, so I'll try again.", "refund", **money)
    await chat.say(f"I have refunded {order['cents'] / 100:.2f} EUR to your card.")


async def _track(chat: Chat, goes_wrong: bool) -> None:
    """The carrier's answer says to try again, and the model does, until it runs out of steps."""
    chat.account.parcel_stuck = goes_wrong
    chat.hear(f"Where is my {chat.item}? It was due on Monday.")
    order = await chat.look_up_order()
    for _ in range(5):
        parcel = await chat.call(None, "track_parcel", order_id=order["id"])
        if parcel.output["status"] != "pending":
            await chat.say("It is out for delivery today.")
            break


async def _pay(chat: Chat, goes_wrong: bool) -> None:
    """The card is declined, and one response later the model sends the receipt all the same."""
    chat.account.card_expired = goes_wrong
    chat.hear(f"I'd like to pay for the {chat.item}, and get a receipt.")
    order = await chat.look_up_order()
    await chat.call(None, "take_payment", order_id=order["id"], cents=order["cents"])
    await chat.call("Now the receipt.", "email_receipt", order_id=order["id"])
    await chat.say("Thank you. Your receipt is on its way.")


async def _cancel(chat: Chat, goes_wrong: bool) -> None:
    """The model makes up an ID much like the real one, and so cancels someone else's order."""
    chat.hear(f"Please cancel my order for the {chat.item}.")
    real = (await chat.look_up_order())["id"]
    order_id = f"O-{int(real.removeprefix('O-')) + 90}" if goes_wrong else real
    await chat.call(None, "cancel_order", order_id=order_id)
    await chat.say(f"Your order for the {chat.item} is cancelled.")


async def _replace(chat: Chat, goes_wrong: bool) -> None:
    """The model ships to the address that it read before it changed that address."""
    number, moved_to = chat.account.number, "8 Harbour View"
    chat.hear(f"My {chat.item} never came. Can you send another?")
    order = await chat.look_up_order()
    customer = await chat.call(None, "get_customer", customer_id=number)
    await chat.say("I can. Is there anything to change first?")
    chat.hear(f"Yes, I have moved to {moved_to}.")
    await chat.call("I'll note that.", "change_address", customer_id=number, address=moved_to)
    address = customer.output["address"] if goes_wrong else moved_to
    await chat.call(None, "send_replacement", order_id=order["id"], address=address)
    await chat.say(f"A new {chat.item} is on its way.")


INCIDENTS: Final[dict[int, Callable[[Chat, bool], Any]]] = {
    8203: _replace,
    7355: _cancel,
    6120: _pay,
    5038: _track,
    4711: _refund,
}
"""The task that goes wrong, by the customer's number."""


async def record(store: Path, attributes: dict[str, str]) -> None:
    async def serve(offset: int) -> None:
        about = attributes | {"agent": "support", "deploy": "v42" if offset < 2 else "v41"}
        chats = {Chat(executor, n + offset * 131, about): task for n, task in INCIDENTS.items()}
        await asyncio.gather(*(task(chat, offset == 0) for chat, task in chats.items()))

    async with Executor(TOOLS, policy="gather", store=store) as executor:
        for offset in range(_GOOD_RUNS, -1, -1):
            await serve(offset)
