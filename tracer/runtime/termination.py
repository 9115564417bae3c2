"""Makes SIGTERM an interrupt while turns run, so that it cuts no write in half.

The handler stands only while a turn runs on the main thread, and only in place of the default one.
Once the running turns have ended and are recorded, the signal takes its course.
"""

import os
import signal
import threading
import time
from importlib import import_module
from typing import Final, Protocol

from . import strays


class RunningTurn(Protocol):
    def wind_up(self) -> None:
        """The process is to end: start nothing more, and let running writes finish."""


# The functions of `signal` wrap these, and their conversions to enums cost a tenth of a whole turn.
_handlers: Final = import_module("_signal")
_SIGTERM: Final = int(signal.SIGTERM)
_DEFAULT: Final = _handlers.SIG_DFL

running: set[RunningTurn] = set()
_on_main_thread: set[RunningTurn] = set()
_installed = _terminating = False


def watch(turn: RunningTurn) -> None:
    global _installed
    running.add(turn)
    if threading.current_thread() is threading.main_thread():
        _on_main_thread.add(turn)
        if not _installed and _handlers.getsignal(_SIGTERM) == _DEFAULT:
            _installed = True
            _handlers.signal(_SIGTERM, _on_sigterm)
    if _terminating:
        turn.wind_up()


def forget(turn: RunningTurn) -> None:
    """Call it on the turn's own thread, once all that the turn did is in the journal."""
    running.discard(turn)
    was_on_main_thread = turn in _on_main_thread
    _on_main_thread.discard(turn)
    if _terminating:
        if not running:
            _let_the_signal_through()
    elif was_on_main_thread and not _on_main_thread:
        _uninstall()


def _let_the_signal_through() -> None:
    """Only the main thread can remove the handler. It misses a signal that comes as it blocks."""
    strays.let_them_finish()
    while _terminating and not running:
        os.kill(os.getpid(), signal.SIGTERM)
        time.sleep(0.01)


def _on_sigterm(*_: object) -> None:
    global _terminating
    _terminating = True
    turns = running.copy()
    for turn in turns:
        turn.wind_up()
    if not turns:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        signal.raise_signal(signal.SIGTERM)
        _start_afresh()  # a container's first process outlives the signal


def _uninstall() -> None:
    global _installed
    if _installed:
        _installed = False
        # The program may have set a handler of its own meanwhile.
        if _handlers.getsignal(_SIGTERM) is _on_sigterm:
            _handlers.signal(_SIGTERM, _DEFAULT)


def _start_afresh() -> None:
    global _terminating
    _terminating = False
    running.clear()
    _on_main_thread.clear()
    _uninstall()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_start_afresh)
