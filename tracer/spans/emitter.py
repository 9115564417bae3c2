"""Follows the redacted events of a running turn, to make each span as soon as it is final."""

from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Sequence
from contextlib import AbstractContextManager, nullcontext

from ...model import CallRecord, Event, TraceRef, TurnOpened, TurnRecord
from .mapping import TurnSpans


class SpanEmitter(ABC):
    _turn: TurnRecord
    _spans: TurnSpans

    def __init__(self, place: TraceRef, *, content: bool) -> None:
        self.place = place
        self._content = content

    @abstractmethod
    def observe(self, events: Sequence[Event]) -> None:
        """Take the turn's next events, in their redacted form."""

    def under_call(self, position: int) -> AbstractContextManager[object]:
        """Inside it, the program's own spans nest under this call's."""
        return nullcontext()

    async def run_call(self, position: int, run: Callable[[], Awaitable[None]]) -> None:
        with self.under_call(position):
            await run()

    def span_ids(self) -> tuple[str, ...]:
        """The IDs of the calls' spans, if the program's tracer chose them."""
        return ()

    def _apply(self, events: Sequence[Event]) -> list[CallRecord]:
        """Returns the calls whose results these events emit."""
        if events and isinstance(events[0], TurnOpened):
            self._turn, events = TurnRecord(events[0]), events[1:]
            self._spans = TurnSpans(self._turn, content=self._content)
        before = len(self._turn.emitted)
        for event in events:
            self._turn.apply(event)
        return [self._turn.calls[position] for position in self._turn.emitted[before:]]
