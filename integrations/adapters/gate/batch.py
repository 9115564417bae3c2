"""The calls of one response, as they come to the gate from a framework's tasks or threads.

A call waits only for earlier calls, and frameworks hand calls out in order. So a framework that
runs them one by one, or in a bounded pool, cannot deadlock.
"""

import threading
import time
from collections.abc import Callable, Iterable
from concurrent.futures import Future
from contextlib import AbstractContextManager, nullcontext
from typing import Final

from msgspec import structs

from ....model import ApprovalDecided, CallFinished, Decision, Interrupted
from ....model.text import well_formed
from ....tracer.runtime.open_turn import ActiveCall
from ....tracer.runtime.outcomes import HandlerEnd, finish_of
from ....tracer.tools.tool import AnyTool
from ....tracer.turn import Call
from .calls import ANSWERED, SKIPPED, KnownEnd, Reply, ToolCall, failed_before
from .hosted_turn import HostedTurn
from .slot import Slot

_NEVER_CAME: Final = "The framework never handed this call to Turnscope."
_OVERTAKEN: Final = KnownEnd("failed", _NEVER_CAME, "unknown")
_LEFT_BEHIND: Final = KnownEnd("cancelled", _NEVER_CAME)
_REJECTED: Final = failed_before(effect="none")


