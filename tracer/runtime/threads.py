"""Plain-function handlers. A thread cannot be stopped; the turn can only stop waiting for it."""

import math
import threading
from collections.abc import Callable
from typing import Any, TypeVar

from anyio import CapacityLimiter, to_thread

from .outcomes import HandlerEnd, consumed

T = TypeVar("T")


async def in_thread(function: Callable[[], T]) -> T:
    """Run in a worker thread, which is abandoned on cancellation.

    The policy's cap is the only limit. Under anyio's shared one, abandoned threads and sub-agents
    that wait for threads of their own could starve every turn.
    """
    limiter = CapacityLimiter(math.inf)
    return await to_thread.run_sync(function, abandon_on_cancel=True, limiter=limiter)


class ThreadedCall:
    """Settles the race between a thread's start, its end, and the turn abandoning it."""

    def __init__(self, function: Callable[[], Any]) -> None:
        self._function = function
        self._lock = threading.Lock()
        self._abandoned = False
        self._report_late: Callable[[HandlerEnd], None] | None = None
        self.began = False
        self.ending: HandlerEnd | None = None

    def __call__(self) -> HandlerEnd:
        with self._lock:
            if self._abandoned:
                return HandlerEnd()
            self.began = True
        try:
            ending = consumed(self._function())
        except BaseException as error:
            ending = HandlerEnd(error=error)
        with self._lock:
            self.ending = ending
        if self._report_late:
            self._report_late(ending)
        return ending

    def abandon(self, on_abandoned: Callable[[], Callable[[HandlerEnd], None]]) -> None:
        """If the function is under way, call `on_abandoned`, whose result is told of its end."""
        with self._lock:
            self._abandoned = True
            if self.began and self.ending is None:
                self._report_late = on_abandoned()
