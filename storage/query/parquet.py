"""Writes calls to a Parquet file, in memory that does not grow with the store."""

from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Final

from ..db.schema import Connection, batches, quoted, release_memory, scalar
from .filters import Conditions

_OPTIONS: Final = "FORMAT parquet, COMPRESSION zstd, ROW_GROUP_SIZE_BYTES '8MB'"


def write_parquet(db: Connection, where: Conditions, target: Path) -> int:
    """One row for each call, with its turn's columns. Returns the number of rows."""
    chosen = f"SELECT seq, size, event_count FROM data.turns WHERE {where}"
    db.execute(f"CREATE TEMP TABLE chosen AS {chosen}", where.parameters)
    db.execute("SET threads = 1; SET preserve_insertion_order = false")
    db.execute("SET enable_external_file_cache = false")
    # One query would join, and so hold, all the turns at once. Parts can be read back as a stream.
    with TemporaryDirectory(prefix=".turnscope-", dir=target.parent) as folder:
        parts: list[str] = []
        for number, batch in enumerate(batches(db, "chosen") or ["false"]):
            parts.append(quoted(Path(folder, str(number))))
            db.execute(f"COPY ({_rows(batch)}) TO {parts[-1]} (FORMAT parquet, COMPRESSION lz4)")
            release_memory(db)
        rows = f"FROM read_parquet([{', '.join(parts)}], hive_partitioning = false)"
        return scalar(db, f"COPY ({rows}) TO {quoted(target)} ({_OPTIONS})")


def _rows(batch: str) -> str:
    return f"""
        SELECT t.* EXCLUDE (seq) RENAME (error AS turn_error, duration_us AS turn_duration_us),
            coalesce(f.rules, []) AS findings, c.* EXCLUDE (seq)
        FROM (FROM data.turn_columns WHERE {batch}) t
        SEMI JOIN (FROM chosen WHERE {batch}) USING (seq)
        LEFT JOIN (FROM data.call_columns WHERE {batch}) c USING (seq)
        LEFT JOIN (
            SELECT seq, list(rule ORDER BY rule) AS rules FROM data.findings
            WHERE {batch} GROUP BY seq
        ) f USING (seq)
    """
