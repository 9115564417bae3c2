"""The one reducer: it folds a turn's events into the view that everything else reads."""

from collections.abc import Callable, Iterable
from typing import Any, Final, Literal, Self, cast

from msgspec import Struct

from .events import (
    ApprovalDecided,
    CallArrived,
    CallChecked,
    CallFinished,
    CallStarted,
    Decision,
    EarlierRun,
    Effect,
    Event,
    HistoryFault,
    Interrupted,
    KeysReleased,
    LateOutcome,
    Outcome,
    Reason,
    RequestRead,
    ResponseEnded,
    ResponseStarted,
    RulesChecked,
    StraysChanged,
    TurnClosed,
    TurnOpened,
)
from .messages import Message, Usage
from .policy import Policy
from .tags import Tags

FAILED: Final = frozenset({"error", "timeout", "cancelled"})
_NO_RESPONSE: Final = ResponseStarted(None, None)


class CallRecord(Struct, gc=False):
    """One call, as far as the events so far tell. Times are microseconds into the turn."""

    position: int
    id: str
    name: str
    tags: Tags
    arrival: CallArrived
    decisions: list[Decision] = []
    group: int | None = None
    started: bool = False
    started_at: int | None = None
    ended_at: int | None = None
    outcome: Outcome | None = None
    reason: Reason | None = None
    stopped_by: Decision | None = None
    """The decision that skipped, rejected or cancelled the call."""
    finish: CallFinished | None = None
    late: CallFinished | None = None
    checked: CallChecked | None = None
    """What other turns last had to say about it, if anything."""
    approval: ApprovalDecided | None = None
    reused: bool = False
    """Whether `finish` is the stored result of an earlier run, so that nothing ran again."""
    may_run_elsewhere: bool = False
    """Whether this write was skipped while another run of its response was still under way."""

    @property
    def state(self) -> Literal["waiting", "running", "done"]:
        return "done" if self.outcome else "running" if self.started else "waiting"

    @property
    def status(self) -> str:
        """Its outcome, or its state until it has one."""
        return self.outcome or self.state

    @property
    def fate(self) -> str:
        """Its status with the reason, such as `skipped prior_write_failed`."""
        return f"{self.status} {self.reason}" if self.reason else self.status

    @property
    def failed(self) -> bool:
        return self.outcome in FAILED

    @property
    def arguments(self) -> str | None:
        return self.arrival.arguments

    @property
    def output(self) -> str | None:
        return self.finish.output if self.finish else None

    @property
    def error(self) -> str | None:
        if self.finish:
            return self.finish.error
        if self.approval and self.reason == "denied":
            return self.approval.message
        return self.arrival.error if self.outcome == "error" else None

    @property
    def effect(self) -> Effect:
        """Whether the call did its work, by the latest word on it."""
        if finish := self.late or self.finish:
            return finish.effect
        return "unknown" if self.started else "none"

    @property
    def queue_time(self) -> int | None:
        return _elapsed(self.arrival.at, self.started_at if self.started else self.ended_at)

    @property
    def duration(self) -> int | None:
        return _elapsed(self.started_at, self.ended_at)


class TurnRecord:
    """One turn, as far as the events so far tell."""

    def __init__(self, opened: TurnOpened) -> None:
        self.opened = opened
        self.events: list[Event] = [opened]
        self.request: tuple[Message, ...] = ()
        """The messages that came before the response, and that no earlier turn holds."""
        self.history_rewritten = False
        self.response = _NO_RESPONSE
        self.ended: ResponseEnded | None = None
        self.closed: TurnClosed | None = None
        self.calls: list[CallRecord] = []
        self.emitted: list[int] = []
        """Positions, in the order in which their results were handed out."""
        self.context = dict(opened.context)
        self.interrupts: list[Interrupted] = []
        self.faults: list[HistoryFault] = []
        self.rules_checked: RulesChecked | None = None
        self.recorder_gone = False
        self.earlier_run_pending = False

    @classmethod
    def from_events(cls, events: Iterable[Event]) -> Self:
        opened, *rest = events
        if not isinstance(opened, TurnOpened):
            raise ValueError(f"a turn's log starts with TurnOpened, not {type(opened).__name__}")
        record = cls(opened)
        for event in rest:
            record.apply(event)
        return record

    def apply(self, event: Event) -> None:
        _REDUCERS[type(event)](self, event)
        self.events.append(event)

    def mark_recorder_gone(self) -> None:
        """No more events will come, so calls without a result are lost."""
        self.recorder_gone = self.closed is None
        _lose_unanswered(self)

    @property
    def id(self) -> str:
        return self.opened.turn_id

    @property
    def trace_id(self) -> str:
        opened = self.opened
        return opened.trace.trace_id if opened.trace else (opened.parent or opened).turn_id

    @property
    def response_id(self) -> str | None:
        return self.response.response_id

    @property
    def policy(self) -> Policy | None:
        return self.opened.policy

    @property
    def messages(self) -> tuple[Message, ...]:
        """The request's new messages, and then the response's text."""
        said = self.ended and self.ended.message
        return (*self.request, said) if said else self.request

    @property
    def silenced(self) -> tuple[str, ...]:
        """The rules that give no finding here, each as `rule` or `rule:tool`."""
        return self.rules_checked.silenced if self.rules_checked else ()

    @property
    def usage(self) -> Usage | None:
        return self.ended.usage if self.ended else None

    @property
    def error(self) -> str | None:
        return self.ended.error if self.ended else None

    @property
    def status(self) -> Literal["running", "complete", "incomplete", "lost"]:
        if self.closed:
            return "incomplete" if self.closed.incomplete else "complete"
        return "lost" if self.recorder_gone else "running"

    @property
    def duration(self) -> int | None:
        """Microseconds from opening to closing, or to the latest event of an open turn."""
        if self.closed and self.closed.at is not None:
            return self.closed.at
        return max((event.at for event in self.events[1:] if event.at is not None), default=None)


