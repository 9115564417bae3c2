"""The record: a journal that many processes append to, folded into DuckDB."""

from .layout import store_folder
from .recorder import Recorder, TurnLog
from .redaction import Redaction, TurnRedactor, holds_token
from .retention import Retention

__all__ = [
    "Recorder",
    "Redaction",
    "Retention",
    "TurnLog",
    "TurnRedactor",
    "holds_token",
    "store_folder",
]
