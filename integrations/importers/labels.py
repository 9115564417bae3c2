"""Chooses which of a source's own fields become a turn's attributes."""

import math
from itertools import islice
from typing import Any, Final

from ...storage.db.copies import ALL_SHIELDS, APP_TOOLS
from ...wire import Json

_MOST_LABELS: Final = 32
_LONGEST_LABEL: Final = 200
_RESERVED: Final = frozenset({"source", "file", APP_TOOLS, *ALL_SHIELDS})


def labels_in(fields: Json) -> Json:
    """The numbers, booleans and short texts. A longer text is content, and no label."""
    labels = (
        (key, value)
        for key, value in fields.items()
        if _is_scalar(value) and key not in _RESERVED and not key.startswith("_")
    )
    return dict(islice(labels, _MOST_LABELS))


def _is_scalar(value: Any) -> bool:
    if isinstance(value, str):
        return 0 < len(value) <= _LONGEST_LABEL and "\n" not in value
    return isinstance(value, int | float) and abs(value) < 2**63 and math.isfinite(value)
