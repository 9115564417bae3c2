"""The store: a journal that many processes append to, folded into DuckDB."""

from importlib import import_module
from typing import TYPE_CHECKING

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
from .journal.once import LedgerEntry, LedgerFile
from .layout import store_folder
from .recorder import Recorder, TurnLog
from .retention import Retention

if TYPE_CHECKING:
    from .store import (
        Added,
        ConversationSummary,
        Pruned,
        Sort,
        Status,
        Store,
        TurnFilter,
        TurnSummary,
        is_mergeable,
    )

__all__ = [
    "Added",
    "AmbiguousIdError",
    "ConversationSummary",
    "DamagedTurnError",
    "LedgerEntry",
    "LedgerFile",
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
if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f"{__name__}.store"), name)
