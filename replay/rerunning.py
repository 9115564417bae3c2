"""What a pinned test runs: its fixture, scheduled under today's tools and policy."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple, Self

import msgspec
from msgspec import structs

from ..model import (
    CallFinished,
    CallRecord,
    Event,
    Message,
    RequestRead,
    ResponseEnded,
    TurnClosed,
    TurnOpened,
    TurnRecord,
    TurnscopeError,
)
from ..model.events import RulesChecked
from ..model.findings import check_turn, worst_first
from ..storage import TurnRedactor
from .app import App, AppLike
from .changes import Changes
from .conversation_whatif import ConversationWhatIf, what_if_conversation
from .guards import predates_guards
from .whatif import starts_and_ends, what_if


class PinError(TurnscopeError):
    pass


class Rerun(NamedTuple):
    """How a turn goes, in the terms that a pinned test asserts."""

    groups: list[list[str]]
    order: list[str]
    """Each handler's start and end, as they happen."""
    outcomes: list[tuple[str, ...]]
    """In call order: the tool, the outcome, and the reason if there is one."""
    findings: list[str]
    """The rules broken, except those of severity `info`."""

    @classmethod
    def of(cls, turn: TurnRecord) -> Self:
        groups: dict[int | None, list[str]] = {}
        for call in turn.calls:
            groups.setdefault(call.group, []).append(call.name)
        steps = [(at, step if step == "start" else "end") for at, step in starts_and_ends(turn)]
        return cls(
            list(groups.values()),
            [f"{step} {turn.calls[position].name}" for position, step in steps],
            [*map(_outcome, turn.calls)],
            [finding.rule for finding in check_turn(turn) if finding.severity != "info"],
        )


class ConversationRerun(NamedTuple):
    """How a conversation goes, in the terms that a pinned test asserts."""

    outcomes: list[tuple[str, ...]]
    """As in `Rerun`, up to the first repeat. A guard there changes what the model sees."""
    findings: list[str] | None
    """As in `Rerun`. `None` if there are repeats, as each guard against them leaves others."""
    unguarded: list[str] | None
    """The repeats that can still take effect; `None` if none was named."""

    @classmethod
    def of(cls, result: ConversationWhatIf, repeats: Sequence[str]) -> Self:
        calls = {
            f"{number}:{now.position}": (was, now)
            for number, turn in enumerate(result.turns, 1)
            for was, now in zip(turn.recorded.calls, turn.simulated.calls, strict=True)
        }
        outcomes = [_outcome(now) for _, now in calls.values()]
        if not repeats:
            found = worst_first(each for turn in result.turns for each in turn.diff.after.findings)
            return cls(
                outcomes, [*dict.fromkeys(f.rule for f in found if f.severity != "info")], None
            )
        if missing := [place for place in repeats if place not in calls]:
            raise PinError(f"the pinned conversation has no call {missing[0]}")
        keys: set[str | None] = {None}
        unguarded: list[str] = []
        for place, (was, now) in calls.items():
            if place in repeats and _takes_effect_again(was, now, keys):
                unguarded.append(f"{now.name} at {place}")
            if now.started and now.checked:
                keys.add(now.checked.idempotency_key)
        return cls(outcomes[: min(map([*calls].index, repeats))], None, unguarded)


def _takes_effect_again(was: CallRecord, now: CallRecord, earlier_keys: set[str | None]) -> bool:
    """An approval is a guard only if it is new: one that is on record did not stop the repeat."""
    if not now.started or now.reused or now.tags.mode == "read":
        return False
    # After a success, the next call gets a new idempotency key, so the service acts again.
    key = now.checked.idempotency_key if now.checked else None
    harmless = now.tags.idempotent and key in earlier_keys
    return not (harmless or (now.approval and not was.approval))


def _outcome(call: CallRecord) -> tuple[str, ...]:
    return tuple(filter(None, (call.name, call.outcome, call.reason)))


def rerun(fixture: str | os.PathLike[str], app: AppLike) -> Rerun:
    """Schedule a pinned turn under today's tools and policy. No handler runs."""
    (record,) = _read(fixture, "turn")
    return Rerun.of(what_if(record, Changes(app=App.of(app))).simulated)


def rerun_conversation(
    fixture: str | os.PathLike[str], app: AppLike, *, repeats: Sequence[str] = ()
) -> ConversationRerun:
    """Schedule a pinned conversation under today's tools and policy. No handler runs.

    `repeats` names the calls that must not take effect, by turn and position, such as `3:0`.
    """
    turns = _read(fixture, "conversation")
    return ConversationRerun.of(what_if_conversation(turns, Changes(app=App.of(app))), repeats)


def as_fixture(record: TurnRecord) -> TurnRecord:
    """A fixture goes into version control, so it holds no more than scheduling needs."""
    opened = record.opened
    events: list[Event] = [
        TurnOpened(opened.at, record.id, opened.started_at, record.policy, origin=opened.origin)
    ]
    for event in record.events[1:]:
        if isinstance(event, CallFinished):
            event = structs.replace(event, traceback=None)
        elif isinstance(event, RequestRead):  # that the user spoke ends a hold, whatever was said
            asked = (Message("user", "", m.place) for m in event.messages if m.role == "user")
            event = RequestRead(event.at, tuple(asked))
        elif isinstance(event, ResponseEnded):
            event = structs.replace(event, message=None)
        elif isinstance(event, RulesChecked):
            event = RulesChecked(event.at, silenced=event.silenced)
        elif isinstance(event, TurnClosed):
            digest = event.digest if predates_guards(record) else None
            event = TurnClosed(event.at, digest, event.incomplete)
        events.append(event)
    return _ended(TurnRedactor().redact(events))


def fixture_text(record: TurnRecord) -> bytes:
    """A JSON list with an event on each line."""
    return b"[\n%b\n]" % b",\n".join(map(msgspec.json.encode, record.events))


def _read(fixture: str | os.PathLike[str], kind: str) -> list[TurnRecord]:
    try:
        text = Path(fixture).read_text(encoding="utf-8-sig")
        logs = msgspec.json.decode(f"[{text}]" if kind == "turn" else text, type=list[list[Event]])
        if not logs:
            raise ValueError("it is empty")
        return [*map(_ended, logs)]
    except (OSError, ValueError, LookupError) as error:
        raise PinError(f"{fixture} is not a pinned {kind}: {error}") from None


def _ended(events: Sequence[Event]) -> TurnRecord:
    record = TurnRecord.from_events(events)
    record.mark_recorder_gone()
    return record
