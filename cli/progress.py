"""The stored turns, behind a progress bar where there is a terminal to show it."""

import sys
from collections.abc import Callable, Iterator

from ..model import TurnRecord
from ..storage import DamagedTurnError, Store
from .options import NO_FILTERS, Filters
from .output import console


def records_with_progress(
    store: Store,
    filters: Filters,
    doing: str,
    on_damage: Callable[[DamagedTurnError], object] | None = None,
) -> Iterator[TurnRecord]:
    turns = filters.to_filter()
    records = store.records(turns, on_damage=on_damage)
    if not sys.stderr.isatty():
        return records
    from rich.progress import track

    total = store.count(turns)
    return iter(track(records, doing, total, console=console(stderr=True), transient=True))


def records_in_context(
    store: Store,
    filters: Filters,
    doing: str,
    on_damage: Callable[[DamagedTurnError], object] | None = None,
) -> tuple[Iterator[TurnRecord], set[str] | None]:
    """The whole conversations of the turns that match, and those turns' IDs unless all match."""
    if filters == NO_FILTERS:
        return records_with_progress(store, filters, doing, on_damage), None
    turns = filters.to_filter()
    matching = {row[0] for row in store.sql("SELECT turn_id FROM matching", filter=turns)[1]}
    # A sub-agent's turn comes with its caller's conversation too, but is taken only with its own.
    records = (
        record
        for conversation in store.whole_conversations(turns)
        for record in conversation.all_turns
        if conversation.id in (record.opened.conversation, record.id)
        or record in conversation.turns[:1]
    )
    return records, matching
