"""Runs a user's SQL, which can read the store and nothing else."""

import re
from collections.abc import Mapping, Sequence
from typing import Final

import duckdb

from ..db.database import one_line
from ..db.schema import Connection, Row
from ..errors import QueryError

_EXPLAIN: Final = re.compile(r"\s*explain(?:\s+analy[sz]e)?\s", re.IGNORECASE)
_PIVOT: Final = re.compile(r"\s*(?:pivot|with|select|from)\b", re.IGNORECASE)


def run(
    db: Connection,
    query: str,
    parameters: Sequence[object] | Mapping[str, object],
    max_rows: int | None,
    max_memory: int | None,
) -> tuple[list[str], list[Row]]:
    db.execute("SET TimeZone = 'UTC'")
    if max_memory is not None:
        db.execute(f"SET memory_limit = '{max_memory:d}B'")
    db.execute("SET enable_external_access = false; SET lock_configuration = true")
    try:
        _check(db, query)
        result = db.execute(query, parameters)
        columns = [column[0] for column in result.description]
        return columns, result.fetchall() if max_rows is None else result.fetchmany(max_rows)
    except duckdb.Error as error:
        raise QueryError(one_line(error)) from error


def _check(db: Connection, query: str) -> None:
    """DuckDB would let `COPY` overwrite the files of an attached database, even a read-only one."""
    if explain := _EXPLAIN.match(query):
        query = query[explain.end() :]
    statements = db.extract_statements(query)
    if len(statements) != 1:
        raise QueryError(f"give one SQL statement, not {len(statements)}")
    kind = statements[0].type.name
    # A query with PIVOT is reported as several statements.
    if kind != "SELECT" and not (kind == "MULTI" and _PIVOT.match(query)):
        raise QueryError(f"sql only reads the store, so it runs no {kind} statement")
