"""The inputs of a recorded turn, arranged so that they can be simulated under another schedule.

Inputs from outside the turn (the response, interrupts, other turns' keys and stray writes) keep
their recorded times. Inputs that a call caused (its result, its approval, or a framework's pause)
are timed from the call's start, question or cancellation, so they move with it.
"""

from typing import Final, Literal, NamedTuple, Self

from msgspec import Struct, structs

from ..model import (
    ApprovalDecided,
    CallArrived,
    CallFinished,
    CallRecord,
    CallRef,
    Decision,
    EarlierRun,
    Event,
    Input,
    Interrupted,
    KeysReleased,
    LateOutcome,
    ResponseEnded,
    ResponseStarted,
    Stray,
    StraysChanged,
    TurnClosed,
    TurnOpened,
    TurnRecord,
)
from ..model.events import ApprovalVerdict, RulesChecked
from .app import Revised, Unverifiable
from .changes import Changes
from .earlier_runs import altered_in
from .guards import UNKNOWN_PAST, Past, RecordedChecks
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
    "stored",
    "not_stored",
]

_FROM_OUTSIDE: Final = (
    CallArrived,
    ResponseStarted,
    ResponseEnded,
    Interrupted,
    KeysReleased,
    EarlierRun,
)
_CURABLE_DEFECTS: Final = ("invalid_arguments", "unknown_tool")


class StrayChange(NamedTuple):
    added: tuple[Stray, ...]
    removed: tuple[Stray, ...]


class TimedInput(NamedTuple):
    delay: int
    """Microseconds after the turn opened, or after its call started or was cancelled."""
    rank: int
    """Its index in the recorded log, which orders inputs that have the same time."""
    event: Input | StrayChange


class Behaviour(Struct, gc=False):
    """What one call does once it is started."""

    run: list[TimedInput]
    on_cancel: list[TimedInput] | None = None
    """`None` if the record does not show it being cancelled."""
    doubt: Doubt | None = None
    """Why `run` is not simply what was recorded."""
    late: CallFinished | None = None
    """How its thread ends after a timeout or a cancellation, on the recorded turn's clock."""

    @property
    def ending(self) -> TimedInput:
        if len(self.run) == 1:
            return self.run[0]
        return next(timed for timed in self.run if isinstance(timed.event, CallFinished))


