"""Keeps a reply small enough for a model's context, and says what was left out of it."""

from collections import Counter
from itertools import islice
from typing import Any, Final, cast

import msgspec

from ...model import TurnscopeError

MAX_REPLY_BYTES: Final = 40_000
_FEWEST_KEYS: Final = 50
"""More than any object of the JSON form has, so that only recorded objects lose keys."""
# The most characters in a text and the most items in a list, tried in turn until a reply fits.
_LIMITS: Final = (
    (MAX_REPLY_BYTES, 1000),
    (8000, 500),
    (2000, 200),
    (500, 100),
    *((300, items) for items in (70, 50, 30, 20, 10, 5, 2, 1)),
)


def bounded_reply(reply: dict[str, Any]) -> str:
    """The reply as JSON. If lists were cut short, its `left_out` counts their missing items."""
    whole = msgspec.json.encode(reply, enc_hook=str)
    if len(whole) <= MAX_REPLY_BYTES:
        return whole.decode()
    data = msgspec.json.decode(whole)
    for characters, items in _LIMITS:
        cutter = _Cutter(characters, items)
        cut = cutter.cut(data, "")
        if cutter.left_out:
            cut["left_out"] = cutter.left_out
        if len(text := msgspec.json.encode(cut)) <= MAX_REPLY_BYTES:
            return text.decode()
    raise TurnscopeError(f"the reply does not fit in {MAX_REPLY_BYTES:,} bytes; ask for less")


class _Cutter:
    def __init__(self, characters: int, items: int) -> None:
        self._characters, self._items = characters, items
        self.left_out = Counter[str]()

    def cut(self, value: object, path: str) -> Any:
        if isinstance(value, str) and (extra := len(value) - self._characters) > 0:
            return f"{value[: self._characters]}… [{extra:,} more characters left out]"
        if isinstance(value, list):
            items = cast(list[object], value)
            kept = items[: self._items]
            self._count(path, len(items) - len(kept))
            return [self.cut(item, f"{path}[]") for item in kept]
        if isinstance(value, dict):
            fields = cast(dict[str, object], value)
            pairs = [*islice(fields.items(), max(self._items, _FEWEST_KEYS))]
            self._count(path, len(fields) - len(pairs))
            return {key: self.cut(item, f"{path}.{key}" if path else key) for key, item in pairs}
        return value

    def _count(self, path: str, missing: int) -> None:
        if missing:
            self.left_out[path] += missing
