"""Carries out a turn's decisions on asyncio, and feeds the engine what comes of them.

Each handler has a task of its own that is no child of the awaiting task, so a cancellation of
that task reaches a handler only if the scheduler decides so.
"""

import asyncio
from collections.abc import Callable, Mapping
from contextlib import suppress
from contextvars import copy_context
from functools import partial
from typing import Any

from anyio import CancelScope

from ...model import CallFinished, Input, Interrupted
from ...wire import WireCall
from ..tools.context import Context, TurnContext
from ..tools.toolbox import Prepared
from .handler import HandlerRun
from .open_turn import ActiveCall, OpenTurn, Setup
from .outcomes import HandlerEnd
from .tasks import HandlerTask, Waiter


class Execution(OpenTurn):
    def __init__(
        self,
        setup: Setup,
        conversation: str | None,
        context: Mapping[str, Any] | None,
        attributes: Mapping[str, Any] | None,
    ) -> None:
        super().__init__(setup, conversation, context, attributes)
        self.context = TurnContext.of(context)
        self.endings: dict[int, HandlerEnd] = {}
        self.handed_out = 0
        """How many of the emitted results are in the journal, and so may be seen."""
        self._prepared: list[Prepared] = []
        self._running: dict[int, HandlerRun] = {}
        self._stop_stream: Callable[[], None] | None = None
        self._waiters: list[asyncio.Future[None]] = []
        self._wake_on_result = self._commit_due = False
        self._raise: BaseException | None = None
        self._loop: asyncio.AbstractEventLoop | None = None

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
        super().interrupt(force=force)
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

    def submit_calls(self, calls: list[WireCall]) -> None:
        at = self.now()
        prepare, recording = self._setup.toolbox.prepare, self._recording
        self.catch_up(at)
        for call in calls:
            prepared = prepare(call, len(self._prepared), at)
            self._prepared.append(prepared)
            if recording:
                recording.protect_call(prepared)
            self._feed(prepared.arrival)

    def hold_stream(self, stop: Callable[[], None]) -> None:
        """An interrupt calls `stop`, and the turn stays open until the stream is released."""
        self._stop_stream = stop

    def release_stream(self) -> None:
        self._stop_stream = None
        self._hand_out()

    def refuse(self, error: Exception) -> None:
        """End a turn in which nothing has happened, raising the error to whoever awaits it."""
        self._raise, self.done = error, True
        self._wake()

    # What a running handler calls.

    def note_ctrl_c(self) -> None:
        self._raise = KeyboardInterrupt()
        self.interrupt(force=True)

    def call_finished(self, run: HandlerRun, finish: CallFinished) -> None:
        recording = self._recording
        if run.ending:
            self.endings[finish.position] = run.ending
            if finish.change and not run.call.tool.record_content:
                self.context.withheld |= frozenset(finish.change.set)
            if finish.change and recording:
                recording.protect_values(run.ending.value.change.set)
        self.submit(finish)
        del self._running[finish.position]
        if not self._running and self._engine.done:
            self._hand_out()
        elif recording and run.call.arrival.tags.mode != "read":
            recording.flush()  # a crash before the loop's next pass must not lose this outcome

    # Carrying out decisions.

    def _feed(self, event: Input) -> None:
        if not self._commit_due and self._loop:
            # The loop runs callbacks in order, so this comes before any task made below:
            # an admission is in the journal before its handler starts.
            self._commit_due = True
            self._loop.call_soon(self._hand_out)
        for decision in self._engine.feed(event):
            action, position = decision.action, decision.position
            if action == "start":
                self._start(self._prepared[position])
            elif action == "cancel":
                self._running[position].stop()
                self._interrupt_children(self._running[position], force=False)
            elif action == "emit" and (end := self.record.calls[position].finish) and end.change:
                self.endings[position].value.change.apply_to(self.context)

    def _feed_interrupt(self, event: Interrupted) -> None:
        self._feed(event)
        if self._stop_stream:
            self._stop_stream()
        if event.force:
            for run in self._running.values():
                self._interrupt_children(run, force=True)

    def _interrupt_children(self, run: HandlerRun, *, force: bool) -> None:
        """A cancellation does not reach a sub-agent in a thread, and cannot force a stop."""
        for child in tuple(run.call.children):
            child.interrupt(force=force)

    def _start(self, prepared: Prepared) -> None:
        arrival, tool, arguments = prepared.arrival, prepared.tool, prepared.arguments
        assert tool is not None
        for name in tool.parameters.context_names:
            arguments[name] = Context(self.context)
        for name in tool.parameters.call_id_names:
            arguments[name] = arrival.call_id
        timeout = tool.options.get("timeout", self._setup.timeout)
        run = HandlerRun(self, ActiveCall(self, arrival, tool), arguments, timeout)
        self._running[arrival.position] = run
        spans = self._spans
        work = spans.run_call(arrival.position, run.run) if spans else run.run()
        # In the caller's context, not that of whichever handler's end let this one start.
        task = HandlerTask(work, loop=self._loop, context=self._variables.copy(), name=tool.name)
        task.call, run.task = run.call, task

    def _hand_out(self) -> None:
        """Journal all that happened in this pass of the loop, and only then show its results."""
        self._commit_due = False
        if self.done:
            return
        self.commit(may_close=self._stop_stream is None)
        news = self.handed_out < len(self.record.emitted)
        self.handed_out = len(self.record.emitted)
        if self.done or (news and self._wake_on_result):
            self._wake()

    # Waiting.

    def _next_commit(self) -> asyncio.Future[None]:
        waiter = Waiter()
        waiter.turn = self
        self._waiters.append(waiter)
        return waiter

    def _wake(self) -> None:
        for waiter in self._waiters:
            if not waiter.done():
                waiter.set_result(None)
        self._waiters.clear()
        if self.done and self._parent:
            self._parent.children.remove(self)

    async def _wind_down(self) -> None:
        self.interrupt()
        self.catch_up()
        with CancelScope(shield=True):
            while not self.done:
                for run in self._running.values():
                    run.task.add_done_callback(partial(self._finish_if_silent, run))
                with suppress(asyncio.CancelledError):
                    await self._next_commit()

    def _finish_if_silent(self, run: HandlerRun, _: object) -> None:
        """A task reports nothing if Ctrl-C strikes between its handler and its report."""
        if self.record.calls[run.call.arrival.position].state == "running":
            self.call_finished(run, run.finish())
