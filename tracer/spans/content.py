"""What counts as content: the part of an event that leaves the machine only on opt-in."""

from collections.abc import Callable
from typing import Final

from msgspec.structs import replace

from ...model import (
    CallArrived,
    CallFinished,
    Event,
    HistoryFault,
    LateOutcome,
    ResponseEnded,
    StraysChanged,
    Tags,
    TurnClosed,
    TurnOpened,
)

WITHHELD: Final = "(not exported)"
"""Stands for a text whose presence alone changes what the scheduler does."""


def without_content(event: Event, alias: Callable[[str], str]) -> Event:
    """All that the scheduler needs of the event. `alias` gives a stand-in for a `touches` key."""
    match event:
        case CallArrived():
            tags = _rekeyed(event.tags, alias)
            return replace(event, arguments=None, error=None, echo=None, tags=tags)
        case CallFinished():
            return _bare_finish(event)
        case LateOutcome():
            return replace(event, finish=_bare_finish(event.finish))
        case TurnOpened():
            return replace(event, context={})
        case ResponseEnded():
            return replace(event, assistant=None, error=None if event.error is None else WITHHELD)
        case TurnClosed():
            # A digest of short results gives them away to anyone who can guess.
            return replace(event, digest=None)
        case HistoryFault():
            return replace(event, detail=WITHHELD)
        case _:
            return with_keys(event, alias)


def with_keys(event: Event, rename: Callable[[str], str]) -> Event:
    if isinstance(event, StraysChanged):
        strays = (replace(stray, tags=_rekeyed(stray.tags, rename)) for stray in event.strays)
        return replace(event, strays=tuple(strays))
    if isinstance(event, CallArrived):
        return replace(event, tags=_rekeyed(event.tags, rename))
    return event


def _rekeyed(tags: Tags, rename: Callable[[str], str]) -> Tags:
    return replace(tags, touches=tuple(map(rename, tags.touches))) if tags.touches else tags


def _bare_finish(event: CallFinished) -> CallFinished:
    return CallFinished(
        event.at, event.position, event.outcome, None, event.output_type, event.effect
    )
