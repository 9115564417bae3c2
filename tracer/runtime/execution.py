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
from msgspec import structs

from ...model import CallFinished, Decision, Input, Interrupted
from ...wire import WireCall
from ..tools.context import Context, TurnContext
from ..tools.toolbox import Prepared
from . import termination
from .approvals import Approvals
from .handler import HandlerRun
from .once import Once
from .open_turn import ActiveCall, OpenTurn
from .outcomes import HandlerEnd
from .setup import Setup
from .tasks import HandlerTask, Waiter


class Execution(OpenTurn):
    def __init__(
        self,
        setup: Setup,
        conversation: str | None,
        context: Mapping[str, Any] | None,
        attributes: Mapping[str, Any] | None,
        history: object,
    ) -> None:
        super().__init__(setup, conversation, context, attributes, history)
        self.approvals: Approvals | None = None
        """Set by the turn's owner if it has an approver, or answers to an earlier run."""
        self.runs_once = setup.once
        self._once: Once | None = None
        self.context = TurnContext.of(context)
        self.endings: dict[int, HandlerEnd] = {}
        self.handed_out = 0
        """How many of the emitted results are in the journal, and so may be seen."""
        self._prepared: list[Prepared] = []
        self._running: dict[int, HandlerRun] = {}
        self._stop_stream: Callable[[], None] | None = None
        self._waiters: list[asyncio.Future[None]] = []
        self._journaled: asyncio.Event | None = None
        self._wake_on_result = self._commit_due = False
        self._announcing: asyncio.Task[None] | None = None
        self._raise: BaseException | None = None
        self._loop: asyncio.AbstractEventLoop | None = None

    # What the turn's owner calls.

    def begin(self) -> bool:
        """Bind to the running loop; false if that was done before."""
        if self._loop:
            return False
        self._loop = asyncio.get_running_loop()
        self._variables = copy_context()
        if self._recording:
            self._recording.on_caught_up = self._hand_out_soon
        if self._parent:
            self._parent.children.append(self)
        termination.watch(self)
        return True

    @property
    def can_end(self) -> bool:
        return self._loop is not None and self._loop.is_running()

    def wind_up(self) -> None:
        """The process is to end. A sub-agent's turn is part of a running call, which decides."""
        parent = self._parent
        if not parent or parent.turn.record.calls[parent.arrival.position].outcome:
            self.interrupt()

    async def wait(self, *, for_next_result: bool = False) -> None:
        """Wait for the turn's end. Cancellation interrupts it, and goes on once it has ended."""
        self._wake_on_result |= for_next_result
        try:
            while not self.done:
                await self._next_commit()
                if for_next_result:
                    break
            if self._announcing:
                await asyncio.shield(self._announcing)
        except asyncio.CancelledError:
            await self._wind_down()
            if not isinstance(self._raise, SystemExit):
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
                recording.protect_call(prepared, self._setup.toolbox.tools.values())
            self._expect(prepared.arrival, prepared.tool)
            if prepared.arrival.tags.is_in_ledger:
                self._consult_ledger(prepared, at)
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

    async def journaled(self) -> None:
        """Wait for the journal to hold all that has happened."""
        while self.journal_is_behind:
            self._journaled = self._journaled or asyncio.Event()
            await self._journaled.wait()

    def note_exit(self, error: KeyboardInterrupt | SystemExit) -> None:
        """It struck on the loop's thread, and goes on once the turn has ended."""
        self._raise = error
        self.interrupt(force=isinstance(error, KeyboardInterrupt))
        for turn in termination.running.copy():
            if isinstance(turn, Execution) and turn._loop is self._loop:
                turn.wind_up()

    def call_finished(self, run: HandlerRun, finish: CallFinished) -> None:
        recording = self._recording
        if run.ending:
            self.endings[finish.position] = run.ending
            if finish.change and not run.call.tool.record_content:
                self.context.withheld |= frozenset(finish.change.set)
            if finish.change and recording:
                recording.protect_values(run.ending.value.change.set)
        if self._once and not run.began:
            self._once.note_not_started(finish.position)
        elif self._once and not recording:
            self._once.observe([finish])
        # No other call can end in this pass of the loop, so there is nothing to wait for.
        is_alone = len(self._running) == 1 and not self._commit_due
        self._commit_due |= is_alone
        self.submit(finish)
        del self._running[finish.position]
        if is_alone or (not self._running and self._engine.done):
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
        for decision in self._decide(event):
            action, position = decision.action, decision.position
            if action == "start":
                self._start(self._prepared[position])
            elif action == "cancel":
                self._running[position].stop()
                self._interrupt_children(self._running[position], force=False)
            elif action != "emit":
                self._carry_out_guard(decision)
            elif (end := self.record.calls[position].finish) and end.change:
                ending = self.endings.get(position)  # a reused result has none
                (ending.value.change if ending else end.change).apply_to(self.context)

    def _catch_up_soon(self) -> None:
        if self._loop and not self.done:
            with suppress(RuntimeError):  # the loop has closed
                self._loop.call_soon_threadsafe(self.catch_up)

    def _hand_out_soon(self) -> None:
        if self._loop:
            with suppress(RuntimeError):  # the loop has closed
                self._loop.call_soon_threadsafe(self._hand_out)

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
        key = self._guards.idempotency_key(arrival.position)
        for name in tool.parameters.key_names:
            arguments[name] = key
        once = self._once if arrival.tags.mode != "read" else None
        admit = partial(once.admit, arrival, key) if once else None
        timeout = tool.options.get("timeout", self._setup.timeout)
        run = HandlerRun(self, ActiveCall(self, arrival, tool), arguments, timeout, admit)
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
        if self.journal_is_behind:
            return
        if self._journaled:
            self._journaled.set()
            self._journaled = None
        news = self.handed_out < len(self.record.emitted)
        self.handed_out = len(self.record.emitted)
        if self.done or (news and self._wake_on_result):
            self._wake()
        if self.done:
            self._announcing = self.announce_findings()

    # Approvals, and earlier runs of the same response.

    def _carry_out_guard(self, decision: Decision) -> None:
        call, once = self._prepared[decision.position].arrival, self._once
        if decision.rule == "approval":
            self.approvals = self.approvals or Approvals(self, None, {})
            was_shown = bool(once and once.earlier(call))
            self.approvals.ask(call, self._variables.copy(), was_shown=was_shown)
        elif decision.action == "reuse" and once and (stored := once.stored_result(call)):
            asyncio.get_running_loop().call_soon(self._submit_stored, stored)
        elif decision.action == "skip" and self.approvals:
            self.approvals.stop_asking()
            if once and decision.rule == "awaiting_approval" and call.tags.needs_approval:
                once.note_shown(call)

    def _consult_ledger(self, call: Prepared, at: int) -> None:
        calls = [call]
        if not self._once and (self.runs_once or self._may_pause(call)):
            ledger = self._setup.ledgers.of(self.record, self._prepared[0].arrival)
            self._once = Once(ledger, self._guards.idempotency_keys, self._try_ledger_in)
            if self._recording:
                self._recording.observer = self._once.observe
            calls = self._prepared
        if self._once and (news := self._once.consult((each.arrival for each in calls), at)):
            self._feed(news)

    def _may_pause(self, call: Prepared) -> bool:
        """A paused turn is run again, so even its writes before the pause go in the ledger."""
        if self.approvals and self.approvals.has_approver:
            return False
        starts_early = self.record.response.streamed and self._setup.policy.start_early == "all"
        later_call_may = starts_early and self._setup.toolbox.may_need_approval
        return later_call_may or call.arrival.tags.needs_approval

    def _try_ledger_in(self, seconds: float) -> None:
        asyncio.get_running_loop().call_later(seconds, self._try_ledger)

    def _try_ledger(self) -> None:
        if self._once and not self.done and (news := self._once.try_again(self.now())):
            self.submit(news)

    def _submit_stored(self, finish: CallFinished) -> None:
        self.submit(structs.replace(finish, at=self.now()))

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
        if not self.done:
            return
        if self._parent:
            self._parent.children.remove(self)
        if self._once:
            self._once.close()
        termination.forget(self)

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
