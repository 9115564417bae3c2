"""What the formats' rules for a history report, and what they know while they judge it."""

import re
from collections.abc import Callable, Sequence
from typing import Any, Final, Literal, NamedTuple, Self

from .shapes import Json

Mend = Callable[[], object]
NO_MESSAGE: Final = "The call failed, and gave no message."
SKIP_SIGNATURE: Final = "skip_thought_signature_validator"
"""What Google documents for a call whose signature is lost."""
_CHECKS_SIGNATURES: Final = re.compile(r"gemini-(?:[3-9]|[1-9]\d)\b")


class Request(NamedTuple):
    """What a request says, with its messages still as they were given."""

    messages: Sequence[Any]
    system: str | None = None
    model: str | None = None
    continues: str | None = None
    """The response that it continues, if the vendor keeps the earlier messages."""
    fields: Json = {}  # noqa: RUF012
    """The body, less its messages."""


class Flaw(NamedTuple):
    """Something in a message that its vendor answers with a 400."""

    cause: str
    problem: str
    """The rest of a sentence that begins with "Message 3"."""
    mend: Mend | None
    """Changes the message in place."""
    vendor: str | None = None
    """Who refuses it, if not everyone who serves the format does."""
    call_id: str | None = None
    item_id: str | None = None
    lapses: Literal["if_the_model_goes_on", "once_the_user_speaks"] | None = None
    """What later message would make it harmless."""
    condition: str = ""
    """What the refusal depends on, where the history cannot tell."""
    rule: Literal["invalid_history", "orphan_result"] = "invalid_history"

    @classmethod
    def of_empty_error(cls, mend: Mend) -> Self:
        return cls("empty_error_result", "has an error result with no content", mend)

    @classmethod
    def of_signature(cls, mend: Mend) -> Self:
        problem = "has a call without its thought signature"
        return cls("missing_signature", problem, mend, "Gemini 3", lapses="once_the_user_speaks")


class Checkup:
    """The request that a history is in, and what the rules have noted of earlier messages."""

    def __init__(self) -> None:
        self.request = Request(())
        self.notes: set[str] = set()

    @property
    def model(self) -> str:
        return (self.request.model or "").lower()

    def first_time(self, note: str) -> bool:
        is_new = note not in self.notes
        self.notes.add(note)
        return is_new


def missing_signature(checkup: Checkup, *, signed: bool) -> bool:
    """Whether a response lacks a signature that Gemini 3 needs, in either format that it speaks.

    Where the request names no model, an earlier signature shows that the model is one that signs.
    """
    if signed:
        checkup.notes.add("signed")
        return False
    return (
        bool(_CHECKS_SIGNATURES.search(checkup.model))
        if checkup.model
        else "signed" in checkup.notes
    )


def remove(message: Json, node: Json) -> None:
    """Take a block or a call out of its message. An item that is the message is left empty."""
    if node is message:
        message.clear()
    for field, value in message.items():
        if isinstance(value, list | tuple):
            parts: Sequence[Any] = message[field]
            message[field] = [part for part in parts if part is not node]