class Scenario(Struct):
    record: TurnRecord
    opened: TurnOpened
    outside: list[TimedInput]
    behaviours: list[Behaviour]
    last_needed: int
    """The rank of the input that ended the recorded turn."""
    closing_time: int
    """How long the executor took to close the turn after its last input."""
    unverifiable: list[Unverifiable]
    checks: RecordedChecks
    verdicts: dict[int, TimedInput]
    """By call: the verdict on it, timed from when it was asked for."""

    @classmethod
    def of(cls, record: TurnRecord, changes: Changes, past: Past = UNKNOWN_PAST) -> Self:
        revised = changes.app.revise(record) if changes.app else Revised(record.events, [], {})
        log, unverifiable, retimed, takes_key = revised
        forced = changes.forced_outcomes(record)
        outside, own, cancels, last_needed = _split_inputs(record, log)
        if record.policy is None:
            outside, last_needed = _whole_response(record, outside), len(log)
        else:
            outside += _missing_releases(record)
        if changes.tools or forced:
            outside = [_changed(timed, changes, forced) for timed in outside]
        opened = structs.replace(record.opened, policy=changes.policy_for(record))
        checks = RecordedChecks(record, past, add_guards=changes.adds_guards, takes_key=takes_key)
        closing, verdicts = _closing_time(record), _verdicts(record)
        scenario = cls(
            record, opened, outside, [], last_needed, closing, unverifiable, checks, verdicts
        )
        for position, verdict in changes.forced_verdicts(record).items():
            verdicts[position] = scenario.verdict(position, verdict)
        scenario.behaviours = [
            scenario._behaviour(call, inputs, cancels.get(call.position))
            for call, inputs in zip(record.calls, own, strict=True)
        ]
        for position, change in retimed.items():
            scenario.behaviours[position] = scenario._retimed(record.calls[position], change)
        if altered := altered_in(record, past.altered):
            scenario._alter_stored_results(altered)
        for position, succeeds in forced.items():
            scenario.behaviours[position] = scenario.forced(position, succeeds=succeeds)
        return scenario

    def forced(self, position: int, *, succeeds: bool) -> Behaviour:
        """The call's behaviour if it is made to succeed or to fail."""
        behaviour, call = self.behaviours[position], self.record.calls[position]
        if behaviour.doubt in (None, "untimed") and self.succeeds(position) == succeeds:
            return behaviour
        if succeeds and behaviour.late and behaviour.late.outcome == "ok":
            return Behaviour([self._ending(call, behaviour.late)], None, "ran_on")
        ending = self._assumed_ending(call, succeeds=succeeds)
        return Behaviour([ending], None, "made_to_succeed" if succeeds else "made_to_fail")

    def verdict(self, position: int, forced: ApprovalVerdict | None = None) -> TimedInput:
        """A call with no verdict on record is assumed to be approved at once."""
        if known := self.verdicts.get(position):
            if forced is None or getattr(known.event, "verdict", None) == forced:
                return known
            return known._replace(event=ApprovalDecided(None, position, forced))
        assumed = ApprovalDecided(None, position, forced or "approved")
        return TimedInput(0, len(self.record.events) + position, assumed)

    def succeeds(self, position: int) -> bool:
        ending = self.behaviours[position].ending.event
        return isinstance(ending, CallFinished) and ending.outcome == "ok"

    def _alter_stored_results(self, altered: dict[int, CallFinished | None]) -> None:
        """The simulated earlier runs of this response left other results than the recorded did."""
        for index, timed in enumerate(self.outside):
            if type(run := timed.event) is EarlierRun:
                kept = tuple(position for position in run.positions if position not in altered)
                self.outside[index] = timed._replace(event=structs.replace(run, positions=kept))
        if stored := tuple(position for position, finish in altered.items() if finish):
            self.outside.insert(0, TimedInput(0, -1, EarlierRun(None, positions=stored)))
        for position, finish in altered.items():
            if finish:
                ending = TimedInput(0, len(self.record.events) + position, finish)
                self.behaviours[position] = Behaviour([ending], None, "stored")
            elif self.record.calls[position].reused:
                self.behaviours[position].doubt = "not_stored"

    def _behaviour(
        self, call: CallRecord, inputs: list[TimedInput], cancel: tuple[int, int] | None
    ) -> Behaviour:
        """`inputs` are timed from the call's start, and so is `cancel`: a delay and a rank."""
        behaviour = Behaviour(inputs, late=call.late)
        if cancel:
            delay, rank = cancel
            behaviour.on_cancel = [
                TimedInput(c.delay - delay, c.rank, c.event) for c in inputs if c.rank > rank
            ]
        if call.finish is None:
            lost = call.started or (self.record.policy is None and call.outcome == "lost")
            behaviour.doubt = "lost" if lost else "never_ran"
        elif cancel and call.outcome == "cancelled" and type(inputs[0].event) is not Interrupted:
            behaviour.doubt = "cut_short"
        else:
            behaviour.doubt = "untimed" if call.duration is None else None
            return behaviour
        if call.late:
            behaviour.run, behaviour.doubt = [self._ending(call, call.late)], "ran_on"
        else:
            behaviour.run = [self._assumed_ending(call, succeeds=True)]
        return behaviour

    def _retimed(self, call: CallRecord, change: Retimed) -> Behaviour:
        ending = self._ending(call, change.finish)
        behaviour = Behaviour([ending], None, change.doubt, change.late)
        if change.runs_on:
            stray = (Stray(CallRef(self.record.id, call.position), call.id, call.tags),)
            behaviour.run.insert(0, TimedInput(ending.delay, -1, StrayChange(stray, ())))
            if change.late:
                behaviour.run.append(
                    TimedInput(_since_start(call, change.late), -1, StrayChange((), stray))
                )
        return behaviour

    def _ending(self, call: CallRecord, finish: CallFinished) -> TimedInput:
        return TimedInput(
            _since_start(call, finish), len(self.record.events) + call.position, finish
        )

    def _assumed_ending(self, call: CallRecord, *, succeeds: bool) -> TimedInput:
        """The call takes only as long as it is known to have run, which may be too short."""
        finish = CallFinished(call.ended_at, call.position, "ok")
        if not succeeds:
            finish = structs.replace(finish, outcome="error", effect="none", error="made to fail")
        return self._ending(call, finish)


