"""`turnscope sql`: one read-only query."""

import itertools
import sys
from datetime import datetime
from typing import Final

import msgspec

from ...model.text import printable
from ...model.wording import count, shorten
from ...storage import Store
from ..columns import print_columns
from ..options import JsonOption, StoreOption
from ..output import print_json

_encode: Final = msgspec.json.Encoder(enc_hook=str, decimal_format="number").encode


def run(
    query: str, /, *, width: int = 80, store: StoreOption = None, json: JsonOption = False
) -> None:
    """Query conversations, messages, turns, calls, decisions and findings. It changes nothing.

    Parameters
    ----------
    query
        A DuckDB query, such as "DESCRIBE calls".
    width
        Cut longer values short; 0 cuts none. JSON is never cut.
    """
    columns, rows = Store(store).sql(query)
    if json:
        names = _distinct(columns)
        print_json(msgspec.Raw(_encode([dict(zip(names, row, strict=True)) for row in rows])))
    elif columns == ["explain_key", "explain_value"]:
        print(*(printable(plan, multiline=True) for _, plan in rows))
    else:
        print_columns(columns, ([_shown(value, width) for value in row] for row in rows))
        print(count(len(rows), "row"), file=sys.stderr)


def _distinct(columns: list[str]) -> list[str]:
    """A join can give two columns one name, and an object would keep only the last."""
    names: list[str] = []
    for column in columns:
        numbered = (f"{column}_{n}" for n in itertools.count(1))
        free = (name for name in numbered if name not in columns and name not in names)
        names.append(next(free) if column in names else column)
    return names


def _shown(value: object, width: int) -> str:
    if value is None:
        return "NULL"
    if isinstance(value, datetime):
        return value.isoformat(" ")
    text = str(value)
    if isinstance(value, list | dict | bool):
        text = _encode(value).decode()
    return shorten(text, width) if 0 < width < len(text) else text
