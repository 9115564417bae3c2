"""What the store holds of the turns that are about to be imported."""

from collections.abc import Sequence
from typing import Any, Final, NamedTuple

from msgspec.json import decode

from ....model import Mode
from ....storage.db.schema import listed
from ..observed import ObservedTurn
from .lookups import Lookups

_QUERY: Final = f"""
    SELECT turn_id, any_value(attributes), list((position, mode)) FILTER (mode IS NOT NULL),
        list((trace_id, tool, epoch_us(started_at) + started_us, calls.duration_us))
            FILTER (trace_id != turn_id AND started_us IS NOT NULL),
        list(call_id) FILTER (trace_id != turn_id AND call_id != ''),
        any_value(conversation_id), any_value(trace_id), any_value(call_count),
        any_value(model IS NULL AND policy IS NULL)
    FROM turns LEFT JOIN calls USING (turn_id)
    WHERE turn_id IN ({listed("?")}) OR (origin = 'imported' AND trace_id IN ({listed("?")}))
    GROUP BY turn_id
"""

ToolSpan = tuple[str, str, int, int | None]
"""Identifies a tool's span in the store: its trace ID, tool name, start and duration."""


class StoredCopy(NamedTuple):
    attributes: dict[str, Any]
    modes: dict[int, Mode]
    """By position, where they are known."""
    runs: list[ToolSpan]
    call_ids: list[str]
    """Only of a turn from spans."""
    conversation: str | None
    trace_id: str
    call_count: int
    only_tools: bool
    """Whether it was made from tool spans alone, with no model span and no executor."""


def stored_copies(lookups: Lookups, turns: Sequence[ObservedTurn]) -> dict[str, StoredCopy]:
    """By ID, the stored turns that have one of these turns' IDs or traces."""
    ids, traces = [turn.id for turn in turns], {t.trace.trace_id for t in turns if t.trace}
    return {
        turn_id: StoredCopy(
            decode(attributes), dict(modes or ()), runs or [], call_ids or [], *rest
        )
        for turn_id, attributes, modes, runs, call_ids, *rest in lookups.rows(_QUERY, ids, traces)
    }
