"""Replay: feed a turn's recorded inputs to the real engine, and compare all that follows."""

from collections.abc import Iterator, Sequence
from itertools import zip_longest
from typing import Final, Literal

import msgspec
from msgspec import Struct, structs

from ..model import (
    CallArrived,
    CallChecked,
    CallFinished,
    CallRecord,
    Decision,
    Event,
    Input,
    Tags,
    TurnRecord,
)
from ..model.report.narration import narrate
from ..model.text import format_duration
from ..model.wording import Names, shorten
from ..tracer.core.engine import Engine
from ..tracer.core.results import has_digest, results_digest
from .app import App, AppLike, Revised, Unverifiable
from .changes import Changes
from .guards import UNKNOWN_PAST, Checks, Past, RecordedChecks

Status = Literal["identical", "diverged", "observed"]
Aspect = Literal["tags", "input", "decision", "outcome", "emission order", "context", "results"]

_OPTION_NAMES: Final = {"safe": "concurrency_safe"}


class Divergence(Struct, frozen=True):
    aspect: Aspect
    step: int
    """The index in the turn's log at which the replay first differs from the record."""
    position: int | None
    """The call concerned, if there is one."""
    recorded: str
    replayed: str


class ReplayReport(Struct, frozen=True):
    """A replay without its events, small enough to keep for every turn of a store."""

    turn_id: str
    status: Status
    divergence: Divergence | None
    unverifiable: list[Unverifiable]


class Replay(Struct, frozen=True):
    status: Status
    """`observed` is for an imported turn with no decisions: there is nothing to re-execute."""
    turn: TurnRecord
    """As re-executed, up to the first divergence."""
    divergence: Divergence | None = None
    unverifiable: list[Unverifiable] = []

    @property
    def events(self) -> list[Event]:
        return self.turn.events

    def report(self) -> ReplayReport:
        return ReplayReport(self.turn.id, self.status, self.divergence, self.unverifiable)

    def state_at(self, step: int) -> TurnRecord:
        """The turn as it stood after its first `step` events, which are at least one."""
        return TurnRecord.from_events(self.events[: max(step, 1)])


def replay(
    record: TurnRecord, app: AppLike | None = None, *, earlier: Sequence[TurnRecord] | None = None
) -> Replay:
    """Re-execute a turn, under its own tags and policy or under `app`'s. No handler runs.

    `earlier` has the turns of its conversation that came before it, for `app`'s guards to go by.
    """
    if app is None:
        return replay_after(UNKNOWN_PAST, record, None)
    today = Changes(app=App.of(app))
    return replay_after(Past.of(earlier, map(today.retagged, earlier or ())), record, today.app)


def replay_after(past: Past, record: TurnRecord, today: App | None) -> Replay:
    if record.policy is None:
        return Replay("observed", record)
    revised = today.revise(record) if today else Revised(record.events, [], {})
    log, unverifiable, retimed, takes_key = revised
    if retimed:
        log = [
            retimed[e.position].finish if type(e) is CallFinished and e.position in retimed else e
            for e in log
        ]
    policy = today and today.policy
    engine = Engine(structs.replace(record.opened, policy=policy) if policy else record.opened)
    checks = None
    if today:
        recorded = RecordedChecks(record, past, add_guards=True, takes_key=takes_key)
        checks = Checks(recorded, engine.record)
    divergence = _re_execute(record, log, engine, checks) or next(
        _differences(record, engine), None
    )
    if divergence and divergence.aspect == "outcome":
        change = retimed.get(divergence.position) if divergence.position is not None else None
        if change and change.doubt == "cut_short":
            divergence = structs.replace(divergence, replayed="it runs on, to an end not on record")
    return Replay(
        "diverged" if divergence else "identical", engine.record, divergence, unverifiable
    )


def _re_execute(
    record: TurnRecord, log: list[Event], engine: Engine, checks: Checks | None
) -> Divergence | None:
    """`log` is the record's, event for event, but with inputs as today's tools would give them.

    Without today's `checks`, the guards answer as they did.
    """
    recorded, turn = record.events, engine.record
    replayed = turn.events

    def recorded_answer(position: int) -> CallChecked | None:
        following = log[len(replayed)] if len(replayed) < len(log) else None
        return (
            following if type(following) is CallChecked and following.position == position else None
        )

    engine.check = checks or recorded_answer
    for step in range(1, len(log)):
        event = log[step]
        if step == len(replayed):
            try:
                if isinstance(event, Input):
                    if checks:
                        checks.note(event)
                    engine.feed(event)
                elif isinstance(event, Decision | CallChecked):
                    return _divergence_at(record, step, None)
                else:
                    turn.apply(event)
            except (ValueError, LookupError) as error:
                said = _describe(event, record)
                return Divergence("input", step, _position(event), said, f"impossible: {error}")
        if replayed[step] is not recorded[step] and replayed[step] != recorded[step]:
            return _divergence_at(record, step, _telling(replayed, step, recorded[step]))
    # A process can die between an input and its decisions: go no further than the record does.
    if len(replayed) > len(recorded):
        engine.record = TurnRecord.from_events(replayed[: len(recorded)])
    if record.recorder_gone:
        engine.record.mark_recorder_gone()
    return None


