"""Holds spans until their traces are whole, as they come in any order and across files."""

from collections.abc import Callable, Iterable, Sequence
from itertools import chain
from typing import Final

from msgspec import Struct

from ...model import Event
from ...tracer.spans import DamagedSpansError, Span, is_turnscope_span, names, turns_from_spans
from .conventions import Step, replies_in, step_of
from .observed import Answer, ObservedTurn
from .span_turns import CallKey, call_key, turns_in

_BYTES_HELD: Final = 64 * 2**20
_BYTES_A_SPAN: Final = 600


class _Group(Struct, gc=False):
    """The foreign spans of one trace, or the spans of one of Turnscope's own turns."""

    steps: list[Step] = []
    own: list[Span] = []
    keys: list[CallKey] = []
    """Its entries in the pool's look-ups."""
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
        self._groups: dict[tuple[bool, str], _Group] = {}
        """The one that has waited longest for a span comes first."""
        self._replies: dict[CallKey, Answer] = {}
        self._executed: set[CallKey] = set()
        self._size, self._limit = 0, _BYTES_HELD

    def add(self, spans: Iterable[Span]) -> None:
        for span in spans:
            own = is_turnscope_span(span)
            name = own, str(span.attributes[names.TURN_ID]) if own else span.trace_id
            self._groups[name] = group = self._groups.pop(name, None) or _Group()
            size = self._hold_own(group, span) if own else self._hold_foreign(group, span)
            group.size += _BYTES_A_SPAN + size
            self._size += _BYTES_A_SPAN + size
        if self._size > self._limit:
            self._release_oldest()

    def close(self) -> None:
        self._release(list(self._groups))

    def _hold_own(self, group: _Group, span: Span) -> int:
        group.own.append(span)
        group.ended |= names.POSITION not in span.attributes
        if call_id := span.attributes.get(names.CALL_ID):
            group.keys.append(call_key(span.trace_id, str(call_id)))
            self._executed.add(group.keys[-1])
        return sum(len(value) for value in span.attributes.values() if isinstance(value, str))

    def _hold_foreign(self, group: _Group, span: Span) -> int:
        group.steps.append(step := step_of(span))
        group.ended |= span.parent_id is None
        size = sum(call.size for call in step.calls or ())
        for call_id, answer in replies_in(span) if step.role == "model" else ():
            if (key := call_key(span.trace_id, call_id)) not in self._replies:
                self._replies[key] = answer
                group.keys.append(key)
                size += len(answer.output or "")
        return size

    def _release_oldest(self) -> None:
        """Only from the older half: the newer may still get late spans, or hold others' results."""
        chosen: list[tuple[bool, str]] = []
        passed = 0
        for name, group in self._groups.items():
            passed += group.size
            if passed > self._size // 2:
                break
            if group.ended:
                chosen.append(name)
        self._release(chosen)
        self._limit = max(_BYTES_HELD, self._size * 3 // 2)

    def _release(self, chosen: list[tuple[bool, str]]) -> None:
        groups = [self._groups.pop(name) for name in chosen]
        for turn in turns_in(chain.from_iterable(g.steps for g in groups), self._replies):
            # A model's span also lists the calls of a turn that Turnscope ran and recorded whole.
            trace_id = turn.trace.trace_id if turn.trace else ""
            if not any(call_key(trace_id, call.id) in self._executed for call in turn.calls):
                self._on_turn(turn)
        for group in groups:
            self._size -= group.size
            for key in group.keys:
                self._replies.pop(key, None)
                self._executed.discard(key)
            try:
                for log in turns_from_spans(group.own):
                    self._on_log(log)
            except DamagedSpansError as error:
                self._on_damage(str(error))
