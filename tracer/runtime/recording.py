"""Keeps the journal up with a live turn, without holding up the event loop for long."""

import threading
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from time import perf_counter
from typing import TYPE_CHECKING, Final

from ...model import CallFinished, Event, LateOutcome, TurnClosed, TurnRecord
from ...redaction import OutOfTimeError
from ...storage import TurnLog
from ..core.results import results_digest
from ..tools.context import secrets_in
from ..tools.tool import AnyTool
from ..tools.toolbox import Prepared
from ..tracing import UnstoredLog
from .background import in_background

if TYPE_CHECKING:
    from ..spans.emitter import SpanEmitter

_SECONDS_IN_LINE: Final = 0.004
"""Redaction that takes longer than this moves to a thread."""


class _Clock(threading.local):
    seconds = 0.0


time_spent: Final = _Clock()
"""How long this thread has spent on recording, which no tool's timeout should pay for."""


class Recording:
    __slots__ = (
        "_altered",
        "_digest",
        "_is_done",
        "_later",
        "_log",
        "_record",
        "_spans",
        "_stored",
        "_was_large",
        "_written",
        "is_behind",
        "is_large",
        "observer",
        "on_caught_up",
    )

    def __init__(
        self, record: TurnRecord, log: TurnLog | UnstoredLog, spans: "SpanEmitter | None" = None
    ) -> None:
        self._record = record
        self._log = log
        self._spans = spans
        self._stored: list[Event] = []
        self._written = 0
        self._altered = self._was_large = self._is_done = False
        self._digest: str | None = None
        self._later: list[Callable[[], None]] = []
        """What is to be done once the thread has ended."""
        self.is_behind = False
        """Whether a thread is writing. Later events then wait for a later `flush`."""
        self.is_large = False
        """Set it if the next events are too large even to encode on the event loop."""
        self.observer: Callable[[Sequence[Event]], None] | None = None
        """It is given the events as they are stored."""
        self.on_caught_up: Callable[[], None] | None = None
        """Called from that thread when `flush` can go on. Without it, `flush` uses no thread."""

    def protect_call(self, call: Prepared, tools: Iterable[AnyTool] = ()) -> None:
        """Tell the redactor what only the tool knows. An unknown name may mean any of `tools`."""
        for tool in (call.tool,) if call.tool else tools:
            if tool.secret_keys:
                self._tell(partial(self._log.hide_keys, tool.secret_keys))
            if not tool.record_content:
                self._tell(partial(self._log.withhold, call.arrival.position))

    def protect_values(self, values: Mapping[str, object]) -> None:
        """A `SecretStr` in the context is masked there, but a handler may quote it elsewhere."""
        for secret in secrets_in(dict(values)):
            self._tell(partial(self._log.hide, secret))

    def flush(self) -> None:
        if self.is_behind and not self._caught_up():
            return
        if not (events := self._record.events[self._written :]):
            return
        self._written += len(events)
        start = perf_counter()
        if not self.on_caught_up:
            self._note(events, self._log.write(events))
        elif self.is_large:
            self._write_in_background(events)
        else:
            try:
                self._note(events, self._log.write(events, start + _SECONDS_IN_LINE))
            except OutOfTimeError:
                self._write_in_background(events)
        time_spent.seconds += perf_counter() - start

    def may_close(self) -> bool:
        """False while the journal is behind. From then on, no event is left to a thread."""
        self.flush()
        if self._was_large and self.on_caught_up and len(self._stored) == self._written:
            self._was_large = False
            self._in_background(self._work_out_digest)
        if not self.is_behind:
            self.on_caught_up = None
        return not self.is_behind

    def closing_event(self, at: int) -> TurnClosed:
        """Replay sees only the stored events, so the digest is of the results that those give."""
        self.flush()
        if len(self._stored) != self._written:
            return TurnClosed(at, None, incomplete=True)
        span_ids = self._spans.span_ids() if self._spans else ()
        return TurnClosed(at, self._digest or self._work_out_digest(), self._log.failed, span_ids)

    def write_late(self, finish: CallFinished) -> None:
        """Called from a stray write's thread, perhaps long after the turn closed."""
        self._log.write([LateOutcome(finish.at, finish)])

    def _work_out_digest(self) -> str:
        stored = TurnRecord.from_events(self._stored) if self._altered else self._record
        self._digest = results_digest(stored)
        return self._digest

    def _note(self, events: Sequence[Event], stored: Sequence[Event]) -> None:
        self._stored += stored
        self._altered |= stored is not events
        if self._spans:
            self._spans.observe(stored)
        if self.observer:
            self.observer(stored)

    def _tell(self, instruction: Callable[[], None]) -> None:
        """The log is locked while a thread writes to it."""
        if self.is_behind:
            self._later.append(instruction)
        else:
            instruction()

    def _write_in_background(self, events: Sequence[Event]) -> None:
        def write() -> None:
            self._later.insert(0, partial(self._note, events, self._log.write(events)))

        self._was_large |= self.is_large
        self.is_large = False
        self._in_background(write)

    def _in_background(self, work: Callable[[], object]) -> None:
        def work_and_report() -> None:
            try:
                work()
            finally:
                self._is_done = True
                if report := self.on_caught_up:
                    report()

        self.is_behind, self._is_done = True, False
        in_background(work_and_report)

    def _caught_up(self) -> bool:
        self.is_behind = not self._is_done
        while self._later and not self.is_behind:
            self._later.pop(0)()
        return not self.is_behind
