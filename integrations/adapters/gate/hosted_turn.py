"""A live turn whose calls a framework runs."""

import os
import threading
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext, suppress
from typing import Any, Final

from msgspec import structs

from ....model import (
    CallArrived,
    CallFinished,
    Decision,
    Defect,
    EarlierRun,
    Input,
    ResponseEnded,
    ResponseStarted,
)
from ....model.text import well_formed
from ....tracer.core.results import result_of
from ....tracer.runtime.once import Once
from ....tracer.runtime.open_turn import ActiveCall, OpenTurn, current_call
from ....tracer.runtime.setup import Setup
from ....tracer.tools.tool import AnyTool
from ....tracer.tools.toolbox import Prepared
from ....wire.arguments import BadArgumentsError, parse_arguments
from .calls import Reply, ToolCall
from .history import Said
from .modes import UNTAGGED, tags_in_doubt

_BY_APPROVAL: Final = ("paused", "skipped", "denied")
"""The ends that an approval decides. A write that was skipped for a pause is still behind it."""


def new_conversation_name() -> str:
    """For a run that has no name. Its history cannot name it, as two users may have the same."""
    return f"conv-{os.urandom(6).hex()}"


class HostedTurn(OpenTurn):
    """The executor's turn without its tasks, so that it needs no event loop.

    It decides and records as usual, but returns its decisions instead of acting on them. Its batch
    holds a lock around each use of it.
    """

    def __init__(self, setup: Setup, reply: Reply, attributes: Mapping[str, Any]) -> None:
        super().__init__(setup, _own_name(reply.conversation), None, attributes, reply.history)
        self.wake: Callable[[], None] = lambda: None
        """Called in a thread of its own when `resume` has work to do."""
        self._decisions: list[Decision] = []
        # A policy that only observes must not refuse the calls of a broken response.
        self._breakage = None if setup.policy.name == "gather" else reply.breakage
        self._cut_call = self._breakage and reply.cut_call
        self._rerun = reply.rerun
        self._once: Once | None = None
        self._writes_left: set[int] = set()
        if self._recording:
            self._recording.on_caught_up = self._catch_up_soon
        self.conversation = self._conversation
        self.conversation.note_outcomes(reply.succeeded)
        self.submit(ResponseStarted(self.now(), None, reply.response_id, reply.model))

    @property
    def is_over(self) -> bool:
        """Whether every call has ended. It is `done` once the journal has caught up too."""
        return self._engine.done

    def add(self, call: ToolCall, tool: AnyTool | None) -> tuple[ActiveCall, bool]:
        """Also says whether the tool's own options ask for approval. `None` is an unknown tool."""
        defect: Defect | None = None
        error, kind = None, call.known_end and call.known_end.kind
        if call is self._cut_call:
            defect = "truncated"
        elif call.known_end and kind in ("invalid_arguments", "unknown_tool"):
            defect, error = kind, well_formed(call.known_end.detail or "")
        identity, name, raw = map(well_formed, call[:3])
        judge = tool or UNTAGGED
        try:
            tags = judge.doubtful_tags if defect else judge.tags(parse_arguments(raw))
        except BadArgumentsError:
            # The framework may still make sense of these arguments, and run the call.
            tags = tags_in_doubt(judge)
        needs_approver = tags.needs_approval
        if call.approved or kind in _BY_APPROVAL:
            tags = structs.replace(tags, needs_approval=True)
        at, position = self.now(), len(self.record.calls)
        arrival = CallArrived(at, position, identity, name, raw, tags, defect=defect, error=error)
        if self._recording:
            tools = self._setup.toolbox.tools.values()
            self._recording.protect_call(Prepared(arrival, tool, {}), tools)
        self._expect(arrival, tool)
        if kind == "failed":
            self.submit(EarlierRun(at, positions=(position,)))
        elif tags.mode != "read":
            self._consult_ledger(arrival, at)
        self.submit(arrival)
        return ActiveCall(self, arrival, judge), needs_approver

    def end_response(self, reply: Reply, error: str | None = None) -> None:
        error, cause = self._breakage or ((well_formed(error), "other") if error else (None, None))
        said = reply.said or Said()
        self.submit(ResponseEnded(self.now(), None, reply.stop_reason, error, cause, *said))

    def finish(self, finish: CallFinished, *, paused: bool = False) -> None:
        """A `paused` call goes on when the run resumes, which is no retry of it."""
        position = finish.position
        if paused:
            self._guards.paused += (position,)
        else:
            self._witness(position, finish)
        if self._once and self._rerun:
            if paused or (finish.outcome, finish.effect) == ("cancelled", "none"):
                self._once.note_not_started(position)
            elif position in self._writes_left:
                self._once.note_bookmark(position, self._rerun.bookmark())
            if not self._recording:
                self._once.observe([finish])
        self.submit(finish)

    def resume(self) -> None:
        """Feed in what has changed outside the turn."""
        self.catch_up()
        if self._once and (news := self._once.try_again(self.now())):
            self._feed(news)

    def commit(self, *, may_close: bool = True) -> None:
        super().commit(may_close=may_close)
        # A read that the framework never hands over must not keep the next run from the ledger.
        if self._once and not (self._writes_left or self.journal_is_behind):
            self._once.close()
            self._once = None

    def result_text(self, position: int) -> str:
        return result_of(self.record, self.record.calls[position]).text

    def under_call(self, position: int) -> AbstractContextManager[object]:
        return self._spans.under_call(position) if self._spans else nullcontext()

    def take_decisions(self) -> list[Decision]:
        decisions, self._decisions = self._decisions, []
        return decisions

    # The ledger, for a framework that runs a whole response again.

    def note_start(self, call: CallArrived) -> Callable[[], None] | None:
        """Note that a write starts, and give the function that waits for the disk to have that."""
        if not (self._once and call.position in self._writes_left):
            return None
        self._once.note_start(call, None)
        return self._once.sync

    def stored_result(self, call: CallArrived) -> CallFinished:
        assert self._once
        assert self._rerun
        finish, entry = self._once.stored_result(call), self._once.earlier(call)
        assert finish
        if entry and entry.bookmark:
            self._rerun.go_to(entry.bookmark)
        return structs.replace(finish, at=self.now())

    def _consult_ledger(self, write: CallArrived, at: int) -> None:
        if not self._rerun:
            return
        if not self._once:
            self._once = Once(self._rerun.ledger(), {}, self._wake_in)
            if self._recording:
                self._recording.observer = self._once.observe
        self._writes_left.add(write.position)
        if news := self._once.consult([write], at):
            self.submit(news)

    def _feed(self, event: Input) -> None:
        decisions = self._decide(event)
        self._decisions += decisions
        for decision in decisions:
            if decision.action == "emit":
                self._writes_left.discard(decision.position)
            elif decision.action == "reject" or decision.rule == "denied":
                self._witness(decision.position, None)

    def _witness(self, position: int, finish: CallFinished | None) -> None:
        """A framework words results itself, so a later history may not show that a call failed."""
        call_id = self.record.calls[position].id
        self._setup.conversations.witness(self._conversation, call_id, finish)

    def _catch_up_soon(self) -> None:
        self._wake_in(0)

    def _wake_in(self, seconds: float) -> None:
        """In another thread, as this one may hold the guards' lock, or another batch's."""
        timer = threading.Timer(seconds, self.wake)
        timer.name, timer.daemon = "turnscope-gate", True
        with suppress(RuntimeError):  # no thread can be started; the gate's watchdog wakes it
            timer.start()


def _own_name(name: str) -> str:
    """A sub-agent that inherits its caller's name has another history, so it gets its own name."""
    if caller := current_call.get():
        above = caller.turn.record.opened.conversation or ""
        if f"{above}/".startswith(f"{name}/"):
            return f"{above}/{caller.arrival.call_id}"
    return name
