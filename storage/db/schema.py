"""The database's tables: how they are created, and bulk insertion into them."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, Final

import duckdb
import msgspec

from ..errors import NewerStoreError

Connection = duckdb.DuckDBPyConnection
Row = tuple[Any, ...]

VERSION: Final = 2
TURN_TABLES: Final = ("turns", "mentions", "logs", "messages", "calls", "decisions")
"""A turn's rows in these change only when the whole turn is stored again."""
STATE_TABLES: Final = ("segments", "prunings")
BATCH_BYTES: Final = 8 * 2**20
"""About how much text one step of a fold or copy takes."""
EVENT_BYTES: Final = 200
"""What an event counts for in a batch besides its text, as its objects and rows take memory."""
TURN_WEIGHT: Final = f"size + event_count * {EVENT_BYTES}"

_ROWS_PER_INSERT: Final = 2048
_HERE: Final = Path(__file__).parent
_TEXT_COLUMNS: Final = frozenset({"arguments", "output", "assistant", "events", "text"})


def stored_version(db: Connection, path: Path) -> int:
    version = scalar(db, "SELECT version FROM store.data.format")
    if version > VERSION:
        raise NewerStoreError(
            f"{path} has schema version {version}, and this release reads up to {VERSION}; "
            "upgrade turnscope"
        )
    return version


def create_tables(db: Connection) -> None:
    db.execute(_script("tables.sql"))
    db.execute(f"INSERT INTO data.format VALUES ({VERSION})")
    create_views(db)


def create_views(db: Connection) -> None:
    db.execute(_script("views.sql"))


def insert(db: Connection, table: str, rows: Sequence[Row]) -> None:
    """DuckDB copies a statement's values several times, so long texts go a few at a time."""
    if not rows:
        return
    columns = db.execute(f"FROM {table} LIMIT 0").description
    step = _ROWS_PER_INSERT if any(name in _TEXT_COLUMNS for name, *_ in columns) else len(rows)
    for start in range(0, len(rows), step):
        _insert_columns(db, table, columns, rows[start : start + step])


def _insert_columns(
    db: Connection, table: str, columns: Sequence[Row], rows: Sequence[Row]
) -> None:
    selected: list[str] = []
    parameters: list[object] = []
    for (name, kind, *_), values in zip(columns, zip(*rows, strict=True), strict=True):
        # DuckDB takes small values several times faster as JSON, and long texts as they are.
        if values.count(None) == len(values):
            selected.append("NULL")
        elif name in _TEXT_COLUMNS:
            selected.append("unnest(?::VARCHAR[])")
            parameters.append(list(values))
        else:
            selected.append(f"""unnest(from_json(?, '["{kind}"]'))""")
            parameters.append(as_json(values))
    db.execute(f"INSERT INTO {table} SELECT {', '.join(selected)}", parameters)


def delete_turns(db: Connection, condition: str) -> None:
    """Delete all rows of the turns whose `seq` meets the condition."""
    for table in (*TURN_TABLES, "findings"):
        db.execute(f"DELETE FROM data.{table} WHERE {condition}")


def scalar(db: Connection, query: str, parameters: Sequence[object] = ()) -> Any:
    return db.execute(query, parameters).fetchall()[0][0]


def batches(db: Connection, turns: str) -> list[str]:
    """Conditions on `seq` that split this table of turns into parts of about `BATCH_BYTES`."""
    query = f"""
        SELECT min(seq), max(seq) FROM (
            SELECT seq, sum({TURN_WEIGHT}) OVER (ORDER BY seq) // {BATCH_BYTES} AS batch
            FROM {turns}
        ) GROUP BY batch ORDER BY batch
    """
    return [f"seq BETWEEN {first} AND {last}" for first, last in db.execute(query).fetchall()]


def release_memory(db: Connection) -> None:
    """Between batches: DuckDB keeps every block that it has used, until it reaches its limit.

    A limit that stayed would make a turn that is larger than it impossible to store.
    """
    with suppress(duckdb.OutOfMemoryException):
        db.execute("SET memory_limit = '16MB'")
    db.execute("RESET memory_limit")


def as_json(value: object) -> str:
    return msgspec.json.encode(value).decode()


def among(column: str, numbers: Iterable[int]) -> str:
    """A condition whose range lets DuckDB skip the row groups that cannot match."""
    wanted = sorted(set(numbers))
    if not wanted:
        return "false"
    within = f"{column} BETWEEN {wanted[0]} AND {wanted[-1]}"
    if wanted[-1] - wanted[0] == len(wanted) - 1:
        return within
    return f"{within} AND {column} IN (SELECT unnest('{as_json(wanted)}'::BIGINT[]))"


def listed(parameter: str) -> str:
    """A subquery of the texts in a parameter that holds a JSON list."""
    return f"""SELECT unnest(from_json({parameter}, '["VARCHAR"]'))"""


def quoted(text: object) -> str:
    """An SQL string literal, for the statements that take no parameters."""
    return "'" + str(text).replace("'", "''") + "'"


def _script(name: str) -> str:
    return (_HERE / name).read_text(encoding="utf-8")
