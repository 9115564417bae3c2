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
    rejected_spans: int
    """Of the turns that were sent."""


def export_backlog(store: Store) -> list[Backlog]:
    """For each destination that took an export, or that a live export was set to."""
    backlogs: list[Backlog] = []
    for ledger in Ledger.all_in(store.folder):
        destination, content = ledger.heading.destination, ledger.heading.content
        ended = store.revisions(content=content)
        sent = ledger.read(ended)
        unsent = len(ended) - len(sent.turns)
        backlogs.append(Backlog(destination, content, len(sent.turns), unsent, sent.rejected))
    return backlogs
