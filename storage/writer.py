"""Puts turns into the tables. Whatever it is given twice, it stores once."""

import time
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Literal, NamedTuple

from ..model import Event, TurnClosed, TurnRecord
from .conversations import revise_findings
from .journal import Entry
from .rows import Rows, StoredTurns
from .schema import (
    LONG_TABLES,
    REVISED_TABLES,
    TURN_TABLES,
    Connection,
    Row,
    among,
    as_json,
    insert,
    listed,
    pad,
)

Change = Literal["added", "replaced", "unchanged"]


class _Known(NamedTuple):
    seq: int
    event_count: int
    executed: bool
    listed_at: int


class Writer:
    """Writes inside its caller's transaction. An overlay has its own `schema` for whole turns."""

    def __init__(self, db: Connection, schema: str = "data") -> None:
        self.db = db
        self._schema = schema

    def put(self, turns: Sequence[TurnRecord]) -> list[Change]:
        """Store whole turns, each unless the store has as much of it already."""
        known = self._look_up(turn.id for turn in turns)
        fullest = {turn_id: (old.executed, old.event_count) for turn_id, old in known.items()}
        chosen: dict[str, TurnRecord] = {}
        changes: list[Change] = []
        for turn in turns:
            # A turn that can be replayed is never given up for a mere observation of it.
            fullness, rival = (turn.policy is not None, len(turn.events)), fullest.get(turn.id)
            if rival is None or fullness > rival:
                chosen[turn.id], fullest[turn.id] = turn, fullness
            changes.append(
                "added" if not rival else "replaced" if fullness > rival else "unchanged"
            )
        self._store(chosen.values(), known, {})
        return changes

    def extend(self, entries: Iterable[tuple[str, Entry]]) -> tuple[dict[str, Change], list[str]]:
        """Add segments' entries to their turns. Also names the segments of senseless ones."""
        segments: dict[str, str] = {}
        by_turn: defaultdict[str, list[Entry]] = defaultdict(list)
        for segment, entry in entries:
            segments[entry.turn_id] = segment
            by_turn[entry.turn_id].append(entry)
        known = self._look_up(by_turn)
        changes: dict[str, Change] = {}
        for turn_id, old in list(known.items()):
            last = by_turn[turn_id][-1]
            if last.first + len(last.events) <= old.event_count:
                changes[turn_id] = "unchanged"
                del by_turn[turn_id], known[turn_id]
        stored = StoredTurns(self.db, [old.seq for old in known.values()]) if known else None
        turns: list[TurnRecord] = []
        faults: list[str] = []
        for turn_id, pieces in by_turn.items():
            old = known.get(turn_id)
            turn, faulty = _continued(stored.events(old.seq) if stored and old else [], pieces)
            if faulty or (turn and turn.id != turn_id):
                faults.append(segments[turn_id])
            if turn and turn.id == turn_id:
                turns.append(turn)
                changes[turn_id] = "replaced" if old else "added"
        self._store(turns, known, segments)
        return changes, faults

    def abandon(self, segments: list[str]) -> None:
        """The segments' recorders are gone, so the turns that they left open are lost."""
        query = f"SELECT turn_id FROM data.turns WHERE segment IN ({listed('?')})"
        running = self.db.execute(query, [as_json(segments)])
        if known := self._look_up(turn_id for (turn_id,) in running.fetchall()):
            seqs = [old.seq for old in known.values()]
            stored = StoredTurns(self.db, seqs)
            self._store([stored.record(seq, "lost") for seq in seqs], known, {})

    def running_bytes(self, segment: str) -> int:
        query = "SELECT coalesce(sum(size), 0) FROM data.turns WHERE segment = ?"
        return self.db.execute(query, [segment]).fetchall()[0][0]

    def _look_up(self, turn_ids: Iterable[str]) -> dict[str, _Known]:
        wanted = list(turn_ids)
        if not wanted:
            return {}
        rows = self.db.execute(
            f"""
            SELECT turn_id, seq, event_count, policy IS NOT NULL, listed_at FROM data.turns
            WHERE turn_id IN ({listed("?")})
            """,
            [as_json(wanted)],
        ).fetchall()
        return {row[0]: _Known(*row[1:]) for row in rows}

    def _store(
        self, turns: Iterable[TurnRecord], known: dict[str, _Known], segments: dict[str, str]
    ) -> None:
        (last,) = self.db.execute("SELECT coalesce(max(seq), 0) FROM data.turns").fetchall()[0]
        now = time.time_ns() // 1000
        rows = Rows()
        replaced: list[int] = []
        for turn in turns:
            if old := known.get(turn.id):
                replaced.append(old.seq)
                rows.add(old.seq, turn, old.listed_at, segments.get(turn.id))
            else:
                last += 1
                rows.add(last, turn, now, segments.get(turn.id))
        for table in (*TURN_TABLES, *REVISED_TABLES):
            target = f"{self._schema if table in TURN_TABLES else 'data'}.{table}"
            new, outdated = rows.tables[table], among("seq", replaced)
            if replaced and segments and table == "long_calls":
                new, outdated = self._changed_calls(target, new, outdated)
            if replaced:
                self.db.execute(f"DELETE FROM {target} WHERE {outdated}")
            insert(self.db, target, new)
            if table in LONG_TABLES:
                pad(self.db, target, sum(len(v) for row in new for v in row if type(v) is str))
        revise_findings(self.db, rows)

    def _changed_calls(self, table: str, rows: list[Row], turns: str) -> tuple[list[Row], str]:
        """Following a running turn must not write its long texts over and over.

        While a log only grows, a call's texts change only together with its other columns.
        """
        texts = ("arguments", "output", "error", "traceback")
        query = f"SELECT rowid, * EXCLUDE ({', '.join(texts)}) FROM {table} WHERE {turns}"
        old = {row[1:]: row[0] for row in self.db.execute(query).fetchall()}
        changed = [row for row in rows if old.pop(row[: -len(texts)], None) is None]
        return changed, among("rowid", old.values())


def _continued(events: list[Event], pieces: list[Entry]) -> tuple[TurnRecord | None, bool]:
    """The turn with these pieces added, as far as they fit, and whether one made no sense."""
    gap = False
    for piece in pieces:
        if gap := piece.first > len(events):
            break
        events += piece.events[len(events) - piece.first :]
    if not events:
        return None, False  # the rest of a turn that was pruned, or whose first line is damaged
    turn = None
    faulty = False
    try:
        turn = TurnRecord.from_events(events[:1])
        for event in events[1:]:
            turn.apply(event)
    except (ValueError, IndexError, KeyError):
        faulty = True
    if turn and (gap or faulty) and not turn.closed:
        turn.apply(TurnClosed(None, incomplete=True))
    return turn, faulty
