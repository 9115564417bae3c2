"""The recorder: it redacts a turn's events and appends them to this process's journal."""

import contextlib
import os
import sys
import threading
import time
import weakref
from collections import deque
from collections.abc import Hashable, Iterable, Sequence
from pathlib import Path
from typing import Final

from ..model import Event, TurnClosed
from ..redaction import OutOfTimeError, Redaction, TurnRedactor
from .background_fold import FOLD_SECONDS, BackgroundFold
from .journal.failures import FailureCounter
from .journal.once import LedgerFile
from .journal.segments import Segment, entry_line
from .layout import Layout
from .retention import Retention

SEGMENT_BYTES: Final = 32 * 2**20
_LONG_LINE_BYTES: Final = 2**20
_MAX_UNWRITTEN_MARKS: Final = 10_000


class Recorder:
    """Records turns into a store. No failure of the disk is ever raised to its caller."""

    def __init__(
        self,
        folder: Path,
        *,
        redaction: Redaction | None = None,
        retention: Retention | None = None,
    ) -> None:
        self._redaction = redaction or Redaction()
        layout = Layout(Path(folder))
        # Shared, so that a program which makes an executor for each request still has one file.
        self._journal = _journals.setdefault(
            (layout.folder, retention), _Journal(layout, retention)
        )
        self._journal.prepare()
        TurnRedactor(self._redaction)  # loads the rules now, not during the first turn

    @property
    def folder(self) -> Path:
        return self._journal.layout.folder

    @property
    def failures(self) -> int:
        """How many turns met a failed write."""
        return self._journal.failures.turns

    def open_turn(self, turn_id: str, conversation: Hashable = None) -> "TurnLog":
        """Turns with an equal `conversation` know each other's secrets."""
        redactor = TurnRedactor(self._redaction, self._journal.key, conversation)
        return TurnLog(self._journal, turn_id, redactor)

    def ledger(self, response: bytes) -> LedgerFile:
        """Where the writes of the response with this name are noted, so that each runs once."""
        return LedgerFile(self._journal.layout.once, self._journal.key, response)

    def close(self) -> None:
        """Fold the journal into the database. Later writes still land, in a new segment."""
        self._journal.close()

    def release(self) -> None:
        """`close`, unless this process released a recorder of the store within the last minute.

        A script finds its turns in the database straight away. A server that makes an executor for
        each request leaves them in the journal, which the background fold and the exit take in.
        """
        now = time.monotonic()
        for folder, released in [*_last_released.items()]:
            if now - released > FOLD_SECONDS:
                _last_released.pop(folder, None)
        is_frequent = self.folder in _last_released
        _last_released[self.folder] = now
        if not is_frequent:
            self.close()


class _Journal:
    """The segments that this process writes to one store, one after the other."""

    def __init__(self, layout: Layout, retention: Retention | None) -> None:
        self.layout = layout
        self.key: bytes | None = None
        self._retention = retention
        self.reset()

    def reset(self) -> None:
        self.failures = FailureCounter(self.layout)
        self._lock = threading.Lock()
        self._segment: Segment | None = None
        self.long_lines: list[bytes] = []
        """One for each long write under way. Any other write would have to wait for it."""
        self._folding = BackgroundFold(self.layout, self._retention, self.close)
        self._unwritten_marks = deque[bytes](maxlen=_MAX_UNWRITTEN_MARKS)

    def append(self, line: bytes, segment: Segment | None) -> Segment:
        """Write to the turn's own segment, or to the current one if it has none yet."""
        if segment is None or segment.inherited:
            segment = self._current_segment()
        if len(line) < _LONG_LINE_BYTES:
            segment.append(line)
        else:
            self.long_lines.append(line)
            try:
                segment.append(line)
            finally:
                self.long_lines.pop()
        self._folding.notice_write()
        if self._unwritten_marks:
            with contextlib.suppress(OSError, IndexError):
                while True:
                    segment.append(self._unwritten_marks.popleft())
        return segment

    def mark_incomplete(self, turn_id: str, count: int) -> None:
        """An entry beyond a turn's last written event marks it as incomplete."""
        line = entry_line(turn_id, count, b"[]")
        try:
            self.append(line, None)
        except OSError:
            self._unwritten_marks.append(line)

    def close(self) -> None:
        with self._lock:
            self._segment = None
        self._folding.finish()

    def prepare(self) -> None:
        # If this fails, so does the next write, which reports it.
        with contextlib.suppress(OSError):
            self.layout.create()
            self.key = self.layout.redaction_key()

    def _current_segment(self) -> Segment:
        with self._lock:
            segment = self._segment
            full = segment is not None and segment.size >= SEGMENT_BYTES
            if segment is None or full or segment.deleted:
                self.prepare()
                segment = self._segment = Segment(self.layout.journals)
                if full:
                    self._folding.hurry()
            return segment


class TurnLog:
    """Writes one turn's events to the journal. Any thread may use it."""

    __slots__ = ("_count", "_id", "_journal", "_lock", "_redactor", "_segment", "_unsent", "failed")

    def __init__(self, journal: _Journal, turn_id: str, redactor: TurnRedactor) -> None:
        self.failed = False
        """Whether a write failed. Each later write tries it again."""
        self._journal = journal
        self._id = turn_id
        self._redactor = redactor
        self._lock = threading.Lock()
        self._segment: Segment | None = None
        self._count = 0
        self._unsent: list[bytes] = []

    def write(self, events: Sequence[Event], deadline: float | None = None) -> Sequence[Event]:
        """Append the events, and return them as stored: `events` itself if nothing changed.

        If that cannot be done by the deadline, it raises `OutOfTimeError` and writes nothing.
        """
        if not events:
            return events
        if deadline and (self._lock.locked() or self._journal.long_lines):
            raise OutOfTimeError
        with self._lock:
            # What redaction could not handle must not be passed on either.
            stored: Sequence[Event] = ()
            try:
                stored, encoded = self._redactor.encode(events, deadline)
                self._unsent.append(entry_line(self._id, self._count, encoded))
                while self._unsent:
                    self._segment = self._journal.append(self._unsent[0], self._segment)
                    del self._unsent[0]
            except OutOfTimeError:
                raise
            except Exception as error:
                if not self.failed:
                    self.failed = True
                    self._journal.failures.count(error)
            self._count += len(events)
            if type(events[-1]) is TurnClosed:
                if self.failed:
                    self._journal.mark_incomplete(self._id, self._count)
                self._segment = None
                self._unsent.clear()
            return stored

    def hide(self, value: str) -> None:
        """Replace this secret wherever it appears in the turn from now on."""
        with self._lock:
            self._redactor.hide(value)

    def hide_keys(self, keys: Iterable[str]) -> None:
        """Treat the values of these keys as secrets in this turn."""
        with self._lock:
            self._redactor.hide_keys(keys)

    def withhold(self, position: int) -> None:
        """Record the call at this position with no content."""
        with self._lock:
            self._redactor.withhold(position)


_journals: Final = weakref.WeakValueDictionary[tuple[Path, Retention | None], _Journal]()
_last_released: Final[dict[Path, float]] = {}


def _restart_in_child() -> None:
    _last_released.clear()  # a child may end with `os._exit`, which runs no fold
    for journal in _journals.values():
        journal.reset()


if sys.platform != "win32":
    os.register_at_fork(after_in_child=_restart_in_child)
