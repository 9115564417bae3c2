"""The log of a turn: every input to the scheduler and every decision, in order.

Events are stored as JSON arrays that start with their tag, so the order of fields is part of the
journal format: add new fields last, with a default. Give each field that holds text one of the
marks in `content.py`.
"""

from typing import Any, Literal

from msgspec import Struct

from .content import Attribute, Content, Label, Local, Notice
from .messages import Message, Usage
from .policy import Policy
from .tags import Tags

WireFormat = str
"""The name of a format in `wire.FORMATS`."""
Origin = Literal["executed", "imported"]
Outcome = Literal["ok", "error", "timeout", "cancelled", "skipped", "lost"]
Effect = Literal["done", "none", "unknown"]
OutputType = Literal["text", "json", "blocks"]
BreakCause = Literal["token_limit", "cut_call", "other"]

Defect = Literal["truncated", "invalid_arguments", "unknown_tool", "too_many_calls"]
StopReason = Literal["interrupted", "model_error", "sibling_failed"]
Reason = Defect | StopReason | Literal["prior_write_failed", "exclusive_collapsed"]
StartRule = Literal["safe", "alone", "unchecked"]
WaitRule = Literal["response_open", "unsafe_running", "needs_idle", "shared_key", "cap", "order"]
Action = Literal["start", "wait", "skip", "reject", "cancel", "emit"]


class _Value(Struct, frozen=True, array_like=True, omit_defaults=True):
    pass


class CallRef(_Value, frozen=True):
    turn_id: Label[str]
    position: int


class TraceRef(_Value, frozen=True):
    """Where a turn stands in an OpenTelemetry trace. IDs are lower-case hex."""

    trace_id: Label[str]
    span_id: Label[str | None] = None
    """`None` where it is derived from the turn's ID."""
    parent_span_id: Label[str | None] = None
    service: Label[str | None] = None


class ContextChange(_Value, frozen=True):
    set: Content[dict[str, Any]] = {}
    delete: Attribute[tuple[str, ...]] = ()

    def apply_to(self, context: dict[str, Any]) -> None:
        context.update(self.set)
        for key in self.delete:
            context.pop(key, None)


class Clip(_Value, frozen=True):
    """The whole of an output of which only the start is stored."""

    size: int
    digest: Local[str]


class Stray(_Value, frozen=True):
    """A write that was given up on, but whose thread still runs."""

    call: CallRef
    call_id: Label[str]
    tags: Tags


class _Event(_Value, frozen=True):
    at: int | None
    """Microseconds since the turn opened; `None` where an imported trace does not say."""


class TurnOpened(_Event, frozen=True, tag="turn"):
    turn_id: Label[str]
    """32 hex digits."""
    started_at: int | None
    """The one wall-clock reading: microseconds since the epoch."""
    policy: Policy | None
    """`None` for a turn that was only observed, which has no decisions to replay."""
    host: Label[str | None] = None
    conversation: Attribute[str | None] = None
    attributes: Attribute[dict[str, Any]] = {}
    context: Content[dict[str, Any]] = {}
    parent: CallRef | None = None
    """The call whose handler ran this turn."""
    origin: Origin = "executed"
    trace: TraceRef | None = None
    """`None` where the turn's place follows from its ID and its parent."""


class ResponseStarted(_Event, frozen=True, tag="response"):
    format: Label[WireFormat | None]
    response_id: Label[str | None] = None
    model: Label[str | None] = None
    streamed: bool = False


class CallArrived(_Event, frozen=True, tag="call"):
    position: int
    call_id: Label[str]
    name: Label[str]
    arguments: Content[str | None]
    """The text that the model sent; `None` where it was not recorded."""
    tags: Tags = Tags()
    kind: Label[str] = "function"
    """Chooses the reply's type: `function`, `custom`, `legacy`, or a Responses item type."""
    defect: Defect | None = None
    """Why no handler can run."""
    error: Content[str | None] = None
    original_id: Label[str | None] = None
    """The provider's ID, where it had to be replaced."""
    echo: Content[dict[str, Any] | None] = None
    """Fields of the call that its reply must repeat."""


class ResponseEnded(_Event, frozen=True, tag="end"):
    assistant: Content[Any] = None
    """The assistant's part, less each call's ID, name and arguments, which `CallArrived` holds."""
    stop_reason: Label[str | None] = None
    error: Notice[str | None] = None
    """Why the response broke."""
    cause: BreakCause | None = None
    """The kind of that error, for code to decide by. Format 1 did not record it."""
    message: Content[Message | None] = None
    """The assistant's text."""
    usage: Usage | None = None
    latency: int | None = None
    """How many microseconds the model took, where that is known."""


class CallFinished(_Event, frozen=True, tag="done"):
    position: int
    outcome: Literal["ok", "error", "timeout", "cancelled"]
    output: Content[str | None] = None
    """The text for the model; `None` where there was none or it was not recorded."""
    output_type: OutputType = "text"
    effect: Effect = "done"
    error: Content[str | None] = None
    traceback: Content[str | None] = None
    change: Local[ContextChange | None] = None
    clip: Local[Clip | None] = None
    time_limit: float | None = None
    """The seconds after which the call timed out. Format 1 did not record it."""


class Interrupted(_Event, frozen=True, tag="interrupt"):
    force: bool = False
    paused: bool = False
    """Whether a framework's run stopped here but may go on, as it does after an approval."""


class StraysChanged(_Event, frozen=True, tag="strays"):
    strays: tuple[Stray, ...] = ()
    """All that now run in this turn's conversation."""


class Decision(_Event, frozen=True, tag="decide", gc=False):
    """`skip` and `reject` end a call without its handler; `emit` hands its result out."""

    position: int
    group: int | None
    """`None` for a skip that an imported history tells of."""
    action: Action
    rule: StartRule | WaitRule | Reason | None = None
    blockers: tuple[int, ...] = ()
    """The calls that caused the decision, by position."""
    stray: Label[str | None] = None
    """The ID of the stray write that caused a skip."""


class TurnClosed(_Event, frozen=True, tag="close"):
    digest: Local[str | None] = None
    """Of the stored results. It is not exported, as short results could be guessed from it."""
    incomplete: bool = False
    """Whether the recorder failed to write some of the turn's events."""
    span_ids: Label[tuple[str, ...]] = ()
    """Of the calls, where the application's tracer chose them."""


class LateOutcome(_Event, frozen=True, tag="late"):
    """How an abandoned thread ended. It may follow `TurnClosed`."""

    finish: CallFinished


class CallStarted(_Event, frozen=True, tag="started"):
    """In an observed turn, what a `start` decision is in an executed one."""

    position: int


class HistoryFault(_Event, frozen=True, tag="fault"):
    """A result that an imported history holds in the wrong place, or for no call."""

    rule: Literal["orphan_result", "duplicate_result", "misplaced_result"]
    detail: Notice[str]
    call_id: Label[str | None] = None
    position: int | None = None


Input = ResponseStarted | CallArrived | ResponseEnded | CallFinished | Interrupted | StraysChanged
Event = Input | Decision | TurnOpened | TurnClosed | LateOutcome | CallStarted | HistoryFault
