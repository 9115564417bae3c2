"""Keeps the findings across turns up to date, from each turn's facts and without its texts."""

from itertools import groupby
from operator import itemgetter
from typing import Final

import msgspec

from ...model.findings import ACROSS_TURNS, TurnFacts, check_across_turns
from .rows import finding_row
from .schema import Connection, Row, among, as_json, insert, listed

_decode_facts: Final = msgspec.json.Decoder(TurnFacts).decode


def revise_findings(db: Connection, conversations: set[str]) -> None:
    """Check these conversations again. A turn that is stored late can change any other's."""
    if not conversations:
        return
    query = f"""
        SELECT conversation_id, seq, turn_id, facts FROM data.turns
        WHERE conversation_id IN ({listed("?")}) AND facts IS NOT NULL
        ORDER BY conversation_id, listed_at, seq
    """
    turns = db.execute(query, [as_json(conversations)]).fetchall()
    seqs = {turn_id: seq for _, seq, turn_id, _ in turns}
    rows: list[Row] = []
    for _, conversation in groupby(turns, itemgetter(0)):
        found = check_across_turns([_decode_facts(turn[3]) for turn in conversation])
        rows += (finding_row(seqs[id_], finding) for id_, own in found.items() for finding in own)
    outdated = f"rule IN ({listed('?')}) AND {among('seq', seqs.values())}"
    db.execute(f"DELETE FROM data.findings WHERE {outdated}", [as_json(ACROSS_TURNS)])
    insert(db, "data.findings", rows)
