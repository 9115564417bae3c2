"""Answers a turn's scheduler when it asks what other turns mean for a call that is to start."""

import os
import threading
import time
import uuid
from collections.abc import Callable, Sequence
from functools import partial
from hashlib import blake2b

from msgspec import structs

from ...model import CallArrived, CallChecked, CallFinished, CallRecord, Decision, TurnRecord
from ...wire.call_ids import is_unique
from ..core.memory import Memory
from .shared_keys import Claim, SharedKeys

lock = threading.Lock()
"""Guards all that turns share. It is one lock, as a sub-agent's turn may be another executor's."""


class TurnGuards:
    """One turn's part in its conversation's memory and in its executor's shared keys."""

    __slots__ = (
        "_held_before",
        "_keys",
        "_memory",
        "_parents",
        "_record",
        "_wake",
        "claims",
        "idempotency_keys",
        "paused",
    )

    def __init__(
        self,
        record: TurnRecord,
        memory: Memory,
        keys: SharedKeys | None,
        parents: Sequence[Claim],
        wake: Callable[[int], None],
    ) -> None:
        """`wake` is called, from any thread, with a waiting call whose keys may now be free."""
        self._record = record
        self._memory = memory
        self._held_before = memory.holds
        self._keys = keys
        self._parents = parents
        self._wake: Callable[[int], None] = wake
        self.claims: dict[int, Claim] = {}
        self.idempotency_keys: dict[int, str | None] = {}
        """For each call whose tool takes a key: the one that an earlier run of it had, if any."""
        self.paused: tuple[int, ...] = ()
        """The calls that a framework paused while they ran. To go on with one is no retry."""

    def check(self, position: int) -> CallChecked | None:
        """`None` if there is nothing to tell. A call that may start holds its keys from here on."""
        call = self._record.calls[position]
        with lock:
            checked = self._memory.check(call.arrival, self._held_before, time.monotonic())
            if call.tags.touches:
                checked = self._with_keys(call, checked)
        if key := self.idempotency_key(position, checked.idempotency_key):
            return structs.replace(checked, idempotency_key=key)
        if checked.met or checked.unconfirmed or checked.held_by:
            return structs.replace(checked, idempotency_key=None)  # a history guesses one for all
        return None

    def idempotency_key(self, position: int, of_last_attempt: str | None = None) -> str | None:
        """`None` unless the call's tool takes one."""
        keys = self.idempotency_keys
        if position not in keys:
            return None
        key = of_last_attempt or keys[position] or first_key(self._record.calls[position].arrival)
        keys[position] = key or str(uuid.uuid4())
        return keys[position]

    def note_finish(self, finish: CallFinished) -> None:
        """Call it before the scheduler hears of the end, which may start the next call."""
        call = self._record.calls[finish.position]
        with lock:
            is_unknown = finish.effect == "unknown" and call.position not in self.paused
            if is_unknown or call.position < self._record.response.withdrawn:
                self._note_unknown(call)
            elif finish.outcome == "ok":
                self._memory.note_success(call.arrival)
            self._release(call.position)

    def note_withdrawn(self) -> None:
        """The model never hears of a write that ran and was then withdrawn, so it may repeat it."""
        with lock:
            for call in self._record.calls[: self._record.response.withdrawn]:
                if call.effect != "none":
                    self._note_unknown(call)

    def note_decisions(self, decisions: Sequence[Decision]) -> None:
        calls = self._record.calls
        with lock:
            for decision in decisions:
                if decision.action in ("start", "reuse", "skip", "reject"):
                    self._memory.note_call(calls[decision.position].arrival, calls[0].id)
                if decision.action == "skip":
                    self._release(decision.position)
            if self._record.earlier_run_pending:
                self._note_other_run([calls[d.position] for d in decisions if d.action == "skip"])

    def note_stray(self, position: int) -> Callable[[], None]:
        """A stray write keeps its keys. Its thread calls the returned function when it ends."""
        with lock:
            if claim := self.claims.pop(position, None):
                claim.state = "stray"
                claim.wake_followers()

        def ended() -> None:
            if claim and self._keys:
                with lock:
                    self._keys.release(claim)

        return ended

    def close(self) -> None:
        """Let go of the turn, so that it is freed without the garbage collector."""
        self._wake = _wake_nobody

    def _note_other_run(self, skipped: Sequence[CallRecord]) -> None:
        """The other run works out the same idempotency key for each call as this one would."""
        now = time.monotonic()
        ids = (call.id for call in self._record.calls) if skipped else ()
        response = frozenset(filter(is_unique, ids))
        for call in (call for call in skipped if call.may_run_elsewhere):
            last = self._memory.check(call.arrival, self._held_before, now).idempotency_key
            key = self.idempotency_key(call.position, last)
            self._memory.note_other_run(call.arrival, key, now, response)

    def _note_unknown(self, call: CallRecord) -> None:
        key = self.idempotency_keys.get(call.position)
        self._memory.note_unknown_effect(call.arrival, key, time.monotonic())

    def _with_keys(self, call: CallRecord, checked: CallChecked) -> CallChecked:
        # No key is held while a person is asked. The scheduler asks again after an approval.
        if self._keys is None or (call.tags.needs_approval and call.approval is None):
            return checked
        position = call.position
        if (claim := self.claims.get(position)) is None:
            wake = partial(self._wake, position)
            claim = Claim(self._record.id, call.arrival, self._parents, wake)
            self.claims[position] = claim
        self._keys.acquire(claim, queues=self._record.opened.parent is None)
        if (blocker := claim.blocker) is None:
            return checked
        if hopeless := claim.is_hopeless:
            self._release(position)
        return structs.replace(checked, held_by=blocker.call.call_id, held_for_good=hopeless)

    def _release(self, position: int) -> None:
        if self._keys and (claim := self.claims.pop(position, None)):
            self._keys.release(claim)


def first_key(call: CallArrived) -> str | None:
    """The idempotency key of a first attempt, if another process can work it out from the call."""
    if not is_unique(call.call_id):
        return None
    return str(uuid.UUID(bytes=blake2b(call.call_id.encode(), digest_size=16).digest(), version=4))


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=lock.acquire, after_in_parent=lock.release, after_in_child=lock.release
    )


def _wake_nobody(_position: int) -> None:
    pass
