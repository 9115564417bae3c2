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


class TurnNotFoundError(TurnscopeError):
    """No turn has that ID."""


class AmbiguousIdError(TurnscopeError):
    """Several turns fit that ID. The message lists them."""


class QueryError(TurnscopeError):
    """A filter or an SQL statement is not valid."""
