"""What the store holds of the turns that are about to be imported."""

from collections.abc import Sequence
from typing import Any, Final, NamedTuple

import msgspec

from ...storage import Store
from ...storage.schema import as_json, listed
from .observed import ObservedTurn

_QUERY: Final = f"""
    SELECT turn_id, any_value(attributes), list(position) FILTER (mode IS NOT NULL)
    FROM turns JOIN calls USING (turn_id) WHERE turn_id IN ({listed("?")}) GROUP BY turn_id
"""


class Earlier(NamedTuple):
    attributes: dict[str, Any]
    with_modes: set[int]
    """The positions of the calls whose mode is known."""


def earlier_copies(store: Store, turns: Sequence[ObservedTurn]) -> dict[str, Earlier]:
    rows = store.sql(_QUERY, [as_json([turn.id for turn in turns])])[1] if turns else []
    return {
        turn_id: Earlier(msgspec.json.decode(attributes), set(positions or ()))
        for turn_id, attributes, positions in rows
    }
