"""Replay of stored turns, which also holds the public `decisions` table to the replay.

Queries read that table and replay reads the log, so an edit to either one must show.
"""

from collections.abc import Iterable
from hashlib import md5
from itertools import zip_longest
from typing import Final

from msgspec import structs

from ..model import Decision, TurnRecord
from ..storage import DamagedTurnError, Store, TurnFilter
from .app import App
from .replayer import Divergence, Replay, ReplayReport, replay

_ROW: Final = (
    "format('#{} {} [{}] {}', position, decision, coalesce(reason, ''), blockers::VARCHAR)"
)


class StoredReplayer:
    def __init__(self, store: Store, app: App | None, turns: TurnFilter | None = None) -> None:
        """The `turns` that are to be replayed are read in one query; any other takes its own."""
        self._store, self._app = store, app
        self._digests: dict[str, str] = {}
        if turns is not None:
            query = f"""
                SELECT turn_id, md5(string_agg({_ROW}, '' ORDER BY step))
                FROM decisions SEMI JOIN matching USING (turn_id) GROUP BY turn_id
            """
            self._digests = dict(store.sql(query, filter=turns)[1])

    def replay(self, record: TurnRecord) -> Replay:
        result = replay(record, self._app)
        if result.status != "identical" or record.status == "running" or not record.calls:
            return result
        decided = [(step, e) for step, e in enumerate(result.events) if type(e) is Decision]
        rows = [_as_row(decision) for _, decision in decided]
        if self._digests.get(record.id) == _digest(rows):
            return result
        query = f"SELECT {_ROW} FROM decisions WHERE turn_id = ? ORDER BY step"
        tabled = [row for (row,) in self._store.sql(query, [record.id])[1]]
        for index, (before, after) in enumerate(zip_longest(tabled, rows, fillvalue="nothing")):
            if before != after:
                step, decision = decided[index] if index < len(rows) else (len(result.events), None)
                position = decision and decision.position
                found = Divergence("decision", step, position, f"{before} in the table", after)
                return structs.replace(result, status="diverged", divergence=found)
        return result


def damage_report(error: DamagedTurnError) -> ReplayReport:
    """A log that cannot be read is not the one that the engine wrote."""
    found = Divergence("input", 0, None, f"unreadable: {error.cause}", "nothing")
    return ReplayReport(error.turn_id, "diverged", found, [])


def _as_row(decision: Decision) -> str:
    return f"#{decision.position} {decision.action} [{decision.rule or ''}] {[*decision.blockers]}"


def _digest(rows: Iterable[str]) -> str:
    return md5("".join(rows).encode(), usedforsecurity=False).hexdigest()
