"""The queries behind `Store`'s lists and look-ups."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Final, Literal

from msgspec import Struct

from ...model import CallRef, Outcome
from ...model.events import Origin
from ...model.findings import Finding, Severity, worst_first
from ...model.labels import call_label
from ...model.wording import shorten
from ...wire import references_in
from ..db.schema import BATCH_BYTES, TURN_WEIGHT, Connection, Row, among, as_json, listed
from ..errors import QueryError
from .filters import Conditions

Sort = Literal["time", "duration", "calls", "findings", "conversation"]

_SORT_KEYS: Final = {
    "time": "listed_at",
    "duration": "duration_us",
    "calls": "call_count",
    "findings": "(SELECT count(*) FROM data.findings f WHERE f.seq = turns.seq)",
    "conversation": "conversation_id",
}
_SHORTEST_QUOTED_ID: Final = 5
LABELS_LISTED: Final = 3
LABEL_COLUMNS: Final = "tool, left(arguments, 2000)"
"""What `call_label` needs of a call."""


class TurnSummary(Struct, frozen=True, gc=False):
    """One line of a list of turns."""

    turn_id: str
    response_id: str | None
    conversation: str | None
    model: str | None
    policy: str | None
    """A preset's name or `custom`; `None` for a turn that was only observed."""
    origin: Origin
    status: Literal["running", "complete", "incomplete", "lost"]
    started_at: int | None
    """Microseconds since the epoch."""
    duration: int | None
    """Microseconds."""
    host: str | None
    trace_id: str
    parent: CallRef | None
    tools: tuple[str, ...]
    outcomes: tuple[Outcome | None, ...]
    """By position, like `tools`; `None` for a call that has not ended."""
    findings: tuple[str, ...]
    """The rules that the turn breaks, worst first."""
    severity: Severity | None = None
    """Of the worst finding."""
    labels: tuple[str, ...] = ()
    """What its first three calls did, such as `Bash pytest -q`."""
    text: str | None = None
    """For a turn with no calls, the start of its last message."""


def paging(
    keys: Mapping[str, str],
    sort: Sort,
    descending: bool,
    limit: int | None,
    offset: int,
    *,
    ties: Sequence[str],
) -> str:
    """The clauses that order a list and take one page of it. `keys` has the SQL of each order."""
    if sort not in keys:
        raise QueryError(f"cannot sort by {sort!r}; use one of {', '.join(keys)}")
    if (limit or 0) < 0 or offset < 0:
        raise QueryError("a limit or an offset cannot be negative")
    way = "DESC NULLS LAST" if descending else "ASC NULLS LAST"
    order = ", ".join(f"{key} {way}" for key in dict.fromkeys([keys[sort], *ties]))
    return f"ORDER BY {order} {'' if limit is None else f'LIMIT {limit:d}'} OFFSET {offset:d}"


def summaries(
    db: Connection,
    where: Conditions,
    *,
    limit: int | None = None,
    offset: int = 0,
    sort: Sort = "time",
    descending: bool = True,
) -> list[TurnSummary]:
    page = f"""
        SELECT seq FROM data.turns WHERE {where}
        {paging(_SORT_KEYS, sort, descending, limit, offset, ties=("listed_at", "seq"))}
    """
    seqs = [seq for (seq,) in db.execute(page, where.parameters).fetchall()]
    if not seqs:
        return []
    chosen = among("seq", seqs)
    calls: defaultdict[int, list[Row]] = defaultdict(list)
    for row in db.execute(f"""
        SELECT seq, outcome, {LABEL_COLUMNS} FROM data.all_calls
        WHERE {chosen} ORDER BY seq, position
    """).fetchall():
        calls[row[0]].append(row)
    found, texts = findings(db, seqs), last_messages(db, [seq for seq in seqs if not calls[seq]])
    turns = {
        row[0]: TurnSummary(
            *row[1:-2],
            parent=row[-2] and CallRef(*row[-2:]),
            tools=tuple(call[2] for call in calls[row[0]]),
            outcomes=tuple(call[1] for call in calls[row[0]]),
            findings=tuple(finding.rule for finding in found.get(row[0], ())),
            severity=found[row[0]][0].severity if row[0] in found else None,
            labels=tuple(call_label(*call[2:]) for call in calls[row[0]][:LABELS_LISTED]),
            text=texts.get(row[0]),
        )
        for row in db.execute(f"""
            SELECT seq, turn_id, response_id, conversation_id, model, policy, origin, status,
                started_at, duration_us, host, coalesce(trace_id, turn_id),
                parent_turn_id, parent_position
            FROM data.turns WHERE {chosen}
        """).fetchall()
    }
    return [turns[seq] for seq in seqs]


