"""The calls of one response, as they come to the gate from a framework's tasks or threads.

A call waits only for earlier calls, and frameworks hand calls out in order. So one that runs them
one by one, or in a bounded pool, cannot deadlock.
"""

import threading
import time
from collections.abc import Callable, Iterable
from concurrent.futures import Future
from contextlib import AbstractContextManager, nullcontext
from typing import Final

from ....model import CallFinished, Interrupted
from ....model.text import well_formed
from ....tracer.runtime.open_turn import ActiveCall
from ....tracer.runtime.outcomes import HandlerEnd, finish_of
from ....tracer.tools.tool import AnyTool
from .calls import ANSWERED, SKIPPED, Absence, Reply, ToolCall, failed_before
from .slot import Slot
from .turn import HostedTurn

_NEVER_CAME: Final = "The framework never handed this call to Turnscope."
_OVERTAKEN: Final = Absence("failed", _NEVER_CAME, "unknown")
_LEFT_BEHIND: Final = Absence("cancelled", _NEVER_CAME)
_REJECTED: Final = failed_before(effect="none")


class Batch:
    def __init__(
        self,
        turn: HostedTurn,
        reply: Reply,
        calls: Iterable[tuple[ToolCall, AnyTool]],
        on_done: Callable[["Batch"], None],
    ) -> None:
        self._turn: HostedTurn | None = turn
        self._on_done = on_done
        self._lock = threading.Lock()
        self._slots = [Slot(call, turn.add(call, tool)) for call, tool in calls]
        self._by_id: dict[str, list[Slot]] = {}
        for slot in self._slots:
            self._by_id.setdefault(slot.call.id, []).append(slot)
        self._moved_at = time.monotonic()
        self._reply: Reply | None = reply
        """`None` once the scheduler has been told that the response has ended."""
        gap = next((at for at, slot in enumerate(self._slots) if slot.is_skipped_write), None)
        self._before_gap = None if gap is None else self._slots[:gap]

    def begin(self) -> None:
        with self._lock:
            if self._reply and not self._reply.doubt:
                self._end_response()
            self._advance()

    def claim(self, call: ToolCall) -> Slot | None:
        """The call's slot; `None` if the batch has no such call, or no longer waits for it."""
        with self._lock:
            same_id = self._by_id.get(call.id, [])
            free = [s for s in same_id if not s.claimed and (s.active or s.refusal)]
            # Some models give several calls one ID. A refusal holds for retries too.
            fitting = [s for s in free if s.call[:3] == call[:3]] or free
            slot = next(iter(fitting or [s for s in same_id if s.refusal]), None)
            if slot:
                slot.claimed, slot.absence = True, None
                self._moved_at = time.monotonic()
            if self._reply:
                self._end_response()
                self._advance()
            return slot

    @property
    def exhausted(self) -> bool:
        """Whether every call that was to come has come."""
        return all(slot.claimed or slot.call.absence for slot in self._slots)

    def ending(self, call_id: str) -> Absence | None:
        """How a call ended, if it has."""
        return next((slot.ended for slot in self._by_id.get(call_id, ()) if slot.ended), None)

    def excuse(self, call_id: str, absence: Absence) -> None:
        """Say that a call will not come. It ends that way when its place in the order is due."""
        with self._lock:
            for slot in self._by_id.get(call_id, ()):
                if slot.active and not slot.claimed:
                    self._excuse(slot, absence)
            self._end_response()
            self._advance()

    def end(self) -> None:
        """No more calls will come. Those that are running still end in their own time."""
        with self._lock:
            self._stop()
            self._advance()

    def end_if_stalled(self, patience: float) -> None:
        """Give up on absent calls, if nothing has run for so many seconds."""
        with self._lock:
            if time.monotonic() - self._moved_at < patience or any(s.inside for s in self._slots):
                return
            waiting = [at for at, slot in enumerate(self._slots) if slot.waiter]
            if not waiting:
                self._stop()
            for slot in self._slots[: max(waiting, default=0)]:
                if slot.active and not slot.waiter:
                    self._excuse(slot, _OVERTAKEN)
            self._advance()

    # What a call's ticket calls.

    def decision(self, slot: Slot) -> Future[None] | None:
        """What to wait for, unless the call has been admitted or refused by now."""
        with self._lock:
            if not (slot.decided or slot.waiter):
                slot.waiter = Future()
                slot.waiter.set_running_or_notify_cancel()  # so that a waiter cannot cancel it
            return slot.waiter

    def enter(self, slot: Slot) -> tuple[ActiveCall | None, AbstractContextManager[object]]:
        """The call, unless it has ended, and what makes its span the current one."""
        with self._lock:
            if not (slot.active and self._turn):
                return None, nullcontext()
            slot.inside = True
            return slot.active, self._turn.under_call(slot.active.arrival.position)

    def leave(self, slot: Slot) -> None:
        with self._lock:
            slot.inside, self._moved_at = False, time.monotonic()

    def finish(self, slot: Slot, ending: HandlerEnd | Absence, *, fatal: bool = False) -> None:
        """`fatal` is for an exception that will end the framework's run."""
        with self._lock:
            if not (slot.active and self._turn):
                return
            if fatal and slot.is_read:
                # No write may start in a dying run. A failed write sees to that by itself.
                self._interrupt(paused=True)
            if isinstance(ending, Absence):
                if ending.kind == "cancelled":
                    self._interrupt(paused=False)
                    self._leave_behind(s for s in self._slots if not s.claimed)
                self._excuse(slot, ending)
            else:
                at, position = self._turn.now(), slot.active.arrival.position
                self._submit(slot, finish_of(ending, slot.active.tool, at, position))
            self._advance()

    def answer(self, slot: Slot, error: Exception) -> str:
        """End the call with an error, and give the result that the executor would."""
        turn, active = self._turn, slot.active
        self.finish(slot, HandlerEnd(error=error))
        with self._lock:
            return turn.result_text(active.arrival.position) if turn and active else str(error)

    # With the lock held.

    def _advance(self) -> None:
        if not (turn := self._turn):
            return
        decided: list[Slot] = []
        while decisions := turn.take_decisions():
            for decision in decisions:
                if decision.action not in ("start", "skip", "reject"):
                    continue
                slot = self._slots[decision.position]
                decided.append(slot)
                slot.decided = True
                if decision.action != "start":
                    slot.active = None
                    slot.refusal = turn.result_text(decision.position)
                    slot.ended = SKIPPED if decision.action == "skip" else _REJECTED
                elif slot.absence:
                    self._excuse(slot, slot.absence)
        turn.commit()  # an admission is in the journal before its call hears of it
        self._moved_at = time.monotonic()
        for slot in decided:
            if slot.waiter:
                slot.waiter.set_result(None)
                slot.waiter = None
        if turn.done:
            self._turn = None
            self._on_done(self)

    def _excuse(self, slot: Slot, absence: Absence) -> None:
        slot.absence = absence
        if not (slot.decided and slot.active and self._turn):
            return
        kind, detail, effect = absence
        if pauses := kind == "paused" or slot.is_skipped_write:
            self._interrupt(paused=True)
        stopped = pauses or kind in ("skipped", "cancelled")
        outcome = "cancelled" if stopped else "timeout" if kind == "timeout" else "error"
        at, position = self._turn.now(), slot.active.arrival.position
        error = detail and well_formed(detail)
        self._submit(slot, CallFinished(at, position, outcome, effect=effect, error=error))

    def _submit(self, slot: Slot, finish: CallFinished) -> None:
        assert self._turn
        slot.active, slot.inside = None, False
        if slot.absence and slot.absence.kind in ("paused", "skipped"):
            slot.ended = slot.absence
        elif finish.outcome == "ok":
            slot.ended = ANSWERED
        else:
            slot.ended = failed_before(None if slot.call.absence else finish.error, finish.effect)
        self._halt_at_gap()
        self._turn.submit(finish)

    def _end_response(self, error: str | None = None) -> None:
        if self._reply and self._turn:
            self._halt_at_gap()
            self._turn.end_response(self._reply, error)
        self._reply = None

    def _halt_at_gap(self) -> None:
        """A write that was skipped before a pause is skipped again, with all that is behind it.

        So the turn is interrupted just before the input that would admit that write.
        """
        before = self._before_gap
        if before is not None and all(slot.lets_writes_pass for slot in reversed(before)):
            self._interrupt(paused=True)

    def _interrupt(self, *, paused: bool) -> None:
        if self._turn and not self._turn.record.interrupts:
            self._turn.submit(Interrupted(self._turn.now(), paused=paused))

    def _stop(self) -> None:
        if self._reply and self._reply.doubt:
            self._end_response(self._reply.doubt)
        else:
            self._interrupt(paused=True)
            self._leave_behind(self._slots)

    def _leave_behind(self, slots: Iterable[Slot]) -> None:
        for slot in slots:
            if slot.decided and not slot.inside:
                self._excuse(slot, _LEFT_BEHIND)
