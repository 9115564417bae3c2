"""A turn under way: the engine, with a clock, a journal, and inputs from other threads.

It runs no handler. `Execution` adds that on asyncio, and an adapter leaves it to its framework.
"""

import os
import platform
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Mapping
from contextvars import ContextVar
from typing import Any, Final, NamedTuple

from msgspec import Struct

from ...model import (
    CallArrived,
    CallRef,
    Input,
    Interrupted,
    Policy,
    Stray,
    StraysChanged,
    TurnClosed,
    TurnOpened,
)
from ...storage import Recorder
from ..core.engine import Engine
from ..tools.context import snapshot
from ..tools.tool import AnyTool
from ..tools.toolbox import Toolbox
from ..tracing import LiveSpans, place_under
from . import strays
from .outcomes import HandlerEnd, finish_of
from .recording import Recording

_HOST: Final = platform.node()
_CALM, _INTERRUPT, _FORCE = range(3)


class Setup(NamedTuple):
    """What all the turns of one executor share."""

    toolbox: Toolbox
    policy: Policy
    recorder: Recorder | None
    timeout: float | None
    spans: LiveSpans | None = None


class ActiveCall(Struct):
    turn: "OpenTurn"
    arrival: CallArrived
    tool: AnyTool
    children: list["OpenTurn"] = []
    """The turns that its handler is running."""


current_call: Final = ContextVar[ActiveCall | None]("turnscope_call", default=None)
"""Set inside a handler, so that a turn made there knows its parent."""


class OpenTurn(ABC):
    def __init__(
        self,
        setup: Setup,
        conversation: str | None,
        context: Mapping[str, Any] | None,
        attributes: Mapping[str, Any] | None,
    ) -> None:
        self._setup = setup
        self._opened_ns = time.perf_counter_ns()
        self._parent = parent = current_call.get()
        turn_id, started_at = os.urandom(16).hex(), time.time_ns() // 1000
        place = parent and place_under(parent.turn.record, parent.arrival.position)
        self._spans = spans = setup.spans and setup.spans.open_turn(turn_id, started_at, place)
        opened = TurnOpened(
            0,
            turn_id,
            started_at,
            setup.policy,
            _HOST,
            conversation,
            snapshot(attributes) if attributes else {},
            snapshot(context) if context else {},
            parent and CallRef(parent.turn.record.id, parent.arrival.position),
            trace=spans.place if spans else place,
        )
        self._engine = Engine(opened)
        self.record = self._engine.record
        self.done = False
        log = setup.recorder and setup.recorder.open_turn(turn_id)
        if log is None and spans and setup.spans:
            log = setup.spans.unstored_log()
        self._recording = Recording(self.record, log, spans) if log else None
        if self._recording and context:
            self._recording.protect_values(context)
        # Turns that name no conversation may belong to one, so they count as one.
        self._conversation: Hashable = conversation or setup.toolbox
        self._strays: tuple[Stray, ...] = ()
        self._stop_asked = self._stop_fed = _CALM

    def now(self) -> int:
        return (time.perf_counter_ns() - self._opened_ns) // 1000

    def interrupt(self, *, force: bool = False) -> None:
        """Safe from any thread or signal handler. No call is admitted after it returns."""
        self._stop_asked = max(self._stop_asked, _FORCE if force else _INTERRUPT)

    def submit(self, event: Input) -> None:
        self.catch_up(event.at)
        self._feed(event)

    def catch_up(self, at: int | None = None) -> None:
        """Feed in what other threads and tasks have asked for, ahead of the next input."""
        if self.done:
            return
        if self._stop_fed != self._stop_asked:
            self._stop_fed = self._stop_asked
            self._feed_interrupt(Interrupted(at or self.now(), self._stop_fed == _FORCE))
        if (running := strays.running_in(self._conversation)) != self._strays:
            self._strays = running
            self._feed(StraysChanged(at or self.now(), running))

    def thread_abandoned(self, call: ActiveCall) -> Callable[[HandlerEnd], None]:
        """Note a stray write. Its thread calls the returned function when it ends."""
        arrival = call.arrival
        if arrival.tags.mode == "read":
            return lambda _: None
        stray = Stray(CallRef(self.record.id, arrival.position), arrival.call_id, arrival.tags)
        strays.add(self._conversation, stray, holds_exit=self._stop_asked != _FORCE)

        def ended(ending: HandlerEnd) -> None:
            if self._recording:
                finish = finish_of(ending, call.tool, self.now(), arrival.position)
                self._recording.write_late(finish)
            strays.remove(self._conversation, stray)

        return ended

    def commit(self, *, may_close: bool = True) -> None:
        """Journal all that has happened, and close the turn if it is over."""
        recording = self._recording
        if may_close and not self.done and self._engine.done:
            at = self.now()
            self.record.apply(recording.closing_event(at) if recording else TurnClosed(at))
            self.done = True
        if recording:
            recording.flush()

    @abstractmethod
    def _feed(self, event: Input) -> None:
        """Give the engine an input, and see its decisions carried out."""

    def _feed_interrupt(self, event: Interrupted) -> None:
        self._feed(event)
