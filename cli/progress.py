"""The stored turns, behind a progress bar where there is a terminal to show it."""

import sys
from collections.abc import Callable, Iterator

from ..model import TurnRecord
from ..storage import DamagedTurnError, Store
from .options import Filters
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
