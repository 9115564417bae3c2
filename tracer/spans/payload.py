"""Packs a span's share of its turn's events into attributes, and unpacks them.

`turnscope.log` holds the events without content. On opt-in, arguments and result go in their
GenAI attributes, and `turnscope.content` holds the events that have any other content. Their true
sizes are sent too, so that the reader can tell if a collector removed or shortened any of them.
"""

from collections.abc import Callable, Mapping
from itertools import count, takewhile
from typing import Any, Final, NamedTuple

import msgspec
from msgspec.structs import replace

from ...model import CallArrived, CallFinished, Clip, Event
from . import names

PART_BYTES: Final = 55_000
"""Honeycomb takes 64 kB in one string. A longer text goes on in `KEY.1`, `KEY.2` and so on."""
PARTS: Final = 4
"""The most parts that each of a span's four texts may have, as Honeycomb takes 1 MB in a span."""

Numbered = tuple[int, Event]
"""An event and its index in the turn's log."""
_Sizes = tuple[int | None, int | None, int | None]
"""The bytes of the arguments, the result and the rest; `None` where there is none."""

_encode: Final = msgspec.json.Encoder().encode
_decode_steps: Final = msgspec.json.Decoder(list[Numbered]).decode
_decode_sizes: Final = msgspec.json.Decoder(_Sizes).decode


class Payload(NamedTuple):
    bare: list[Numbered]
    """The events without their content."""
    steps: list[Numbered]
    """The same events, with as much of their content as came through."""
    whole: bool
    """Whether that is all of it."""


def pack(attributes: dict[str, Any], bare: list[Numbered], steps: list[Numbered] | None) -> None:
    """`steps` are the same events as `bare` with their content, if that is to be sent."""
    _put(attributes, names.LOG, _encode(bare))
    if steps is None:
        return
    arguments = result = None
    rest: list[Numbered] = []
    for (n, event), (_, stripped) in zip(steps, bare, strict=True):
        if isinstance(event, CallArrived) and event.arguments is not None:
            arguments = _put(attributes, names.ARGUMENTS, event.arguments.encode())
            event = replace(event, arguments=None)
        elif isinstance(event, CallFinished) and event.outcome == "ok" and event.output is not None:
            result = _put(attributes, names.RESULT, event.output.encode())
            event = replace(event, output=None)
        if event != stripped:
            rest.append((n, event))
    parts = PARTS * (1 + (arguments is None) + (result is None))
    other = _put(attributes, names.CONTENT, _encode(rest), parts) if rest else None
    attributes[names.CONTENT_BYTES] = _encode((arguments, result, other)).decode()


def unpack(attributes: Mapping[str, Any]) -> Payload | None:
    """`None` if the log itself did not come through."""
    bare: list[Numbered] | None = _decoded(_decode_steps, _get(attributes, names.LOG))
    if not bare:
        return None
    sizes = _decoded(_decode_sizes, _get(attributes, names.CONTENT_BYTES))
    if sizes is None:
        return Payload(bare, bare, whole=False)
    keys = (names.ARGUMENTS, names.RESULT, names.CONTENT)
    arguments, result, rest = texts = [
        _Text(_get(attributes, key), size) for key, size in zip(keys, sizes, strict=True)
    ]
    full: list[Numbered] = _decoded(_decode_steps, rest.intact) or []
    overlay = {(n, type(event)): event for n, event in full}
    steps = [(n, _with_texts(overlay.get((n, type(e)), e), arguments, result)) for n, e in bare]
    return Payload(bare, steps, all(text.size is None or text.intact is not None for text in texts))


class _Text(NamedTuple):
    received: str
    size: int | None

    @property
    def intact(self) -> str | None:
        return self.received if len(self.received.encode()) == self.size else None


def _with_texts(event: Event, arguments: _Text, result: _Text) -> Event:
    if isinstance(event, CallArrived):
        # Cut arguments would pass for the model's own, so they count whole or not at all.
        return replace(event, arguments=arguments.intact)
    if not isinstance(event, CallFinished) or result.size is None:
        return event
    if 0 < len(result.received.encode()) < result.size:
        clip = event.clip or Clip(result.size, "")
        return replace(event, output=result.received, output_type="text", clip=clip)
    return replace(event, output=result.intact)


def _put(attributes: dict[str, Any], key: str, text: bytes, parts: int = PARTS) -> int:
    """Store as much of the text as fits, and return its whole size."""
    if len(text) <= PART_BYTES:
        attributes[key] = text.decode()
        return len(text)
    start = 0
    for part in range(parts):
        # The only error can be a character cut in two, which the next part then starts with.
        if piece := text[start : start + PART_BYTES].decode(errors="ignore"):
            attributes[_part_name(key, part)] = piece
            start += len(piece.encode())
    return len(text)


def _get(attributes: Mapping[str, Any], key: str) -> str:
    pieces = (attributes.get(_part_name(key, part)) for part in count())
    return "".join(map(str, takewhile(lambda piece: isinstance(piece, str), pieces)))


def _part_name(key: str, part: int) -> str:
    return f"{key}.{part}" if part else key


def _decoded(decode: Callable[[str], Any], text: str | None) -> Any:
    try:
        return decode(text) if text else None
    except (msgspec.DecodeError, RecursionError):
        return None
