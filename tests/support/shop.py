"""A shop whose tools note what they really did, and responses that call them."""

import asyncio
import json

from turnscope.replay import replay
from turnscope.tracer import Executor, IdempotencyKey, ToolError, tool
from turnscope.tracer.scripted import reply

REFUND = ("refund", {"order": "O-17"})
LOOK_UP = ("look_up", {"order": "O-17"})
CHARGE = ("charge", {"cents": 100})
DECLINED = ("charge", {"cents": 0})
EMAIL = ("email", {})


class Shop:
    """`trouble` lists how the next refunds end, each after it has taken effect."""

    def __init__(self, *trouble):
        self.done, self.keys = [], []
        self._trouble = list(trouble)

    def executor(self, *, keyed=False, refund=None, email=None, store=None, **options):
        async def plain_refund(order: str, cents: int = 100, reason: str = ""):
            self.done.append("refund")
            trouble = self._trouble.pop(0) if self._trouble else None
            if trouble == "hang":
                await asyncio.Event().wait()
            if trouble:
                raise trouble
            return {"refunded": order}

        async def keyed_refund(order: str, key: IdempotencyKey):
            self.keys.append(key)
            return await plain_refund(order)

        async def charge(cents: int):
            if not cents:
                raise ToolError("The card was declined.")
            self.done.append("charge")
            return "charged"

        async def send_email():
            self.done.append("email")
            return "sent"

        async def look_up(order: str):
            return "paid"

        tools = [
            tool(keyed_refund if keyed else plain_refund, name="refund", **refund or {}),
            tool(send_email, name="email", **email or {}),
            tool(charge),
            tool(look_up, mode="read"),
        ]
        return Executor(tools, store=store, **options)


async def run(executor, *calls, wire="anthropic", **options):
    """One turn, which must also replay as it ran."""
    return await run_response(executor, reply(calls, wire), **options)


async def run_response(executor, response, **options):
    turn = await executor.run(response, **options)
    assert replay(turn.record).status == "identical"
    return turn


def fates(turn):
    return [call.reason or call.outcome for call in turn.calls]


def told(turn, position=0):
    """The failure that an Anthropic model was given."""
    return json.loads(turn.results[0]["content"][position]["content"])


def user(text):
    return {"role": "user", "content": text}
