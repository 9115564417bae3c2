"""What an adapter tells the gate about a model's response."""

from collections.abc import Callable, Mapping, Sequence
from types import MappingProxyType
from typing import Final, Literal, NamedTuple, Protocol

from ....model import Effect
from ....model.events import BreakCause
from ....model.failure import read_failure
from ....model.text import well_formed
from ....tracer.runtime.once import Ledger
from ....wire import Json, Request, break_cause, stop_error
from ....wire.arguments import BadArgumentsError, as_text, parse_arguments
from .history import Said


def ends_early(arguments: str) -> bool:
    try:
        parse_arguments(well_formed(arguments))
    except BadArgumentsError as error:
        return error.ends_early
    return False


class KnownEnd(NamedTuple):
    """How a call ends, or has ended, when no output or exception of its tool says so."""

    kind: Literal[
        "answered",
        "invalid_arguments",
        "unknown_tool",
        "failed",
        "denied",
        "skipped",
        "paused",
        "cancelled",
        "timeout",
    ]
    detail: str | None = None
    effect: Effect = "none"


ANSWERED: Final = KnownEnd("answered")
"""The call succeeded earlier or is not a tool call, so it is left out of the turn."""
PAUSED: Final = KnownEnd("paused", "The run was paused for an approval or an outside result.")
SKIPPED: Final = KnownEnd("skipped", "It was skipped before this part of the run.")


def failed_before(detail: object = None, effect: Effect = "unknown") -> KnownEnd:
    said = "It failed, or was denied, before this part of the run."
    return KnownEnd("failed", f"{said} {detail}" if detail else said, effect)


def error_result(text: str, effect: Effect) -> KnownEnd:
    """Read an error result from before a pause. Turnscope's own results state their effect."""
    if (failure := read_failure(text)) is None:
        return failed_before(text, effect)
    if failure.outcome == "skipped":
        return denied(failure.message) if failure.reason == "denied" else SKIPPED
    return failed_before(text, failure.effect or "none")


def denied(why: str | None = None) -> KnownEnd:
    return KnownEnd("denied", why)


def unknown_tool(name: str) -> KnownEnd:
    return KnownEnd("unknown_tool", f"There is no tool named {name}.")


class ToolCall(NamedTuple):
    id: str
    name: str
    arguments: str
    known_end: KnownEnd | None = None
    approved: bool = False
    """Whether the framework held the call for an approval, and has got it."""

    @classmethod
    def of(
        cls, call_id: str | None, name: str, arguments: object, known_end: KnownEnd | None = None
    ) -> "ToolCall":
        return cls(call_id or "", name, as_text(arguments), known_end)


class Rerun(Protocol):
    """For a framework that may run all of a response's calls again, finished ones included."""

    def ledger(self) -> Ledger: ...

    def bookmark(self) -> tuple[int, ...]:
        """How far the framework's own counters have come. It is taken as a write ends."""
        ...

    def go_to(self, bookmark: tuple[int, ...]) -> None:
        """Set those counters as if the write had run again."""


class Reply(NamedTuple):
    calls: Sequence[ToolCall]
    """In the model's order."""
    conversation: str
    response_id: str | None = None
    model: str | None = None
    stop_reason: str | None = None
    schema_of: Callable[[str], Json | None] = lambda _: None
    """A tool's JSON schema by name, which says which of its arguments are secret."""
    possible_error: str | None = None
    """Why the framework may reject the whole response. The first call to arrive rules that out."""
    history: Request | None = None
    """The messages before the response."""
    said: Said | None = None
    """`None` if an earlier turn has recorded the response, so that its tokens count once."""
    succeeded: Mapping[str, bool] = MappingProxyType({})
    """By tool, whether its latest call succeeded, where the history does not say."""
    rerun: Rerun | None = None

    @property
    def cut_call(self) -> ToolCall | None:
        """The last call, if its JSON ends early. Not every framework gives a stop reason."""
        return next((call for call in self.calls[-1:] if ends_early(call.arguments)), None)

    @property
    def breakage(self) -> tuple[str, BreakCause] | None:
        """The error and its cause, if the response is broken."""
        if self.stop_reason and (cause := break_cause(self.stop_reason)):
            return stop_error(self.stop_reason), cause
        cut = self.cut_call
        return cut and (f"the response ended inside a call to {well_formed(cut.name)}", "cut_call")
