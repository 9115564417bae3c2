"""Holds spans until their traces are whole, as they come in any order and across files."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Final, NamedTuple

from msgspec import Struct, msgpack
from msgspec.structs import replace

from ....model import Event
from ....tracer.spans import DamagedSpansError, Span, is_turnscope_span, names, turns_from_spans
from ....wire import Json
from ....wire.call_ids import is_unique
from ..observed import ObservedTurn
from .conventions import SpanFacts, facts_of
from .events import EVENTS, LOG_RECORD
from .matching import CallKey, call_key, turns_in

_BYTES_HELD: Final = 64 * 2**20
_BYTES_A_SPAN: Final = 600

_Name = tuple[bool, str]
"""Names a group: `(True, turn ID)` for Turnscope's own spans, else `(False, trace ID)`."""


class SpanSink(NamedTuple):
    """Where the pool puts what it finds. Each but the first also takes the name of the file."""

    turn: Callable[[ObservedTurn], None]
    log: Callable[[Sequence[Event], str | None], None]
    problem: Callable[[str | None, str, bool], None]
    """Also takes the cause, and whether calls are lost to it because their form is not read."""


class _Group(Struct, gc=False):
    """The foreign spans of one trace, or the spans of one of Turnscope's own turns."""

    name: _Name
    trace_id: str
    file: str | None
    foreign: dict[str, SpanFacts] = {}
    own: dict[str, Span] = {}
    logs: dict[str, dict[bytes, Span]] = {}
    """Log records, by the ID of their span. Like spans, they may come twice."""
    keys: list[CallKey] = []
    """Of the calls that Turnscope ran."""
    call_ids: list[str] = []
    linked: set[_Name] = set()
    """The groups that mention one of its calls, and so must be read with it."""
    handed_on: dict[str, int] = {}
    """A hash of each turn as it last went to the sink."""
    size: int = 0
    ended: bool = False
    """Whether its root has come, which is the last span to end."""


