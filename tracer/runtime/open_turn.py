"""A turn under way: the engine, with a clock, a journal, and inputs from other threads.

It runs no handler. `Execution` adds that on asyncio, and an adapter leaves it to its framework.
"""

import asyncio
import os
import platform
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from contextvars import ContextVar
from typing import Any, Final

from msgspec import Struct, structs

from ...model import (
    CallArrived,
    CallFinished,
    CallRef,
    Decision,
    Input,
    Interrupted,
    KeysReleased,
    ResponseEnded,
    Stray,
    StraysChanged,
    TurnClosed,
    TurnOpened,
)
from ...model.text import LONG
from ..core.engine import Engine
from ..tools.context import snapshot
from ..tools.tool import AnyTool
from ..tracing import place_under
from . import strays
from .guards import TurnGuards
from .outcomes import HandlerEnd, finish_of
from .recording import Recording
from .setup import Setup
from .shared_keys import Claim
from .watcher import LiveFinding

_HOST: Final = platform.node()
_CALM, _INTERRUPT, _FORCE = range(3)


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
        history: object = None,
        caller: object = None,
    ) -> None:
        """Turns with no name or history share one conversation for each `caller`."""
        self._setup = setup
        self._opened_ns = time.perf_counter_ns()
        self._conversation, in_history = setup.conversations.find(conversation, history, caller)
        self._has_history = history is not None
        self._is_opening = self._conversation.opening is not None
        """Whether the response's first call, or its end, has yet to name the conversation."""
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
            self._conversation.name,
            snapshot(attributes) if attributes else {},
            snapshot(context) if context else {},
            parent and CallRef(parent.turn.record.id, parent.arrival.position),
            trace=spans.place if spans else place,
        )
        self._engine = Engine(opened)
        self.record = self._engine.record
        parents = parent.turn.claims_around(parent) if parent else ()
        self._guards = TurnGuards(
            self.record, self._conversation.memory, setup.keys, parents, self._keys_released
        )
        self._engine.check = self._guards.check
        for event in in_history:
            self.record.apply(event)
        self.done = False
        self._findings: list[LiveFinding] | None = None
        # A conversation that has yet to be named is known by that name once it has one.
        key = None if self._is_opening else self._conversation.key
        log = setup.recorder and setup.recorder.open_turn(turn_id, key)
        if log is None and spans and setup.spans:
            log = setup.spans.unstored_log(key)
        self._recording = Recording(self.record, log, spans) if log else None
        if self._recording and context:
            self._recording.protect_values(context)
        self._strays: tuple[Stray, ...] = ()
        self._stop_asked = self._stop_fed = _CALM
        self._keys_released_for: list[int] = []

    def claims_around(self, call: ActiveCall) -> list[Claim]:
        """The keys that a sub-agent of this call may use: its own, and those of the calls above."""
        above = self._parent.turn.claims_around(self._parent) if self._parent else []
        own = self._guards.claims.get(call.arrival.position)
        return [*above, own] if own else above

    @property
    def journal_is_behind(self) -> bool:
        """Whether a thread is still recording earlier events. No write may start until it ends."""
        return bool(self._recording and self._recording.is_behind)

    def now(self) -> int:
        return (time.perf_counter_ns() - self._opened_ns) // 1000

    def interrupt(self, *, force: bool = False) -> None:
        """Safe from any thread or signal handler. No call is admitted after it returns."""
        self._stop_asked = max(self._stop_asked, _FORCE if force else _INTERRUPT)
        self._catch_up_soon()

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
        if (running := strays.running_in(self._conversation.key)) != self._strays:
            self._strays = running
            self._feed(StraysChanged(at or self.now(), running))
        while self._keys_released_for:
            position = self._keys_released_for.pop()
            if self.record.calls[position].state == "waiting":
                self._feed(KeysReleased(at or self.now(), position))

    def thread_abandoned(self, call: ActiveCall) -> Callable[[HandlerEnd], None]:
        """Note a stray write. Its thread calls the returned function when it ends."""
        arrival, conversation = call.arrival, self._conversation
        if arrival.tags.mode == "read":
            return lambda _: None
        where = CallRef(self.record.id, arrival.position)
        stray = Stray(where, arrival.call_id, arrival.tags, conversation.name is not None)
        strays.add(conversation.key, stray, holds_exit=self._stop_asked != _FORCE)
        release_keys = self._guards.note_stray(arrival.position)

        def ended(ending: HandlerEnd) -> None:
            if self._recording:
                finish = finish_of(ending, call.tool, self.now(), arrival.position)
                self._recording.write_late(finish)
            release_keys()
            strays.remove(conversation.key, stray)

        return ended

    def commit(self, *, may_close: bool = True) -> None:
        """Journal all that has happened, and close the turn if it is over."""
        recording = self._recording
        is_over = may_close and not self.done and self._engine.done
        if is_over and (not recording or recording.may_close()):
            watcher, key = self._setup.watcher, self._conversation.key
            if checked := watcher.check_own_rules(key, self.record, self.now()):
                self.record.apply(checked)
            at = self.now()
            self.record.apply(recording.closing_event(at) if recording else TurnClosed(at))
            self.done = True
            self._guards.close()
            watcher.keep(key, self.record)
        # The log's first event names the conversation, so it has to wait for that name.
        if recording and not self._is_opening:
            recording.flush()

    def findings(self) -> list[LiveFinding]:
        if self._findings is None:
            found = self._setup.watcher.findings(self._conversation.key, self.record)
            if not self.done:
                return found
            self._findings = found
        return [*self._findings]

    def announce_findings(self) -> asyncio.Task[None] | None:
        """Call it once the turn is done. It returns the task of an async `on_finding`."""
        watcher = self._setup.watcher
        return watcher.announce(self.findings()) if watcher.on_finding else None

    @abstractmethod
    def _feed(self, event: Input) -> None:
        """Pass an input to `_decide`, and see its decisions carried out."""

    @abstractmethod
    def _catch_up_soon(self) -> None:
        """Have `catch_up` called. This comes from any thread, which may hold the guards' lock."""

    def _feed_interrupt(self, event: Interrupted) -> None:
        self._feed(event)

    def _decide(self, event: Input) -> list[Decision]:
        if type(event) is CallFinished:
            self._guards.note_finish(event)
            if self._recording and len(event.output or "") > LONG:
                self._recording.is_large = True
        elif type(event) is ResponseEnded:
            event = self._ended_in_conversation(event)
        decisions = self._engine.feed(event)
        matter = self._guards.claims or self._setup.toolbox.required
        if decisions and (matter or self.record.earlier_run_pending):
            self._guards.note_decisions(decisions)
        return decisions

    def _expect(self, call: CallArrived, tool: AnyTool | None) -> None:
        """Call it before a call's arrival is fed in."""
        if self._is_opening:
            self._name_conversation(call)
        if tool and tool.parameters.key_names:
            self._guards.idempotency_keys[call.position] = None

    def _ended_in_conversation(self, ended: ResponseEnded) -> ResponseEnded:
        conversation = self._conversation
        if self._is_opening:
            self._name_conversation(ended)
        if self.record.response.withdrawn:
            self._guards.note_withdrawn()
        if conversation.name is not None:
            self._setup.conversations.note_turn(conversation.name, self.record)
        if ended.message and not self._setup.record_messages:
            return structs.replace(ended, message=None)
        cursor = conversation.cursor if self._has_history else None
        return cursor.place(ended) if cursor else ended

    def _name_conversation(self, first: CallArrived | ResponseEnded) -> None:
        self._is_opening = False
        name = self._setup.conversations.name_after(self._conversation, self.record.id, first)
        structs.force_setattr(self.record.opened, "conversation", name)

    def _keys_released(self, position: int) -> None:
        self._keys_released_for.append(position)
        self._catch_up_soon()
