"""The chain of calls that set a turn's length: speeding up any other call gains nothing."""

from bisect import bisect_right

from msgspec import Struct

from ..events import CallChecked, CallFinished, Decision
from ..text import format_duration
from ..turn import TurnRecord
from ..wording import Names, count


class Leg(Struct, frozen=True):
    position: int | None
    """`None` for the time before the path's first call, which is the response's."""
    duration: int


def critical_path(turn: TurnRecord) -> list[Leg]:
    """Empty where no call's times are known. For an observed turn it is inferred from times."""
    timed = {
        call.position: (call.started_at, call.ended_at)
        for call in turn.calls
        if call.started_at is not None and call.ended_at is not None
    }
    if not timed:
        return []
    position: int | None = max(timed, key=lambda at: (timed[at][1], at))
    response_end = (turn.ended.at or 0) if turn.ended and turn.policy else 0
    if response_end > timed[position][1]:
        return [Leg(None, response_end)]
    releasers = _releasers(turn) if turn.policy else _predecessors(timed)
    legs: list[Leg] = []
    start = 0
    while position in timed:
        start, end = timed[position]
        legs.append(Leg(position, end - start))
        position = releasers.get(position)
    if start and turn.response.streamed:
        legs.append(Leg(None, start))
    return legs[::-1]


def describe_path(path: list[Leg], names: Names) -> str:
    legs = [
        f"{'the response' if leg.position is None else names[leg.position]} "
        f"({format_duration(leg.duration)})"
        for leg in path
    ]
    if len(legs) > 8:
        legs[4:-3] = [count(len(legs) - 7, "more call")]
    return " → ".join(legs)


def _releasers(turn: TurnRecord) -> dict[int, int]:
    """For each call, the call whose end let it start: decisions follow the input behind them."""
    releasers: dict[int, int] = {}
    finished: int | None = None
    for event in turn.events:
        if not isinstance(event, Decision | CallChecked):
            finished = event.position if isinstance(event, CallFinished) else None
        elif type(event) is Decision and event.action == "start" and finished is not None:
            releasers[event.position] = finished
    return releasers


def _predecessors(timed: dict[int, tuple[int, int]]) -> dict[int, int]:
    """For each call, the last to end before it started."""
    order = sorted(timed, key=lambda at: timed[at][::-1])
    ends = [timed[at][1] for at in order]
    return {
        at: order[before - 1]
        for rank, at in enumerate(order)
        if (before := bisect_right(ends, timed[at][0], hi=rank))
    }
