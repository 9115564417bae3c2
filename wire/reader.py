"""What every format shares: when a call has arrived, when it is cut, and which ID it gets."""

import hashlib
from abc import ABC, abstractmethod
from typing import Any, ClassVar, Final, cast

from msgspec import Struct, json

from ..model import CallArrived, Defect, ResponseEnded, WireFormat
from ..model.events import BreakCause
from ..model.messages import Message, Usage
from ..model.text import well_formed
from .arguments import ArgumentBuffer, BadArgumentsError, as_text, is_blank, parse_arguments
from .shapes import Json, describe_error, text_of
from .stop_reasons import break_cause, stop_error

PLACEHOLDER_IDS: Final = ("", "null")


class WireCall(Struct, gc=False):
    """A call as the model sent it, before any tool has looked at it."""

    id: str
    name: str
    arguments: str
    kind: str = "function"
    routes: tuple[str, ...] = ()
    """The tool names to try, in order, where the plain name is not the only one."""
    defect: Defect | None = None
    error: str | None = None
    original_id: str | None = None
    echo: Json | None = None
    needs_approval: bool = False
    """Whether the vendor asks that a person confirm it."""
    runs_async: bool = False
    """Whether the conversation may go on before it has a result."""

    @property
    def sent_id(self) -> str:
        """The ID that its result gives in the history that it came from."""
        return self.id if self.original_id is None else self.original_id

    def as_sent(self) -> CallArrived:
        """Enough of it to write the result that a history lacks."""
        return CallArrived(None, 0, self.sent_id, self.name, None, kind=self.kind, echo=self.echo)


class Draft(Struct, gc=False):
    """A call that is still being read."""

    sent: Json
    """The block or item that began it."""
    node: Json
    """Its place in the assistant's part, without its ID, name and arguments."""
    id: str | None
    name: str
    arguments: ArgumentBuffer
    kind: str = "function"
    routes: tuple[str, ...] = ()
    echo: Json | None = None
    closed: bool = False
    """Whether the format vouches that no more of it was to come."""
    cut: bool = False
    arrived: bool = False
    duplicate: bool = False
    needs_approval: bool = False
    runs_async: bool = False
    message: int = 0
    """Which of the response's messages in a history holds it."""


