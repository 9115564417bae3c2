"""Asks the store about the turns that are to be imported, unless it cannot hold any of them."""

from collections.abc import Callable, Iterable
from functools import cached_property
from typing import Any, Final

from ....storage import Store
from ....storage.db.schema import as_json
from ....storage.layout import Layout
from ..observed import ObservedTurn

_MOST_KEYS: Final = 1_000_000


class Lookups:
    """A first import knows all that its store holds.

    So it seldom has to ask, nor to wait for the batch that is being written.
    """

    def __init__(self, store: Store, wait_for_writes: Callable[[], None]) -> None:
        self.store, self._wait_for_writes = store, wait_for_writes

    @cached_property
    def _keys(self) -> set[str | None] | None:
        """All the IDs that are in the store, or `None` if that is not known."""
        layout = Layout(self.store.folder)
        return None if layout.database.exists() or layout.segments() else set()

    def rows(self, query: str, *ids: Iterable[str]) -> list[Any]:
        """Each of the query's parameters is a list of turn, trace, conversation or call IDs."""
        keys = self._keys
        wanted = [[*some] if keys is None else [*keys.intersection(some)] for some in ids]
        if not any(wanted):
            return []
        self._wait_for_writes()
        return self.store.sql(query, [as_json(some) for some in wanted])[1]

    def note_written(self, turns: Iterable[ObservedTurn]) -> None:
        if (keys := self._keys) is None:
            return
        for turn in turns:
            keys.update((turn.id, turn.conversation, turn.trace and turn.trace.trace_id))
            keys.update(call.id for call in turn.calls[:1])
        if len(keys) > _MOST_KEYS:
            self.assume_nothing()

    def assume_nothing(self) -> None:
        """Call it when turns reach the store in another way."""
        self._keys = None
