"""Searches and lists as the command line and the MCP server both give them."""

import itertools
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any, Final

import msgspec
from msgspec import structs

from ..storage import ConversationSummary, Store, TurnFilter, TurnSummary
from ..storage.query.filters import as_datetime

_SHORTEST_NUMERIC_ID: Final = 8
_JSON_NAMES: Final = {"conversation": "conversation_id", "duration": "duration_us"}

encode_sql_values: Final = msgspec.json.Encoder(enc_hook=str, decimal_format="number").encode


def searching(store: Store, turns: TurnFilter, search: str) -> TurnFilter:
    """Narrows the filter by ID if one fits, and otherwise by text."""
    # A customer's number is also the start of some random ID, so a short one counts as text.
    might_be_id = not (search.isdecimal() and len(search) < _SHORTEST_NUMERIC_ID)
    if turns.text or (might_be_id and store.turns(TurnFilter(id=search), limit=1)):
        return replace(turns, id=search)
    return replace(turns, text=search)


def summary_as_data(summary: TurnSummary | ConversationSummary) -> dict[str, Any]:
    data = {_JSON_NAMES.get(name, name): value for name, value in structs.asdict(summary).items()}
    for time in data.keys() & {"started_at", "last_at"}:
        data[time] = None if data[time] is None else as_datetime(data[time])
    data["parent"] = summary.parent and structs.asdict(summary.parent)
    return data


def rows_as_json(columns: list[str], rows: Iterable[Sequence[object]]) -> bytes:
    """A query's result as a list of objects."""
    names = _distinct(columns)
    return encode_sql_values([dict(zip(names, row, strict=True)) for row in rows])


def _distinct(columns: list[str]) -> list[str]:
    """A join can give two columns one name, and an object would keep only the last."""
    names: list[str] = []
    for column in columns:
        numbered = (f"{column}_{n}" for n in itertools.count(1))
        free = (name for name in numbered if name not in columns and name not in names)
        names.append(next(free) if column in names else column)
    return names
