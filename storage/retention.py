"""How much of the past a store keeps."""

from dataclasses import dataclass
from datetime import timedelta


@dataclass(frozen=True, kw_only=True)
class Retention:
    """Limits past which the oldest turns are dropped. A running turn is always kept."""

    max_age: timedelta | float | None = None
    """A duration, or seconds."""
    max_bytes: int | None = None
    """The size of the database file."""

    def __post_init__(self) -> None:
        if not (self.max_seconds or 0) >= 0 or (self.max_bytes or 0) < 0:
            raise ValueError(f"a retention limit cannot be negative: {self}")

    @property
    def max_seconds(self) -> float | None:
        age = self.max_age
        return age.total_seconds() if isinstance(age, timedelta) else age
