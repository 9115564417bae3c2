"""Writes that were given up on while their threads still run.

They are tracked for the whole process, as a conversation may outlive the executor that began it.
"""

import os
import threading
from collections.abc import Hashable

from ..model import Stray

_lock = threading.Lock()
_by_conversation: dict[Hashable, tuple[Stray, ...]] = {}


def running_in(conversation: Hashable) -> tuple[Stray, ...]:
    return _by_conversation.get(conversation, ())


def add(conversation: Hashable, stray: Stray) -> None:
    with _lock:
        _by_conversation[conversation] = (*running_in(conversation), stray)


def remove(conversation: Hashable, stray: Stray) -> None:
    with _lock:
        if rest := tuple(other for other in running_in(conversation) if other is not stray):
            _by_conversation[conversation] = rest
        else:
            _by_conversation.pop(conversation, None)


if hasattr(os, "register_at_fork"):  # a forked child has none of its parent's threads
    os.register_at_fork(after_in_child=_by_conversation.clear)