def _telling(replayed: list[Event], step: int, recorded: Event) -> Event:
    """A guard's new answer says less than the decision that it leads to, if that is new too."""
    event, following = replayed[step], replayed[step + 1 : step + 2]
    is_new = type(event) is CallChecked and type(recorded) is Decision
    return following[0] if is_new and following and following[0] != recorded else event


def _divergence_at(record: TurnRecord, step: int, replayed: Event | None) -> Divergence:
    recorded = record.events[step]
    both = (recorded, replayed)
    aspect: Aspect = "decision"
    if replayed is not None and not any(isinstance(event, Decision) for event in both):
        aspect = "tags" if isinstance(recorded, CallArrived) else "outcome"
    before = _describe(recorded, record)
    after = "no further decision" if replayed is None else _describe(replayed, record)
    if before == after:  # they differ in something that the sentence leaves out
        before, after = (f"{before} ({_details(event)})" for event in both)
    position = _position(replayed if isinstance(replayed, Decision) else recorded)
    return Divergence(aspect, step, position, before, after)


def _differences(record: TurnRecord, engine: Engine) -> Iterator[Divergence]:
    """With the logs equal, these catch a view or a digest that does not follow from its log."""
    turn, end = engine.record, len(record.events) - 1
    for position, (before, after) in enumerate(zip_longest(record.calls, turn.calls)):
        if before != after:
            yield Divergence("outcome", end, position, _summary(before), _summary(after))
    if record.emitted != turn.emitted:
        yield Divergence("emission order", end, None, str(record.emitted), str(turn.emitted))
    if record.context != turn.context:
        yield Divergence("context", end, None, _json(record.context), _json(turn.context))
    if record.status == "complete" and not engine.done:
        yield Divergence("outcome", end, None, "the turn closed", "the turn has not ended")
    if record.closed and record.closed.digest:
        try:
            same = has_digest(turn, record.closed.digest)
            digest = record.closed.digest if same else results_digest(turn)
        except (ValueError, LookupError, TypeError, AttributeError) as error:
            digest = f"none, as the results cannot be built: {error}"
        if digest != record.closed.digest:
            yield Divergence(
                "results", end, None, f"digest {record.closed.digest}", f"digest {digest}"
            )


def _describe(event: Event, record: TurnRecord) -> str:
    try:
        if isinstance(event, CallArrived):
            defect = f", but cannot run ({event.defect})" if event.defect else ""
            return f"{Names(record)[event.position]} is {_describe_tags(event.tags)}{defect}"
        return narrate(event, record, Names(record))
    except LookupError:  # an altered event may name calls that do not exist
        return _json(event)


def _describe_tags(tags: Tags) -> str:
    usual = Tags.of(tags.mode)
    unusual = [
        f"{_OPTION_NAMES.get(field, field)}={getattr(tags, field)}"
        for field in Tags.__struct_fields__
        if getattr(tags, field) != getattr(usual, field)
    ]
    kind = {"read": "a read", "write": "a write", "exclusive": "exclusive", None: "of unknown mode"}
    return kind[tags.mode] + (f" with {', '.join(unusual)}" if unusual else "")


def _details(event: Event | None) -> str:
    if isinstance(event, Decision):
        blockers = f", blockers {list(event.blockers)}" if event.blockers else ""
        return f"group {event.group}, at {format_duration(event.at)}{blockers}"
    return _json(event)


def _position(event: Event) -> int | None:
    return event.position if isinstance(event, Decision | CallArrived | CallFinished) else None


def _summary(call: CallRecord | None) -> str:
    if call is None:
        return "no such call"
    output = shorten(call.output or "none", 60)
    return f"{call.name} {call.fate} in group {call.group}, output {output}"


def _json(value: object) -> str:
    return shorten(msgspec.json.encode(value).decode(), 300)
