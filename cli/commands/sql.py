"""`turnscope sql`: one read-only query."""

import sys
from datetime import datetime

import msgspec

from ...integrations.listing import encode_sql_values, rows_as_json
from ...model.text import printable
from ...model.wording import count, shorten
from ...storage import Store
from ..columns import print_columns
from ..options import JsonOption, StoreOption
from ..output import print_json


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
        print_json(msgspec.Raw(rows_as_json(columns, rows)))
    elif columns == ["explain_key", "explain_value"]:
        print(*(printable(plan, multiline=True) for _, plan in rows))
    else:
        print_columns(columns, ([_shown(value, width) for value in row] for row in rows))
        print(count(len(rows), "row"), file=sys.stderr)


def _shown(value: object, width: int) -> str:
    if value is None:
        return "NULL"
    if isinstance(value, datetime):
        return value.isoformat(" ")
    text = str(value)
    if isinstance(value, list | dict | bool):
        text = encode_sql_values(value).decode()
    return shorten(text, width) if 0 < width < len(text) else text
