"""Long work for the record, done in a thread so that the event loop goes on."""

import sys
import threading
from collections.abc import Callable
from typing import Final

# While Python code runs in one thread, each system call of another costs it one switch interval.
# The default is 5 ms, and one pass of an event loop makes several such calls.
_SWITCH_INTERVAL: Final = 0.0002

_lock: Final = threading.Lock()
_running = 0
_usual_interval = 0.0


def in_background(work: Callable[[], None]) -> None:
    """Each piece of work has its own thread, so none waits for another. Exit waits for all."""
    try:
        threading.Thread(target=_run, args=[work], name="turnscope-recorder", daemon=False).start()
    except RuntimeError:  # no more threads can be started
        work()


def _run(work: Callable[[], None]) -> None:
    global _running, _usual_interval
    with _lock:
        if not _running:
            _usual_interval = sys.getswitchinterval()
            sys.setswitchinterval(min(_usual_interval, _SWITCH_INTERVAL))
        _running += 1
    try:
        work()
    finally:
        with _lock:
            _running -= 1
            if not _running:
                sys.setswitchinterval(_usual_interval)
