"""Drops the oldest turns, and gives their disk space back."""

import contextlib
import time
from functools import partial
from typing import Final

from msgspec import Struct

from ..export_ledger import ExportLedger
from ..journal.once import prune_ledgers
from ..layout import Layout
from ..retention import Retention
from . import database, fold
from .schema import (
    TURN_TABLES,
    Connection,
    as_json,
    batches,
    delete_turns,
    listed,
    release_memory,
    scalar,
)

# A recorder prunes after every fold, so it leaves room to grow, and rewrites the file only when
# that is worth it. Until then DuckDB reuses the space of deleted rows.
_LAZY_FILL: Final = 0.8
_LAZY_WASTE: Final = 0.1


class Pruned(Struct, frozen=True):
    turns: int
    bytes_before: int
    bytes_after: int


def prune(layout: Layout, db: Connection, retention: Retention, *, lazily: bool) -> Pruned:
    # A turn is in the journal before it is exported, so the fold takes in all that these hold.
    ledgers = [(ledger, ledger.size()) for ledger in ExportLedger.all_in(layout.folder)]
    fold.fold(layout, db)
    db.execute("CHECKPOINT")
    before = layout.database.stat().st_size
    dropped = 0
    if retention.max_seconds is not None:
        cutoff = max(0, time.time() - retention.max_seconds)
        dropped = _drop(db, f"SELECT seq FROM data.turns WHERE listed_at < {cutoff * 1e6:.0f}")
        _drop_reports(layout, cutoff)
        prune_ledgers(layout.once, cutoff)  # never by size, or a recent write could run again
    too_large = retention.max_bytes is not None and before > retention.max_bytes
    (wasteful,) = db.execute(f"""
        SELECT sum(turns) > (SELECT count(*) FROM data.turns) * {_LAZY_WASTE}
        FROM data.prunings WHERE NOT compacted
    """).fetchall()[0]
    if wasteful or not lazily:
        _compact(layout, db)
    if too_large and retention.max_bytes is not None:
        dropped += _shrink(layout, db, retention.max_bytes * (_LAZY_FILL if lazily else 1))
    if wasteful or too_large or not lazily:
        for ledger, end in ledgers:
            ledger.prune(end, partial(_stored_among, db))
    return Pruned(dropped, before, layout.database.stat().st_size)


def _stored_among(db: Connection, turn_ids: list[str]) -> set[str]:
    query = f"SELECT turn_id FROM data.turns WHERE turn_id IN ({listed('?')})"
    return {turn_id for (turn_id,) in db.execute(query, [as_json(turn_ids)]).fetchall()}


def _shrink(layout: Layout, db: Connection, goal: float) -> int:
    dropped = 0
    while (size := layout.database.stat().st_size) > goal:
        # Turns take space roughly in proportion to their texts; the loop corrects the rest.
        oldest = f"""
            SELECT seq FROM data.turns QUALIFY sum(size) OVER (ORDER BY listed_at DESC, seq DESC)
                > {goal / size * 0.95:.9f} * sum(size) OVER ()
        """
        if not (count := _drop(db, oldest)):
            break
        dropped += count
        _compact(layout, db)
    return dropped


def _drop(db: Connection, turns: str) -> int:
    db.begin()
    db.execute(f"""
        CREATE OR REPLACE TEMP TABLE dropped AS
        SELECT seq, listed_at FROM data.turns WHERE seq IN ({turns}) AND status != 'running'
    """)
    if count := scalar(db, "SELECT count(*) FROM dropped"):
        delete_turns(db, "seq IN (SELECT seq FROM dropped)")
        db.execute("""
            INSERT INTO data.prunings
            SELECT count(*), make_timestamptz(max(listed_at)), false FROM dropped
        """)
    db.commit()
    return count


def _drop_reports(layout: Layout, cutoff: float) -> None:
    for path in (*layout.damaged.glob("*"), *layout.failures.glob("*")):
        with contextlib.suppress(FileNotFoundError):
            if path.stat().st_mtime < cutoff:
                path.unlink()


def _compact(layout: Layout, db: Connection) -> None:
    """DuckDB seldom shrinks a file, so copy what is left into a new one."""
    db.execute("CHECKPOINT")
    database.rewrite(layout, db, _copy_tables)


def _copy_tables(db: Connection) -> None:
    for batch in batches(db, "store.data.turns"):
        db.begin()
        for table in (*TURN_TABLES, "findings"):
            db.execute(f"INSERT INTO data.{table} FROM store.data.{table} WHERE {batch}")
        db.commit()
        release_memory(db)
    db.execute("INSERT INTO data.segments FROM store.data.segments")
    db.execute(
        "INSERT INTO data.prunings SELECT sum(turns), max(newest), true FROM store.data.prunings"
    )
