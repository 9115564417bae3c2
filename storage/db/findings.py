"""Keeps the findings across turns up to date, from each turn's facts and without its texts."""

from typing import Final

import msgspec

from ...model.findings import ACROSS_TURNS, TurnFacts, check_across_turns
from .rows import finding_row
from .schema import Connection, Row, among, as_json, insert, listed

REVISED_TURNS: Final = 10_000
"""Only so many of a conversation's latest turns are checked again, with as many before them.

A service may give all its turns one conversation ID, and a fold must not slow down for ever.
"""

_decode_facts: Final = msgspec.json.Decoder(TurnFacts).decode


def revise_findings(db: Connection, conversations: set[str]) -> None:
    """Check these conversations again. A turn that is stored late can change any other's."""
    if not conversations:
        return
    query = f"""
        SELECT to_json(list(seq ORDER BY listed_at, seq)[-{2 * REVISED_TURNS}:]) FROM data.turns
        WHERE conversation_id IN ({listed("?")}) GROUP BY conversation_id
    """
    batch: list[list[int]] = []
    turns = 0
    for (seqs,) in db.execute(query, [as_json(conversations)]).fetchall():
        batch.append(msgspec.json.decode(seqs))
        if (turns := turns + len(batch[-1])) >= REVISED_TURNS:
            _revise(db, batch)
            batch, turns = [], 0
    if batch:
        _revise(db, batch)


def _revise(db: Connection, conversations: list[list[int]]) -> None:
    wanted = among("seq", (seq for seqs in conversations for seq in seqs))
    query = f"SELECT seq, turn_id, facts FROM data.turns WHERE {wanted} AND facts IS NOT NULL"
    turns = {row[0]: row for row in db.execute(query).fetchall()}
    revised: list[int] = []
    rows: list[Row] = []
    for seqs in conversations:
        known = [turns[seq] for seq in seqs if seq in turns]  # a damaged turn has no facts
        found = check_across_turns([_decode_facts(facts) for _, _, facts in known])
        for seq, turn_id, _ in known[-REVISED_TURNS:]:
            revised.append(seq)
            rows += (finding_row(seq, finding) for finding in found.get(turn_id, ()))
    outdated = f"rule IN ({listed('?')}) AND {among('seq', revised)}"
    db.execute(f"DELETE FROM data.findings WHERE {outdated}", [as_json(ACROSS_TURNS)])
    insert(db, "data.findings", rows)
