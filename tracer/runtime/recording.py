"""Keeps the journal up with a live turn."""

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING

from ...model import CallFinished, Event, LateOutcome, TurnClosed, TurnRecord
from ...storage import TurnLog
from ..core.results import results_digest
from ..tools.context import secrets_in
from ..tools.toolbox import Prepared
from ..tracing import UnstoredLog

if TYPE_CHECKING:
    from ..spans.emitter import SpanEmitter


class Recording:
    __slots__ = ("_altered", "_log", "_record", "_spans", "_stored", "_written", "observer")

    def __init__(
        self, record: TurnRecord, log: TurnLog | UnstoredLog, spans: "SpanEmitter | None" = None
    ) -> None:
        self._record = record
        self._log = log
        self._spans = spans
        self._stored: list[Event] = []
        self._written = 0
        self._altered = False
        self.observer: Callable[[Sequence[Event]], None] | None = None
        """It is given the events as they are stored."""

    def protect_call(self, call: Prepared) -> None:
        """Tell the redactor what only the call's tool knows."""
        if call.tool is None:
            return
        if keys := call.tool.secret_keys:
            self._log.hide_keys(keys)
        if not call.tool.record_content:
            self._log.withhold(call.arrival.position)

    def protect_values(self, values: Mapping[str, object]) -> None:
        """A `SecretStr` in the context is masked there, but a handler may quote it elsewhere."""
        for secret in secrets_in(dict(values)):
            self._log.hide(secret)

    def flush(self) -> None:
        if events := self._record.events[self._written :]:
            stored = self._log.write(events)
            self._written += len(events)
            self._stored += stored
            self._altered |= stored is not events
            if self._spans:
                self._spans.observe(stored)
            if self.observer:
                self.observer(stored)

    def closing_event(self, at: int) -> TurnClosed:
        """Replay sees only the stored events, so the digest is of the results that those give."""
        self.flush()
        if len(self._stored) != self._written:
            return TurnClosed(at, None, incomplete=True)
        stored = TurnRecord.from_events(self._stored) if self._altered else self._record
        span_ids = self._spans.span_ids() if self._spans else ()
        return TurnClosed(at, results_digest(stored), self._log.failed, span_ids)

    def write_late(self, finish: CallFinished) -> None:
        """Called from an abandoned thread, perhaps long after the turn closed."""
        self._log.write([LateOutcome(finish.at, finish)])