def _elapsed(start: int | None, end: int | None) -> int | None:
    return None if start is None or end is None else end - start


def _request_read(turn: TurnRecord, event: RequestRead) -> None:
    turn.request += event.messages
    turn.history_rewritten |= event.rewritten


def _response_started(turn: TurnRecord, event: ResponseStarted) -> None:
    turn.response = event


def _response_ended(turn: TurnRecord, event: ResponseEnded) -> None:
    turn.ended = event


def _arrived(turn: TurnRecord, event: CallArrived) -> None:
    if event.position != len(turn.calls):
        raise ValueError(f"call {event.position} arrived in place of call {len(turn.calls)}")
    turn.calls.append(CallRecord(event.position, event.call_id, event.name, event.tags, event))


def _decided(turn: TurnRecord, event: Decision) -> None:
    call = turn.calls[event.position]
    call.decisions.append(event)
    call.group = event.group
    action = event.action
    if action == "emit":
        _emit(turn, call)
    elif action == "start":
        _started(turn, event)
    elif action == "reuse":
        call.reused = True
        _started(turn, event)
    elif action == "cancel":
        call.stopped_by = event
    elif action != "wait":
        call.stopped_by = event
        call.outcome = "skipped" if action == "skip" else "error"
        call.reason = cast(Reason, event.rule)
        call.ended_at = event.at
        call.may_run_elsewhere = turn.earlier_run_pending and call.tags.mode != "read"


def _earlier_run(turn: TurnRecord, event: EarlierRun) -> None:
    turn.earlier_run_pending = event.pending


def _checked(turn: TurnRecord, event: CallChecked) -> None:
    turn.calls[event.position].checked = event


def _approval_decided(turn: TurnRecord, event: ApprovalDecided) -> None:
    turn.calls[event.position].approval = event


def _started(turn: TurnRecord, event: CallStarted | Decision) -> None:
    call = turn.calls[event.position]
    call.started = True
    call.started_at = event.at


def _finished(turn: TurnRecord, event: CallFinished) -> None:
    call = turn.calls[event.position]
    call.finish = event
    call.started = True
    call.outcome = event.outcome
    call.ended_at = event.at
    if call.stopped_by and event.outcome == "cancelled":
        call.reason = cast(Reason, call.stopped_by.rule)
    if turn.opened.policy is None:
        _emit(turn, call)


def _emit(turn: TurnRecord, call: CallRecord) -> None:
    turn.emitted.append(call.position)
    if call.finish and call.finish.change:
        call.finish.change.apply_to(turn.context)


def _closed(turn: TurnRecord, event: TurnClosed) -> None:
    turn.closed = event
    if len(turn.emitted) < len(turn.calls):
        _lose_unanswered(turn)


def _lose_unanswered(turn: TurnRecord) -> None:
    running = frozenset(turn.closed.running if turn.closed else ())
    for call in turn.calls:
        if call.position in running:
            call.started = True
        else:
            call.outcome = call.outcome or "lost"


def _ended_late(turn: TurnRecord, event: LateOutcome) -> None:
    turn.calls[event.finish.position].late = event.finish


def _rules_checked(turn: TurnRecord, event: RulesChecked) -> None:
    turn.rules_checked = event


_REDUCERS: Final[dict[type[Event], Callable[[TurnRecord, Any], None]]] = {
    RequestRead: _request_read,
    ResponseStarted: _response_started,
    ResponseEnded: _response_ended,
    CallArrived: _arrived,
    Decision: _decided,
    CallChecked: _checked,
    ApprovalDecided: _approval_decided,
    CallStarted: _started,
    CallFinished: _finished,
    TurnClosed: _closed,
    LateOutcome: _ended_late,
    RulesChecked: _rules_checked,
    Interrupted: lambda turn, event: turn.interrupts.append(event),
    HistoryFault: lambda turn, event: turn.faults.append(event),
    StraysChanged: lambda turn, event: None,
    KeysReleased: lambda turn, event: None,
    EarlierRun: _earlier_run,
}
