"""The database's tables: their migrations, and bulk insertion into them."""

from collections.abc import Iterable, Sequence
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any, Final, TypeAlias

import msgspec

from ..errors import NewerStoreError

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

Connection: TypeAlias = "DuckDBPyConnection"
Row = tuple[Any, ...]

VERSION: Final = 1
TURN_TABLES: Final = ("turns", "logs", "long_logs", "calls", "long_calls", "decisions")
"""Large, and only ever written a whole turn at a time."""
REVISED_TABLES: Final = ("findings", "deferrals")
"""Also by turn, but revised as a conversation goes on."""
STATE_TABLES: Final = ("segments", "prunings")
LONG_TABLES: Final = ("long_logs", "long_calls")
ROW_GROUP: Final = 16384

_BYTES_A_ROW: Final = 2048
_HERE: Final = Path(__file__).parent
_TEXT_COLUMNS: Final = frozenset({"arguments", "output", "assistant", "events"})


def stored_version(db: Connection, path: Path, catalog: str) -> int:
    (version,) = db.execute(f"SELECT version FROM {catalog}.data.format").fetchall()[0]
    if version > VERSION:
        raise NewerStoreError(
            f"{path} has schema version {version}, and this release reads up to {VERSION}; "
            "upgrade turnscope"
        )
    return version


def migrate(db: Connection, version: int) -> None:
    """Bring the tables from that version to this one, wholly or not at all."""
    if version == VERSION:
        return
    db.begin()
    for step in range(version + 1, VERSION + 1):
        db.execute(_script(f"migration-{step}.sql"))
    create_views(db)
    db.execute(f"UPDATE data.format SET version = {VERSION}")
    db.commit()


def create_views(db: Connection) -> None:
    db.execute(_script("views.sql"))


def insert(db: Connection, table: str, rows: Sequence[Row]) -> None:
    """One statement for all rows, a column at a time."""
    if not rows:
        return
    columns = db.execute(f"FROM {table} LIMIT 0").description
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
    """`condition` picks them by `seq`."""
    for table in (*TURN_TABLES, *REVISED_TABLES):
        db.execute(f"DELETE FROM data.{table} WHERE {condition}")


def pad(db: Connection, table: str, text_bytes: int) -> None:
    """Follow long texts with empty rows, which take no space.

    DuckDB sizes row groups by their rows, and rewrites a small last one at every checkpoint.
    Unpadded, each fold would rewrite up to 2,048 long texts.
    """
    if rows := min(text_bytes // _BYTES_A_ROW, ROW_GROUP):
        db.execute(f"INSERT INTO {table} (seq) SELECT NULL FROM range({rows})")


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
    """For the statements that take no parameters."""
    return "'" + str(text).replace("'", "''") + "'"


@cache
def _script(name: str) -> str:
    return (_HERE / name).read_text(encoding="utf-8")
