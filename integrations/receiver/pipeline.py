"""Takes accepted spans to the inbox at once, and through the importer into the store soon after."""

import logging
import threading
from collections.abc import Callable, Iterable
from typing import Final

from ...replay import App
from ...storage import Store, StoreError
from ...storage.layout import Layout
from ...tracer.spans import Span
from ..importers import Importer
from .inbox import Inbox
from .privacy import InboxRedactor

MAX_WAITING_SPANS: Final = 10_000
MAX_WAITING_BYTES: Final = 16 * 2**20
SECONDS_FOR_ROOM: Final = 2.0
LINGER_SECONDS: Final = 0.2
"""Between two writes. It gathers small requests, and leaves the database to its readers."""
RETRY_SECONDS: Final = 1.0

_IDLE_SECONDS: Final = 30

logger: Final = logging.getLogger("turnscope")


class OverloadedError(Exception):
    """The spans were not accepted, and their sender should try again later."""


class Pipeline:
    def __init__(self, store: Store, app: App | None, new_importer: Callable[[], Importer]) -> None:
        self.received = 0
        self.problem: str | None = None
        """Why spans are not reaching the store now."""
        self._redactor = InboxRedactor(Layout(store.folder).redaction_key(), app)
        self._new_importer = new_importer
        self._importer, self._problems_logged = new_importer(), 0
        self._inbox = Inbox(store.folder)
        self._left_over = self._inbox.full_files()
        self._changed = threading.Condition()
        """Guards the inbox and the fields below."""
        self._waiting: list[list[Span]] = []
        self._waiting_spans = self._waiting_bytes = 0
        self._closing = False
        self._thread = threading.Thread(target=self._run, name="turnscope-store", daemon=True)
        self._thread.start()

    def accept(self, spans: list[Span]) -> None:
        """Once this returns, the spans survive the process."""
        encoded = self._redactor.encode(spans)
        with self._changed:
            if not self._changed.wait_for(self._has_room, SECONDS_FOR_ROOM) or self._closing:
                raise OverloadedError(self.problem or "spans come faster than they can be stored")
            try:
                self._inbox.append(encoded)
            except OSError as error:
                self._report(problem := f"cannot write to the store: {error.strerror}")
                raise OverloadedError(problem) from None
            # The importer redacts too, and can find the copies of a secret only if it sees it.
            self._waiting.append(spans)
            self._waiting_spans += len(spans)
            self._waiting_bytes += len(encoded)
            self.received += len(spans)
            self._changed.notify_all()

    def close(self) -> None:
        """Store what waits. If the store cannot be written, it stays for the next start."""
        with self._changed:
            self._closing = True
            self._changed.notify_all()
        self._thread.join()
        self._inbox.close()

    def _has_room(self) -> bool:
        return self._waiting_spans < MAX_WAITING_SPANS and self._waiting_bytes < MAX_WAITING_BYTES

    def _run(self) -> None:
        while True:
            try:
                self._store_until_closed()
                return
            except (StoreError, OSError) as error:
                self._report(f"received spans wait in the inbox: {error}")
            with self._changed:
                if self._changed.wait_for(lambda: self._closing, RETRY_SECONDS):
                    return

    def _store_until_closed(self) -> None:
        """After an error, a new call starts with the requests that the failed one had."""
        self._store(lambda: self._inbox.read(self._left_over))
        self._left_over = []
        while True:
            with self._changed:
                if not self._waiting_spans:
                    self._changed.wait_for(lambda: self._waiting or self._closing, _IDLE_SECONDS)
                self._changed.wait_for(
                    lambda: self._closing or not self._has_room(), LINGER_SECONDS
                )
                closing, files = self._closing, self._inbox.full_files()
                requests, self._waiting = self._waiting, []
                spans, size = self._waiting_spans, self._waiting_bytes
                self._waiting_spans = self._waiting_bytes = 0
                self._changed.notify_all()
            try:
                self._store(requests.copy)
            except BaseException:
                with self._changed:
                    self._waiting[:0] = requests
                    self._waiting_spans += spans
                    self._waiting_bytes += size
                raise
            self.problem = None
            with self._changed:
                self._inbox.trim(files)
            if closing:
                self._importer.finish()
                self._inbox.keep_unfinished_traces()
                return

    def _store(self, requests: Callable[[], Iterable[list[Span]]]) -> None:
        """A request that breaks the importer must not hold up the others."""
        if self._import(requests()):
            for spans in requests():
                if error := self._import([spans]):
                    logger.warning("%d spans could not be read (%s)", len(spans), error)

    def _import(self, requests: Iterable[list[Span]]) -> str | None:
        """Returns the name of an unexpected error. Its text might quote a secret."""
        try:
            for spans in requests:
                self._importer.add_spans(spans)
            problems = self._importer.flush().problems
        except (StoreError, OSError):
            raise
        except Exception as error:
            self._importer, self._problems_logged = self._new_importer(), 0
            return type(error).__name__
        for problem in problems[self._problems_logged :]:
            logger.warning("%s", problem.message)
        self._problems_logged = len(problems)
        return None

    def _report(self, problem: str) -> None:
        if problem != self.problem:
            self.problem = problem
            logger.warning("%s", problem)
