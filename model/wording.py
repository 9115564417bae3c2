"""The small parts of sentences: names of calls, lists, counts and times."""

from collections import Counter
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime, timedelta
from functools import cached_property
from typing import Final

from .events import CallRef, StraysChanged
from .turn import CallRecord, TurnRecord

_LISTED: Final = 4


class Names:
    """A call goes by its tool's name, and also by its position if the tool is called twice."""

    def __init__(self, turn: TurnRecord) -> None:
        self._turn, self._calls = turn, turn.calls

    @cached_property
    def _uses(self) -> Counter[str]:
        return Counter(call.name for call in self._calls)

    def __getitem__(self, position: int) -> str:
        name = self._calls[position].name
        short = shorten(name, 64)
        return short if name and self._uses[name] == 1 else f"{short or 'call'} #{position}"

    def of(self, positions: Iterable[int], joint: str = "and") -> str:
        return listing([self[position] for position in positions], joint)

    @cached_property
    def strays(self) -> dict[str, CallRef]:
        """Where each stray write that the turn heard of was made, by its call ID."""
        changes = (event for event in self._turn.events if type(event) is StraysChanged)
        return {stray.call_id: stray.call for change in changes for stray in change.strays}

    def anywhere(self, call: CallRef) -> str:
        """A call of this turn or of another."""
        if call.turn_id == self._turn.id:
            return self[call.position]
        return f"call #{call.position} of turn {short_id(call.turn_id)}"


def listing(items: Sequence[str], joint: str = "and") -> str:
    """`a, b and c`; a long list is cut short and counted."""
    if len(items) > _LISTED + 1:
        items = [*items[:_LISTED], f"{len(items) - _LISTED:,} more"]
    return f"{', '.join(items[:-1])} {joint} {items[-1]}" if len(items) > 1 else "".join(items)


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def shorten(text: str, width: int) -> str:
    """The start of the text, on one line."""
    line = " ".join(text[: width * 4].split())
    return line if len(line) <= width and len(text) <= width * 4 else f"{line[: width - 1]}…"


def short_id(turn_id: str) -> str:
    """Enough of a turn's ID to give to any command."""
    return turn_id[:12]


def format_time(microseconds: int) -> str:
    """A wall-clock reading in UTC, which reads the same to everyone on an incident."""
    moment = datetime(1970, 1, 1, tzinfo=UTC) + timedelta(microseconds=microseconds)
    return f"{moment:%Y-%m-%d %H:%M:%S} UTC"


def failure_of(call: CallRecord) -> str:
    """How a failed call ended, as a verb."""
    if call.outcome == "timeout":
        return "timed out"
    if call.outcome == "cancelled":
        return "was cancelled"
    return "failed" if call.started else "was rejected"


def unknown_modes_note(calls: int) -> str:
    """Why a ledger of writes may not be whole, and how to complete it."""
    return (
        f"{count(calls, 'call')} of unknown mode may have written. "
        "Import with --mode TOOL=read or TOOL=write to say."
    )