class SpanPool:
    def __init__(self, sink: SpanSink) -> None:
        self._sink = sink
        self._groups: dict[_Name, _Group] = {}
        """Ordered by the arrival of their latest span, the oldest first."""
        self._changed: dict[_Name, None] = {}
        self._running: set[_Name] = set()
        """The groups with calls that were handed on as still running."""
        self._latest_with: dict[str, _Group] = {}
        """The latest group that mentions each call ID."""
        self._executed: set[CallKey] = set()
        self._size, self._limit = 0, _BYTES_HELD

    def add(self, spans: Iterable[Span], file: str | None = None) -> None:
        for span in spans:
            if not (span.trace_id and span.span_id):
                self._sink.problem(file, f"the span {span.name[:80]!r} has an empty ID", False)
                continue
            own = is_turnscope_span(span)
            name = own, str(span.attributes[names.TURN_ID]) if own else span.trace_id
            group = self._groups.pop(name, None) or _Group(name, span.trace_id, file)
            self._groups[name], self._changed[name] = group, None
            hold = (
                self._hold_own
                if own
                else self._hold_log
                if LOG_RECORD in span.attributes
                else self._hold_foreign
            )
            size = _BYTES_A_SPAN + hold(group, span)
            group.size += size
            self._size += size
        if self._size > self._limit:
            self._release_oldest()

    def flush(self) -> None:
        """Hand on the turns of each trace that has changed, and keep its spans for later ones."""
        for cluster in self._clusters(list(self._changed)):
            self._hand_on(cluster, growing=True)

    def close(self, after_each: Callable[[], None] = lambda: None) -> None:
        for cluster in self._clusters(list(self._groups)):
            self._hand_on(cluster, growing=False)
            after_each()
        for group in list(self._groups.values()):
            self._forget(group)

    def _hold_own(self, group: _Group, span: Span) -> int:
        group.own[span.span_id] = span
        group.ended |= names.POSITION not in span.attributes
        if call_id := span.attributes.get(names.CALL_ID):
            group.keys.append(call_key(span.trace_id, str(call_id)))
            self._executed.add(group.keys[-1])
            self._note_call(group, str(call_id))
        return sum(len(value) for value in span.attributes.values() if isinstance(value, str))

    def _hold_foreign(self, group: _Group, span: Span) -> int:
        group.foreign[span.span_id] = facts = facts_of(span)
        group.ended |= span.parent_id is None
        self._note_facts(group, facts)
        return facts.size

    def _hold_log(self, group: _Group, record: Span) -> int:
        encoded = msgpack.encode((record.start, record.attributes))
        group.logs.setdefault(record.span_id, {})[encoded] = record
        self._note_facts(group, facts_of(record))
        return 2 * len(encoded)

    def _note_facts(self, group: _Group, facts: SpanFacts) -> None:
        for call in facts.calls or ():
            self._note_call(group, call.id)
        for call_id, _ in facts.content.replies if facts.content else ():
            self._note_call(group, call_id)

    def _note_call(self, group: _Group, call_id: str) -> None:
        other = self._latest_with.get(call_id)
        if other is group or not call_id:
            return
        self._latest_with[call_id] = group
        group.call_ids.append(call_id)
        if other and (other.trace_id == group.trace_id or is_unique(call_id)):
            group.linked.add(other.name)
            other.linked.add(group.name)

    def _release_oldest(self) -> None:
        """Frees up to an eighth of the pool, from its older half: newer traces may still grow."""
        released: list[_Group] = []
        passed = freed = 0
        # A trace whose root never comes must not be held for ever.
        patient = self._size < 2 * _BYTES_HELD
        for cluster in self._clusters(self._groups):
            size = sum(group.size for group in cluster)
            passed += size
            if (passed > self._size // 2 and patient) or freed > self._size // 8:
                break
            if not patient or all(group.ended for group in cluster):
                self._hand_on(cluster, growing=False)
                released += cluster
                freed += size
        for group in released:
            self._forget(group)
        self._limit = max(_BYTES_HELD, self._size * 9 // 8)

    def _clusters(self, names: Iterable[_Name]) -> Iterator[list[_Group]]:
        """Each of these groups with all that its links lead to."""
        seen: set[_Name] = set()
        for first in names:
            cluster: list[_Group] = []
            ahead = [first]
            while ahead:
                if (name := ahead.pop()) not in seen:
                    seen.add(name)
                    cluster.append(self._groups[name])
                    ahead += cluster[-1].linked
            if cluster:
                yield cluster

    def _hand_on(self, cluster: list[_Group], *, growing: bool) -> None:
        changed = [group for group in cluster if self._changed.pop(group.name, True) is None]
        if not changed and self._running.isdisjoint(group.name for group in cluster):
            return
        self._hand_on_foreign([group for group in cluster if not group.own], growing=growing)
        for group in changed:
            try:
                for log in turns_from_spans(group.own.values()) if group.own else ():
                    self._sink.log(log, group.file)
            except DamagedSpansError as error:
                self._sink.problem(group.file, str(error), False)

    def _hand_on_foreign(self, groups: list[_Group], *, growing: bool) -> None:
        spans = [facts for group in groups for facts in _with_logs(group)]
        turns = turns_in(spans)
        by_trace = {group.trace_id: group for group in groups}
        self._running.difference_update(group.name for group in groups)
        for turn in turns:
            trace_id = turn.trace.trace_id if turn.trace else ""
            # A model's span also lists the calls of a turn that Turnscope ran and recorded whole.
            if self._executed and not self._executed.isdisjoint(
                call_key(trace_id, call.id) for call in turn.calls
            ):
                continue
            group = by_trace.get(trace_id, groups[0])
            if growing and not group.ended and (running := turn.unanswered):
                turn.running = running
                self._running.add(group.name)
            if growing or group.handed_on:
                if group.handed_on.get(turn.id) == (state := hash(msgpack.encode(turn))):
                    continue
                group.handed_on[turn.id] = state
            turn.file = group.file
            self._sink.turn(turn)
        unread = next(filter(None, (facts.unread for facts in spans)), None)
        if unread and not growing and not any(turn.calls for turn in turns):
            cause = f"holds tool calls in a form that is not read: the attribute `{unread}`"
            self._sink.problem(groups[0].file, cause, True)

    def _forget(self, group: _Group) -> None:
        del self._groups[group.name]
        self._size -= group.size
        for call_id in group.call_ids:
            if self._latest_with.get(call_id) is group:
                del self._latest_with[call_id]
        self._executed.difference_update(group.keys)


def _with_logs(group: _Group) -> Iterable[SpanFacts]:
    """The group's spans, each with the content of its log records. Those can also stand alone."""
    if not group.logs:
        return group.foreign.values()
    spans = dict(group.foreign)
    for span_id, by_content in group.logs.items():
        records = sorted(by_content.values(), key=lambda record: record.start)
        attributes: Json = {key: v for record in records for key, v in record.attributes.items()}
        attributes[EVENTS] = [event for r in records for event in r.attributes.get(EVENTS, ())]
        logged = facts_of(replace(records[0], end=records[-1].end, attributes=attributes))
        if (span := spans.get(span_id)) is None:
            spans[span_id] = logged
        elif span.role == "model" and span.calls is None:
            spans[span_id] = replace(span, content=logged.content, calls=logged.calls)
    return spans.values()
