"""What an adapter tells the gate about a model's response."""

from collections.abc import Callable, Sequence
from typing import Final, Literal, NamedTuple

from ...model import Effect
from ...model.text import well_formed
from ...tracer.wire import Json
from ...tracer.wire.anthropic import TOKEN_LIMITS
from ...tracer.wire.arguments import BadArgumentsError, as_text, parse_arguments
from ...tracer.wire.chat import BAD_FINISHES

_BROKEN: Final = (*BAD_FINISHES, *TOKEN_LIMITS, "refusal")


class Absence(NamedTuple):
    """Why a call will not be run by its framework, or not to its end."""

    kind: Literal[
        "answered", "invalid_arguments", "unknown_tool", "failed", "paused", "cancelled", "timeout"
    ]
    detail: str | None = None
    effect: Effect = "none"


ANSWERED: Final = Absence("answered")
"""It has succeeded before, or is no tool's call, and so is no part of this turn."""
PAUSED: Final = Absence("paused", "The run was paused for an approval or an outside result.")


def failed_before(detail: object = None) -> Absence:
    said = "It failed, or was denied, before this part of the run."
    return Absence("failed", f"{said} {detail}" if detail else said)


def unknown_tool(name: str) -> Absence:
    return Absence("unknown_tool", f"There is no tool named {name}.")


class ToolCall(NamedTuple):
    id: str
    name: str
    arguments: str
    absence: Absence | None = None

    @classmethod
    def of(
        cls, call_id: str | None, name: str, arguments: object, absence: Absence | None = None
    ) -> "ToolCall":
        return cls(call_id or "", name, as_text(arguments), absence)


class Reply(NamedTuple):
    calls: Sequence[ToolCall]
    """In the model's order."""
    conversation: str | None = None
    response_id: str | None = None
    model: str | None = None
    stop_reason: str | None = None
    schema_of: Callable[[str], Json | None] = lambda _: None
    """A tool's JSON schema by name, which says which of its arguments are secret."""

    @property
    def cut_call(self) -> ToolCall | None:
        """The last call, if its JSON ends early. Not every framework gives a stop reason."""
        try:
            parse_arguments(well_formed(self.calls[-1].arguments))
        except BadArgumentsError as error:
            return self.calls[-1] if error.ends_early else None
        return None

    @property
    def error(self) -> str | None:
        if self.stop_reason in _BROKEN:
            return f"the response stopped with {self.stop_reason}"
        cut = self.cut_call
        return cut and f"the response ended inside a call to {well_formed(cut.name)}"