def last_messages(db: Connection, seqs: Sequence[int]) -> dict[int, str]:
    """The start of each turn's last message, on one line."""
    query = f"""
        SELECT seq, arg_max(left(text, 500), position) FROM data.messages
        WHERE {among("seq", seqs)} AND role NOTNULL GROUP BY seq
    """
    return {seq: shorten(text, 120) for seq, text in db.execute(query).fetchall()} if seqs else {}


def findings(db: Connection, seqs: Sequence[int]) -> dict[int, list[Finding]]:
    found: defaultdict[int, list[Finding]] = defaultdict(list)
    for seq, rule, severity, positions, message, fix in db.execute(
        f"FROM data.findings WHERE {among('seq', seqs)}"
    ).fetchall():
        found[seq].append(Finding(rule, severity, tuple(positions), message, fix))
    return {seq: worst_first(own) for seq, own in found.items()}


def locate(db: Connection, turn_ids: str) -> list[tuple[str, int, str]]:
    """The ID, number and status of each stored turn in this JSON list of IDs, oldest first."""
    query = f"SELECT turn_id, seq, status FROM data.turns WHERE turn_id IN ({listed('?')})"
    return db.execute(f"{query} ORDER BY listed_at, seq", [turn_ids]).fetchall()


def id_batches(db: Connection, where: Conditions) -> list[str]:
    """The turns' IDs, oldest first, in JSON lists of which each fits in memory."""
    query = f"""
        SELECT to_json(list(turn_id)) FROM (
            SELECT turn_id, listed_at, seq,
                sum({TURN_WEIGHT}) OVER (ORDER BY listed_at, seq) // {BATCH_BYTES} AS batch
            FROM data.turns WHERE {where}
        ) GROUP BY batch ORDER BY batch
    """
    return [ids for (ids,) in db.execute(query, where.parameters).fetchall()]


def revisions(db: Connection, *, content: bool) -> dict[str, str]:
    # An import can give a stored turn more events or content, or its calls modes and failures.
    query = """
        SELECT turn_id, left(md5(concat_ws(' ', status, event_count, if(?, size, 0), judged)), 8)
        FROM data.turns LEFT JOIN (
            SELECT seq, bit_xor(md5_number_lower(concat(position, mode, outcome))) AS judged
            FROM data.all_calls SEMI JOIN (FROM data.turns WHERE policy IS NULL) USING (seq)
            GROUP BY seq
        ) USING (seq) WHERE status <> 'running'
    """
    return dict(db.execute(query, [content]).fetchall())


def identified(db: Connection, text: str) -> Conditions:
    """The turns with this ID; else with an ID that starts so; else those that an error names."""
    text = text.strip()
    seqs = _by_prefix(db, text) if len(text.split()) == 1 else []
    seqs = seqs or _by_ids(db, _quoted_words(text)) or _by_ids(db, {*references_in(text)})
    return Conditions.of(among("seq", seqs))


def _by_prefix(db: Connection, text: str) -> list[int]:
    query = f"""
        SELECT DISTINCT seq FROM ({_ids("starts_with(id, $1)")})
        QUALIFY id = $1 OR NOT bool_or(id = $1) OVER ()
    """
    return [seq for (seq,) in db.execute(query, [text]).fetchall()]


def _quoted_words(text: str) -> set[str]:
    # Some providers' IDs hold dots, colons or bars, and in an error message any may end one.
    return {text} | {
        word
        for pattern in (r"[\w-]+", r"\w(?:[\w.:|-]*\w)?")
        for word in re.findall(pattern, re.sub(r"\\[nrt]", " ", text))
        if len(word) >= _SHORTEST_QUOTED_ID
    }


def _by_ids(db: Connection, ids: set[str]) -> list[int]:
    query = "SELECT DISTINCT seq FROM ({})".format(_ids(f"id IN ({listed('?')})"))
    return [seq for (seq,) in db.execute(query, [as_json(ids)]).fetchall()] if ids else []


def _ids(condition: str) -> str:
    """A nested turn's trace ID may be its parent's own ID, which then means the parent alone."""
    return f"""
        FROM (
            SELECT seq, turn_id AS id, true AS own FROM data.turns
            UNION ALL SELECT seq, trace_id, false FROM data.turns
            UNION ALL SELECT seq, response_id, false FROM data.turns
            UNION ALL SELECT seq, call_id, false FROM data.all_calls
            UNION ALL SELECT seq, original_id, false FROM data.all_calls
            UNION ALL SELECT seq, id, false FROM data.mentions
        ) WHERE {condition} QUALIFY own = bool_or(own) OVER (PARTITION BY id)
    """
