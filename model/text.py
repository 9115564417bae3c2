"""Recorded text and times, made fit to store and to show."""

from collections.abc import Iterable
from typing import Final

LONG: Final = 2**18
"""Work on more characters than this is done in parts, and away from the event loop."""

# C0 and C1 controls drive a terminal, and bidirectional overrides reorder what it shows.
CONTROLS: Final = [
    *range(0x20),
    *range(0x7F, 0xA0),
    *range(0x2028, 0x202F),
    *range(0x2066, 0x206A),
]
_ESCAPES: Final = {code: ascii(chr(code))[1:-1] for code in CONTROLS}
_ESCAPES_KEEPING_LINES: Final = _ESCAPES | {ord("\n"): "\n", ord("\t"): "    "}


def well_formed(text: str) -> str:
    """The text with lone surrogates replaced, as UTF-8 cannot carry them."""
    if text.isascii():
        return text
    try:
        for part in parts_of(text):
            part.encode()
    except UnicodeEncodeError:
        return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
    return text


def parts_of(text: str) -> Iterable[str]:
    """The text in parts. One call on all of a long text would keep every other thread waiting."""
    if len(text) <= LONG:
        return (text,)
    return (text[start : start + LONG] for start in range(0, len(text), LONG))


def printable(text: str, *, multiline: bool = False) -> str:
    """The text with control characters spelled out, so that a terminal only shows it."""
    return text.translate(_ESCAPES_KEEPING_LINES if multiline else _ESCAPES)


def format_duration(microseconds: float | None) -> str:
    if microseconds is None:
        return "unknown"
    for unit, size in (("h", 3.6e9), ("min", 6e7), ("s", 1e6), ("ms", 1e3)):
        if abs(microseconds) >= size:
            return f"{float(f'{microseconds / size:.3g}'):g} {unit}"
    return f"{microseconds:.0f} µs"


def format_lower_bound(microseconds: float | None) -> str:
    """A duration that may be longer. A bound of zero says nothing."""
    return f"at least {format_duration(microseconds)}" if microseconds else "unknown"
