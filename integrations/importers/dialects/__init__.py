"""Frameworks' own forms of messages, each converted to Chat Completions messages."""

from collections.abc import Callable
from typing import Final

from ....wire import Json
from ....wire.registry import is_message as is_wire_message
from . import genai, langchain, loose_chat, pydantic_ai, vercel

_DIALECTS: Final[tuple[Callable[[Json], list[Json] | None], ...]] = (
    pydantic_ai.convert,
    vercel.convert,
    genai.convert,
    langchain.convert,
    loose_chat.convert,
)
"""Each gives `None` for a message that is not in its form."""


def in_wire_format(message: Json) -> list[Json]:
    """The messages that say the same in a vendor's format. One that is in such a format stays."""
    for convert in _DIALECTS:
        if (converted := convert(message)) is not None:
            return converted
    return [message]


def is_message(document: Json) -> bool:
    """Whether the document is a message in any form that is read, or a saved response."""
    return (
        is_wire_message(document)
        or ("role" in document and "parts" in document)
        or pydantic_ai.is_message(document)
        or langchain.fields_of(document) is not None
    )
