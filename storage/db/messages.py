"""Stores each message once, though every process that serves a conversation records its history."""

from collections.abc import Sequence
from typing import NamedTuple

from msgspec.json import encode
from msgspec.structs import replace
from xxhash import xxh3_64_intdigest

from ...model import Event, Message, RequestRead, ResponseEnded, TurnRecord
from ...wire.stored import assistant_text
from .schema import Connection, among


class PlacedTurn(NamedTuple):
    """A turn with its place in the store's order."""

    listed_at: int
    seq: int
    turn: TurnRecord


def message_key(turn: TurnRecord, message: Message) -> int | None:
    """A digest that is equal for copies of one message, or `None` if copies cannot be told."""
    conversation = turn.opened.conversation
    if conversation is None or message.place is None:
        return None
    return xxh3_64_intdigest(encode((conversation, message))) >> 1


def without_known_messages(db: Connection, turns: Sequence[PlacedTurn]) -> list[PlacedTurn]:
    """The turns, each without those of its request's messages that an earlier turn holds."""
    keys = {seq: [message_key(turn, m) for m in turn.messages] for _, seq, turn in turns}
    wanted = {key for _, seq, turn in turns for key in keys[seq][: len(turn.request)] if key}
    if not wanted:
        return [*turns]
    query = f"""
        SELECT key, min((listed_at, seq)) FROM data.messages JOIN data.turns USING (seq)
        WHERE {among("key", wanted)} AND NOT ({among("seq", keys)}) GROUP BY key
    """
    first_holders: dict[int | None, tuple[int, int]] = dict(db.execute(query).fetchall())
    for listed_at, seq, _ in turns:
        for key in filter(None, keys[seq]):
            first_holders[key] = min(first_holders.get(key, (listed_at, seq)), (listed_at, seq))
    trimmed: list[PlacedTurn] = []
    for placed in turns:
        turn, place = placed.turn, placed[:2]
        pairs = zip(turn.request, keys[placed.seq], strict=False)
        known = {message for message, key in pairs if first_holders.get(key, place) < place}
        if known:
            turn = _with_events(turn, [_without(event, known) for event in turn.events])
        trimmed.append(placed._replace(turn=turn))
    return trimmed


def _without(event: Event, known: set[Message]) -> Event:
    if type(event) is not RequestRead:
        return event
    return replace(event, messages=tuple(m for m in event.messages if m not in known))


def with_assistant_text(turn: TurnRecord) -> TurnRecord:
    """A turn of format 1 has the response's text only inside the vendor's own blocks."""
    try:
        message = assistant_text(turn)
    except (LookupError, TypeError, AttributeError):  # blocks that the vendor never sends
        return turn
    if message is None:
        return turn
    events = [replace(e, message=message) if type(e) is ResponseEnded else e for e in turn.events]
    return _with_events(turn, events)


def _with_events(turn: TurnRecord, events: list[Event]) -> TurnRecord:
    changed = TurnRecord.from_events(events)
    if turn.recorder_gone:
        changed.mark_recorder_gone()
    return changed
