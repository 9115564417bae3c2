"""What an adapter tells the gate about a model's response."""

from collections.abc import Callable, Sequence
from typing import Final, Literal, NamedTuple

from ....model import Effect
from ....model.text import well_formed
from ....wire import Json
from ....wire.anthropic import TOKEN_LIMITS
from ....wire.arguments import BadArgumentsError, as_text, parse_arguments
from ....wire.chat import BAD_FINISHES

# In lower case, and as prefixes: LangChain joins a reason that a stream repeats.
_BROKEN: Final = (
    *BAD_FINISHES,
    *TOKEN_LIMITS,
    *("refusal", "pause_turn"),  # Anthropic
    *("incomplete", "failed", "cancelled", "max_output_tokens"),  # OpenAI Responses
    *("safety", "recitation", "language", "blocklist", "prohibited_content", "spii"),  # Google
    *("image_", "continuation", "unexpected_tool_call", "too_many_tool_calls"),
    *("malformed_", "guardrail_intervened"),  # Bedrock, and the first is Google's too
    "timeout",  # Cohere
    "context_exceeded",  # LangChain's own
)


def stop_reason_among(*said: object) -> str | None:
    """Of the several that a framework keeps, the first that is bad news, or else the first."""
    reasons = [reason for reason in said if reason and isinstance(reason, str)]
    return next(filter(_is_broken, reasons), reasons[0] if reasons else None)


def _is_broken(stop_reason: str) -> bool:
    return stop_reason.lower().startswith(_BROKEN)


def ends_early(arguments: str) -> bool:
    try:
        parse_arguments(well_formed(arguments))
    except BadArgumentsError as error:
        return error.ends_early
    return False


class Absence(NamedTuple):
    """Why a call will not be run by its framework, or not to its end."""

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


ANSWERED: Final = Absence("answered")
"""It has succeeded before, or is no tool's call, and so is no part of this turn."""
PAUSED: Final = Absence("paused", "The run was paused for an approval or an outside result.")
SKIPPED: Final = Absence("skipped", "It was skipped before this part of the run.")


def failed_before(detail: object = None, effect: Effect = "unknown") -> Absence:
    said = "It failed, or was denied, before this part of the run."
    return Absence("failed", f"{said} {detail}" if detail else said, effect)


def error_result(text: str, effect: Effect) -> Absence:
    """From before a pause. It has that `effect`, unless it is the gate's own, which says more."""
    if text.startswith('{"outcome":"skipped"'):
        return SKIPPED
    clean = text.startswith('{"outcome":"error"') and '"effect":"unknown"' not in text
    return failed_before(text, "none" if clean else effect)


def denied(detail: object = None) -> Absence:
    said = "Its approval was denied."
    return Absence("denied", f"{said} {detail}" if detail else said)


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
    doubt: str | None = None
    """Why the framework may reject the whole response. It has not, once any call comes."""

    @property
    def cut_call(self) -> ToolCall | None:
        """The last call, if its JSON ends early. Not every framework gives a stop reason."""
        return self.calls[-1] if ends_early(self.calls[-1].arguments) else None

    @property
    def error(self) -> str | None:
        if self.stop_reason and _is_broken(self.stop_reason):
            return f"the response stopped with {self.stop_reason}"
        cut = self.cut_call
        return cut and f"the response ended inside a call to {well_formed(cut.name)}"
