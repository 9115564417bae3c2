"""From Turnscope's own spans back to the logs of their turns."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Final, NamedTuple

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from ...model import (
    CallArrived,
    CallFinished,
    Decision,
    Effect,
    Event,
    LateOutcome,
    Mode,
    Outcome,
    Reason,
    ResponseStarted,
    Tags,
    TraceRef,
    TurnClosed,
    TurnOpened,
    TurnRecord,
    TurnscopeError,
)
from ...model.content import keys_in, with_keys
from . import names
from .payload import Numbered, Payload, unpack
from .span import Span, SpanIds

MISSING_CALL: Final = "(span missing)"
_MOST_MISSING: Final = 100_000


class DamagedSpansError(TurnscopeError):
    """A turn's spans contradict copy other."""


class _Labels(Struct, frozen=True):
    """The plain attributes that matter here. ClickHouse has made them all strings."""

    position: int | None = msgspec.field(default=None, name=names.POSITION)
    calls: int = msgspec.field(default=0, name=names.CALLS)
    tool: str = msgspec.field(default=MISSING_CALL, name=names.TOOL)
    call_id: str | None = msgspec.field(default=None, name=names.CALL_ID)
    mode: Mode | None = msgspec.field(default=None, name=names.MODE)
    group: int | None = msgspec.field(default=None, name=names.GROUP)
    outcome: Outcome = msgspec.field(default="lost", name=names.OUTCOME)
    reason: Reason | None = msgspec.field(default=None, name=names.REASON)
    effect: Effect = msgspec.field(default="unknown", name=names.EFFECT)
    conversation: str | None = msgspec.field(default=None, name=names.CONVERSATION)
    response_id: str | None = msgspec.field(default=None, name=names.RESPONSE_ID)
    model: str | None = msgspec.field(default=None, name=names.MODEL)


class _Copy(NamedTuple):
    span: Span
    labels: _Labels
    payload: Payload | None

    @property
    def completeness(self) -> tuple[int, bool, int]:
        """Ranks the copies of a span, which may be sent again with content or more events."""
        if self.payload is None:
            return 0, False, 0
        return len(self.payload.bare), self.payload.whole, len(self.span.attributes)


_ByPosition = dict[int | None, _Copy]
"""By the position of the call; the turn's own span is under `None`."""


def is_turnscope_span(span: Span) -> bool:
    return names.TURN_ID in span.attributes


def turns_from_spans(spans: Iterable[Span]) -> list[list[Event]]:
    """The log of each turn among the spans, which may be in any order, repeated or foreign.

    A turn with a span missing cannot be re-executed. It comes back as an observed turn, marked
    incomplete, in which a call without a span is `lost`.
    """
    by_turn: defaultdict[str, list[Span]] = defaultdict(list)
    for span in filter(is_turnscope_span, spans):
        by_turn[str(span.attributes[names.TURN_ID])].append(span)
    return [_log_of(turn_id, own) for turn_id, own in by_turn.items()]


def _log_of(turn_id: str, copies: list[Span]) -> list[Event]:
    try:
        spans = _fullest_copies(copies)
        steps = _steps_of(spans)
        if _is_whole(spans, steps):
            return _whole_log(spans, [event for _, event in steps])
        return TurnRecord.from_events(_partial_log(turn_id, spans, steps)).events
    except (ValueError, LookupError, msgspec.ValidationError) as error:
        raise DamagedSpansError(f"the spans of turn {turn_id} are damaged: {error}") from None


def _fullest_copies(copies: list[Span]) -> _ByPosition:
    spans: _ByPosition = {}
    for span in copies:
        labels = msgspec.convert(span.attributes, _Labels, strict=False)
        copy = _Copy(span, labels, unpack(span.attributes))
        if (known := spans.get(labels.position)) is None or copy.completeness > known.completeness:
            spans[labels.position] = copy
    return spans


def _steps_of(spans: _ByPosition) -> list[Numbered]:
    payloads = [copy.payload for copy in spans.values() if copy.payload]
    steps = [step for payload in payloads for step in payload.steps]
    if not all(payload.whole for payload in payloads):
        steps = _with_one_name_per_key(steps, [step for p in payloads for step in p.bare])
    return sorted(steps, key=lambda step: (step[0], type(step[1]) is LateOutcome))


def _with_one_name_per_key(steps: list[Numbered], bare: list[Numbered]) -> list[Numbered]:
    """Calls contend when their keys are equal, so a key must have the same name in every span."""
    known: dict[str, str] = {}
    for (_, event), (_, stripped) in zip(steps, bare, strict=True):
        if keys_in(event) != keys_in(stripped):
            known.update(zip(keys_in(stripped), keys_in(event), strict=True))
    if not known:
        return steps
    return [(n, with_keys(event, lambda key: known.get(key, key))) for n, event in steps]


