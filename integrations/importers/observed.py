"""One turn as a source describes it, and its conversion to a log of events."""

import heapq
from collections import deque
from collections.abc import Iterator
from datetime import UTC, datetime
from hashlib import blake2b
from itertools import islice
from typing import Any, Final, cast, get_args

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from ...model import (
    ApprovalDecided,
    CallArrived,
    CallFinished,
    CallRef,
    CallStarted,
    Decision,
    Defect,
    Effect,
    Event,
    HistoryFault,
    Message,
    OutputType,
    Reason,
    RequestRead,
    ResponseEnded,
    ResponseStarted,
    Tags,
    TraceRef,
    TurnClosed,
    TurnOpened,
    WireFormat,
)
from ...model.failure import read_failure
from ...tracer.tools.outputs import render_output
from ...wire import WireCall

_DEFECTS: Final = get_args(Defect)
_UNKNOWN_MODE: Final = Tags.of(None)
_NOTHING_SAID: Final = ResponseEnded(None)
_TEXT_TYPES: Final = ("text", "input_text", "output_text", None)
_LATEST_TIME: Final = 253_402_300_800 * 10**6
_encode: Final = msgspec.json.Encoder(order="sorted").encode


class ObservedResult(Struct, gc=False):
    """How a call ended. Here and below, times are microseconds since the epoch."""

    output: str | None
    output_type: OutputType = "text"
    failed: bool | None = None
    """`None` where the source has no flag for failure."""
    effect: Effect | None = None
    """Set where the source says whether a failed call took effect."""
    at: int | None = None
    refused: Reason | None = None
    """Why the call was never run."""
    cancelled: bool = False
    """Whether it was stopped, perhaps after it had started."""
    inferred: bool = False
    """Whether `failed` was read from the output's text."""
    certain: bool = False
    """Whether a success stands whatever the text says, as it does after exit code 0."""


class ObservedCall(Struct, gc=False):
    id: str
    """Empty where the source has none."""
    name: str
    arguments: str | None
    wire: WireCall | None = None
    arrived_at: int | None = None
    started_at: int | None = None
    result: ObservedResult | None = None
    tags: Tags = _UNKNOWN_MODE

    @property
    def size(self) -> int:
        return len(self.arguments or "") + len((self.result and self.result.output) or "")


class ObservedTurn(Struct, gc=False):
    id: str
    source: str
    calls: list[ObservedCall] = []
    answered: list[int] = []
    """Positions, in the order in which the source gives their results."""
    faults: list[HistoryFault] = []
    conversation: str | None = None
    format: WireFormat | None = None
    response_id: str | None = None
    model: str | None = None
    ended: ResponseEnded = _NOTHING_SAID
    host: str | None = None
    parent: CallRef | None = None
    attributes: dict[str, Any] = {}
    seen_at: int | None = None
    """When a turn with no calls was written down."""
    trace: TraceRef | None = None
    request: tuple[Message, ...] = ()
    """The messages between the previous response and this one."""
    running: tuple[int, ...] = ()
    """The positions of the calls that have no result because they are still running."""
    replaces: tuple[str, ...] = ()
    """The IDs under which an import of less of the source may have stored parts of this turn."""
    started_as: tuple[str, ...] = ()
    """For a sub-agent's turn, the keys under which its caller may list it, the surest first."""
    only_tools: bool = False
    """Whether it is made of tools' spans that no model's span accounts for."""
    file: str | None = None

    @property
    def size(self) -> int:
        said = self.ended.message
        texts = sum(len(message.text) for message in self.request) + len(said.text if said else "")
        return texts + sum(call.size for call in self.calls)

    @property
    def unanswered(self) -> tuple[int, ...]:
        return tuple(at for at, call in enumerate(self.calls) if call.result is None)

    def sort_results_by_time(self) -> None:
        """Spans say when calls ended, and not in which order their results went back."""
        ends = {at: call.result.at for at, call in enumerate(self.calls) if call.result}
        self.answered = sorted(ends, key=lambda at: ends[at] or _LATEST_TIME)

    def events(self) -> list[Event]:
        calls = self.calls
        moments = [
            moment
            for call in calls
            for moment in (call.arrived_at, call.started_at, call.result and call.result.at)
            if moment is not None
        ]
        zero = min(moments, default=self.seen_at)

        def since(moment: int | None) -> int | None:
            return None if moment is None or zero is None else moment - zero

        attributes = {"source": self.source, **self.attributes}
        body: list[Event] = [
            _arrival(call, position, since(call.arrived_at)) for position, call in enumerate(calls)
        ]
        body.append(replace(self.ended, at=body[-1].at if body else None))
        progress: list[Event] = [
            event
            for position in self.answered
            if (result := calls[position].result)
            for event in _ending(result, position, since(result.at), calls)
        ]
        skipped = {event.position for event in progress if type(event) is Decision}
        if starts := [
            CallStarted(since(call.started_at), position)
            for position, call in enumerate(calls)
            if call.started_at is not None and position not in skipped
        ]:
            # The results keep their order, even where that is not the order in which calls ended.
            progress = [*heapq.merge(sorted(starts, key=_when), progress, key=_when)]
        timed = any(event.at is not None for event in progress)
        return [
            TurnOpened(
                None if zero is None else 0,
                self.id,
                zero,
                None,
                self.host,
                self.conversation,
                attributes,
                parent=self.parent,
                origin="imported",
                trace=self.trace,
            ),
            *([RequestRead(None, self.request)] if self.request else ()),
            ResponseStarted(None, self.format, self.response_id, self.model),
            *_in_order(body, progress),
            *self.faults,
            TurnClosed(since(max(moments)) if timed else None, running=self.running),
        ]


