"""A count of the turns that a recorder could not write, kept where `status` finds it.

The count is in the name of an empty file, because a full disk usually still has room for a name.
"""

import contextlib
import errno
import logging
import os
import time
from datetime import UTC, datetime
from pathlib import Path
from typing import Final

from msgspec import Struct

from ..layout import Layout

logger: Final = logging.getLogger("turnscope")
_SECONDS_BETWEEN_LOGS: Final = 60


class RecorderFailure(Struct, frozen=True):
    pid: int
    cause: str
    turns: int
    last_at: datetime


class FailureCounter:
    def __init__(self, layout: Layout) -> None:
        self.turns = 0
        self._layout = layout
        self._name = f"{os.getpid()}.{os.urandom(4).hex()}"
        self._marker: Path | None = None
        self._next_log = 0.0

    def count(self, error: Exception) -> None:
        self.turns += 1
        if time.monotonic() >= self._next_log:
            self._next_log = time.monotonic() + _SECONDS_BETWEEN_LOGS
            logger.error(
                "cannot record into %s: %s (%d turns so far)",
                self._layout.folder,
                error,
                self.turns,
            )
        code = error.errno if isinstance(error, OSError) else None
        cause = errno.errorcode.get(code or 0, type(error).__name__)
        marker = self._layout.failures / f"{self._name}.{cause}.{self.turns}"
        with contextlib.suppress(OSError):
            marker.touch(0o600)
            previous, self._marker = self._marker, marker
            if previous:
                previous.unlink()


def read_failures(layout: Layout) -> list[RecorderFailure]:
    failures: list[RecorderFailure] = []
    for marker in layout.failures.glob("*.*.*.*"):
        with contextlib.suppress(OSError, ValueError):
            pid, _, cause, turns = marker.name.split(".")
            cause = os.strerror(getattr(errno, cause)) if hasattr(errno, cause) else cause
            last_at = datetime.fromtimestamp(marker.stat().st_mtime, UTC)
            failures.append(RecorderFailure(int(pid), cause, int(turns), last_at))
    return sorted(failures, key=lambda failure: failure.last_at)
