"""What the guards remember of one conversation. It has no I/O and no clock.

The executor tells it of the calls that it runs and of those that it reads in a history, and a
what-if tells it of simulated ones. Times are seconds on any one clock.
"""

from collections.abc import Callable, Container, Hashable, Mapping
from typing import Final

from msgspec import Struct

from ...model import CallArrived, CallChecked
from ...wire.call_ids import is_unique

HOLD_SECONDS: Final = 300
MAX_UNCONFIRMED_WRITES: Final = 1000

Identify = Callable[[CallArrived], Hashable]
"""Gives equal values for calls that are the same write."""


class Attempt(Struct, frozen=True, gc=False):
    """The last attempt at a write, whose effect is unknown."""

    call_id: str
    idempotency_key: str | None
    ended_at: float
    exempt: frozenset[str] = frozenset()
    """The IDs of the calls that are no retries of it: its response's, if that runs elsewhere."""


Holds = Mapping[Hashable, Attempt]
_NO_HOLDS: Final[Holds] = {}


class Memory:
    __slots__ = (
        "_identify",
        "_latest",
        "_met_at_first",
        "_required",
        "_response",
        "_unknown",
        "holds",
    )

    def __init__(self, required: Container[str], identify: Identify) -> None:
        """`required` names the tools that another tool requires. Only those are tracked."""
        self._required = required
        self._identify = identify
        self._latest: dict[str, tuple[str, bool]] = {}
        """By tool: the ID of its latest call, and whether that is known to have succeeded."""
        self._response: str | None = None
        self._met_at_first: dict[str, tuple[str, ...]] = {}
        """By call ID, for the latest response: the requirements that were met when it first ran."""
        self._unknown: dict[Hashable, Attempt] = {}
        self.holds = _NO_HOLDS
        """The attempts since which nothing was checked. It is replaced, never changed in place."""

    def copy(self) -> "Memory":
        """A what-if plays one turn many times from the same start."""
        other = Memory(self._required, self._identify)
        other._latest, other._unknown = self._latest.copy(), self._unknown.copy()
        other._response, other._met_at_first = self._response, self._met_at_first.copy()
        other.holds = self.holds
        return other

    def note_call(self, call: CallArrived, response: str | None = None) -> None:
        """For a call that starts or is turned away. Until it succeeds, it meets no requirement.

        `response` is the ID of its response's first call, if that response may be run again. The
        calls that follow this one there must then not count as having come before it.
        """
        if response != self._response:
            self._response, self._met_at_first = response, {}
        if call.tags.requires and response and is_unique(call.call_id):
            self._met_at_first.setdefault(call.call_id, self._met(call))
        if call.name in self._required:
            self._latest[call.name] = call.call_id, False

    def note_success(self, call: CallArrived) -> None:
        self.holds = _NO_HOLDS
        if self._latest.get(call.name) == (call.call_id, False):
            self._latest[call.name] = call.call_id, True
        # Only a success settles a write. After a clean failure, the attempt before it still stands.
        if self._unknown and call.tags.mode != "read":
            self._unknown.pop(self._identify(call), None)

    def outcomes(self) -> dict[str, bool]:
        """For each required tool, whether its latest call is known to have succeeded."""
        return {name: succeeded for name, (_, succeeded) in self._latest.items()}

    def note_outcomes(self, outcomes: Mapping[str, bool]) -> None:
        """For calls that a paused run has made, which no history holds yet."""
        self._latest |= {name: ("", ok) for name, ok in outcomes.items() if name in self._required}

    def note_unknown_effect(
        self, call: CallArrived, key: str | None, now: float, *, retold: bool = False
    ) -> None:
        """`key` is the call's idempotency key. A history's `retold` call keeps its known time."""
        if call.tags.mode == "read":
            return
        write = self._identify(call)
        attempt = self._unknown.pop(write, None)
        if not (retold and attempt and attempt.call_id == call.call_id):
            attempt = Attempt(call.call_id, key, now)
        self._hold(write, attempt)

    def _hold(self, write: Hashable, attempt: Attempt) -> None:
        self._unknown[write] = attempt
        if len(self._unknown) > MAX_UNCONFIRMED_WRITES:
            del self._unknown[next(iter(self._unknown))]
        still_held = {other: held for other, held in self.holds.items() if other in self._unknown}
        self.holds = still_held | {write: attempt}

    def note_other_run(
        self, call: CallArrived, key: str | None, now: float, response: frozenset[str]
    ) -> None:
        """The call may be running elsewhere, beside the others whose IDs are in `response`."""
        if (write := self._identify(call)) not in self.holds:
            attempt = Attempt(call.call_id, key, now, response)
            earlier = self._unknown.get(write, attempt)
            self._hold(write, attempt)
            self._unknown[write] = earlier

    def note_user_message(self) -> None:
        self.holds = _NO_HOLDS

    def check(self, call: CallArrived, held_before: Holds, now: float) -> CallChecked:
        """What earlier calls mean for this one.

        `held_before` is `holds` as it was when the call's turn opened. A model that asks for a
        check and a retry in one response has not seen the check, so its retry is still blind.
        """
        met = self._met(call) if call.tags.requires else ()
        if call.tags.mode == "read" or not (self._unknown or held_before):
            return CallChecked(None, call.position, met)
        write = self._identify(call)
        attempts = filter(None, (self.holds.get(write), held_before.get(write)))
        held = next((each for each in attempts if call.call_id not in each.exempt), None)
        unconfirmed = held.call_id if held and now - held.ended_at < HOLD_SECONDS else None
        attempt = self._unknown.get(write)
        key = attempt.idempotency_key if attempt and call.call_id not in attempt.exempt else None
        return CallChecked(None, call.position, met, unconfirmed, idempotency_key=key)

    def _met(self, call: CallArrived) -> tuple[str, ...]:
        latest, at_first = self._latest, self._met_at_first.get(call.call_id, ())
        return tuple(
            name
            for name in call.tags.requires
            if name in at_first or (name in latest and latest[name][1])
        )
