"""Which calls ran at the same time."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from ..events import CallFinished, Decision
from ..turn import CallRecord, TurnRecord


class Interval(NamedTuple):
    """When a call ran, on a scale that is only good for comparing."""

    start: int
    end: int
    call: CallRecord

    def overlaps(self, other: "Interval") -> bool:
        return self.start < other.end and other.start < self.end


def writes_ran_alone(turn: TurnRecord) -> bool:
    """A quick way to clear most turns, without working out their intervals."""
    if len(turn.calls) < 2 or not any(call.tags.writes for call in turn.calls):
        return True
    running, writing = 0, False
    for event in turn.events:
        if type(event) is Decision:
            if event.action == "start":
                writing = writing or turn.calls[event.position].tags.mode != "read"
                if running and writing:
                    return False
                running += 1
        elif type(event) is CallFinished:
            running, writing = running - 1, False
    return turn.policy is not None


def intervals_of(turn: TurnRecord) -> dict[int, Interval]:
    """By position, in order of start. Calls whose times are not known are left out."""
    if turn.policy is None:
        timed = [
            Interval(call.started_at, call.ended_at, call)
            for call in turn.calls
            if call.started_at is not None and call.ended_at is not None
        ]
        return {ran.call.position: ran for ran in sorted(timed, key=lambda ran: ran.start)}
    # Two clock readings can be equal, so an executed turn is compared by the order of its events.
    starts: dict[int, int] = {}
    ends: dict[int, int] = {}
    for index, event in enumerate(turn.events):
        if type(event) is Decision:
            if event.action == "start":
                starts[event.position] = index
        elif type(event) is CallFinished:
            ends[event.position] = index
    last, calls = len(turn.events), turn.calls
    return {at: Interval(start, ends.get(at, last), calls[at]) for at, start in starts.items()}


def clashes(subjects: list[Interval], others: list[Interval]) -> list[tuple[int, int]]:
    """Pair each subject with one of the others that it overlapped and should not have.

    Two calls may overlap if both are declared safe and share no key. Both lists are in order of
    start. The work is linear, though the overlapping pairs may not be.
    """
    unsafe = [ran for ran in subjects if not ran.call.tags.safe]
    found = dict(_overlapping(unsafe, others))
    if len(unsafe) < len(subjects):
        safe = [ran for ran in subjects if ran.call.tags.safe]
        found.update(_overlapping(safe, [ran for ran in others if not ran.call.tags.safe]))
        holders = _by_key(others)
        for key, users in _by_key(safe).items():
            found.update(_overlapping(users, holders.get(key, [])))
    return sorted(found.items())


def _overlapping(subjects: list[Interval], others: list[Interval]) -> Iterator[tuple[int, int]]:
    """If a subject overlaps any call, it overlaps the next to start or the last to end so far."""
    longest: Interval | None = None
    ahead = 0
    for subject in subjects:
        while ahead < len(others) and others[ahead].start < subject.start:
            if longest is None or others[ahead].end > longest.end:
                longest = others[ahead]
            ahead += 1
        for other in (longest, *others[ahead : ahead + 2]):
            if other is not None and other is not subject and subject.overlaps(other):
                yield subject.call.position, other.call.position
                break


def _by_key(intervals: Iterable[Interval]) -> dict[str, list[Interval]]:
    users: dict[str, list[Interval]] = {}
    for ran in intervals:
        for key in set(ran.call.tags.touches):
            users.setdefault(key, []).append(ran)
    return users
