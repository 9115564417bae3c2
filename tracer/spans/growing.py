"""Follows the redacted events of a running turn, to make each span as soon as it is settled."""

from collections.abc import Sequence

from ...model import CallRecord, Event, TurnOpened, TurnRecord
from .mapping import TurnSpans


class GrowingTurn:
    record: TurnRecord
    spans: TurnSpans

    def __init__(self, *, content: bool) -> None:
        self._content = content
        self._ended = 0

    def advance(self, events: Sequence[Event]) -> list[CallRecord]:
        """Take more events, and give the calls whose results they hand out."""
        for event in events:
            if isinstance(event, TurnOpened):
                self.record = TurnRecord(event)
                self.spans = TurnSpans(self.record, content=self._content)
            else:
                self.record.apply(event)
        emitted = self.record.emitted
        ended, self._ended = emitted[self._ended :], len(emitted)
        return [self.record.calls[position] for position in ended]
