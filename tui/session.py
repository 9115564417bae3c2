"""What the screens of one run share."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from ..storage import Store, StoreNotFoundError

if TYPE_CHECKING:
    from ..integrations.receiver import Receiver
    from .loaded import Subject


@dataclass
class Session:
    folder: Path
    poll_seconds: float
    receiver: "Receiver | None" = None
    """Puts the spans of running agents into the store."""
    marked: "Subject | None" = None
    """What is to be the first side of a diff."""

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
