"""A live turn: carries out the engine's decisions on asyncio and feeds it what comes of them.

Each handler has a task of its own that is no child of the awaiting task. A native cancellation,
which pierces anyio's shields, therefore reaches a handler only if the scheduler decides so.
"""

import asyncio
import os
import platform
import time
from collections.abc import Callable, Coroutine, Hashable, Mapping
from contextlib import suppress
from contextvars import copy_context
from functools import partial
from typing import Any, Final, NamedTuple

from anyio import CancelScope

from ..model import (
    CallFinished,
    CallRef,
    Input,
    Interrupted,
    Policy,
    Stray,
    StraysChanged,
    TurnClosed,
    TurnOpened,
)
from ..storage import Recorder
from . import strays
from .context import Context, detached, snapshot
from .engine import Engine
from .handler import HandlerRun, current_run
from .recording import Recording
from .threads import Ending
from .toolbox import Prepared, Toolbox
from .tracing import LiveSpans, place_under
from .wire import WireCall

_HOST: Final = platform.node()
_CALM, _INTERRUPT, _FORCE = range(3)


class Setup(NamedTuple):
    """What all the turns of one executor share."""

    toolbox: Toolbox
    policy: Policy
    recorder: Recorder | None
    timeout: float | None
    spans: LiveSpans | None = None


