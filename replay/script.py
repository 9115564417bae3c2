"""A recorded turn taken apart, so that it can be played under another schedule.

What came from outside (the response, interrupts, other turns' strays) keeps its recorded time.
What a call did, which includes pausing a framework's run, is timed from its start or from its
cancellation, wherever those now fall.
"""

from typing import Final, Literal, NamedTuple, Self

from msgspec import Struct, structs

from ..model import (
    CallArrived,
    CallFinished,
    CallRecord,
    CallRef,
    Decision,
    Event,
    Input,
    Interrupted,
    LateOutcome,
    ResponseEnded,
    ResponseStarted,
    Stray,
    StraysChanged,
    TurnClosed,
    TurnOpened,
    TurnRecord,
)
from .app import Revised, Unverifiable
from .changes import Changes
from .timeouts import Retimed

Doubt = Literal[
    "never_ran",
    "cut_short",
    "lost",
    "untimed",
    "ran_on",
    "timed_out",
    "made_to_fail",
    "made_to_succeed",
]

_FROM_OUTSIDE: Final = (CallArrived, ResponseStarted, ResponseEnded, Interrupted)
_CURABLE_DEFECTS: Final = ("invalid_arguments", "unknown_tool")


class StrayChange(NamedTuple):
    added: tuple[Stray, ...]
    removed: tuple[Stray, ...]


class Cue(NamedTuple):
    delay: int
    rank: int
    """Its place in the recorded log, which settles ties in time."""
    event: Input | StrayChange


class Part(Struct, gc=False):
    """What one call does once it is started."""

    run: list[Cue]
    on_cancel: list[Cue] | None = None
    """`None` if the record does not show it being cancelled."""
    doubt: Doubt | None = None
    """Why `run` is not simply what was recorded."""
    late: CallFinished | None = None
    """How its thread ends if it is given up on, on the recorded turn's clock."""

    @property
    def ending(self) -> Cue:
        if len(self.run) == 1:
            return self.run[0]
        return next(cue for cue in self.run if isinstance(cue.event, CallFinished))


class Script(Struct):
    record: TurnRecord
    opened: TurnOpened
    outside: list[Cue]
    parts: list[Part]
    last_needed: int
    """The rank of the input that ended the recorded turn."""
    closing_time: int
    """How long the executor took to close the turn after its last input."""
    unverifiable: list[Unverifiable]

    @classmethod
    def of(cls, record: TurnRecord, changes: Changes) -> Self:
        revised = changes.app.revise(record) if changes.app else Revised(record.events, [], {})
        log, unverifiable, retimed = revised
        forced = changes.forced_outcomes(record) if changes.fail or changes.succeed else {}
        outside, own, cancels, last_needed = _take_apart(record, log)
        if record.policy is None:
            outside, last_needed = _whole_response(record, outside), len(log)
        if changes.modes or changes.safe or forced:
            outside = [_changed(cue, changes, forced) for cue in outside]
        opened = structs.replace(record.opened, policy=changes.policy_for(record))
        script = cls(record, opened, outside, [], last_needed, _closing_time(record), unverifiable)
        script.parts = [
            script._part(call, cues, cancels.get(call.position))
            for call, cues in zip(record.calls, own, strict=True)
        ]
        for position, change in retimed.items():
            script.parts[position] = script._retimed(record.calls[position], change)
        for position, succeeds in forced.items():
            script.parts[position] = script.forced(position, succeeds=succeeds)
        return script

    def forced(self, position: int, *, succeeds: bool) -> Part:
        """The call's part if it is made to succeed or to fail."""
        part, call = self.parts[position], self.record.calls[position]
        if part.doubt in (None, "untimed") and self.succeeds(position) == succeeds:
            return part
        if succeeds and part.late and part.late.outcome == "ok":
            return Part([self._ending(call, part.late)], None, "ran_on")
        ending = self._assumed_ending(call, succeeds=succeeds)
        return Part([ending], None, "made_to_succeed" if succeeds else "made_to_fail")

    def succeeds(self, position: int) -> bool:
        ending = self.parts[position].ending.event
        return isinstance(ending, CallFinished) and ending.outcome == "ok"

    def _part(self, call: CallRecord, cues: list[Cue], cancel: tuple[int, int] | None) -> Part:
        """`cues` are timed from the call's start, and so is `cancel`: a delay and a rank."""
        part = Part(cues, late=call.late)
        if cancel:
            delay, rank = cancel
            part.on_cancel = [Cue(c.delay - delay, c.rank, c.event) for c in cues if c.rank > rank]
        if call.finish is None:
            lost = call.started or (self.record.policy is None and call.outcome == "lost")
            part.doubt = "lost" if lost else "never_ran"
        elif cancel and call.outcome == "cancelled" and type(cues[0].event) is not Interrupted:
            part.doubt = "cut_short"
        else:
            part.doubt = "untimed" if call.duration is None else None
            return part
        if call.late:
            part.run, part.doubt = [self._ending(call, call.late)], "ran_on"
        else:
            part.run = [self._assumed_ending(call, succeeds=True)]
        return part

    def _retimed(self, call: CallRecord, change: Retimed) -> Part:
        ending = self._ending(call, change.finish)
        part = Part([ending], None, change.doubt, change.late)
        if change.runs_on:
            stray = (Stray(CallRef(self.record.id, call.position), call.id, call.tags),)
            part.run.insert(0, Cue(ending.delay, -1, StrayChange(stray, ())))
            if change.late:
                part.run.append(Cue(_into(call, change.late), -1, StrayChange((), stray)))
        return part

    def _ending(self, call: CallRecord, finish: CallFinished) -> Cue:
        return Cue(_into(call, finish), len(self.record.events) + call.position, finish)

    def _assumed_ending(self, call: CallRecord, *, succeeds: bool) -> Cue:
        """It takes only as long as it is known to have run, so latency may be a lower bound."""
        finish = CallFinished(call.ended_at, call.position, "ok")
        if not succeeds:
            finish = structs.replace(finish, outcome="error", effect="none", error="made to fail")
        return self._ending(call, finish)


