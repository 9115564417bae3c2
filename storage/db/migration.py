"""Migrates a database of format 1, by storing each of its turns again in new tables."""

from ..errors import DamagedTurnError
from .findings import revise_findings
from .messages import with_assistant_text
from .rows import Rows, StoredTurns, without_gc
from .schema import STATE_TABLES, Connection, among, batches, release_memory


def copy_format_1(db: Connection) -> None:
    """Fill the empty tables of the default catalog from the catalog `store`, a batch at a time."""
    for table in STATE_TABLES:
        db.execute(f"INSERT INTO data.{table} FROM store.data.{table}")
    for batch in batches(db, "store.data.turns"):
        db.begin()
        _copy_turns(db, batch)
        db.commit()
        release_memory(db)


@without_gc()
def _copy_turns(db: Connection, batch: str) -> None:
    query = f"SELECT seq, turn_id, status, listed_at, segment FROM store.data.turns WHERE {batch}"
    turns = sorted(db.execute(query).fetchall())
    stored = StoredTurns(db, [turn[0] for turn in turns], format_1=True)
    rows, damaged = Rows(), list[int]()
    for seq, turn_id, status, listed_at, segment in turns:
        try:
            turn = with_assistant_text(stored.record(turn_id, seq, status))
            rows.add(seq, turn, listed_at, segment)
        except DamagedTurnError:
            damaged.append(seq)
    rows.insert(db)
    # A turn's revision depends on its size, and a migrated turn must not be exported again.
    db.execute(f"""
        UPDATE data.turns SET size = old.size FROM (FROM store.data.turns WHERE {batch}) old
        WHERE turns.seq = old.seq AND turns.size != old.size
    """)
    for table in ("turns", "all_logs", "all_calls", "decisions", "findings") if damaged else ():
        db.execute(f"""
            INSERT INTO data.{table.removeprefix("all_")} BY NAME
            SELECT COLUMNS(lambda name: name != 'write_key') FROM store.data.{table}
            WHERE {among("seq", damaged)}
        """)
    revise_findings(db, rows.conversations)
