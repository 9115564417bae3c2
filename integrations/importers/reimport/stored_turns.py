"""What the store holds of the turns that are about to be imported."""

from collections.abc import Sequence
from typing import Any, Final, NamedTuple

from msgspec.json import decode

from ....model import Mode
from ....storage import Store
from ....storage.db.schema import as_json, listed
from ..observed import ObservedTurn

_QUERY: Final = f"""
    SELECT turn_id, any_value(conversation_id), any_value(attributes), any_value(call_count),
        any_value(model IS NULL AND policy IS NULL),
        list((position, mode)) FILTER (mode IS NOT NULL),
        list((trace_id, tool, epoch_us(started_at) + started_us, calls.duration_us))
            FILTER (trace_id != turn_id AND started_us IS NOT NULL)
    FROM turns LEFT JOIN calls USING (turn_id)
    WHERE turn_id IN ({listed("?")}) OR (origin = 'imported' AND trace_id IN ({listed("?")}))
    GROUP BY turn_id
"""

ToolSpan = tuple[str, str, int, int | None]
"""Identifies a tool's span in the store: its trace ID, tool name, start and duration."""


class StoredCopy(NamedTuple):
    conversation: str | None
    attributes: dict[str, Any]
    call_count: int
    only_tools: bool
    """Whether it was made from tool spans alone, with no model span and no executor."""
    modes: dict[int, Mode]
    """By position, where they are known."""
    runs: list[ToolSpan]


def stored_copies(store: Store, turns: Sequence[ObservedTurn]) -> dict[str, StoredCopy]:
    """By ID, the stored turns that have one of these turns' IDs or traces."""
    ids, traces = [turn.id for turn in turns], {t.trace.trace_id for t in turns if t.trace}
    rows: list[Any] = store.sql(_QUERY, [as_json(ids), as_json(traces)])[1] if turns else []
    return {
        turn_id: StoredCopy(
            name, decode(attributes), count, only_tools, dict(modes or ()), runs or []
        )
        for turn_id, name, attributes, count, only_tools, modes, runs in rows
    }
