"""Tools whose every start and end a test controls and sees, so that no test sleeps."""

import asyncio
from collections import defaultdict

from turnscope.tracer import Executor, ToolError, tool
from turnscope.tracer.scripted import reply, stream

MODES = {"R": "read", "W": "write", "X": "exclusive"}


async def settle():
    """Let the loop run until it has nothing left to do without a new input."""
    for _ in range(12):
        await asyncio.sleep(0)


class Stage:
    """Call `n` blocks until `finish(n)`. The stage notes who ran, in which order, beside whom."""

    def __init__(self, *, held=True):
        self.started, self.cancelled, self.running, self.overlaps = [], [], set(), set()
        self.peak = 0
        self._held = held
        self._released = defaultdict(asyncio.Event)

    def tool(self, name, **options):
        async def handler(n: int, fail: bool = False, path: str = ""):
            self.started.append(n)
            self.overlaps |= {(other, n) for other in self.running}
            self.running.add(n)
            self.peak = max(self.peak, len(self.running))
            try:
                await (self._released[n].wait() if self._held else asyncio.sleep(0))
            except asyncio.CancelledError:
                self.cancelled.append(n)
                raise
            finally:
                self.running.remove(n)
            if fail:
                raise ToolError(f"call {n} failed")
            return f"output {n}"

        return tool(handler, name=name, **options)

    def executor(self, *extra_tools, store=None, **options):
        basic = [self.tool(name, mode=mode) for name, mode in MODES.items()]
        return Executor([*basic, *extra_tools], store=store, **options)

    async def finish(self, *positions):
        for position in positions:
            self._released[position].set()
            await settle()


def calls(plan):
    """`calls("R W! X")`: a read, a write that fails, and an exclusive call."""
    return [
        (word.rstrip("!"), {"n": n, "fail": word.endswith("!")}, f"id{n}")
        for n, word in enumerate(plan.split())
    ]


def response(plan, wire="anthropic"):
    return reply(calls(plan), wire, response_id="response-1")


async def started(turn):
    """The task that runs the turn, once the turn has done all that it can by itself."""
    task = asyncio.create_task(turn.run())
    await settle()
    return task


class Feed:
    """An Anthropic stream that yields only what the test lets through."""

    def __init__(self, script):
        self._events = list(stream(reply(script, response_id="response-1")))
        self._queue = asyncio.Queue()
        self.closed = False

    def __aiter__(self):
        return self

    async def __anext__(self):
        event = await self._queue.get()
        if isinstance(event, BaseException):
            raise event
        return event

    async def aclose(self):
        self.closed = True

    async def next_call(self):
        while (event := self._events.pop(0))["type"] != "content_block_stop":
            self._queue.put_nowait(event)
        await self._send(event)

    async def end(self):
        await self._send(*self._events, StopAsyncIteration())

    async def drop(self, error=None):
        await self._send(error or StopAsyncIteration())

    async def _send(self, *events):
        for event in events:
            self._queue.put_nowait(event)
        await settle()
