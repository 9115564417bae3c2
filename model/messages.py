"""What was said in a conversation, and the tokens that it took, in no vendor's shape."""

from typing import Literal

from msgspec import Struct

from .content import Content, Label

Role = Literal["system", "user", "assistant"]


class Message(Struct, frozen=True, array_like=True, omit_defaults=True, gc=False):
    """The text of one message. Calls and their results are events of their own."""

    role: Role
    text: Content[str]
    place: Label[str | None] = None
    """Where it stands in its conversation, or `None` if that is unknown.

    Messages of one conversation with the same place, role and text are one message, whichever
    process or import recorded them.
    """


class Usage(Struct, frozen=True, array_like=True, omit_defaults=True, gc=False):
    """The tokens of one response. A count is `None` where the vendor gave none."""

    input_tokens: int | None = None
    """Those read from the cache or written to it are included."""
    cached_tokens: int | None = None
    output_tokens: int | None = None
    """Reasoning is included."""
    cache_write_tokens: int | None = None
