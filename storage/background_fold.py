"""When a recorder's journal is folded: now and then in the background, and at the end."""

import atexit
import signal
import sys
import threading
from collections.abc import Callable
from pathlib import Path
from subprocess import DEVNULL, PIPE
from typing import Final

from . import helper_process
from .errors import StoreBusyError
from .journal.failures import logger
from .layout import Layout
from .retention import Retention

FOLD_SECONDS: Final = 60.0


class BackgroundFold:
    """Folds a while after a write. An idle recorder has no thread and does no work."""

    def __init__(
        self, layout: Layout, retention: Retention | None, at_exit: Callable[[], None]
    ) -> None:
        self._layout = layout
        self._at_exit = at_exit
        self._retention = retention
        self._lock = threading.Lock()
        self._folding = threading.Lock()
        self._due: threading.Event | None = None
        self._unfinished = False

    def notice_write(self) -> None:
        if self._due is None:
            self._schedule()

    def hurry(self) -> None:
        self._schedule().set()

    def finish(self) -> None:
        """Fold now, in this thread, if anything was written since the last call."""
        with self._lock:
            due, self._due = self._due, None
            unfinished, self._unfinished = self._unfinished, False
            atexit.unregister(self._at_exit)
        if due:
            due.set()
        with self._folding:
            if unfinished:
                maintain(self._layout, self._retention)

    def _schedule(self) -> threading.Event:
        with self._lock:
            if not self._unfinished:
                self._unfinished = True
                atexit.register(self._at_exit)
            if self._due is None:
                self._due = threading.Event()
                thread = threading.Thread(
                    target=self._fold_when, args=[self._due], name="turnscope-fold", daemon=True
                )
                try:
                    thread.start()
                except RuntimeError as error:
                    logger.debug("no background fold: %s", error)  # the interpreter is exiting
            return self._due

    def _fold_when(self, due: threading.Event) -> None:
        due.wait(FOLD_SECONDS)
        with self._folding:
            with self._lock:
                if self._due is not due:
                    return
                self._due = None
            if helper_process.can_start():
                self._maintain_in_child()
            else:
                maintain(self._layout, self._retention)

    def _maintain_in_child(self) -> None:
        """A `fork` of the recording process cannot harm a fold that runs in another."""
        limits = self._retention or Retention()
        arguments = [self._layout.folder, limits.max_seconds, limits.max_bytes]
        try:
            with helper_process.start(
                main, *arguments, stdin=DEVNULL, stdout=DEVNULL, stderr=PIPE
            ) as helper:
                errors = helper.communicate()[1].decode(errors="replace")
        except OSError as error:
            errors = f"cannot start a fold: {error}"
        if errors:
            logger.warning("%s", errors.strip())


def maintain(layout: Layout, retention: Retention | None) -> None:
    """Fold, then apply the retention. A failure loses nothing, so it is only logged."""
    try:
        from .store import Store  # here, so that a recording process loads DuckDB only to fold

        if layout.exists():
            store = Store(layout.folder)
            store.fold()
            if retention:
                store.prune(retention, lazily=True)
    except StoreBusyError as error:
        logger.info("turns stay in the journal for now: %s", error)
    except Exception as error:
        logger.warning("cannot fold the journal in %s: %s", layout.folder, error)


def main() -> None:
    """The helper process. Ctrl-C ends it quietly, as a fold may stop at any moment."""
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    folder, seconds, size = sys.argv[1:]
    maintain(
        Layout(Path(folder)),
        Retention(
            max_age=None if seconds == "None" else float(seconds),
            max_bytes=None if size == "None" else int(float(size)),
        ),
    )
