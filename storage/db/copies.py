"""Which of two copies of a turn the store keeps."""

from collections.abc import Container, Iterator, Mapping
from typing import Final

import msgspec
from msgspec.structs import replace

from ...model import (
    CallArrived,
    CallFinished,
    CallRecord,
    Event,
    RequestRead,
    ResponseEnded,
    ResponseStarted,
    TurnRecord,
)
from ...model.events import RulesChecked

WITHHELD_TOOLS: Final = "withheld_tools"
MASKED_ARGUMENTS: Final = "masked_arguments"
SHIELDS: Final = (WITHHELD_TOOLS, MASKED_ARGUMENTS)
"""The attributes of an imported turn that list what was withheld, and must stay withheld."""
MASKED_PATTERNS: Final = "masked_patterns"
"""Lists digests of patterns, since a pattern may contain a secret."""
ALL_SHIELDS: Final = (*SHIELDS, MASKED_PATTERNS)
APP_TOOLS: Final = "app_tools"
"""Lists the tools whose results `--app` classified as successes or failures in this import."""


def improvement(old: TurnRecord, new: TurnRecord) -> TurnRecord | None:
    """What to store in place of `old`, if `new` adds to it and takes nothing away."""
    if old.events == new.events:
        return None
    # What `check --save` added is no part of the record, so it does not decide which copy wins.
    (old, had), (new, has) = _without_checks(old), _without_checks(new)
    better = _better_record(old, new)
    if better is None and len(has) <= len(had):
        return None
    checks = has if len(has) >= len(had) or hides_more(old, new) else had
    return TurnRecord.from_events([*(better or old).events, *checks]) if checks else better


def _without_checks(turn: TurnRecord) -> tuple[TurnRecord, list[Event]]:
    """Splits off the `RulesChecked` events that were appended after the turn had ended."""
    end = len(turn.events)
    while turn.closed and type(turn.events[end - 1]) is RulesChecked:
        end -= 1
    if end == len(turn.events):
        return turn, []
    return TurnRecord.from_events(turn.events[:end]), turn.events[end:]


def _better_record(old: TurnRecord, new: TurnRecord) -> TurnRecord | None:
    if (old.policy is None) != (new.policy is None):
        return new if new.policy else None  # a copy that can replay beats an observed one
    withheld = {tool for kind, tool in _shields(new) if kind == WITHHELD_TOOLS}
    had, has = _texts(old, withheld), _texts(new, withheld)
    if _steps(new) < _steps(old) or has < had or not _shields(new) >= _shields(old):
        gains_usage = old.policy is None and new.usage and not old.usage
        return TurnRecord.from_events(_completed(old, new)) if gains_usage else None
    if new.policy is None:
        anew = new.opened.attributes.get(APP_TOOLS, ()) if new.opened.origin == "imported" else ()
        pairs = zip(old.calls, new.calls, strict=False)
        same = {was.position: was for was, call in pairs if was.name == call.name}
        new = TurnRecord.from_events(_as_judged(e, same, anew) for e in _completed(new, old))
        new.mark_recorder_gone()
    fuller = len(new.events) > len(old.events) or has > had or _size(new) > _size(old)
    fuller |= not _is_answered(old) and len(new.request) > len(old.request)
    revised = new.policy is None and (_has_moved(old, new) or _judgements(new) != _judgements(old))
    joined = old.opened.conversation is None and new.opened.conversation is not None
    return new if fuller or revised or joined else None


def hides_more(old: TurnRecord, new: TurnRecord) -> bool:
    """Whether `new` keeps out content that `old` may hold."""
    return not _shields(new) <= _shields(old)


def _steps(turn: TurnRecord) -> int:
    """Its events but the request, as which turn holds a message depends on what else was read."""
    return sum(type(event) is not RequestRead for event in turn.events)


def _has_moved(old: TurnRecord, new: TurnRecord) -> bool:
    """Whether it has gained its caller or, with its trace's root, its session and labels."""
    was, now = old.opened, new.opened
    relabelled = (
        now.conversation != was.conversation or now.attributes.keys() > was.attributes.keys()
    )
    return now.parent not in (None, was.parent) or (now.trace is not None and relabelled)


def _completed(new: TurnRecord, old: TurnRecord) -> Iterator[Event]:
    """A saved response has the tokens and the ID, and the next request has the results."""
    # A trimmed history has less of the request. A turn that is not yet answered may gain more.
    has_request = any(message.text for message in old.request)
    keeps_request = has_request and _is_answered(old) and _shields(new) == _shields(old)
    for event in new.events:
        if keeps_request and isinstance(event, RequestRead):
            continue
        if isinstance(event, ResponseStarted):
            if keeps_request:
                yield RequestRead(None, old.request)
            event = replace(
                event,
                response_id=event.response_id or old.response_id,
                model=event.model or old.response.model,
            )
        elif isinstance(event, ResponseEnded) and (was := old.ended):
            kept = ("stop_reason", "usage", "latency")
            event = replace(
                event,
                **{field: getattr(was, field) for field in kept if getattr(event, field) is None},
            )
        yield event


def _is_answered(turn: TurnRecord) -> bool:
    return bool(turn.calls or (turn.ended and turn.ended.message))


def _shields(turn: TurnRecord) -> set[tuple[str, str]]:
    attributes = turn.opened.attributes if turn.opened.origin == "imported" else {}
    return {(kind, name) for kind in ALL_SHIELDS for name in attributes.get(kind, ())}


def _texts(turn: TurnRecord, withheld: set[str]) -> int:
    """How many of its calls' arguments and results it has."""
    return sum(
        (call.arguments is not None) + (call.output is not None or call.error is not None)
        for call in turn.calls
        if call.name not in withheld
    )


def _size(turn: TurnRecord) -> int:
    """The size of its content, which tells a whole copy from a truncated one."""
    calls = [(call.arguments, call.finish) for call in turn.calls]
    return len(msgspec.json.encode((turn.opened.context, turn.ended, turn.faults, calls)))


def _judgements(turn: TurnRecord) -> object:
    return _shields(turn), [(call.tags, call.outcome) for call in turn.calls]


def _as_judged(event: Event, old: Mapping[int, CallRecord], anew: Container[str]) -> Event:
    """Keep the modes that an earlier import was given and the failures that it detected."""
    if not (isinstance(event, CallArrived | CallFinished) and event.position in old):
        return event
    was = old[event.position]
    if isinstance(event, CallArrived):
        return replace(event, tags=was.tags) if event.tags.mode is None else event
    found_failed = (was.outcome, was.effect) == ("error", "none") and was.name not in anew
    if found_failed and event.outcome == "ok":
        return CallFinished(
            event.at,
            event.position,
            "error",
            effect="none",
            error=event.output,
            evidence="inferred",
        )
    return event
