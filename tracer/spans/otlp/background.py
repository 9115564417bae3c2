"""Live export with no tracer provider: one thread makes the spans, and another sends them.

A turn only puts its events in a queue, so no collector can hold it up.
"""

import atexit
import logging
import math
import os
import sys
import threading
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from queue import SimpleQueue
from typing import Final

from .. import names
from ..span import Span
from .delivery import deliver, transport_for
from .destination import Destination
from .encoding import Batch, Batcher, configured_resource
from .ledger import Ledger, Marks
from .reply import Reply

LINGER_SECONDS: Final = 1.0
MAX_WAITING_BYTES: Final = 128 * 2**20
MAX_WAITING_JOBS: Final = 500_000
SECONDS_TO_CLOSE: Final = 2.0
SECONDS_TO_EXIT: Final = 10.0

Job = Callable[[], Iterable[Span]]

logger: Final = logging.getLogger("turnscope")


class BackgroundExport:
    """Retries while the process lives. Spans that it has to drop stay unsent in the ledger."""

    def __init__(self, destination: Destination, ledger: Ledger | None) -> None:
        self._destination = destination
        self._ledger = ledger
        self._resource = configured_resource()
        self.service = str(self._resource[names.SERVICE])
        self._reset()
        atexit.register(self._finish)
        if sys.platform != "win32":
            os.register_at_fork(after_in_child=self._reset)

    def submit(self, job: Job) -> bool:
        """Queue a function that makes spans. Returns false if the queue is full."""
        if self._jobs.qsize() >= MAX_WAITING_JOBS:
            self._warn("turns come faster than their spans can be made, so some are dropped")
            return False
        self._jobs.put(job)
        if not self._started and self._starting.acquire(blocking=False):
            self._started = True
            for work in (self._encode_forever, self._send_forever):
                threading.Thread(target=work, name="turnscope-export", daemon=True).start()
        return True

    def flush(self) -> None:
        """Wait for what was submitted to be sent, unless the collector is failing."""
        self._wait_for_all(lambda: self._failure is not None or self._stalled(SECONDS_TO_CLOSE))

    def _reset(self) -> None:
        self._transport = transport_for(self._destination)
        self._jobs = SimpleQueue[Job | threading.Event]()
        self._batches = SimpleQueue[Batch | threading.Event]()
        self._starting = threading.Lock()
        self._started = False
        self._hurry = threading.Event()
        self._retry_now = threading.Event()
        self._sending_since = math.inf
        self._failure: Reply | None = None
        self._warned: set[str] = set()
        # Only one thread writes to each of these counters, so they need no lock.
        self._bytes_in = self._bytes_out = self._spans_in = self._spans_out = 0

    def _finish(self) -> None:
        """At exit, give a collector that was down one more try, and a busy one its time."""
        self._sending_since = max(self._sending_since, time.monotonic())
        if self._unreachable():
            self._failure = None
            self._retry_now.set()
        patience = min(self._destination.timeout, SECONDS_TO_EXIT)
        self._wait_for_all(lambda: self._unreachable() or self._stalled(patience))
        if unsent := self._spans_in - self._spans_out:
            self._warn(f"{unsent:,} spans were still unsent at exit")

    def _unreachable(self) -> bool:
        failure = self._failure
        return failure is not None and failure.status == "unreachable"

    def _stalled(self, seconds: float) -> bool:
        return time.monotonic() - self._sending_since > seconds

    def _wait_for_all(self, give_up: Callable[[], bool]) -> None:
        if self._started and not give_up():
            done = threading.Event()
            self._jobs.put(done)
            self._hurry.set()
            while not done.wait(0.02) and not give_up():
                pass

    def _encode_forever(self) -> None:
        batcher = Batcher(self._resource)
        while True:
            first = self._jobs.get()
            if not isinstance(first, threading.Event):
                self._hurry.wait(LINGER_SECONDS)
            self._hurry.clear()
            self._encode(first, batcher)
            while not self._jobs.empty():
                self._encode(self._jobs.get(), batcher)
            self._enqueue(batcher.finish())

    def _encode(self, job: Job | threading.Event, batcher: Batcher) -> None:
        if isinstance(job, threading.Event):
            self._enqueue(batcher.finish())
            self._batches.put(job)
            return
        try:
            for span in job():
                self._enqueue(batcher.add(span))
        except Exception as error:
            self._warn(f"a turn's spans could not be made ({type(error).__name__})")

    def _enqueue(self, batch: Batch | None) -> None:
        if batch is None:
            return
        if self._bytes_in - self._bytes_out + batch.size > MAX_WAITING_BYTES:
            self._warn(f"over {MAX_WAITING_BYTES >> 20} MiB of spans wait, so new ones are dropped")
            return
        self._bytes_in += batch.size
        self._spans_in += len(batch.spans)
        self._batches.put(batch)

    def _send_forever(self) -> None:
        self._note({})
        while True:
            batch = self._batches.get()
            if isinstance(batch, threading.Event):
                batch.set()
                continue
            self._sending_since = time.monotonic()
            try:
                self._record(
                    batch, deliver(self._transport, batch.readable(), math.inf, self._back_off)
                )
            except Exception as error:
                self._warn(f"spans could not be sent ({type(error).__name__})")
            self._bytes_out += batch.size
            self._spans_out += len(batch.spans)
            self._sending_since, self._failure = math.inf, None

    def _back_off(self, reply: Reply, seconds: float) -> None:
        self._retry_now.clear()
        self._failure = reply
        self._warn(f"spans will be retried ({reply.message})")
        self._retry_now.wait(seconds)

    def _record(self, batch: Batch, reply: Reply) -> None:
        if reply.status != "accepted":
            self._warn(f"spans were refused ({reply.message})")
            return
        self._note(batch.marks, min(reply.rejected, len(batch.spans)))
        if reply.rejected:
            self._warn(f"some spans were rejected ({reply.message})")
        else:
            self._warned.clear()

    def _note(self, marks: Marks, rejected: int = 0) -> None:
        if self._ledger:
            with suppress(OSError):  # at worst, a later export sends these again
                self._ledger.note(marks, rejected)

    def _warn(self, problem: str) -> None:
        """Warn once for each kind of problem, until a batch is accepted again."""
        kind = problem.partition("(")[0]
        if kind not in self._warned:
            self._warned.add(kind)
            logger.warning("export to %s: %s", self._destination, problem)
