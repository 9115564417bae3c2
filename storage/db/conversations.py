"""Keeps the findings that span a conversation up to date, without reloading its turns."""

from collections import Counter, defaultdict

from ...model.findings.conversation import Deferred, Write, never_reemitted, repeated_write
from .rows import Rows, finding_row
from .schema import Connection, Row, among, as_json, insert, listed


def revise_findings(db: Connection, stored: Rows) -> None:
    """Call it once the rows are in the tables."""
    if stored.writers:
        _revise_repeated_writes(db, stored.writers)
    if stored.conversations:
        _revise_deferrals(db, stored.conversations)


def _revise_repeated_writes(db: Connection, writers: set[int]) -> None:
    new = among("seq", writers)
    # Turns are not folded in order, so a new turn can also make an old one's write a repeat.
    repeaters = db.execute(f"""
        SELECT DISTINCT seq FROM (
            SELECT seq, arg_min(seq, (listed_at, seq)) OVER (PARTITION BY write_key) AS first
            FROM data.all_calls JOIN data.turns USING (seq)
            WHERE write_key IN (SELECT write_key FROM data.all_calls WHERE {new})
        ) WHERE seq != first AND (({new}) OR ({among("first", writers)}))
    """).fetchall()
    if not repeaters:
        return
    affected = among("seq", (seq for (seq,) in repeaters))
    writes: defaultdict[int, list[Write]] = defaultdict(list)
    earlier: defaultdict[int, dict[int, str]] = defaultdict(dict)
    for seq, position, tool, key, first_seq, first_id in db.execute(f"""
        WITH own AS (SELECT seq, position, tool, write_key FROM data.all_calls WHERE {affected}),
        firsts AS (
            SELECT write_key, arg_min(seq, (listed_at, seq)) AS first_seq,
                arg_min(turn_id, (listed_at, seq)) AS first_id
            FROM data.all_calls JOIN data.turns USING (seq)
            WHERE write_key IN (SELECT write_key FROM own) GROUP BY write_key
        )
        SELECT seq, position, tool, write_key, first_seq, first_id
        FROM own JOIN firsts USING (write_key) ORDER BY seq, position
    """).fetchall():
        writes[seq].append(Write(position, tool, key))
        if first_seq != seq:
            earlier[seq][key] = first_id
    found = ((seq, repeated_write(writes[seq], earlier[seq])) for seq in writes)
    _replace(db, "repeated_write", affected, [finding_row(seq, f) for seq, f in found if f])


def _revise_deferrals(db: Connection, conversations: set[str]) -> None:
    deferred: defaultdict[int, list[Deferred]] = defaultdict(list)
    for seq, position, tool in db.execute(
        f"""
        SELECT seq, position, tool FROM data.deferrals JOIN data.turns USING (seq)
        WHERE conversation_id IN ({listed("?")}) ORDER BY position
        """,
        [as_json(conversations)],
    ).fetchall():
        deferred[seq].append(Deferred(position, tool))
    if not deferred:
        return
    waiting = among("seq", deferred)
    later: defaultdict[str, Counter[str]] = defaultdict(Counter)
    went_on: set[str] = set()
    findings: list[Row] = []
    settled: list[int] = []
    for seq, conversation, status, tools in db.execute(f"""
        WITH since AS (
            SELECT conversation_id, min(listed_at) AS since FROM data.turns WHERE {waiting}
            GROUP BY conversation_id
        )
        SELECT seq, conversation_id, status, list(tool)
        FROM data.turns JOIN since USING (conversation_id) LEFT JOIN data.all_calls USING (seq)
        WHERE listed_at >= since
        GROUP BY seq, conversation_id, status, listed_at ORDER BY listed_at DESC, seq DESC
    """).fetchall():
        if seq in deferred and conversation in went_on:
            if finding := never_reemitted(deferred[seq], later[conversation]):
                findings.append(finding_row(seq, finding))
            else:
                settled.append(seq)
        later[conversation].update(tools)
        if status != "running":  # a running turn may be about to send the calls again
            went_on.add(conversation)
    _replace(db, "never_reemitted", waiting, findings)
    db.execute(f"DELETE FROM data.deferrals WHERE {among('seq', settled)}")


def _replace(db: Connection, rule: str, turns: str, findings: list[Row]) -> None:
    db.execute(f"DELETE FROM data.findings WHERE rule = ? AND {turns}", [rule])
    insert(db, "data.findings", findings)