class Execution:
    def __init__(
        self,
        setup: Setup,
        conversation: str | None,
        context: Mapping[str, Any] | None,
        attributes: Mapping[str, Any] | None,
    ) -> None:
        self._setup = setup
        self._opened_ns = time.perf_counter_ns()
        self._parent = parent = current_run.get()
        self.turn_id = os.urandom(16).hex()
        self.context: dict[str, Any] = detached(dict(context)) if context else {}
        started_at = time.time_ns() // 1000
        place = parent and place_under(parent.host.record, parent.call.position)
        self._spans = spans = setup.spans and setup.spans.open_turn(self.turn_id, started_at, place)
        opened = TurnOpened(
            0,
            self.turn_id,
            started_at,
            setup.policy,
            _HOST,
            conversation,
            snapshot(attributes) if attributes else {},
            snapshot(context) if context else {},
            parent and CallRef(parent.host.turn_id, parent.call.position),
            trace=spans.place if spans else place,
        )
        self._engine = Engine(opened)
        self.record = self._engine.record
        self._recording = None
        log = setup.recorder and setup.recorder.open_turn(self.turn_id)
        if log is None and spans and setup.spans:
            log = setup.spans.unstored_log()
        if log:
            self._recording = Recording(self.record, log, spans)
            self._recording.protect_values(self.context.values())
        # Turns that name no conversation may well be one, and doubt is unsafe.
        self._conversation: Hashable = conversation or setup.toolbox
        self._strays: tuple[Stray, ...] = ()

        self.runs: dict[int, HandlerRun] = {}
        self.handed_out = 0
        """How many of the emitted results are in the journal, and so may be seen."""
        self.done = False
        self._stop_stream: Callable[[], None] | None = None
        self._prepared: list[Prepared] = []
        self._tasks: dict[int, asyncio.Task[None]] = {}
        self._waiters: list[asyncio.Future[None]] = []
        self._wake_on_result = False
        self._commit_due = False
        self._stop_asked = self._stop_fed = _CALM
        self._raise: BaseException | None = None
        self._loop: asyncio.AbstractEventLoop | None = None
        self._variables = copy_context()

    # What the turn's owner calls.

    def begin(self) -> bool:
        """Bind to the running loop; false if that was done before."""
        if self._loop:
            return False
        self._loop = asyncio.get_running_loop()
        self._variables = copy_context()
        if self._parent:
            self._parent.children.append(self)
        return True

    def interrupt(self, *, force: bool = False) -> None:
        """Safe from any thread or signal handler. No call is admitted after it returns."""
        self._stop_asked = max(self._stop_asked, _FORCE if force else _INTERRUPT)
        if self._loop and not self.done:
            with suppress(RuntimeError):  # the loop has closed
                self._loop.call_soon_threadsafe(self.catch_up)

    async def wait(self, *, for_next_result: bool = False) -> None:
        """Wait for the turn's end. Cancellation interrupts it, and goes on once it has ended."""
        self._wake_on_result |= for_next_result
        try:
            while not self.done:
                await self._next_commit()
                if for_next_result:
                    break
        except asyncio.CancelledError:
            await self._wind_down()
            raise
        if self._raise and self.done:
            raise self._raise

    # What the response's reader calls.

    def now(self) -> int:
        return (time.perf_counter_ns() - self._opened_ns) // 1000

    def submit(self, event: Input) -> None:
        self.catch_up(event.at)
        self._feed(event)

    def submit_calls(self, calls: list[WireCall]) -> None:
        at = self.now()
        for call in calls:
            prepared = self._setup.toolbox.prepare(call, len(self._prepared), at)
            self._prepared.append(prepared)
            if self._recording:
                self._recording.protect_call(prepared)
            self.submit(prepared.arrival)

    def spawn(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        # Not `create_task`: an eager task factory would start a handler before the journal write.
        return asyncio.Task(work, loop=self._loop, context=self._variables.copy())

    def hold_stream(self, stop: Callable[[], None]) -> None:
        """An interrupt calls `stop`, and the turn stays open until the stream is released."""
        self._stop_stream = stop

    def release_stream(self) -> None:
        self._stop_stream = None
        self._commit()

    def refuse(self, error: Exception) -> None:
        """End a turn in which nothing has happened, raising the error to whoever awaits it."""
        self._raise = error
        self._release()
        self._wake()

    # What a running call calls.

    def is_interrupted(self) -> bool:
        # A cancelled task hears of it only on its next step, which may come after a call's end.
        if any(map(asyncio.Future[None].cancelled, self._waiters)):
            self._stop_asked = self._stop_asked or _INTERRUPT
        return self._stop_asked != _CALM

    def note_ctrl_c(self) -> None:
        self._raise = KeyboardInterrupt()
        self.interrupt(force=True)

    def call_finished(self, run: HandlerRun, finish: CallFinished) -> None:
        if run.change and self._recording:
            self._recording.protect_values(run.change.set.values())
        self.submit(finish)
        del self._tasks[finish.position]
        if self._recording and run.call.tags.mode != "read":
            self._recording.flush()  # a write's outcome is too precious to wait for the commit

    def thread_abandoned(self, run: HandlerRun) -> Callable[[Ending], None]:
        call = run.call
        if call.tags.mode == "read":
            return lambda _: None
        stray = Stray(CallRef(self.turn_id, call.position), call.call_id, call.tags)
        strays.add(self._conversation, stray)

        def ended(ending: Ending) -> None:
            if self._recording:
                self._recording.write_late(run.conclude(ending))
            strays.remove(self._conversation, stray)

        return ended

    # Driving the engine.

    def catch_up(self, at: int | None = None) -> None:
        """Feed in what other threads and tasks have asked for, ahead of the next input."""
        if self.done:
            return
        if self.is_interrupted() and self._stop_fed != self._stop_asked:
            self._stop_fed = self._stop_asked
            self._feed(Interrupted(at or self.now(), self._stop_fed == _FORCE))
            self._pass_on_interrupt()
        if (running := strays.running_in(self._conversation)) != self._strays:
            self._strays = running
            self._feed(StraysChanged(at or self.now(), running))

    def _pass_on_interrupt(self) -> None:
        if self._stop_stream:
            self._stop_stream()
        if self._stop_fed == _FORCE:
            for position in self._tasks:
                for child in self.runs[position].children:
                    child.interrupt(force=True)

    def _feed(self, event: Input) -> None:
        if not self._commit_due and self._loop:
            # The loop runs callbacks in order, so this comes before any task spawned below:
            # an admission is in the journal before its handler starts.
            self._commit_due = True
            self._loop.call_soon(self._commit)
        for decision in self._engine.feed(event):
            action = decision.action
            if action == "start":
                self._start(self._prepared[decision.position])
            elif action == "emit":
                if (run := self.runs.get(decision.position)) and run.change:
                    run.change.apply_to(self.context)
            elif action == "cancel":
                self._cancel(self.runs[decision.position])

    def _start(self, prepared: Prepared) -> None:
        call, tool, arguments = prepared
        assert tool is not None
        for name in tool.parameters.context_names:
            arguments[name] = Context(self.context)
        for name in tool.parameters.call_id_names:
            arguments[name] = call.call_id
        timeout = tool.options.get("timeout", self._setup.timeout)
        run = self.runs[call.position] = HandlerRun(self, call, tool, arguments, timeout)
        work = self._spans.run_call(call.position, run.run) if self._spans else run.run()
        self._tasks[call.position] = self.spawn(work)

    def _cancel(self, run: HandlerRun) -> None:
        run.cancel()
        for child in run.children:  # one that runs in a thread would not hear of it otherwise
            child.interrupt()

    def _commit(self) -> None:
        """Journal all that happened in this pass of the loop, then hand out its results."""
        self._commit_due = False
        if self.done:
            return
        recording = self._recording
        if self._engine.done and self._stop_stream is None:
            at = self.now()
            self.record.apply(recording.closing_event(at) if recording else TurnClosed(at))
            self._release()
        if recording:
            recording.flush()
        news = self.handed_out < len(self.record.emitted)
        self.handed_out = len(self.record.emitted)
        if self.done or (news and self._wake_on_result):
            self._wake()

    def _release(self) -> None:
        self.done = True
        if self._parent:
            self._parent.children.remove(self)

    # Waiting.

    def _next_commit(self) -> asyncio.Future[None]:
        waiter: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self._waiters.append(waiter)
        return waiter

    def _wake(self) -> None:
        self.is_interrupted()
        waiters, self._waiters = self._waiters, []
        for waiter in waiters:
            if not waiter.done():
                waiter.set_result(None)

    async def _wind_down(self) -> None:
        self.interrupt()
        self.catch_up()
        with CancelScope(shield=True):
            while not self.done:
                for position, task in self._tasks.items():
                    task.add_done_callback(partial(self._finish_if_silent, position))
                with suppress(asyncio.CancelledError):
                    await self._next_commit()

    def _finish_if_silent(self, position: int, _: object) -> None:
        """A task reports nothing if it is cancelled before its first step, or hit by Ctrl-C."""
        if self.record.calls[position].state == "running":
            run = self.runs[position]
            self.call_finished(run, run.conclude(None))
