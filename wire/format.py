"""What a wire format writes. Its `Reader` does the reading."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from msgspec import Struct

from ..model import CallArrived
from .reader import Json


class Result(Struct, gc=False):
    """What the model is told about one call, in no vendor's shape yet."""

    call: CallArrived
    text: str
    is_error: bool = False
    blocks: list[Json] | None = None
    """Text and images as Anthropic content blocks. `text` then stands in where only text fits."""


class Format(NamedTuple):
    assistant: Callable[[Any, Sequence[CallArrived]], list[Json]]
    """Puts the calls back into what `Reader.assistant` gave."""
    results: Callable[[Sequence[Result]], list[Json]]
    tool: Callable[[str, str, Json], Json]
    """A tool's definition from its name, description and JSON schema."""
    one_call_per_turn: Callable[[], Json]
    """Request parameters that turn parallel calls off."""
