"""How much of the past a store keeps."""

import math
from dataclasses import dataclass
from datetime import timedelta
from typing import Final, cast

SMALLEST_BYTES: Final = 10**6
"""The tables take most of this however little they hold, so less could only be met by no turns."""


@dataclass(frozen=True, kw_only=True)
class Retention:
    """Limits past which the oldest turns are dropped. A running turn is always kept."""

    max_age: timedelta | float | None = None
    """A duration, or seconds."""
    max_bytes: int | None = None
    """The size of the database file."""

    def __post_init__(self) -> None:
        age, size = cast(tuple[object, object], (self.max_age, self.max_bytes))
        if isinstance(age, bool) or not isinstance(age, timedelta | int | float | None):
            raise TypeError(f"max_age takes seconds or a timedelta(days=30), not {age!r}")
        if isinstance(size, bool) or not isinstance(size, int | float | None):
            raise TypeError(f"max_bytes takes a number, such as 2 * 10**9, not {size!r}")
        if not 0 <= (self.max_seconds or 0) < math.inf:
            raise ValueError(f"max_age must be finite and not negative, but is {age}")
        if size is not None and not SMALLEST_BYTES <= size < math.inf:
            raise ValueError(
                f"the size to keep must be finite and at least {SMALLEST_BYTES // 10**6} MB, which "
                f"a store of one turn may need, but is {size:,} bytes"
            )

    @property
    def max_seconds(self) -> float | None:
        age = self.max_age
        return age.total_seconds() if isinstance(age, timedelta) else age