class Batch:
    def __init__(
        self,
        turn: HostedTurn,
        reply: Reply,
        calls: Iterable[tuple[ToolCall, AnyTool | None]],
        on_done: Callable[["Batch"], None],
    ) -> None:
        self._turn: HostedTurn | None = turn
        self._on_done = on_done
        self._lock = threading.Lock()
        self._slots: list[Slot] = []
        self._by_id: dict[str, list[Slot]] = {}
        for call, tool in calls:
            active, needs_approver = turn.add(call, tool)
            position, is_read = active.arrival.position, active.arrival.tags.mode == "read"
            slot = Slot(call, active, position, is_read, needs_approver, call.known_end)
            self._slots.append(slot)
            self._by_id.setdefault(call.id, []).append(slot)
        self._last_activity = time.monotonic()
        self._reply: Reply | None = reply
        """`None` once the scheduler has been told that the response has ended."""
        self._unreleased: list[Slot] = []
        self.succeeded = turn.conversation.outcomes
        """Gives, for each tool that another requires, whether its latest call succeeded."""
        turn.wake = self.wake

    def begin(self) -> None:
        with self._lock:
            if self._reply and not self._reply.possible_error:
                self._end_response()
            self._advance()

    def wake(self) -> None:
        """Go on after a wait for another turn's keys, an earlier run or the journal."""
        with self._lock:
            if self._turn:
                self._turn.resume()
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
                slot.claimed, slot.known_end = True, None
                self._last_activity = time.monotonic()
            if self._reply:
                self._end_response()
                self._advance()
            return slot

    @property
    def exhausted(self) -> bool:
        """Whether every expected call has arrived."""
        return all(slot.claimed or slot.call.known_end for slot in self._slots)

    def ending(self, call_id: str) -> KnownEnd | None:
        """How a call ended, if it has."""
        return next((slot.ended for slot in self._by_id.get(call_id, ()) if slot.ended), None)

    def settle(self, call_id: str, known_end: KnownEnd) -> None:
        """Note that a call will not arrive. It ends that way when the scheduler admits it."""
        with self._lock:
            for slot in self._by_id.get(call_id, ()):
                if slot.active and not slot.claimed:
                    self._settle(slot, known_end)
            self._end_response()
            self._advance()

    def end(self) -> None:
        """No more calls will come. Those that are running still end in their own time."""
        with self._lock:
            self._stop()
            self._advance()

    def wait_for_journal(self) -> None:
        while (turn := self._turn) and turn.journal_is_behind:
            time.sleep(0.001)
            self.wake()

    def end_if_stalled(self, patience: float) -> None:
        """Stop waiting for calls that have not arrived, if nothing has run for so many seconds."""
        with self._lock:
            is_busy = any(slot.running or slot.approval == "asked" for slot in self._slots)
            if is_busy or time.monotonic() - self._last_activity < patience or not self._turn:
                return
            self._turn.resume()
            waiting = [at for at, slot in enumerate(self._slots) if slot.waiter]
            if not waiting:
                self._stop()
            for slot in self._slots[: max(waiting, default=0)]:
                if slot.active and not slot.waiter:
                    self._settle(slot, _OVERTAKEN)
            self._advance()

    # The methods that `Ticket` calls.

    def next_step(self, slot: Slot) -> Future[None] | Call | None:
        """What to wait for or to ask the approver about; `None` once the call is decided."""
        with self._lock:
            if slot.released:
                return None
            if slot.approval == "wanted" and self._turn:
                slot.approval = "asked"
                return Call(self._turn.record.calls[slot.position])
            if not slot.waiter:
                slot.waiter = Future()
                slot.waiter.set_running_or_notify_cancel()  # so that a waiter cannot cancel it
            return slot.waiter

    def give_verdict(self, slot: Slot, verdict: ApprovalDecided) -> None:
        with self._lock:
            self._submit_verdict(slot, verdict)
            self._advance()

    def note_start(self, slot: Slot) -> Callable[[], None] | None:
        """If the turn keeps a ledger, note the write in it, and give the function that syncs it."""
        with self._lock:
            return self._turn and slot.active and self._turn.note_start(slot.active.arrival)

    def enter(self, slot: Slot) -> tuple[ActiveCall | None, AbstractContextManager[object]]:
        """The call, unless it has ended, and a context manager that makes its span current."""
        with self._lock:
            if not (slot.active and self._turn):
                return None, nullcontext()
            slot.running = True
            return slot.active, self._turn.under_call(slot.active.arrival.position)

    def leave(self, slot: Slot) -> None:
        with self._lock:
            slot.running, self._last_activity = False, time.monotonic()

    def finish(self, slot: Slot, ending: HandlerEnd | KnownEnd, *, fatal: bool = False) -> None:
        """`fatal` is for an exception that will end the framework's run."""
        with self._lock:
            if not (slot.active and self._turn):
                return
            if fatal and slot.is_read:
                # A failed write stops later writes by itself, but a failed read does not.
                self._interrupt(paused=True)
            if isinstance(ending, KnownEnd):
                if ending.kind == "cancelled":
                    self._interrupt(paused=False)
                    self._leave_behind(s for s in self._slots if not s.claimed)
                self._settle(slot, ending)
            else:
                finish = finish_of(ending, slot.active.tool, self._turn.now(), slot.position)
                self._submit(slot, finish)
            self._advance()

    def answer(self, slot: Slot, error: Exception) -> str:
        """End the call with an error, and give the result that the executor would."""
        turn, active = self._turn, slot.active
        self.finish(slot, HandlerEnd(error=error))
        with self._lock:
            return turn.result_text(active.arrival.position) if turn and active else str(error)

    # The methods below need the lock to be held.

    def _advance(self) -> None:
        if not (turn := self._turn):
            return
        while decisions := turn.take_decisions():
            for decision in decisions:
                self._carry_out(turn, decision)
        turn.commit()
        self._last_activity = time.monotonic()
        decided, self._unreleased = self._unreleased, []
        for slot in decided:
            if turn.journal_is_behind and slot.active and not slot.is_read:
                self._unreleased.append(slot)  # a write's admission is journaled before it starts
            else:
                slot.released = True
                slot.wake()
        if turn.done:
            self._turn = None
            self._on_done(self)
            turn.announce_findings()

    def _carry_out(self, turn: HostedTurn, decision: Decision) -> None:
        slot = self._slots[decision.position]
        if decision.rule == "approval":
            slot.approval = "wanted"
            self._submit_verdict(slot, slot.known_verdict())
            slot.wake()
        if decision.action not in ("start", "reuse", "skip", "reject"):
            return
        slot.decided, slot.approval = True, None
        self._unreleased.append(slot)
        if decision.action in ("skip", "reject"):
            slot.active, slot.refusal = None, turn.result_text(slot.position)
            has_failed = decision.action == "reject" or decision.rule == "denied"
            slot.ended = _REJECTED if has_failed else SKIPPED
        elif known_end := slot.known_end or (decision.action == "reuse" and slot.call.known_end):
            self._settle(slot, known_end)
        elif decision.action == "reuse" and slot.active:
            slot.stored = turn.stored_result(slot.active.arrival)
            self._submit(slot, slot.stored)
            slot.refusal = turn.result_text(slot.position)

    def _submit_verdict(self, slot: Slot, verdict: ApprovalDecided | None) -> None:
        """The call may have been skipped while it waited for the verdict."""
        if not (verdict and slot.approval and (turn := self._turn)):
            return
        slot.approval = None
        turn.catch_up()
        if turn.record.calls[slot.position].state == "waiting":
            turn.submit(structs.replace(verdict, at=turn.now()))

    def _settle(self, slot: Slot, known_end: KnownEnd) -> None:
        slot.known_end = known_end
        if not (slot.decided and slot.active and self._turn):
            self._submit_verdict(slot, slot.known_verdict())
            return
        kind, detail, effect = known_end
        if kind == "paused":  # the call has started, so no verdict can hold it back
            self._interrupt(paused=True)
        stopped = kind in ("paused", "skipped", "cancelled")
        outcome = "cancelled" if stopped else "timeout" if kind == "timeout" else "error"
        at, error = self._turn.now(), detail and well_formed(detail)
        self._submit(slot, CallFinished(at, slot.position, outcome, effect=effect, error=error))

    def _submit(self, slot: Slot, finish: CallFinished) -> None:
        assert self._turn
        slot.active, slot.running = None, False
        if slot.known_end and slot.known_end.kind in ("paused", "skipped"):
            slot.ended = slot.known_end
        elif finish.outcome == "ok":
            slot.ended = ANSWERED
        else:
            slot.ended = failed_before(None if slot.call.known_end else finish.error, finish.effect)
        self._turn.finish(finish, paused=slot.ended.kind == "paused")
        if slot.claimed and not slot.released:
            slot.refusal = self._turn.result_text(slot.position)

    def _end_response(self, error: str | None = None) -> None:
        if self._reply and self._turn:
            self._turn.end_response(self._reply, error)
        self._reply = None

    def _interrupt(self, *, paused: bool) -> None:
        if self._turn and not (self._turn.record.interrupts or self._turn.is_over):
            self._turn.submit(Interrupted(self._turn.now(), paused=paused))

    def _stop(self) -> None:
        if self._reply and self._reply.possible_error:
            self._end_response(self._reply.possible_error)
        else:
            self._interrupt(paused=True)
            self._leave_behind(self._slots)

    def _leave_behind(self, slots: Iterable[Slot]) -> None:
        for slot in slots:
            if slot.decided and not slot.running:
                self._settle(slot, _LEFT_BEHIND)
