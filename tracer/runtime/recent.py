"""A mapping that stays bounded in a process that runs for months."""

from collections import OrderedDict
from typing import Generic, TypeVar

K = TypeVar("K")
V = TypeVar("V")


class Recent(Generic[K, V]):
    """Keeps the entries that were put in last."""

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._entries = OrderedDict[K, V]()
        self.get = self._entries.get
        self.pop = self._entries.pop

    def put(self, key: K, value: V) -> V:
        entries = self._entries
        entries[key] = value
        entries.move_to_end(key)
        if len(entries) > self._limit:
            entries.popitem(last=False)
        return value
