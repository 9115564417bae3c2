"""Rules about how the calls of one turn got in each other's way."""

from collections.abc import Iterator
from typing import Final

from ..text import format_duration
from ..turn import TurnRecord
from ..wording import Names, listing, shorten
from .definition import Case, rule
from .overlap import Interval, intervals_of

_SECOND: Final = 1_000_000


@rule(
    "warning", fix="Give the tools a shared touches key and make them writes, or use separate keys."
)
def context_conflict(turn: TurnRecord) -> Iterator[Case]:
    """Calls that ran at the same time changed the same context key."""
    changes = {c.position: c.finish.change for c in turn.calls if c.finish and c.finish.change}
    if len(changes) < 2:
        return
    names, intervals = Names(turn), intervals_of(turn)
    changed_by: dict[str, Interval] = {}
    for winner in (at for at in turn.emitted if at in changes and at in intervals):
        lost: dict[int, list[str]] = {}
        for key in dict.fromkeys([*changes[winner].set, *changes[winner].delete]):
            if (earlier := changed_by.get(key)) and earlier.overlaps(intervals[winner]):
                lost.setdefault(earlier.call.position, []).append(shorten(key, 40))
            changed_by[key] = intervals[winner]
        for loser, keys in lost.items():
            both = f"{names[loser]} and {names[winner]} both changed {listing(keys)} in the context"
            yield Case((winner, loser), f"{both}, and {names[winner]} won by ending later")


@rule("warning", fix="If the other calls do not depend on it, take aborts_siblings off the tool.")
def sibling_abort(turn: TurnRecord) -> Iterator[Case]:
    """One call's failure stopped other calls."""
    if stops := [c.stopped_by for c in turn.calls if c.stopped_by and c.reason == "sibling_failed"]:
        names = Names(turn)
        stopped = names.of(stop.position for stop in stops)
        message = f"The failure of {names.of(stops[0].blockers) or 'a sibling'} stopped {stopped}"
        yield from (Case((stop.position, *stop.blockers), message) for stop in stops)


@rule("info", fix="Mark tools that only read as reads, or raise the concurrency cap.")
def slow_queue(turn: TurnRecord) -> Iterator[Case]:
    """A call waited behind others for over a second, and for longer than it ran."""
    waits: list[tuple[int, int]] = []
    for call in turn.calls:
        started = call.started_at or 0
        if started > _SECOND and turn.policy and call.duration is not None:
            # Time spent waiting for the response to end is no fault of the other calls.
            response_end = (turn.ended and turn.ended.at) or 0
            ready = max(call.arrival.at or 0, response_end if response_end <= started else 0)
            if started - ready > max(_SECOND, call.duration):
                waits.append((started - ready, call.position))
    names = Names(turn)
    for waited, at in sorted(waits, reverse=True):
        wait, ran = format_duration(waited), format_duration(turn.calls[at].duration)
        yield Case((at,), f"{names[at]} waited {wait} behind other calls to run for {ran}")