def _take_apart(
    record: TurnRecord, log: list[Event]
) -> tuple[list[Cue], list[list[Cue]], dict[int, tuple[int, int]], int]:
    calls = record.calls
    outside: list[Cue] = []
    own: list[list[Cue]] = [[] for _ in calls]
    cancels: dict[int, tuple[int, int]] = {}
    strays: tuple[Stray, ...] = ()
    last_needed = 0
    for rank, event in enumerate(log):
        if type(event) is Decision:
            if event.action == "cancel":
                cancels[event.position] = (_into(calls[event.position], event), rank)
        elif type(event) is CallFinished:
            own[event.position].append(Cue(_into(calls[event.position], event), rank, event))
            last_needed = rank
        elif type(event) is Interrupted and event.paused and (call := _pauser(record, rank)):
            own[call.position].append(Cue(_into(call, event), rank, event))
        elif isinstance(event, _FROM_OUTSIDE):
            outside.append(Cue(event.at or 0, rank, event))
            last_needed = rank if type(event) is ResponseEnded else last_needed
        elif type(event) is StraysChanged:
            change = StrayChange(
                tuple(stray for stray in event.strays if stray not in strays),
                tuple(stray for stray in strays if stray not in event.strays),
            )
            strays = event.strays
            refs = (stray.call for stray in change.added + change.removed)
            if mine := next((ref for ref in refs if ref.turn_id == record.id), None):
                own[mine.position].append(Cue(_into(calls[mine.position], event), rank, change))
            else:
                outside.append(Cue(event.at or 0, rank, change))
    return outside, own, cancels, last_needed


def _pauser(record: TurnRecord, rank: int) -> CallRecord | None:
    """An adapter records a pause just before the end of the call that brought it about."""
    after = next((e for e in record.events[rank + 1 :] if type(e) is not Decision), None)
    return record.calls[after.position] if type(after) is CallFinished else None


def _closing_time(record: TurnRecord) -> int:
    if record.policy is None or record.closed is None or record.closed.at is None:
        return 0
    before = (e for e in reversed(record.events) if not isinstance(e, TurnClosed | LateOutcome))
    return record.closed.at - (next(before).at or 0)


def _into(call: CallRecord, event: Event) -> int:
    return 0 if event.at is None or call.started_at is None else event.at - call.started_at


def _whole_response(record: TurnRecord, outside: list[Cue]) -> list[Cue]:
    """For an observed turn: the response is whole by the time its first call was seen to start."""
    ready = min((c.started_at for c in record.calls if c.started_at is not None), default=0)
    inputs = [
        structs.replace(record.response, streamed=False),
        *(cue.event for cue in outside if isinstance(cue.event, CallArrived)),
        record.ended or ResponseEnded(None),
    ]
    return [Cue(ready, rank - len(inputs), event) for rank, event in enumerate(inputs)]


def _changed(cue: Cue, changes: Changes, forced: dict[int, bool]) -> Cue:
    if not isinstance(cue.event, CallArrived):
        return cue
    arrival = changes.retag(cue.event)
    if forced.get(arrival.position) and arrival.defect in _CURABLE_DEFECTS:
        arrival = structs.replace(arrival, defect=None, error=None)
    return Cue(cue.delay, cue.rank, arrival)
