"""What each OTLP destination of a store has yet to get."""

from msgspec import Struct

from ...storage import Store
from ...tracer.spans.otlp.ledger import Ledger


class Backlog(Struct, frozen=True):
    destination: str
    content: bool
    sent: int
    """Turns, like `unsent`."""
    unsent: int


def export_backlog(store: Store) -> list[Backlog]:
    """For each destination that took an export, or that a live export was set to."""
    ledgers = list(Ledger.all_in(store.folder))
    rows = store.sql("SELECT turn_id FROM turns WHERE status <> 'running'")[1] if ledgers else []
    ended = {turn_id for (turn_id,) in rows}
    backlogs: list[Backlog] = []
    for ledger in ledgers:
        sent, heading = len(ended & ledger.read().turns), ledger.heading
        backlogs.append(Backlog(heading.destination, heading.content, sent, len(ended) - sent))
    return backlogs
