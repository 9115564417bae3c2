"""The debugger on a store: a turn's earlier turns, and replay that also checks the tables.

Queries read the `decisions` table and replay reads the log, so an edit to either one must show.
"""

from collections.abc import Container, Iterable
from hashlib import md5
from itertools import takewhile, zip_longest
from typing import Final

from msgspec import structs

from ..model import Decision, TurnRecord
from ..model.conversation import Conversation
from ..storage import DamagedTurnError, Store, TurnFilter
from .app import App
from .changes import Changes
from .guards import Pasts
from .pinning import spans_turns
from .replayer import Divergence, Replay, ReplayReport, replay, replay_after

_ROW: Final = (
    "format('#{} {} [{}] {}', position, decision, coalesce(reason, ''), blockers::VARCHAR)"
)


def conversation_of(store: Store, found: TurnRecord | Conversation) -> Conversation:
    """A turn stands for the conversation that it is in."""
    if isinstance(found, Conversation):
        return found
    return store.conversation(found.opened.conversation or found.id)


def earlier_turns(store: Store, record: TurnRecord) -> list[TurnRecord] | None:
    """The turns of its conversation that came before this one; `None` if it names none."""
    if (name := record.opened.conversation) is None:
        return None
    turns = store.records(TurnFilter(conversation=name))
    return [*takewhile(lambda turn: turn.id != record.id, turns)]


def turns_to_pin(
    store: Store, record: TurnRecord, fix: Changes | None = None
) -> TurnRecord | list[TurnRecord]:
    """The turn, or its conversation up to it if its fault shows only beside earlier turns."""
    turns = [*(earlier_turns(store, record) or ()), record]
    return turns if spans_turns(turns, fix or Changes()) else record


def replay_conversation(
    store: Store, conversation: Conversation, app: App | None
) -> list[ReplayReport]:
    """Sub-agents may have other tools than the app's, so their turns are replayed as recorded."""
    turns = TurnFilter(conversation=conversation.id)
    own = StoredReplayer(store, app, turns).replay_each(conversation.turns)
    top = {turn.id for turn in conversation.turns}
    below = (turn for turn in conversation.all_turns if turn.id not in top)
    return own + StoredReplayer(store, None).replay_each(below)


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
        earlier = earlier_turns(self._store, record) if self._app else None
        return self._with_table(record, replay(record, self._app, earlier=earlier))

    def replay_each(
        self, records: Iterable[TurnRecord], only: Container[str] | None = None
    ) -> list[ReplayReport]:
        """Give each conversation's turns oldest first. Only those in `only` are replayed."""
        reports: list[ReplayReport] = []
        pasts, today = Pasts(), Changes(app=self._app)
        for record in records:
            if only is None or record.id in only:
                result = replay_after(pasts.of(record), record, self._app)
                reports.append(self._with_table(record, result).report())
            if self._app and record.opened.conversation is not None:
                pasts.add(record, today.retagged(record))
        return reports

    def _with_table(self, record: TurnRecord, result: Replay) -> Replay:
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
