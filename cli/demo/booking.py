"""A booking agent whose model asks for the seat, the charge and the email in one turn."""

import asyncio
import random
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Final

from ...tracer import Context, ContextModifier, Executor, ToolError, Turn, tool
from ...tracer.scripted import ScriptedCall, reply
from ...wire import Json

BOOKINGS: Final = 200
DECLINED: Final = frozenset({17, 42, 73, 108, 139, 166, 199})
_AT_ONCE: Final = 12


async def _network(low_ms: float, high_ms: float, *request: object) -> None:
    """The same request takes as long under either policy, so the two runs can be compared."""
    await asyncio.sleep(random.Random(repr(request)).uniform(low_ms, high_ms) / 1000)


@tool(mode="read")
async def find_seats(flight: str, booking: str) -> list[str]:
    """List the free seats on a flight."""
    await _network(6, 22, "seats", booking)
    rows = random.Random(booking).sample(range(3, 31), 3)
    return [f"{row}{letter}" for row, letter in zip(rows, "ACF", strict=True)]


@tool(mode="read")
async def get_fare(flight: str) -> dict[str, Any]:
    """Quote a flight's fare."""
    await _network(4, 14, "fare", flight)
    return {"cents": 9900 + int(flight[2:]) * 50, "currency": "EUR"}


@tool
async def reserve_seat(booking: str, seat: str) -> ContextModifier:
    """Hold a seat."""
    await _network(8, 18, "reserve", booking)
    return ContextModifier({"seat": seat, "status": "held"}, set={"seat": seat})


@tool
async def release_seat(booking: str, context: Context) -> ContextModifier:
    """Give the held seat back."""
    await _network(5, 10, "release", booking)
    return ContextModifier({"released": context["seat"]}, delete=["seat"])


@tool(mode="exclusive", timeout=30)
async def charge_card(booking: str, cents: int) -> dict[str, Any]:
    """Charge the card on file."""
    await _network(28, 55, "charge", booking)
    if int(booking.removeprefix("BK-")) in DECLINED:
        raise ToolError("card declined: insufficient funds")
    return {"charge": f"ch_{booking}", "cents": cents, "status": "paid"}


@tool
async def send_confirmation(booking: str, to: str) -> dict[str, str]:
    """Email the customer that the booking is paid and confirmed."""
    await _network(9, 20, "email", booking)
    return {"to": to, "subject": f"Booking {booking} is confirmed", "status": "sent"}


TOOLS: Final = (find_seats, get_fare, reserve_seat, release_seat, charge_card, send_confirmation)


def _reference(number: int) -> str:
    return f"BK-{number:04}"


def _flight(number: int) -> str:
    return f"TS{100 + number % 9 * 11}"


def _model(number: int, turns: list[Turn]) -> Iterator[tuple[str, list[ScriptedCall]]]:
    """What the model says and asks for next, having seen the turns so far."""
    about = {"booking": _reference(number)}
    flight = {"flight": _flight(number)}
    yield "Let me check seats and the fare.", [("find_seats", flight | about), ("get_fare", flight)]

    seats, fare = (call.output for call in turns[-1].calls)
    confirm = ("send_confirmation", about | {"to": f"customer-{number}@example.com"})
    yield (
        "I'll hold the seat, take the payment and confirm.",
        [
            ("reserve_seat", about | {"seat": seats[0]}),
            ("charge_card", about | {"cents": fare["cents"]}),
            confirm,
        ],
    )

    _, charge, confirmation = turns[-1].calls
    if charge.outcome != "ok":
        yield "The card was declined, so I'm releasing the seat.", [("release_seat", about)]
    elif confirmation.outcome == "skipped":
        yield "The payment went through. Now the confirmation.", [confirm]


async def record(store: Path, policy: str, attributes: dict[str, str]) -> None:
    slots = asyncio.Semaphore(_AT_ONCE)

    async def handle(number: int) -> None:
        booking = _reference(number)
        turns: list[Turn] = []
        asked = f"Book me a seat on {_flight(number)}. My reference is {booking}."
        history: list[Json] = [{"role": "user", "content": asked}]
        async with slots:
            for text, calls in _model(number, turns):
                turn = executor.turn(
                    reply(calls, "anthropic", text=text, model="scripted-booker"),
                    history=history,
                    conversation=f"{policy}/{booking}",
                    context=turns[-1].context if turns else {},
                    attributes=attributes | {"agent": "booking", "booking": booking},
                )
                turns.append(await turn.run())
                history += turn.messages

    async with Executor(TOOLS, policy=policy, store=store) as executor:
        await asyncio.gather(*map(handle, range(1, BOOKINGS + 1)))
