"""The context that a turn's calls share: read through a view, changed through modifiers."""

import math
from collections.abc import Iterable, Iterator, Mapping
from copy import copy
from typing import Any, NewType, cast

from pydantic_core import to_jsonable_python

from ...model import ContextChange

CallId = NewType("CallId", str)
"""Annotate a handler's parameter with this to get its call's ID. A retry has another ID."""
IdempotencyKey = NewType("IdempotencyKey", str)
"""Annotate a handler's parameter with this to get a key to pass to the service that it calls.

The key stays the same while the last attempt at the write has an unknown effect.
"""


class Context(Mapping[str, Any]):
    """The turn's context as of a call's start. Annotate a handler's parameter with it to get it.

    Dicts, lists and sets come out as copies. Other objects, such as a client, are shared.
    """

    __slots__ = ("_values",)

    def __init__(self, values: Mapping[str, Any]) -> None:
        self._values = dict(values)

    def __getitem__(self, key: str) -> Any:
        return detached(self._values[key])

    def __iter__(self) -> Iterator[str]:
        return iter(self._values)

    def __len__(self) -> int:
        return len(self._values)


class TurnContext(dict[str, Any]):
    """A turn's context. It remembers, for the next turn, which values must not be recorded."""

    withheld: frozenset[str] = frozenset()

    @classmethod
    def of(cls, given: Mapping[str, Any] | None) -> "TurnContext":
        return detached(given if isinstance(given, cls) else cls(given)) if given else cls()


class ContextModifier:
    """A handler's output together with a change to the context, made when it is emitted."""

    __slots__ = ("change", "output")

    def __init__(
        self,
        output: Any = None,
        set: Mapping[str, Any] | None = None,  # noqa: A002
        delete: Iterable[str] = (),
    ) -> None:
        self.output = output
        keys = (delete,) if isinstance(delete, str) else tuple(delete)
        self.change = ContextChange(detached(dict(set or {})), keys)


def detached(value: Any) -> Any:
    """A copy of nested dicts, lists and sets that shares every other object."""
    if isinstance(value, dict):
        duplicate = copy(cast("dict[Any, Any]", value))
        duplicate.update([(key, detached(item)) for key, item in duplicate.items()])
        return duplicate
    if isinstance(value, list):
        return [detached(item) for item in cast("list[Any]", value)]
    return copy(cast("set[Any]", value)) if isinstance(value, set) else value


def snapshot(values: Mapping[str, Any]) -> dict[str, Any]:
    """The values as JSON for the record. What has no JSON form stands as its type's name."""
    withheld = values.withheld if isinstance(values, TurnContext) else ()
    return {
        str(key): None if key in withheld else _snapshot_value(value, depth=50)
        for key, value in values.items()
    }


def secrets_in(value: Any, depth: int = 4) -> Iterator[str]:
    """The `SecretStr` values in containers, pydantic models and dataclasses."""
    kind = cast("type[Any]", type(value))
    if hasattr(kind, "get_secret_value"):
        yield str(value.get_secret_value())
    elif depth and kind is not str:
        if fields := getattr(
            kind, "__pydantic_fields__", getattr(kind, "__dataclass_fields__", ())
        ):
            value = [getattr(value, field, None) for field in fields]
        elif isinstance(value, dict):
            value = list(cast("dict[Any, Any]", value).values())
        for part in cast("list[Any]", value) if isinstance(value, list | tuple) else ():
            yield from secrets_in(part, depth - 1)


def _snapshot_value(value: Any, depth: int) -> Any:
    if value is None or type(value) in (str, int, bool):
        return value
    if isinstance(value, float):
        return float(value) if math.isfinite(value) else str(value)
    # Serialising an iterator, such as an open file, would use it up.
    if depth == 0 or isinstance(value, Iterator):
        return _type_name(cast(object, value))
    if isinstance(value, dict):
        items = cast("dict[Any, Any]", value).items()
        return {str(key): _snapshot_value(item, depth - 1) for key, item in items}
    if isinstance(value, list | tuple):
        return [_snapshot_value(item, depth - 1) for item in cast("list[Any]", value)]
    try:
        return to_jsonable_python(value, fallback=_type_name, inf_nan_mode="strings")
    except ValueError:
        return _type_name(value)


def _type_name(value: object) -> str:
    return f"<{type(value).__name__}>"
