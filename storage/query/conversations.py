"""Lists conversations, and loads whole ones.

A turn that names no conversation counts as one of its own, under the turn's ID.
"""

from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Final, NamedTuple

from msgspec import Struct

from ...model import CallRef
from ...model.conversation import Conversation
from ...model.findings import Finding, Severity, worst_first
from ...model.labels import call_label
from ...model.turn import FAILED
from ..db.rows import StoredTurns, without_gc
from ..db.schema import BATCH_BYTES, TURN_WEIGHT, Connection, Row, among, as_json, listed, scalar
from . import queries
from .filters import Conditions
from .queries import LABEL_COLUMNS, LABELS_LISTED, Sort

_ID: Final = "coalesce(conversation_id, turn_id)"
_SORT_KEYS: Final = {
    "time": "max(listed_at)",
    "duration": "max(started_at + coalesce(duration_us, 0)) - min(started_at)",
    "calls": "sum(call_count)",
    "findings": "sum((SELECT count(*) FROM data.findings f WHERE f.seq = turns.seq))",
    "conversation": "id",
}


class ConversationSummary(Struct, frozen=True, kw_only=True, gc=False):
    """One line of a list of conversations. Times are microseconds since the epoch."""

    conversation_id: str
    """For a lone turn, that turn's ID."""
    lone_turn: bool
    title: str | None
    """The start of the first user message."""
    first_label: str | None
    """What its first call did, such as `refund O-17`."""
    started_at: int | None
    last_at: int | None
    """When its latest turn started."""
    turn_count: int
    call_count: int
    failed_calls: int
    running: bool
    writes_done: int
    writes_none: int
    writes_unknown: int
    write_labels: tuple[str, ...]
    """Of its first three writes that happened, or may have."""
    findings: tuple[str, ...]
    """The rules that it breaks, worst first."""
    severity: Severity | None
    """Of the worst finding."""
    parent: CallRef | None
    """The call of another conversation that ran its first turn, if it is a sub-agent's."""


def _matching(where: Conditions, lone_turns: bool) -> str:
    """All turns of the conversations in which one matches, each with its conversation as `id`."""
    key = _ID if lone_turns else "conversation_id"
    chosen = f"IN (SELECT {key} FROM data.turns WHERE {where})" if where else "IS NOT NULL"
    return f"(SELECT {key} AS id, * FROM data.turns WHERE {key} {chosen}) turns"


def count(db: Connection, where: Conditions, lone_turns: bool) -> int:
    key = _ID if lone_turns else "conversation_id"
    query = f"SELECT count(DISTINCT {key}) FROM data.turns WHERE {where}"
    return scalar(db, query, where.parameters)


def summaries(
    db: Connection,
    where: Conditions,
    *,
    limit: int | None,
    offset: int,
    sort: Sort,
    descending: bool,
    lone_turns: bool,
) -> list[ConversationSummary]:
    ties = ("max(listed_at)", "max(seq)")
    order = queries.paging(_SORT_KEYS, sort, descending, limit, offset, ties=ties)
    page = f"SELECT id FROM {_matching(where, lone_turns)} GROUP BY id {order}"
    ids = [id_ for (id_,) in db.execute(page, where.parameters).fetchall()]
    if not ids:
        return []
    turns = db.execute(
        f"""
        SELECT {_ID} AS id, list(seq ORDER BY listed_at, seq), bool_and(conversation_id IS NULL),
            arg_min(title, (listed_at, seq)), min(started_at), max(started_at),
            sum(call_count), bool_or(status = 'running'),
            arg_min((parent_turn_id, parent_position), (listed_at, seq))
        FROM data.turns WHERE id IN ({listed("?")}) GROUP BY id
        """,
        [as_json(ids)],
    ).fetchall()
    seqs = [seq for conversation in turns for seq in conversation[1]]
    calls, found = _calls_by_turn(db, seqs), queries.findings(db, seqs)
    by_id = {conversation[0]: _summary(conversation, calls, found) for conversation in turns}
    return [by_id[id_] for id_ in ids]


def _calls_by_turn(db: Connection, seqs: Sequence[int]) -> dict[int, list[Row]]:
    """The calls that a summary counts or names: failures, writes, and each turn's first."""
    calls: defaultdict[int, list[Row]] = defaultdict(list)
    for row in db.execute(f"""
        SELECT seq, outcome IN {(*sorted(FAILED),)} AS failed,
            if(mode IN ('write', 'exclusive') AND reused IS NOT true, effect, NULL) AS write_effect,
            reason = 'awaiting_approval' AS paused, call_id, {LABEL_COLUMNS}
        FROM data.all_calls WHERE {among("seq", seqs)}
            AND (failed OR write_effect NOTNULL OR position = 0)
        ORDER BY seq, position
    """).fetchall():
        calls[row[0]].append(row)
    return calls


