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
FaultRule = Literal["orphan_result", "duplicate_result", "misplaced_result", "invalid_history"]
BreakCause = Literal["token_limit", "cut_call", "other"]
Severity = Literal["error", "warning", "info"]

Defect = Literal["truncated", "invalid_arguments", "unknown_tool", "too_many_calls"]
StopReason = Literal["interrupted", "model_error", "sibling_failed"]
GuardReason = Literal[
    "unconfirmed_retry", "requirement_not_met", "denied", "awaiting_approval", "key_unavailable"
]
Reason = (
    Defect
    | StopReason
    | GuardReason
    | Literal["prior_write_failed", "exclusive_collapsed", "withdrawn"]
)
StartRule = Literal["safe", "alone", "unchecked", "already_ran"]
GuardWait = Literal["approval", "other_turn", "requirement_running", "earlier_run"]
WaitRule = (
    Literal["response_open", "unsafe_running", "needs_idle", "shared_key", "cap", "order"]
    | GuardWait
)
Action = Literal["start", "wait", "skip", "reject", "cancel", "emit", "reuse"]
ApprovalVerdict = Literal["approved", "denied", "deferred"]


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
    """A write that its turn has stopped waiting for, but whose thread still runs."""

    call: CallRef
    call_id: Label[str]
    tags: Tags
    blocks_reads: bool = True
    """False where its conversation has no name, and so is only a guess."""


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


class RequestRead(_Event, frozen=True, tag="request"):
    messages: Content[tuple[Message, ...]] = ()
    """The messages that came before the response, less those that an earlier turn holds."""
    rewritten: bool = False
    """Whether the history does not begin with that of the conversation's previous request."""


class ResponseStarted(_Event, frozen=True, tag="response"):
    format: Label[WireFormat | None]
    response_id: Label[str | None] = None
    model: Label[str | None] = None
    streamed: bool = False
    withdrawn: int = 0
    """How many calls no longer count, where a stream starts again with another model."""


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
    evidence: Literal["reported", "inferred", "no_error"] = "reported"
    """How an import knows the outcome: from a flag, from the result's text, or only because
    nothing says that the call failed."""


class Interrupted(_Event, frozen=True, tag="interrupt"):
    force: bool = False
    paused: bool = False
    """Whether a framework's run stopped here but may go on, as it does after an approval."""


class StraysChanged(_Event, frozen=True, tag="strays"):
    strays: tuple[Stray, ...] = ()
    """All that now run in this turn's conversation."""


class CallChecked(_Event, frozen=True, tag="checked", gc=False):
    """The answer to the scheduler's question of what other turns mean for a call."""

    position: int
    met: Label[tuple[str, ...]] = ()
    """The tools that the call requires, and whose latest call in the conversation succeeded."""
    unconfirmed: Label[str | None] = None
    """The ID of an attempt at the same write that may have taken effect, and was not checked."""
    held_by: Label[str | None] = None
    """The ID of another turn's call that holds one of its keys, or is ahead in the queue for it."""
    held_for_good: bool = False
    """Whether that call is a stray write, or is itself waiting for this one through sub-agents."""
    idempotency_key: Label[str | None] = None


class KeysReleased(_Event, frozen=True, tag="released"):
    """The call of another turn that this call waited for has let go of its keys."""

    position: int


class ApprovalDecided(_Event, frozen=True, tag="approval"):
    position: int
    verdict: ApprovalVerdict
    """`deferred` pauses the turn: the verdict is to come with a later run of the response."""
    message: Content[str | None] = None
    """Why the call was denied."""


class EarlierRun(_Event, frozen=True, tag="earlier"):
    """What is known of another run of the same response."""

    pending: bool = False
    """Whether that run is still under way."""
    positions: tuple[int, ...] = ()
    """More writes that it ran, which now give their stored results."""


class Decision(_Event, frozen=True, tag="decide", gc=False):
    """`skip` and `reject` end a call without its handler; `emit` hands its result out.

    `reuse` takes the place of `start` for a write whose result is stored from an earlier run.
    """

    position: int
    group: int | None
    """`None` for a skip that an imported history tells of."""
    action: Action
    rule: StartRule | WaitRule | Reason | None = None
    blockers: tuple[int, ...] = ()
    """The calls that caused the decision, by position."""
    stray: Label[str | None] = None
    """The ID of the stray write that caused a skip."""
    other_call: Label[str | None] = None
    """The ID of the call, usually another turn's, because of which a guard held this one."""
    requirement: Label[str | None] = None
    """The tool that the call requires in vain."""


class TurnClosed(_Event, frozen=True, tag="close"):
    digest: Local[str | None] = None
    """Of the stored results. It is not exported, as short results could be guessed from it."""
    incomplete: bool = False
    """Whether the recorder failed to write some of the turn's events."""
    span_ids: Label[tuple[str, ...]] = ()
    """Of the calls, where the application's tracer chose them."""
    running: tuple[int, ...] = ()
    """The positions of an observed turn's calls that had not ended when it was imported."""


class LateOutcome(_Event, frozen=True, tag="late"):
    """How a stray write ended. It may follow `TurnClosed`."""

    finish: CallFinished


class CallStarted(_Event, frozen=True, tag="started"):
    """In an observed turn, what a `start` decision is in an executed one."""

    position: int


class HistoryFault(_Event, frozen=True, tag="fault"):
    """Something in a history that its vendor refuses."""

    rule: FaultRule
    detail: Notice[str]
    call_id: Label[str | None] = None
    position: int | None = None
    message_index: int | None = None
    """Of the message that has the fault, from 0, as the vendors' errors count."""
    cause: Label[str | None] = None
    """A code for what is wrong, such as `illegal_name`."""
    vendor: Label[str | None] = None
    """Who refuses it, if not everyone who serves the format does."""
    item_id: Label[str | None] = None


class RecordedFinding(_Value, frozen=True):
    rule: Label[str]
    severity: Severity
    positions: tuple[int, ...]
    message: Notice[str]
    fix: Attribute[str]


class RulesChecked(_Event, frozen=True, tag="rules"):
    """What a user's own rules found in the turn, and which rules are silenced for it.

    A turn has one from when it ran, or none. `check --save` adds others, with no time, after
    `TurnClosed`. The latest one counts.
    """

    findings: tuple[RecordedFinding, ...] = ()
    silenced: Label[tuple[str, ...]] = ()


GuardInput = KeysReleased | ApprovalDecided | EarlierRun
Input = (
    ResponseStarted
    | CallArrived
    | ResponseEnded
    | CallFinished
    | Interrupted
    | StraysChanged
    | GuardInput
)
Event = (
    Input
    | CallChecked
    | Decision
    | TurnOpened
    | RequestRead
    | TurnClosed
    | LateOutcome
    | CallStarted
    | HistoryFault
    | RulesChecked
)
