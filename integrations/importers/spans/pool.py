"""Holds spans until their traces are whole, as they come in any order and across files."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain
from typing import Final

from msgspec import Struct

from ....model import Event
from ....tracer.spans import DamagedSpansError, Span, is_turnscope_span, names, turns_from_spans
from ..observed import ObservedResult, ObservedTurn, is_unique
from .conventions import SpanFacts, facts_of, replies_in
from .matching import CallKey, call_key, turns_in

_BYTES_HELD: Final = 64 * 2**20
_BYTES_A_SPAN: Final = 600

_Name = tuple[bool, str]
"""Names a group: `(True, turn ID)` for Turnscope's own spans, else `(False, trace ID)`."""


class _Group(Struct, gc=False):
    """The foreign spans of one trace, or the spans of one of Turnscope's own turns."""

    name: _Name
    trace_id: str
    foreign: list[SpanFacts] = []
    own: list[Span] = []
    keys: list[CallKey] = []
    """Its entries in the pool's look-ups."""
    call_ids: list[str] = []
    linked: list[_Name] = []
    """The groups that mention one of its calls, and so must be read with it."""
    size: int = 0
    ended: bool = False
    """Whether its root has come, which is the last span to end."""


class SpanPool:
    def __init__(
        self,
        on_turn: Callable[[ObservedTurn], None],
        on_log: Callable[[Sequence[Event]], None],
        on_damage: Callable[[str], None],
    ) -> None:
        self._on_turn, self._on_log, self._on_damage = on_turn, on_log, on_damage
        self._groups: dict[_Name, _Group] = {}
        """Ordered by the arrival of their latest span, the oldest first."""
        self._latest_with: dict[str, _Group] = {}
        """The latest group that mentions each call ID."""
        self._replies: dict[CallKey, ObservedResult] = {}
        self._executed: set[CallKey] = set()
        self._size, self._limit = 0, _BYTES_HELD

    def add(self, spans: Iterable[Span]) -> None:
        for span in spans:
            own = is_turnscope_span(span)
            name = own, str(span.attributes[names.TURN_ID]) if own else span.trace_id
            self._groups[name] = group = self._groups.pop(name, None) or _Group(name, span.trace_id)
            size = self._hold_own(group, span) if own else self._hold_foreign(group, span)
            group.size += _BYTES_A_SPAN + size
            self._size += _BYTES_A_SPAN + size
        if self._size > self._limit:
            self._release_oldest()

    def close(self, after_each: Callable[[], None] = lambda: None) -> None:
        for cluster in self._clusters():
            self._hand_on(cluster)
            after_each()
        for group in list(self._groups.values()):
            self._forget(group)

    def _hold_own(self, group: _Group, span: Span) -> int:
        group.own.append(span)
        group.ended |= names.POSITION not in span.attributes
        if call_id := span.attributes.get(names.CALL_ID):
            group.keys.append(call_key(span.trace_id, str(call_id)))
            self._executed.add(group.keys[-1])
            self._note_call(group, str(call_id))
        return sum(len(value) for value in span.attributes.values() if isinstance(value, str))

    def _hold_foreign(self, group: _Group, span: Span) -> int:
        group.foreign.append(facts := facts_of(span))
        group.ended |= span.parent_id is None
        size = 0
        for call in facts.calls or ():
            size += call.size
            self._note_call(group, call.id)
        for call_id, result in replies_in(span) if facts.role == "model" else ():
            if (key := call_key(span.trace_id, call_id)) not in self._replies:
                self._replies[key] = result
                group.keys.append(key)
                size += len(result.output or "")
        return size

    def _note_call(self, group: _Group, call_id: str) -> None:
        other = self._latest_with.get(call_id)
        if other is group or not call_id:
            return
        self._latest_with[call_id] = group
        group.call_ids.append(call_id)
        if other and (other.trace_id == group.trace_id or is_unique(call_id)):
            group.linked.append(other.name)
            other.linked.append(group.name)

    def _release_oldest(self) -> None:
        """Frees up to an eighth of the pool, from its older half: newer traces may still grow."""
        released: list[_Group] = []
        passed = freed = 0
        for cluster in self._clusters():
            size = sum(group.size for group in cluster)
            passed += size
            if passed > self._size // 2 or freed > self._size // 8:
                break
            if all(group.ended for group in cluster):
                self._hand_on(cluster)
                released += cluster
                freed += size
        for group in released:
            self._forget(group)
        self._limit = max(_BYTES_HELD, self._size * 9 // 8)

    def _clusters(self) -> Iterator[list[_Group]]:
        """Each group with all that its links lead to, the oldest first."""
        seen: set[_Name] = set()
        for first in self._groups:
            cluster: list[_Group] = []
            ahead = [first]
            while ahead:
                if (name := ahead.pop()) not in seen:
                    seen.add(name)
                    cluster.append(self._groups[name])
                    ahead += cluster[-1].linked
            if cluster:
                yield cluster

    def _hand_on(self, cluster: list[_Group]) -> None:
        for turn in turns_in(chain.from_iterable(g.foreign for g in cluster), self._replies):
            # A model's span also lists the calls of a turn that Turnscope ran and recorded whole.
            trace_id = turn.trace.trace_id if turn.trace else ""
            keys = (call_key(trace_id, call.id) for call in turn.calls)
            if not self._executed or self._executed.isdisjoint(keys):
                self._on_turn(turn)
        for group in cluster:
            try:
                for log in turns_from_spans(group.own):
                    self._on_log(log)
            except DamagedSpansError as error:
                self._on_damage(str(error))

    def _forget(self, group: _Group) -> None:
        del self._groups[group.name]
        self._size -= group.size
        for call_id in group.call_ids:
            if self._latest_with.get(call_id) is group:
                del self._latest_with[call_id]
        for key in group.keys:
            self._replies.pop(key, None)
            self._executed.discard(key)
