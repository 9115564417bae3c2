"""What the screens of one run share."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from ..storage import Store, StoreNotFoundError


@dataclass
class Session:
    folder: Path
    poll_seconds: float = 1
    marked: str | None = None
    """The turn that is to be the first of a diff."""

    @cached_property
    def store(self) -> Store:
        """Raises while there is no store, and opens it once there is."""
        return Store(self.folder)

    def version(self) -> int | None:
        """`None` while there is no store."""
        try:
            return self.store.version()
        except StoreNotFoundError:
            return None