def _is_whole(spans: _ByPosition, steps: list[Numbered]) -> bool:
    numbers = [n for n, event in steps if type(event) is not LateOutcome]
    return (
        None in spans
        and len(spans) == spans[None].labels.calls + 1
        and all(copy.payload for copy in spans.values())
        and numbers == list(range(len(numbers)))
    )


def _whole_log(spans: _ByPosition, log: list[Event]) -> list[Event]:
    turn = TurnRecord.from_events(log)
    if closed := turn.closed:
        positions = range(len(turn.calls))
        span_ids = tuple(spans[position].span.span_id for position in positions)
        if span_ids == tuple(map(SpanIds(turn).call, positions)):
            span_ids = ()
        intact = all(copy.payload and copy.payload.whole for copy in spans.values())
        digest = closed.digest if intact else None
        log[log.index(closed)] = replace(closed, digest=digest, span_ids=span_ids)
    return log


def _partial_log(turn_id: str, spans: _ByPosition, steps: list[Numbered]) -> list[Event]:
    events = [event for _, event in steps]
    if not events or not isinstance(events[0], TurnOpened):
        events[:0] = _opening_from_labels(turn_id, spans)
    opened, *rest = events
    assert isinstance(opened, TurnOpened)
    for copy in spans.values():
        if copy.payload is None and copy.labels.position is not None:
            rest += _call_from_labels(copy, copy.labels.position, opened.started_at or 0)
    arrivals = {event.position: event for event in rest if isinstance(event, CallArrived)}
    finished = {event.position for event in rest if isinstance(event, CallFinished)}
    blockers = [at for event in rest if isinstance(event, Decision) for at in event.blockers]
    named = [at for event in rest if (at := getattr(event, "position", None)) is not None]
    stated = spans[None].labels.calls if None in spans else 0
    count = max(stated, 1 + max(named + blockers, default=-1))
    if count - len(arrivals) > _MOST_MISSING:
        raise ValueError(f"they refer to {count:,} calls but hold only {len(arrivals):,}")
    return [
        replace(opened, policy=None),
        *(arrivals.get(position) or _arrival(position, _Labels()) for position in range(count)),
        *(event for event in rest if _belongs_in_observed_turn(event, finished)),
        TurnClosed(next((e.at for e in rest if isinstance(e, TurnClosed)), None), incomplete=True),
    ]


def _belongs_in_observed_turn(event: Event, finished: set[int]) -> bool:
    if isinstance(event, Decision) and event.action == "emit":
        return event.position not in finished  # there, a call's finish is its emission
    return not isinstance(event, CallArrived | TurnClosed)


def _opening_from_labels(turn_id: str, spans: _ByPosition) -> list[Event]:
    span, labels, _ = spans.get(None) or min(spans.values(), key=lambda copy: copy.span.start)
    own = (span.span_id, span.parent_id) if None in spans else (span.parent_id, None)
    started_at = next(filter(None, map(_turn_start, spans.values())), span.start // 1000)
    host, service = (span.resource.get(key) for key in (names.HOST, names.SERVICE))
    trace = TraceRef(span.trace_id, *own, service and str(service))
    return [
        TurnOpened(
            0, turn_id, started_at, None, host and str(host), labels.conversation, trace=trace
        ),
        ResponseStarted(None, None, labels.response_id, labels.model),
    ]


def _turn_start(copy: _Copy) -> int | None:
    """A call's span ends as the call does, and its log says how far into the turn that was."""
    for _, event in copy.payload.bare if copy.payload else ():
        if isinstance(event, Decision) and event.action == "emit" and event.at is not None:
            return copy.span.end // 1000 - event.at
    return None


def _call_from_labels(copy: _Copy, position: int, started_at: int) -> list[Event]:
    """Rebuild a call from plain attributes, as its span's events were cut or removed."""
    span, labels, _ = copy
    start, end = span.start // 1000 - started_at, span.end // 1000 - started_at
    events: list[Event] = [_arrival(position, labels)]
    if labels.outcome == "skipped" or (labels.outcome == "error" and labels.reason):
        action = "skip" if labels.outcome == "skipped" else "reject"
        events.append(Decision(end, position, labels.group, action, labels.reason))
        events.append(Decision(end, position, labels.group, "emit"))
    elif labels.outcome != "lost":
        events.append(Decision(start, position, labels.group, "start"))
        events.append(CallFinished(end, position, labels.outcome, effect=labels.effect))
    return events


def _arrival(position: int, labels: _Labels) -> CallArrived:
    call_id = labels.call_id or f"unknown_{position}"
    return CallArrived(None, position, call_id, labels.tool, None, Tags.of(labels.mode))
