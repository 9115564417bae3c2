"""Which calls ran at the same time."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from ..events import CallFinished, Decision
from ..turn import CallRecord, TurnRecord


class Span(NamedTuple):
    """When a call ran, on a scale that is only good for comparing."""

    start: int
    end: int
    call: CallRecord

    def overlaps(self, other: "Span") -> bool:
        return self.start < other.end and other.start < self.end


def writes_ran_alone(turn: TurnRecord) -> bool:
    """A quick way to clear most executed turns, without working out their spans."""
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


def spans_of(turn: TurnRecord) -> dict[int, Span]:
    """By position, in order of start. Calls whose times are not known are left out."""
    if turn.policy is None:
        timed = [
            Span(call.started_at, call.ended_at, call)
            for call in turn.calls
            if call.started_at is not None and call.ended_at is not None
        ]
        return {span.call.position: span for span in sorted(timed, key=lambda span: span.start)}
    # Clock readings can tie; places in the log cannot.
    starts: dict[int, int] = {}
    ends: dict[int, int] = {}
    for index, event in enumerate(turn.events):
        if type(event) is Decision:
            if event.action == "start":
                starts[event.position] = index
        elif type(event) is CallFinished:
            ends[event.position] = index
    last, calls = len(turn.events), turn.calls
    return {at: Span(start, ends.get(at, last), calls[at]) for at, start in starts.items()}


def clashes(subjects: list[Span], others: list[Span]) -> list[tuple[int, int]]:
    """Pair each subject with one of the others that it overlapped without leave to.

    Two calls have leave if both are declared safe and share no key. Both lists are in order of
    start. The work is linear, though the overlapping pairs may not be.
    """
    if not subjects or not others:
        return []
    unsafe = [span for span in subjects if not span.call.tags.safe]
    found = dict(_meetings(unsafe, others))
    if len(unsafe) < len(subjects):
        safe = [span for span in subjects if span.call.tags.safe]
        found.update(_meetings(safe, [span for span in others if not span.call.tags.safe]))
        holders = _by_key(others)
        for key, users in _by_key(safe).items():
            found.update(_meetings(users, holders.get(key, [])))
    return sorted(found.items())


def _meetings(subjects: list[Span], others: list[Span]) -> Iterator[tuple[int, int]]:
    """A subject overlaps the longest-lived of those before it, the next to start, or none."""
    longest: Span | None = None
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


def _by_key(spans: Iterable[Span]) -> dict[str, list[Span]]:
    users: dict[str, list[Span]] = {}
    for span in spans:
        for key in set(span.call.tags.touches):
            users.setdefault(key, []).append(span)
    return users
