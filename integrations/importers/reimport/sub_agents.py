"""Hangs a sub-agent's turns under the call that started it, whichever is imported first."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any, Final

from msgspec.json import decode
from msgspec.structs import replace

from ....model import CallRef, Event
from ....storage import Store, TurnFilter
from ..observed import ObservedTurn

SUB_AGENTS: Final = "_sub_agents"
"""The attribute in which a turn gives the position of the call that started each sub-agent."""
STARTED_AS: Final = "_started_as"
"""The attribute in which a sub-agent's turn keeps its keys until its caller is known."""

_WITH_ATTRIBUTE: Final = """
    SELECT turn_id, conversation_id, attributes -> $name FROM turns
    WHERE origin = 'imported' AND contains(attributes::VARCHAR, $name)
"""


class SubAgents:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._callers: dict[str, CallRef] = {}
        self._has_news = False

    def link(self, turns: Sequence[ObservedTurn]) -> None:
        for turn in turns:
            for key, position in turn.attributes.get(SUB_AGENTS, {}).items():
                caller = CallRef(turn.id, position)
                self._has_news |= self._callers.get(key) != caller
                self._callers[key] = caller
        for turn in turns:
            if turn.started_as and turn.parent is None:
                turn.parent = self._caller_of(turn.started_as)
                if turn.parent is None:
                    turn.attributes[STARTED_AS] = turn.started_as

    def stored_without_caller(self) -> Iterator[Sequence[Event]]:
        """The logs of the stored sub-agents whose callers have come since, now linked."""
        if not self._has_news:
            return
        self._has_news = False
        query = f"{_WITH_ATTRIBUTE} AND parent_turn_id IS NULL"
        rows: list[Any] = self._store.sql(query, {"name": STARTED_AS})[1]
        for conversation, keys in {name: keys for _, name, keys in rows if keys}.items():
            if caller := self._caller_of(decode(keys)):
                for record in self._store.records(TurnFilter(conversation=conversation)):
                    if record.opened.parent is None and record.id != caller.turn_id:
                        yield [replace(record.opened, parent=caller), *record.events[1:]]

    def _caller_of(self, keys: Sequence[str]) -> CallRef | None:
        found = (self._callers.get(key) or self._stored_callers.get(key) for key in keys)
        return next(filter(None, found), None)

    @cached_property
    def _stored_callers(self) -> dict[str, CallRef]:
        rows: list[Any] = self._store.sql(_WITH_ATTRIBUTE, {"name": SUB_AGENTS})[1]
        return {
            key: CallRef(turn_id, position)
            for turn_id, _, started in rows
            for key, position in decode(started or "{}").items()
        }