class Reader(ABC):
    """Reads one response, whole or event by event. Subclasses know a vendor's shapes."""

    format: ClassVar[WireFormat]

    def __init__(self, *, streamed: bool = False) -> None:
        self.response_id: str | None = None
        self.model: str | None = None
        self.stop_reason: str | None = None
        self.error: str | None = None
        self.drafts: list[Draft] = []
        self._cause: BreakCause | None = None
        self._usage: Json = {}
        self._latency: int | None = None
        self.withdrawn = 0
        self.anchor: str | None = None
        """What the response's place in a conversation is named after, once a call has arrived."""
        self._terminated = not streamed
        self._ended = False
        self._next = 0
        self._first_with_id: dict[str, WireCall] = {}
        self._sharing_id: dict[str, set[object]] = {}

    @property
    def identity(self) -> tuple[WireFormat, str | None, str | None]:
        return self.format, self.response_id, self.model

    @abstractmethod
    def read_message(self, message: Json) -> None:
        """Read the response, or the next part of it, as a history holds it."""

    @abstractmethod
    def read_whole(self, body: Json) -> None: ...

    @abstractmethod
    def read_event(self, event: Json) -> None: ...

    @abstractmethod
    def assistant(self) -> Any:
        """The assistant's part with a node in place of each call. Call it after `end`."""

    @abstractmethod
    def words(self, assistant: Any) -> str:
        """What the assistant's part says to the user."""

    @abstractmethod
    def _tokens(self, usage: Json) -> Usage | None: ...

    def ended(self, at: int | None) -> ResponseEnded:
        """The event that ends the response. Call it after `end`."""
        assistant = self.assistant()
        text = self.words(assistant)
        message = Message("assistant", text, self.anchor) if text else None
        usage = self._tokens(self._usage) if self._usage else None
        outcome = self.stop_reason, self.error, self._cause
        return ResponseEnded(at, assistant, *outcome, message, usage, self._latency)

    def arrivals(self) -> list[WireCall]:
        """The calls that have arrived since the last look, in the model's order."""
        calls: list[WireCall] = []
        drafts = self.drafts
        while self._next < len(drafts):
            draft = drafts[self._next]
            call = self._settle(draft, last=draft is drafts[-1])
            if call is None:
                break
            self._next += 1
            draft.arrived = True
            if self._identify(call, draft):
                calls.append(call)
                self.anchor = self.anchor or (call.name if draft.id is None else call.id)
        return calls

    def end(self, error: str | None = None) -> list[WireCall]:
        """Nothing more will come: give the remaining calls, whole or cut."""
        if error:
            self._break(error)
        elif not self._terminated and not self._may_end_unannounced():
            self._break("the stream ended with no terminal event")
        self._ended = True
        if self.error is None:
            for draft in self.drafts:
                draft.closed = True
        return self.arrivals()

    def _withdraw_calls(self) -> None:
        """The calls so far no longer count. Those that have arrived are left to the scheduler."""
        self.withdrawn += sum(draft.arrived and not draft.duplicate for draft in self.drafts)
        self.drafts, self._next, self.anchor = [], 0, None
        self._first_with_id, self._sharing_id = {}, {}

    def _may_end_unannounced(self) -> bool:
        return False

    def _break(self, error: str, cause: BreakCause = "other") -> None:
        if self.error is None:
            self.error, self._cause = well_formed(error), cause

    def _judge_stop(self, reason: str) -> None:
        if cause := break_cause(reason):
            self._break(stop_error(reason), cause)

    def _break_with(self, error: object) -> None:
        self._break(f"the response carried an error: {describe_error(error)}")

    def _note_identity(self, body: Json) -> None:
        self.response_id = self.response_id or text_of(body.get("id")) or None
        self.model = self.model or text_of(body.get("model")) or None

    def _note_usage(self, usage: Any) -> None:
        """A stream's later counts replace its earlier ones."""
        if type(usage) is dict:
            self._usage |= {key: n for key, n in cast(Json, usage).items() if n is not None}

    def _extend(self, draft: Draft, sent: object) -> None:
        fragment = as_text(sent)
        if not draft.arrived:
            draft.arguments.append(fragment)
        elif fragment.strip():
            self._break(f"the arguments of {draft.name} went on after they were whole")

    def _settle(self, draft: Draft, *, last: bool) -> WireCall | None:
        """The call, if it is by now known to be whole, malformed or cut."""
        decided = self._ended or draft.closed or draft.cut
        free_text = draft.kind == "custom"
        if not (decided or (draft.arguments.balanced and draft.name and not free_text)):
            return None
        raw = as_text({"input": draft.arguments.text()}) if free_text else draft.arguments.text()
        call = WireCall(draft.id or "", draft.name or "unnamed", raw, draft.kind, draft.routes)
        call.echo, call.runs_async = draft.echo, draft.runs_async
        call.needs_approval = draft.needs_approval
        cut = draft.cut or (not draft.closed and (free_text or is_blank(raw)))
        try:
            parse_arguments(raw)
        except BadArgumentsError as error:
            if not decided or (error.ends_early and last and not (self._ended or cut)):
                # Only what follows can tell bad JSON from a cut. Do not parse it at every event.
                draft.arguments.balanced = False
                return None
            cut = cut or (error.ends_early and (last or not draft.closed))
            call.defect, call.error = "invalid_arguments", str(error)
        if cut:
            call.defect, call.error = "truncated", None
            self._break(f"the response ended inside a call to {call.name}", "cut_call")
        return call

    def _identify(self, call: WireCall, draft: Draft) -> bool:
        """Give the call an ID of its own; false if it only repeats an earlier call."""
        first = self._first_with_id.get(call.id)
        if first:
            if call.id not in self._sharing_id:
                self._sharing_id[call.id] = {_fingerprint(first)}
            seen, fingerprint = self._sharing_id[call.id], _fingerprint(call)
            if fingerprint in seen:
                draft.duplicate = True
                return False
            seen.add(fingerprint)
        if first or call.id in PLACEHOLDER_IDS:
            call.original_id = draft.id
            call.id = self._fresh_id(call.name)
        self._first_with_id[call.id] = call
        return True

    def _fresh_id(self, name: str) -> str:
        fresh = derived_id(f"{self.response_id}:{self._next}:{name}")
        while fresh in self._first_with_id:
            fresh = derived_id(fresh)
        return fresh


def derived_id(seed: str) -> str:
    """Nine letters and digits: the one shape that every vendor takes, Mistral included."""
    return "t" + hashlib.sha256(seed.encode()).hexdigest()[:8]


def _fingerprint(call: WireCall) -> object:
    """Equal for calls whose arguments differ only in spacing or in the order of keys."""
    if call.defect:
        return call.name, call.arguments
    return call.name, json.encode(parse_arguments(call.arguments), order="sorted")