class ConversationName(Struct, gc=False):
    """Shared by the parts of a history that is too long to hold at once."""

    value: str | None = None
    """`None` until the source or the first part has named the conversation."""


class ObservedHistory(Struct, gc=False):
    """The turns of one history. They get their IDs and conversation as they are stored."""

    turns: list[ObservedTurn]
    slots: list[str]
    """Where each turn stands: after which call, and how many responses after it."""
    open_from: int
    """The index of the first turn to which a longer copy of the history may still add results."""
    run: dict[str, Any]
    """The attributes that tell one run of a benchmark from another."""
    name: ConversationName


def result_of(content: object, failed: bool | None = None, at: int | None = None) -> ObservedResult:
    """Reads a result's content in any vendor's shape: text, parts, or other JSON."""
    text = content if type(content) is str else _text_of_parts(content)
    if content is None or text is not None:
        return ObservedResult(text, "text", failed, None, at)
    return ObservedResult(*render_output(content), failed, None, at)


def digest(*parts: object, key: bytes = b"") -> str:
    """A turn's ID. Without the store's key, the parts must hold nothing that may be redacted."""
    return blake2b(_encode(parts), digest_size=16, key=key).hexdigest()


def time_of(timestamp: object) -> int | None:
    """Parses an ISO 8601 time, which is in UTC unless it names a zone."""
    try:
        moment = datetime.fromisoformat(cast(str, timestamp))
    except (TypeError, ValueError):
        return None
    zoned = moment if moment.tzinfo else moment.replace(tzinfo=UTC)
    return plausible_time(round(zoned.timestamp() * 1e6))


def plausible_time(moment: int) -> int | None:
    """The time, unless it is the zero that stands for "unset" or beyond any calendar."""
    return moment if 0 < moment < _LATEST_TIME else None


def _text_of_parts(content: object) -> str | None:
    if not isinstance(content, list):
        return None
    texts: list[str] = []
    for part in cast("list[Any]", content):
        match part:
            case {"text": str(text)} if part.get("type") in _TEXT_TYPES:
                texts.append(text)
            case _:
                return None
    return "\n".join(texts)


def _arrival(call: ObservedCall, position: int, at: int | None) -> CallArrived:
    wire = call.wire
    sent: Any = (wire.kind, wire.defect, wire.error, wire.original_id, wire.echo) if wire else ()
    arrival = CallArrived(at, position, call.id, call.name, call.arguments, call.tags, *sent)
    if call.result and call.result.refused in _DEFECTS:
        return replace(arrival, defect=call.result.refused, error=call.result.output)
    return arrival


def _ending(
    result: ObservedResult, position: int, at: int | None, calls: list[ObservedCall]
) -> tuple[Event, ...]:
    own = read_failure(result.output)
    if own and own.outcome == "skipped" and own.reason:
        causes = tuple(n for n, call in enumerate(calls) if call.id == own.caused_by)[:1]
        stray = None if causes else own.caused_by
        skip = Decision(at, position, None, "skip", own.reason, causes, stray)
        return skip, Decision(at, position, None, "emit")
    if result.refused:
        return _refusal(result, position, at, calls)
    if not (own or result.failed or result.cancelled):
        evidence = "no_error" if result.failed is None else "reported"
        return (
            CallFinished(at, position, "ok", result.output, result.output_type, evidence=evidence),
        )
    effect = (own.effect or "none") if own else (result.effect or "unknown")
    stopped = own.outcome if own and own.outcome in ("timeout", "cancelled") else None
    outcome = stopped or ("cancelled" if result.cancelled else "error")
    evidence = "inferred" if result.inferred else "reported"
    return (
        CallFinished(at, position, outcome, effect=effect, error=result.output, evidence=evidence),
    )


def _refusal(
    result: ObservedResult, position: int, at: int | None, calls: list[ObservedCall]
) -> tuple[Event, ...]:
    reason, emit = result.refused, Decision(at, position, None, "emit")
    if reason in _DEFECTS:
        return Decision(at, position, None, "reject", reason), emit
    if reason == "denied":
        verdict = ApprovalDecided(at, position, "denied", result.output)
        return verdict, Decision(at, position, None, "skip", reason), emit
    failed = (
        n for n, c in enumerate(calls) if c.result and c.result.failed and not c.result.refused
    )
    causes = tuple(islice(failed, 1)) if reason == "sibling_failed" else ()
    return Decision(at, position, None, "skip", reason, causes), emit


def _in_order(response: list[Event], progress: list[Event]) -> Iterator[Event]:
    """An agent may start a call, or even end it, while the response still streams."""
    waiting = deque(progress)
    for arrived, event in enumerate(response):
        while waiting and _when(waiting[0]) < (event.at or 0) and _position(waiting[0]) < arrived:
            yield waiting.popleft()
        yield event
    yield from waiting


def _position(event: Event) -> int:
    return cast("CallStarted | CallFinished | Decision | ApprovalDecided", event).position


def _when(event: Event) -> int:
    return _LATEST_TIME if event.at is None else event.at
