"""A scripted model: replies in each vendor's shape, for tests, demos and benchmarks.

executor.run_sync(reply([("find_seats", {"flight": "TS100"})]))
"""

from collections.abc import Iterable, Iterator

from ..model import WireFormat
from ..wire import Json, format_named
from ..wire.registry import format_of_response
from ..wire.shapes import random_id

ScriptedCall = tuple[str, Json | str] | tuple[str, Json | str, str]
"""A tool's name, its arguments as an object or as raw text, and optionally the call's ID."""


def reply(
    calls: Iterable[ScriptedCall] = (),
    format: WireFormat = "anthropic",  # noqa: A002
    *,
    text: str | None = None,
    model: str = "scripted",
    response_id: str | None = None,
) -> Json:
    """A whole response that says `text` and then makes the calls."""
    wire = format_named(format)
    response_prefix, call_prefix = wire.id_prefixes
    identified = [
        (given[0] if given else random_id(call_prefix), name, arguments)
        for name, arguments, *given in calls
    ]
    head = {"id": response_id or random_id(response_prefix), "model": model}
    return wire.scripted(head, text, identified)


def stream(whole: Json, *, fragment: int = 16) -> Iterator[Json]:
    """The events in which the vendor would stream a `reply`, so many characters at a time."""
    return format_of_response(whole).events(whole, fragment)
