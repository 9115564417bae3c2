"""What can go wrong with a store, in words that a user can act on."""

from ..model import TurnscopeError


class StoreError(TurnscopeError):
    """The store cannot be read or changed."""


class StoreNotFoundError(StoreError):
    """There is no store in the folder."""


class StoreBusyError(StoreError):
    """Another program holds the database."""


class NewerStoreError(StoreError):
    """A later release wrote the store or the journal."""


class DamagedTurnError(StoreError):
    """A turn's stored log is no longer a valid one."""

    def __init__(self, turn_id: str, cause: str) -> None:
        super().__init__(turn_id, cause)
        self.turn_id, self.cause = turn_id, cause

    def __str__(self) -> str:
        return f"the record of turn {self.turn_id} was altered or damaged: {self.cause}"


class TurnNotFoundError(TurnscopeError):
    """No turn or conversation has that ID."""


class AmbiguousIdError(TurnscopeError):
    """Several turns or conversations fit that ID. The message lists them."""


class QueryError(TurnscopeError):
    """A filter or an SQL statement is not valid."""
