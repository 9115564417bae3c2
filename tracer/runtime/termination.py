"""Makes SIGTERM an interrupt while turns run, so that it cuts no write in half.

The handler stands only while a turn runs on the main thread, and only in place of the default one.
Once the running turns have ended and are recorded, the signal takes its course.
"""

import os
import signal
import threading
import time
from typing import Protocol

from . import strays


class RunningTurn(Protocol):
    @property
    def can_end(self) -> bool:
        """False for a turn that was left on an event loop which no longer runs."""
        ...

    def wind_up(self) -> None:
        """The process is to end: start nothing more, and let running writes finish."""


running: set[RunningTurn] = set()
_on_main_thread: set[RunningTurn] = set()
_installed = _terminating = False


def watch(turn: RunningTurn) -> None:
    global _installed
    running.add(turn)
    if threading.current_thread() is threading.main_thread():
        _on_main_thread.add(turn)
        if not _installed and signal.getsignal(signal.SIGTERM) is signal.SIG_DFL:
            _installed = True
            signal.signal(signal.SIGTERM, _on_sigterm)
    if _terminating:
        turn.wind_up()


def forget(turn: RunningTurn) -> None:
    """Call it on the turn's own thread, once all that the turn did is in the journal."""
    running.discard(turn)
    was_on_main_thread = turn in _on_main_thread
    _on_main_thread.discard(turn)
    if _terminating:
        if not _must_wait():
            _let_the_signal_through()
    elif was_on_main_thread and not _on_main_thread:
        _uninstall()


def _must_wait() -> bool:
    return any(turn.can_end for turn in running.copy())


def _let_the_signal_through() -> None:
    """Only the main thread can remove the handler. It misses a signal that comes as it blocks."""
    strays.let_them_finish()
    while _terminating and not _must_wait():
        os.kill(os.getpid(), signal.SIGTERM)
        time.sleep(0.01)


def _on_sigterm(*_: object) -> None:
    global _terminating
    _terminating = True
    for turn in running.copy():
        turn.wind_up()
    if not _must_wait():
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        signal.raise_signal(signal.SIGTERM)
        _start_afresh()  # a container's first process outlives the signal


def _uninstall() -> None:
    global _installed
    if _installed:
        _installed = False
        # The program may have set a handler of its own meanwhile.
        if signal.getsignal(signal.SIGTERM) is _on_sigterm:
            signal.signal(signal.SIGTERM, signal.SIG_DFL)


def _start_afresh() -> None:
    global _terminating
    _terminating = False
    running.clear()
    _on_main_thread.clear()
    _uninstall()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_start_afresh)
