"""Puts turns into the tables. Whatever it is given twice, it stores once."""

import time
from collections import defaultdict
from collections.abc import Container, Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Final, Literal, NamedTuple

from ...model import CallFinished, Event, TurnClosed, TurnRecord
from ..errors import DamagedTurnError
from ..journal.segments import Entry
from .copies import hides_more, improvement
from .findings import revise_findings
from .messages import PlacedTurn, with_assistant_text, without_known_messages
from .rows import Rows, StoredTurns, start_of
from .schema import TURN_TABLES, Connection, among, as_json, delete_turns, listed, scalar

Change = Literal["added", "replaced", "stripped", "unchanged"]
"""`stripped` is replaced by a copy that keeps out more of its content."""
Superseded = Mapping[str, Sequence[str]]
"""By a turn's ID, the other stored turns that are parts of it, and go when it is stored."""

_LONGEST_TURN: Final = 2**61


class _Known(NamedTuple):
    seq: int
    event_count: int
    listed_at: int
    conversation: str | None = None


class Writer:
    """Writes inside its caller's transaction. `schema` holds the `TURN_TABLES` to write to."""

    def __init__(self, db: Connection, schema: str = "data") -> None:
        self.db = db
        self._schema = schema

    def put(self, turns: Sequence[TurnRecord], superseded: Superseded) -> list[Change]:
        """Store whole turns, or what they add to stored ones. Gives one change for each ID."""
        known = self._look_up(turn.id for turn in turns)
        stored = StoredTurns(self.db, [old.seq for old in known.values()])
        chosen: dict[str, TurnRecord] = {}
        changes: dict[str, Change] = dict.fromkeys(known, "unchanged")
        for turn in turns:
            rival = chosen.get(turn.id)
            if rival is None and (old := known.get(turn.id)):
                with suppress(DamagedTurnError):  # any copy is better than that
                    rival = stored.record(turn.id, old.seq, "running")
            if better := improvement(rival, turn) if rival else turn:
                chosen[turn.id] = better
                if turn.id not in known:
                    changes[turn.id] = "added"
                elif changes[turn.id] != "stripped":
                    stripped = rival and hides_more(rival, better)
                    changes[turn.id] = "stripped" if stripped else "replaced"
        if parts := self._look_up(id_ for whole in chosen for id_ in superseded.get(whole, ())):
            delete_turns(self.db, among("seq", (part.seq for part in parts.values())))
        self._store(chosen.values(), known, {})
        # A conversation that has lost a turn may have lost findings with it.
        now_in = {turn.id: turn.opened.conversation for turn in chosen.values()}
        moved = [old for i, old in known.items() if i in now_in and now_in[i] != old.conversation]
        left = (old.conversation for old in (*moved, *parts.values()))
        revise_findings(self.db, {name for name in left if name is not None})
        return list(changes.values())

    def extend(
        self, entries: Iterable[tuple[str, Entry]], format_1: Container[str]
    ) -> tuple[dict[str, Change], list[str]]:
        """Add segments' entries to their turns. Also names segments with invalid ones.

        `format_1` names the segments of that format.
        """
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
        stored = StoredTurns(self.db, [old.seq for old in known.values()])
        turns: list[TurnRecord] = []
        faults: list[str] = []
        for turn_id, pieces in by_turn.items():
            old = known.get(turn_id)
            try:
                events = stored.record(turn_id, old.seq, "running").events if old else []
                turn, faulty = _continued(events, pieces)
            except DamagedTurnError:
                turn, faulty = None, True
            if faulty or (turn and turn.id != turn_id):
                faults.append(segments[turn_id])
            if turn and turn.id == turn_id:
                turns.append(with_assistant_text(turn) if segments[turn_id] in format_1 else turn)
                changes[turn_id] = "replaced" if old else "added"
        self._store(turns, known, segments)
        return changes, faults

    def mark_lost(self, segments: list[str]) -> None:
        """The segments' recorders are gone, so the turns that they left open are lost."""
        query = f"SELECT turn_id FROM data.turns WHERE segment IN ({listed('?')})"
        running = self.db.execute(query, [as_json(segments)])
        if known := self._look_up(turn_id for (turn_id,) in running.fetchall()):
            stored = StoredTurns(self.db, [old.seq for old in known.values()])
            lost: list[TurnRecord] = []
            for turn_id, old in known.items():
                try:
                    lost.append(stored.record(turn_id, old.seq, "lost"))
                except DamagedTurnError:  # it must not stop the fold, nor stay running for ever
                    change = "SET status = 'lost', segment = NULL WHERE seq = ?"
                    self.db.execute(f"UPDATE {self._schema}.turns {change}", [old.seq])
            self._store(lost, known, {})

    def running_bytes(self, segment: str) -> int:
        query = "SELECT coalesce(sum(size), 0) FROM data.turns WHERE segment = ?"
        return scalar(self.db, query, [segment])

    def _look_up(self, turn_ids: Iterable[str]) -> dict[str, _Known]:
        query = f"""
            SELECT turn_id, seq, event_count, listed_at, conversation_id FROM data.turns
            WHERE turn_id IN ({listed("?")})
        """
        wanted = list(turn_ids)
        rows = self.db.execute(query, [as_json(wanted)]).fetchall() if wanted else []
        return {row[0]: _Known(*row[1:]) for row in rows}

    def _store(
        self, turns: Iterable[TurnRecord], known: dict[str, _Known], segments: dict[str, str]
    ) -> None:
        last = scalar(self.db, "SELECT coalesce(max(seq), 0) FROM data.turns")
        now = time.time_ns() // 1000
        placed: list[PlacedTurn] = []
        replaced: list[int] = []
        for turn in turns:
            if old := known.get(turn.id):
                replaced.append(old.seq)
            else:
                old = _Known(last := last + 1, 0, now)
            start = start_of(turn)
            placed.append(PlacedTurn(old.listed_at if start is None else start, old.seq, turn))
        rows = Rows()
        for listed_at, seq, turn in without_known_messages(self.db, placed):
            rows.add(seq, turn, listed_at, segments.get(turn.id))
        for table in (*TURN_TABLES, "findings") if replaced else ():
            target = f"{self._schema if table in TURN_TABLES else 'data'}.{table}"
            outdated = among("seq", replaced)
            if segments and table == "calls":
                outdated = self._skip_unchanged_calls(target, rows, outdated)
            self.db.execute(f"DELETE FROM {target} WHERE {outdated}")
        rows.insert(self.db, self._schema)
        revise_findings(self.db, rows.conversations)

    def _skip_unchanged_calls(self, table: str, rows: Rows, turns: str) -> str:
        """Drop the rows that are stored already, and give a condition for the outdated ones.

        Following a running turn must not write its long texts over and over. While a log only
        grows, a call's texts change only together with its other columns.
        """
        texts = ("arguments", "output", "error", "traceback")
        query = f"SELECT * EXCLUDE ({', '.join(texts)}) FROM {table} WHERE {turns} AND tool NOTNULL"
        stored, new = set(self.db.execute(query).fetchall()), rows.tables["calls"]
        same = {row[:2] for row in new if row[: -len(texts)] in stored}
        new[:] = [row for row in new if row[:2] not in same]
        kept = among("(seq << 32) + position", ((seq << 32) + position for seq, position in same))
        return f"{turns} AND NOT ({kept})"


def _continued(events: list[Event], pieces: list[Entry]) -> tuple[TurnRecord | None, bool]:
    """The turn with these pieces added, as far as they fit, and whether one was invalid."""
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
            no_call = type(event) is CallFinished and event.position < 0
            if no_call or abs(event.at or 0) > _LONGEST_TURN:
                raise ValueError("a number is out of range")
            turn.apply(event)
    except (ValueError, IndexError, KeyError):
        faulty = True
    if turn and (gap or faulty) and not turn.closed:
        turn.apply(TurnClosed(None, incomplete=True))
    return turn, faulty