def _summary(
    row: Row, calls_by_turn: dict[int, list[Row]], found: dict[int, list[Finding]]
) -> ConversationSummary:
    id_, seqs, lone_turn, title, started_at, last_at, call_count, running, parent = row
    calls = [call for seq in seqs for call in calls_by_turn.get(seq, ())]
    # As in a conversation's ledger, a pause counts only until its call is taken up.
    latest = {call[4:]: call for call in calls}
    effects = Counter(call[2] for call in calls if not call[3] or latest[call[4:]] is call)
    writes = [call for call in calls if call[2] in ("done", "unknown")]
    findings = worst_first(finding for seq in seqs for finding in found.get(seq, ()))
    return ConversationSummary(
        conversation_id=id_,
        lone_turn=lone_turn,
        title=title,
        first_label=call_label(*calls[0][5:]) if calls else None,
        started_at=started_at,
        last_at=last_at,
        turn_count=len(seqs),
        call_count=call_count,
        failed_calls=sum(bool(call[1]) for call in calls),
        running=running,
        writes_done=effects["done"],
        writes_none=effects["none"],
        writes_unknown=effects["unknown"],
        write_labels=tuple(call_label(*call[5:]) for call in writes[:LABELS_LISTED]),
        findings=tuple(dict.fromkeys(finding.rule for finding in findings)),
        severity=findings[0].severity if findings else None,
        parent=parent[0] and CallRef(*parent),
    )


def named(db: Connection, prefix: str, limit: int) -> list[str]:
    """The IDs of conversations that start so, in order. An ID equal to the prefix comes first.

    An imported sub-agent's ID is `SESSION/AGENT`. It is left out where its session fits too.
    """
    query = f"""
        WITH fitting AS (
            SELECT DISTINCT conversation_id AS id FROM data.turns
            WHERE starts_with(conversation_id, ?)
        )
        SELECT id FROM fitting
        WHERE NOT (contains(id, '/') AND split_part(id, '/', 1) IN (SELECT id FROM fitting))
        ORDER BY 1 LIMIT {limit:d}
    """
    return [id_ for (id_,) in db.execute(query, [prefix]).fetchall()] if prefix else []


def id_batches(db: Connection, where: Conditions) -> list[str]:
    """The conversations' IDs, oldest first, in JSON lists of which each fits in memory."""
    query = f"""
        SELECT to_json(list(id)) FROM (
            SELECT id, sum(sum({TURN_WEIGHT})) OVER (ORDER BY min(listed_at), min(seq))
                // {BATCH_BYTES} AS batch
            FROM {_matching(where, lone_turns=True)} GROUP BY id
        ) GROUP BY batch ORDER BY batch
    """
    return [ids for (ids,) in db.execute(query, where.parameters).fetchall()]


class _Turn(NamedTuple):
    listed_at: int
    seq: int
    turn_id: str
    status: str
    conversation: str | None
    parent: str | None


class StoredConversations:
    """The rows of the conversations in a JSON list of IDs, and of their sub-agents at any depth."""

    def __init__(self, db: Connection, ids: str) -> None:
        self._own: defaultdict[str, list[_Turn]] = defaultdict(list)
        self._children: defaultdict[str | None, list[_Turn]] = defaultdict(list)
        level = _turns_where(db, _ID, ids)
        for turn in level:
            self._own[turn.turn_id if turn.conversation is None else turn.conversation].append(turn)
        seqs: set[int] = set()
        while level := [turn for turn in level if turn.seq not in seqs]:
            seqs.update(turn.seq for turn in level)
            level = _turns_where(db, "parent_turn_id", as_json([turn.turn_id for turn in level]))
            for turn in level:
                self._children[turn.parent].append(turn)
        self._stored, self._findings = StoredTurns(db, [*seqs]), queries.findings(db, [*seqs])

    def ids(self) -> list[str]:
        """Of those that exist, oldest first."""
        return [*self._own]

    @without_gc()
    def conversation(self, id_: str) -> Conversation:
        turns, pending = set[_Turn](), [*self._own[id_]]
        while pending:
            if (turn := pending.pop()) not in turns:
                turns.add(turn)
                pending += self._children.get(turn.turn_id, ())
        return Conversation(
            self._own[id_][0].conversation,
            [self._stored.record(turn.turn_id, turn.seq, turn.status) for turn in sorted(turns)],
            {turn.turn_id: self._findings.get(turn.seq, []) for turn in turns},
        )


def _turns_where(db: Connection, column: str, values: str) -> list[_Turn]:
    query = f"""
        SELECT listed_at, seq, turn_id, status, conversation_id, parent_turn_id FROM data.turns
        WHERE {column} IN ({listed("?")}) ORDER BY listed_at, seq
    """
    return [*map(_Turn._make, db.execute(query, [values]).fetchall())]
