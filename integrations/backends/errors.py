"""What can go wrong in reading a back end."""

from ...model import TurnscopeError


class PullError(TurnscopeError):
    """A back end cannot be read, or cannot answer the question."""
