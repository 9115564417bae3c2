"""Repairs a message history so that its vendor accepts it."""

from collections.abc import Iterable

from ..model import WireFormat
from ..model.failure import NO_RESULT
from .exchange import Exchange
from .format import Format, HistoryResult, Result
from .history import HistoryReader, as_message
from .registry import PLAIN, format_named, format_of_message
from .shapes import Json


def normalize(history: Iterable[object], format: WireFormat | None = None) -> list[Json]:  # noqa: A002
    """A copy of the history in which every call has exactly one result, in the right place.

    Orphan thinking blocks and orphan results are dropped, and a missing result is filled with an
    error. The format is told from the shape unless it is given.
    """
    given = list(history)
    messages = [as_message(message) for message in given]
    found = next(filter(None, map(format_of_message, messages)), PLAIN)
    wire = format_named(format) if format else found
    for sent, message in zip(given, messages, strict=True):
        if isinstance(sent, str) or not ("role" in message or wire.owns_message(message)):
            raise TypeError(f"a history holds messages, as dicts or SDK objects, not {sent!r:.80}")
    return wire.tidy(_with_one_result_each(wire, wire.tidy(messages)))


def _with_one_result_each(wire: Format, messages: list[Json]) -> list[Json]:
    entries = HistoryReader(wire).read(messages)
    removed: dict[int | None, set[int]] = {}
    first: dict[int, HistoryResult] = {}
    for entry in entries:
        if isinstance(entry, HistoryResult) and not entry.later:
            removed.setdefault(entry.index, set()).add(id(entry.part))
            first[id(entry.call)] = entry
    added: dict[int, list[Json]] = {}
    for exchange in (entry for entry in entries if isinstance(entry, Exchange)):
        parts = {n: first[id(exchange.calls[n])].part for n in exchange.answers}
        for position, call in enumerate(exchange.calls):
            if position not in parts:
                parts[position] = wire.result_part(Result(call.as_sent(), NO_RESULT.text, True))
        order = sorted(parts) if wire.pairs_by_order else parts
        added.setdefault(exchange.last_index, []).extend(parts[n] for n in order)
    repaired: list[Json] = []
    for index, message in enumerate(messages):
        if index not in removed:
            repaired.append(message)
        elif field := wire.parts_field:
            kept = [part for part in wire.parts(message) if id(part) not in removed[index]]
            repaired += [message | {field: kept}] if kept else []
        repaired += wire.result_messages(added.get(index, []))
    return repaired
