"""What each OTLP destination of a store has yet to get."""

from typing import Final

from msgspec import Struct

from ...storage import Store
from ...tracer.spans.otlp.ledger import Editions, Ledger

# An import can give a stored turn more events or content, and an observed one modes and failures.
_EDITIONS: Final = """
    SELECT turn_id, left(md5(concat_ws(' ', status, event_count, if(?, size, 0), judged)), 8)
    FROM data.turns LEFT JOIN (
        SELECT seq, bit_xor(md5_number_lower(concat(position, mode, outcome))) AS judged
        FROM data.all_calls SEMI JOIN (FROM data.turns WHERE policy IS NULL) USING (seq)
        GROUP BY seq
    ) USING (seq) WHERE status <> 'running'
"""


class Backlog(Struct, frozen=True):
    destination: str
    content: bool
    sent: int
    """Turns, like `unsent`."""
    unsent: int
    rejected_spans: int
    """Of the turns that were sent."""


def editions_in(store: Store, *, content: bool) -> Editions:
    """Of every turn that has ended."""
    return dict(store.sql(_EDITIONS, [content])[1])


def export_backlog(store: Store) -> list[Backlog]:
    """For each destination that took an export, or that a live export was set to."""
    backlogs: list[Backlog] = []
    for ledger in Ledger.all_in(store.folder):
        destination, content = ledger.heading.destination, ledger.heading.content
        ended = editions_in(store, content=content)
        sent = ledger.read(ended)
        unsent = len(ended) - len(sent.turns)
        backlogs.append(Backlog(destination, content, len(sent.turns), unsent, sent.rejected))
    return backlogs
