"""What the store holds of the turns that are about to be imported."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Final, NamedTuple

import msgspec

from ...model import CallRef
from ...storage import Store
from ...storage.schema import as_json, listed
from .observed import ObservedTurn

_QUERY: Final = f"""
    SELECT turn_id, any_value(attributes), list(position) FILTER (mode IS NOT NULL),
        list((trace_id, tool, epoch_us(started_at) + started_us, calls.duration_us))
            FILTER (trace_id != turn_id AND started_us IS NOT NULL)
    FROM turns JOIN calls USING (turn_id)
    WHERE turn_id IN ({listed("?")}) OR (origin = 'imported' AND trace_id IN ({listed("?")}))
    GROUP BY turn_id
"""

_Run = tuple[str, str, int, int | None]
"""A tool's span: its turn's trace, its name, its start and its duration."""


class Earlier(NamedTuple):
    attributes: dict[str, Any]
    with_modes: set[int]
    """The positions of the calls whose mode is known."""
    runs: list[_Run]


def earlier_copies(store: Store, turns: Sequence[ObservedTurn]) -> dict[str, Earlier]:
    """By ID, the stored turns that have one of these turns' IDs or traces."""
    ids, traces = [turn.id for turn in turns], {t.trace.trace_id for t in turns if t.trace}
    rows: list[Any] = store.sql(_QUERY, [as_json(ids), as_json(traces)])[1] if turns else []
    return {
        turn_id: Earlier(msgspec.json.decode(attributes), set(positions or ()), runs or [])
        for turn_id, attributes, positions, runs in rows
    }


def keep_stored_ids(turns: Sequence[ObservedTurn], earlier: Mapping[str, Earlier]) -> None:
    """A turn is named after its first span, and a file that has grown may bring an earlier one."""
    unclaimed = earlier.keys() - {turn.id for turn in turns}
    holders = {run: turn_id for turn_id in unclaimed for run in earlier[turn_id].runs}
    if not holders:
        return
    renamed: dict[str, str] = {}
    for turn in turns:
        stored = (holders.get(run) for run in _runs_of(turn))
        if turn.id not in earlier and (old := next(filter(unclaimed.__contains__, stored), None)):
            unclaimed.remove(old)
            renamed[turn.id], turn.id = old, old
    for turn in turns:
        if turn.parent and turn.parent.turn_id in renamed:
            turn.parent = CallRef(renamed[turn.parent.turn_id], turn.parent.position)


def _runs_of(turn: ObservedTurn) -> Iterator[_Run]:
    for call in turn.calls:
        if turn.trace and call.started_at is not None:
            ended_at = call.answer and call.answer.at
            took = None if ended_at is None else ended_at - call.started_at
            yield turn.trace.trace_id, call.name, call.started_at, took
