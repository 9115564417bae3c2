"""Stray writes: those whose turn stopped waiting for them, but whose threads still run.

They are tracked for the whole process, as a conversation may outlive the executor that began it.
"""

import atexit
import logging
import os
import threading
from collections.abc import Hashable
from typing import Final

from ...model import Stray

SECONDS_TO_FINISH_AT_EXIT: Final = 10

_changed = threading.Condition()
_by_conversation: dict[Hashable, tuple[Stray, ...]] = {}
_holding_exit: set[Stray] = set()


def running_in(conversation: Hashable) -> tuple[Stray, ...]:
    return _by_conversation.get(conversation, ())


def add(conversation: Hashable, stray: Stray, *, holds_exit: bool) -> None:
    with _changed:
        _by_conversation[conversation] = (*running_in(conversation), stray)
        if holds_exit:
            _holding_exit.add(stray)
            # Registered anew so that it runs first, before the recorders close.
            atexit.unregister(let_them_finish)
            atexit.register(let_them_finish)


def remove(conversation: Hashable, stray: Stray) -> None:
    with _changed:
        if rest := tuple(other for other in running_in(conversation) if other is not stray):
            _by_conversation[conversation] = rest
        else:
            _by_conversation.pop(conversation, None)
        _holding_exit.discard(stray)
        _changed.notify_all()


def let_them_finish() -> None:
    """The process's exit would kill their threads half way through a write."""
    with _changed:
        if not _changed.wait_for(lambda: not _holding_exit, SECONDS_TO_FINISH_AT_EXIT):
            calls = ", ".join(ascii(stray.call_id) for stray in _holding_exit)
            logging.getLogger("turnscope").warning("exiting under unfinished writes: %s", calls)


def _forget_the_parents_threads() -> None:
    global _changed
    _changed = threading.Condition()
    _by_conversation.clear()
    _holding_exit.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_the_parents_threads)
