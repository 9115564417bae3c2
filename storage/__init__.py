"""The record: a journal that many processes append to, folded into DuckDB."""

from importlib import import_module
from typing import TYPE_CHECKING, Final

from ..redaction import Redaction, TurnRedactor, holds_token
from .errors import (
    AmbiguousIdError,
    DamagedTurnError,
    NewerStoreError,
    QueryError,
    StoreBusyError,
    StoreError,
    StoreNotFoundError,
    TurnNotFoundError,
)
from .journal.recorder import Recorder, TurnLog
from .layout import store_folder
from .retention import Retention

if TYPE_CHECKING:
    from .db.adding import Added, is_mergeable
    from .db.pruning import Pruned
    from .query.filters import TurnFilter
    from .query.queries import Sort, TurnSummary
    from .query.status import Status
    from .store import Store

__all__ = [
    "Added",
    "AmbiguousIdError",
    "DamagedTurnError",
    "NewerStoreError",
    "Pruned",
    "QueryError",
    "Recorder",
    "Redaction",
    "Retention",
    "Sort",
    "Status",
    "Store",
    "StoreBusyError",
    "StoreError",
    "StoreNotFoundError",
    "TurnFilter",
    "TurnLog",
    "TurnNotFoundError",
    "TurnRedactor",
    "TurnSummary",
    "holds_token",
    "is_mergeable",
    "store_folder",
]

# A process that only records never pays for importing the read side, or DuckDB.
_READ_SIDE: Final = {
    "Added": "db.adding",
    "Pruned": "db.pruning",
    "Sort": "query.queries",
    "Status": "query.status",
    "Store": "store",
    "TurnFilter": "query.filters",
    "TurnSummary": "query.queries",
    "is_mergeable": "db.adding",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name not in _READ_SIDE:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f"{__name__}.{_READ_SIDE[name]}"), name)
