"""Repairs a message history so that its vendor accepts it."""

from typing import Any, NamedTuple, cast

from ..model import WireFormat
from ..model.failure import NO_RESULT
from ..model.wording import shorten
from .doctor import Doctor
from .exchange import Exchange
from .flaws import Request
from .format import Format, HistoryResult, Result
from .history import HistoryReader, as_message, read_request
from .registry import PLAIN, format_named, format_of_message
from .shapes import Json, blocks_in


class Repair(NamedTuple):
    messages: list[Json]
    mended: list[str]
    """A sentence for each fault. It numbers the messages as they were given."""
    remaining: list[str]
    """Likewise for the faults that no change to the messages can mend."""


def normalize(history: object, format: WireFormat | None = None) -> list[Json]:  # noqa: A002
    """A copy of a history's messages that its vendor accepts.

    The history is a list of messages, or a whole request body, whose model tells which vendor's
    rules apply. The format is told from the shape unless it is given.
    """
    return repair(history, format).messages


def repair(history: object, format: WireFormat | None = None) -> Repair:  # noqa: A002
    request = read_request(history)
    messages: list[Json] = [_copy(as_message(message)) for message in request.messages]
    found = next(filter(None, map(format_of_message, messages)), PLAIN)
    wire = format_named(format) if format else found
    for index, (sent, message) in enumerate(zip(request.messages, messages, strict=True)):
        if isinstance(sent, str) and wire.parts_field == "parts":
            messages[index] = {"role": "user", "parts": [{"text": sent}]}
        elif isinstance(sent, str) or not (_is_plain(message) or format_of_message(message)):
            raise TypeError(f"a history holds messages in a vendor's format, not {sent!r:.80}")
    exchanges = _examine(wire, request, messages)
    faults = remaining = _sentences(exchanges, request)
    # One mend can bare another fault, as when a message loses its last block.
    for _ in range(len(messages) + 2):
        for exchange in exchanges:
            for mend in exchange.mends:
                mend()
        messages = wire.merge_adjacent([message for message in messages if message])
        messages = wire.merge_adjacent(_with_one_result_each(wire, request, messages))
        exchanges = _examine(wire, request, messages)
        before, remaining = remaining, _sentences(exchanges, request)
        if remaining in ([], before):
            break
    return Repair(messages, [fault for fault in faults if fault not in remaining], remaining)


def _is_plain(message: Json) -> bool:
    """Frameworks have messages of their own, whose calls no vendor's format would see."""
    foreign = (
        b.get("type") in ("tool-call", "tool_call") for b in blocks_in(message.get("content"))
    )
    return "role" in message and "parts" not in message and not any(foreign)


def _examine(wire: Format, request: Request, messages: list[Json]) -> list[Exchange]:
    entries = Doctor(wire).read(request._replace(messages=messages))
    return [entry for entry in entries if isinstance(entry, Exchange)]


def _copy(value: Any) -> Any:
    """Unlike `deepcopy`, this gives a block that stands twice in a history two copies."""
    if isinstance(value, dict):
        return {key: _copy(item) for key, item in cast(Json, value).items()}
    return [_copy(item) for item in cast("list[Any]", value)] if isinstance(value, list) else value


def _sentences(exchanges: list[Exchange], request: Request) -> list[str]:
    found: list[str] = []
    for exchange in exchanges:
        faults = (f for f in exchange.faults if not request.continues or f.rule != "orphan_result")
        found += [fault.detail for fault in faults]
        for call in map(exchange.calls.__getitem__, exchange.unanswered):
            found.append(f"The call {shorten(call.sent_id or call.name, 80)} has no result")
    return found


def _with_one_result_each(wire: Format, request: Request, messages: list[Json]) -> list[Json]:
    removed: set[int] = set()
    added: dict[int, list[Json]] = {}
    for entry in HistoryReader(wire).read(messages):
        if isinstance(entry, Exchange):
            moved = _results_to_move(entry)
            removed.update(id(result.part) for result in moved)
            parts = {result.position or 0: result.part for result in moved}
            for position in entry.unanswered:
                missing = Result(entry.calls[position].as_sent(), NO_RESULT.text, True)
                parts[position] = wire.result_part(missing)
            order = sorted(parts) if wire.pairs_by_order else parts
            added.setdefault(entry.last_index, []).extend(parts[position] for position in order)
        elif isinstance(entry, HistoryResult) and entry.call is None:
            # The vendor may hold the call, in the response that this request continues.
            removed.update([] if request.continues else [id(entry.part)])
    repaired: list[Json] = []
    for index, message in enumerate(messages):
        parts = wire.parts(message)
        kept = [part for part in parts if id(part) not in removed]
        if len(kept) == len(parts):
            repaired.append(message)
        elif kept and wire.parts_field:
            repaired.append(message | {wire.parts_field: kept})
        repaired += wire.result_messages(added.get(index, []))
    return repaired


def _results_to_move(exchange: Exchange) -> list[HistoryResult]:
    """Each call's first result, if they do not already stand together after the response."""
    wire = exchange.wire
    first = [result for result in exchange.results if result.in_place or result.misplaced]
    split = wire.parts_field and len({result.index for result in first}) > 1
    disturbed = split or exchange.unanswered or any(result.misplaced for result in first)
    return first if disturbed else []
