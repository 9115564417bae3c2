"""Drives the TUI by keys and reads its screen, and makes turns whose every byte is fixed."""

import asyncio
from contextlib import asynccontextmanager

from msgspec.structs import replace
from textual import events
from textual.keys import _character_to_key, key_to_character

from turnscope.model import (
    CallArrived,
    CallFinished,
    Policy,
    ResponseEnded,
    ResponseStarted,
    Tags,
    TurnClosed,
    TurnOpened,
)
from turnscope.storage import Store
from turnscope.tracer.core.engine import Engine
from turnscope.tracer.core.results import results_digest
from turnscope.tui import TurnscopeApp

START = 1_700_000_000_000_000
_FRAMES = 'Traceback (most recent call last):\n  File "a.py", line 7, in run\n'
BOOKING = [
    ("reserve_seat", "write", 12, '{"seat":"12A"}'),
    ("charge_card", "exclusive", 40, '{"status":"paid"}'),
    ("send_confirmation", "write", 15, "sent"),
]
DECLINED = [BOOKING[0], ("charge_card", "exclusive", 40, ValueError("card declined")), BOOKING[2]]
SEARCH = [("find_seats", "read", 8, '["12A","14C"]'), ("get_fare", "read", 5, "9900")]


def turn(number, calls, policy="planned", *, model="model-a", streamed=False, until=None, **opened):
    """The log of a turn on the real engine. A call is a name, a mode, milliseconds and a result.

    With `until`, the log stops after so many events.
    """
    start = opened.pop("started_at", START + number * 60_000_000)
    engine = Engine(
        TurnOpened(0, f"{number:04}".ljust(32, "f"), start, Policy.of(policy), **opened)
    )
    arrive = [3000 * (n + 1) * streamed for n in range(len(calls) + 1)]
    due = [(0, ResponseStarted(0, "anthropic", f"msg_{number:04}".ljust(28, "x"), model, streamed))]
    for n, (name, mode, *_) in enumerate(calls):
        call = CallArrived(
            arrive[n], n, f"toolu_{number}_{n}", name, f'{{"n": {n}}}', Tags.of(mode)
        )
        due.append((call.at, call))
    due.append((arrive[-1], ResponseEnded(arrive[-1], [], "tool_use")))
    now = 0
    while due:
        now, event = due.pop(0)
        for decision in engine.feed(event):
            if decision.action == "start":
                ending = _ending(now, decision.position, *calls[decision.position][2:])
                due.append((ending.at, ending))
                due.sort(key=lambda entry: entry[0])
    engine.record.apply(TurnClosed(now, results_digest(engine.record)))
    return engine.record.events[:until]


def _ending(now, position, milliseconds, result):
    ending = CallFinished(now + int(milliseconds * 1000), position, "ok")
    if isinstance(result, Exception):
        trace = f"{_FRAMES}ValueError: {result}"
        return replace(ending, outcome="error", effect="none", error=str(result), traceback=trace)
    return replace(ending, output=result)


def stocked(folder, *logs):
    Store.create(folder).add(logs)
    return folder


class Driver:
    def __init__(self, pilot):
        self.pilot, self.app = pilot, pilot.app

    @property
    def lines(self):
        return [strip.text.rstrip() for strip in self.app.screen._compositor.render_strips()]

    @property
    def text(self):
        return "\n".join(self.lines)

    @property
    def selected(self):
        """The first row that has a cursor."""
        return self.line("▌")

    def line(self, text):
        found = [line for line in self.lines if text in line]
        assert found, f"{text!r} is not on the screen:\n{self.text}"
        return found[0]

    def send(self, key):
        """Unlike the pilot, this does not wait for the processor to be idle."""
        name = _character_to_key(key) if len(key) == 1 else key
        event = events.Key(name, key if len(key) == 1 else key_to_character(name))
        event.set_sender(self.app)
        self.app.post_message(event)

    async def settle(self):
        """Until no worker has run for a few rounds of messages."""
        calm = 0
        while calm < 3:
            await self.pilot.pause(0)
            busy = [w for w in self.app.workers if not w.is_finished and w.group != "poll"]
            calm = 0 if busy else calm + 1
            await asyncio.sleep(0.002 if busy else 0)

    async def press(self, *keys):
        for key in keys:
            self.send(key)
            await self.settle()

    async def type(self, text):
        for key in text:
            self.send(key)
        await self.settle()

    async def paste(self, text):
        self.app.post_message(events.Paste(text))
        await self.settle()

    async def filter(self, text):
        await self.press("/")
        await self.type(text)
        await self.press("enter")

    async def click(self, text, offset=0):
        line = self.line(text)
        await self.pilot.click(offset=(line.index(text) + offset, self.lines.index(line)))
        await self.settle()

    async def see(self, text):
        await self.until(lambda: text in self.text)

    async def until(self, condition):
        """Wait for what a timer will bring."""
        async with asyncio.timeout(20):
            while not condition():
                await self.pilot.pause(0.01)
        await self.settle()

    @property
    def messages(self):
        return [notification.message for notification in self.app._notifications]


@asynccontextmanager
async def driving(folder, search=None, size=(80, 24), poll_seconds=3600, receiver=None):
    app = TurnscopeApp(folder, search, poll_seconds=poll_seconds, receiver=receiver)
    async with app.run_test(size=size) as pilot:
        driver = Driver(pilot)
        await driver.settle()
        yield driver


@asynccontextmanager
async def driving_turns(*arguments, **options):
    """Starts on the list of turns."""
    async with driving(*arguments, **options) as driver:
        await driver.press("v")
        yield driver