def _split_inputs(
    record: TurnRecord, log: list[Event]
) -> tuple[list[TimedInput], list[list[TimedInput]], dict[int, tuple[int, int]], int]:
    calls = record.calls
    outside: list[TimedInput] = []
    own: list[list[TimedInput]] = [[] for _ in calls]
    cancels: dict[int, tuple[int, int]] = {}
    strays: tuple[Stray, ...] = ()
    last_needed = 0
    for rank, event in enumerate(log):
        if type(event) is Decision:
            if event.action == "cancel":
                cancels[event.position] = (_since_start(calls[event.position], event), rank)
        elif type(event) is CallFinished:
            own[event.position].append(
                TimedInput(_since_start(calls[event.position], event), rank, event)
            )
            last_needed = rank
        elif (
            type(event) is Interrupted
            and event.paused
            and (call := _call_that_paused(record, rank))
        ):
            own[call.position].append(TimedInput(_since_start(call, event), rank, event))
        elif isinstance(event, _FROM_OUTSIDE):
            outside.append(TimedInput(event.at or 0, rank, event))
            last_needed = rank if type(event) in (ResponseEnded, KeysReleased) else last_needed
        elif type(event) is ApprovalDecided:
            last_needed = rank
        elif type(event) is StraysChanged:
            change = StrayChange(
                tuple(stray for stray in event.strays if stray not in strays),
                tuple(stray for stray in strays if stray not in event.strays),
            )
            strays = event.strays
            refs = (stray.call for stray in change.added + change.removed)
            if mine := next((ref for ref in refs if ref.turn_id == record.id), None):
                own[mine.position].append(
                    TimedInput(_since_start(calls[mine.position], event), rank, change)
                )
            else:
                outside.append(TimedInput(event.at or 0, rank, change))
    return outside, own, cancels, last_needed


def _verdicts(record: TurnRecord) -> dict[int, TimedInput]:
    asked: dict[int, int] = {}
    verdicts: dict[int, TimedInput] = {}
    for rank, event in enumerate(record.events):
        if type(event) is Decision and event.rule == "approval":
            asked[event.position] = event.at or 0
        elif type(event) is ApprovalDecided:
            delay = (event.at or 0) - asked.pop(event.position, event.at or 0)
            verdicts[event.position] = TimedInput(delay, rank, event)
        elif type(event) is Decision and record.policy is None and event.rule == "denied":
            denial = ApprovalDecided(None, event.position, "denied")
            verdicts[event.position] = TimedInput(0, rank, denial)
    # These were stopped before their verdict came, so it would have taken at least that long.
    for position, at in asked.items() if record.closed else ():
        approval = ApprovalDecided(None, position, "approved")
        verdicts[position] = TimedInput((record.duration or 0) - at, len(record.events), approval)
    return verdicts


def _missing_releases(record: TurnRecord) -> list[TimedInput]:
    """A key that a call still waited for when it was stopped is assumed free at the turn's end."""
    end, last = record.duration or 0, len(record.events)
    return [
        TimedInput(end, last + call.position, KeysReleased(None, call.position))
        for call in record.calls
        if call.checked and call.checked.held_by and call.outcome == "skipped"
    ]


def _call_that_paused(record: TurnRecord, rank: int) -> CallRecord | None:
    """An adapter records a pause just before the end of the call that caused it."""
    after = next((e for e in record.events[rank + 1 :] if type(e) is not Decision), None)
    return record.calls[after.position] if type(after) is CallFinished else None


def _closing_time(record: TurnRecord) -> int:
    if record.policy is None or record.closed is None or record.closed.at is None:
        return 0
    after_inputs = TurnClosed | LateOutcome | RulesChecked
    before = (event for event in reversed(record.events) if not isinstance(event, after_inputs))
    return record.closed.at - (next(before).at or 0)


def _since_start(call: CallRecord, event: Event) -> int:
    return 0 if event.at is None or call.started_at is None else event.at - call.started_at


def _whole_response(record: TurnRecord, outside: list[TimedInput]) -> list[TimedInput]:
    """For an observed turn: the response is whole by the time its first call was seen to start."""
    ready = min((c.started_at for c in record.calls if c.started_at is not None), default=0)
    inputs = [
        structs.replace(record.response, streamed=False),
        *(_as_observed(t.event, record) for t in outside if isinstance(t.event, CallArrived)),
        record.ended or ResponseEnded(None),
    ]
    return [TimedInput(ready, rank - len(inputs), event) for rank, event in enumerate(inputs)]


def _as_observed(arrival: CallArrived, record: TurnRecord) -> CallArrived:
    """A call that a transcript shows being denied must have needed approval."""
    if record.calls[arrival.position].reason != "denied":
        return arrival
    return structs.replace(arrival, tags=structs.replace(arrival.tags, needs_approval=True))


def _changed(timed: TimedInput, changes: Changes, forced: dict[int, bool]) -> TimedInput:
    if not isinstance(timed.event, CallArrived):
        return timed
    arrival = changes.retag(timed.event)
    if forced.get(arrival.position) and arrival.defect in _CURABLE_DEFECTS:
        arrival = structs.replace(arrival, defect=None, error=None)
    return TimedInput(timed.delay, timed.rank, arrival)
