"""Which of two copies of a turn the store keeps."""

from collections.abc import Container, Mapping
from typing import Final

import msgspec
from msgspec.structs import replace

from ...model import CallArrived, CallFinished, CallRecord, Event, TurnRecord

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
    if (old.policy is None) != (new.policy is None):
        return new if new.policy else None  # a copy that can replay beats an observed one
    withheld = {tool for kind, tool in _shields(new) if kind == WITHHELD_TOOLS}
    had, has = _texts(old, withheld), _texts(new, withheld)
    if len(new.events) < len(old.events) or has < had or not _shields(new) >= _shields(old):
        return None
    if new.policy is None:
        anew = new.opened.attributes.get(APP_TOOLS, ()) if new.opened.origin == "imported" else ()
        pairs = zip(old.calls, new.calls, strict=False)
        same = {was.position: was for was, call in pairs if was.name == call.name}
        new = TurnRecord.from_events(_as_judged(event, same, anew) for event in new.events)
        new.mark_recorder_gone()
    fuller = len(new.events) > len(old.events) or has > had or _size(new) > _size(old)
    relinked = new.opened.parent not in (None, old.opened.parent)
    revised = new.policy is None and (relinked or _judgements(new) != _judgements(old))
    return new if fuller or revised else None


def hides_more(old: TurnRecord, new: TurnRecord) -> bool:
    """Whether `new` keeps out content that `old` may hold."""
    return not _shields(new) <= _shields(old)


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
    return _shields(turn), [(call.tags, call.failed) for call in turn.calls]


def _as_judged(event: Event, old: Mapping[int, CallRecord], anew: Container[str]) -> Event:
    """Keep the modes that an earlier import was given and the failures that it detected."""
    if not (isinstance(event, CallArrived | CallFinished) and event.position in old):
        return event
    was = old[event.position]
    if isinstance(event, CallArrived):
        return replace(event, tags=was.tags) if event.tags.mode is None else event
    found_failed = (was.outcome, was.effect) == ("error", "none") and was.name not in anew
    if found_failed and event.outcome == "ok":
        return CallFinished(event.at, event.position, "error", effect="none", error=event.output)
    return event
