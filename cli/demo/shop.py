"""The shop that the support agent works for: its customers and orders, and its tools."""

import asyncio
from dataclasses import dataclass, field
from typing import Any, Final

from ...tracer import Context, ToolError, tool

_SLOW_SECONDS: Final = 5


@dataclass
class Account:
    """One customer's data. The last three fields make the shop's services misbehave."""

    number: int
    address: str
    orders: dict[str, dict[str, Any]] = field(default_factory=dict[str, dict[str, Any]])
    slow_refunds: int = 0
    """So many refunds go through, but answer too late."""
    card_expired: bool = False
    parcel_stuck: bool = False


async def _account(context: Context) -> Account:
    await asyncio.sleep(0.01)
    return context["account"]


@tool(mode="read")
async def get_customer(customer_id: int, context: Context) -> dict[str, Any]:
    """Look up a customer."""
    account = await _account(context)
    return {"id": account.number, "address": account.address}


@tool(mode="read")
async def list_orders(customer_id: int, context: Context) -> list[dict[str, Any]]:
    """List a customer's orders."""
    orders = (await _account(context)).orders
    return [{"id": id_, "item": o["item"], "cents": o["cents"]} for id_, o in orders.items()]


@tool(mode="read")
async def track_parcel(order_id: str, context: Context) -> dict[str, str]:
    """Ask the carrier where an order is."""
    if (await _account(context)).parcel_stuck:
        return {"status": "pending", "hint": "try again"}
    return {"status": "out for delivery"}


def _same_order(order_id: str) -> str:
    return order_id


@tool(identity=_same_order, timeout=0.3)
async def refund(order_id: str, cents: int, context: Context) -> dict[str, int]:
    """Pay money back to the customer's card."""
    account = context["account"]
    order = account.orders[order_id]
    order["refunded"] = order.get("refunded", 0) + cents
    account.slow_refunds -= 1
    await asyncio.sleep(_SLOW_SECONDS if account.slow_refunds >= 0 else 0)
    return {"refunded": cents, "in_total": order["refunded"]}


@tool
async def take_payment(order_id: str, cents: int, context: Context) -> dict[str, Any]:
    """Charge the customer's card."""
    if (await _account(context)).card_expired:
        raise ToolError("card declined: expired")
    return {"paid": cents}


@tool(requires="take_payment")
async def email_receipt(order_id: str, context: Context) -> str:
    """Email the customer that the order is paid."""
    await _account(context)
    return "sent"


@tool
async def cancel_order(order_id: str, context: Context) -> str:
    """Cancel an order. Like many a real service, it does not check whose order that is."""
    await _account(context)
    return "cancelled"


@tool
async def change_address(customer_id: int, address: str, context: Context) -> str:
    """Change where a customer lives."""
    (await _account(context)).address = address
    return "changed"


@tool
async def send_replacement(order_id: str, address: str, context: Context) -> str:
    """Ship an order again."""
    await _account(context)
    return "shipped"


TOOLS: Final = (
    get_customer,
    list_orders,
    track_parcel,
    refund,
    take_payment,
    email_receipt,
    cancel_order,
    change_address,
    send_replacement,
)
