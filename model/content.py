"""Marks that say, on an event's field, whether its text is redacted, stored and exported.

Numbers, booleans and literals need no mark. Any other field that has none is treated as content.
"""

from collections.abc import Callable, Container, Mapping
from functools import cache
from typing import Annotated, Any, Final, Literal, NamedTuple, TypeVar, get_args, get_origin

from msgspec import Struct, structs

Mark = Literal["label", "attribute", "content", "notice", "local", "key"]
_T = TypeVar("_T")
_S = TypeVar("_S", bound=Struct)

Label = Annotated[_T, "label"]
"""An ID or a name. It is stored and exported as it is."""
Attribute = Annotated[_T, "attribute"]
"""Redacted, then stored and exported."""
Content = Annotated[_T, "content"]
"""Redacted, not stored for a `record_content=False` call, and exported only with content on."""
Notice = Annotated[_T, "notice"]
"""A redacted text whose presence matters: with content off, spans carry `WITHHELD` for it."""
Local = Annotated[_T, "local"]
"""Stored as it is, and exported only with content on. A struct's fields keep their own marks."""
Key = Annotated[_T, "key"]
"""Names a resource or a write. Equal keys stay equal when they are redacted or exported."""

WITHHELD: Final = "(not exported)"


class Field(NamedTuple):
    name: str
    mark: Mark | None
    """`None` if the field has no mark."""
    holds_structs: bool
    blank: Any
    """The field's value when its content is left out."""


@cache
def text_fields(kind: type[Struct]) -> tuple[Field, ...]:
    """The fields that can hold text, directly or in a struct."""
    found: list[Field] = []
    for field in structs.fields(kind):
        parts = _parts(field.type)
        mark: Any = next((part for part in parts if part in get_args(Mark)), None)
        holds_structs = any(isinstance(part, type) and issubclass(part, Struct) for part in parts)
        if holds_structs or {*parts} - {int, float, bool, type(None), tuple, ...}:
            empty = None if type(None) in parts or Any in parts else () if tuple in parts else ""
            blank: Any = WITHHELD if mark == "notice" else {} if parts[0] is dict else empty
            found.append(Field(field.name, mark, holds_structs, blank))
    return tuple(found)


def _parts(annotation: Any) -> list[Any]:
    """The types that an annotation is made of, outermost first, and then its mark."""
    origin, inner = get_origin(annotation), get_args(annotation)
    if origin is Literal:
        return []
    own = [annotation] if origin is None else [origin] if origin in (tuple, dict) else []
    return own + [part for argument in inner for part in _parts(argument)]


def rewrite(value: _S, changes: Mapping[Mark, Callable[[Any], Any]], drop: Container[Mark]) -> _S:
    """The struct with each text changed as its mark says. Fields marked as in `drop` are blank."""
    changed: dict[str, Any] = {}
    for name, mark, holds_structs, blank in text_fields(type(value)):
        old: Any = getattr(value, name)
        if old is None or old == ():
            continue
        if holds_structs and not (mark and mark in drop):
            new = _each(old, lambda inner: rewrite(inner, changes, drop))
        elif (mark := mark or "content") in drop:
            new = blank
        else:
            new = _each(old, changes[mark]) if mark in changes else old
        if new is not old:
            changed[name] = new
    return structs.replace(value, **changed) if changed else value


def _each(value: Any, change: Callable[[Any], Any]) -> Any:
    if value.__class__ is not tuple:
        return change(value)
    return value if (changed := tuple(map(change, value))) == value else changed


def with_keys(event: _S, rename: Callable[[str], str]) -> _S:
    return rewrite(event, {"key": rename}, ())


def without_content(event: _S, alias: Callable[[str], str]) -> _S:
    """What a span with content off carries of an event. `alias` gives a stand-in for a key."""
    return rewrite(event, {"key": alias}, ("content", "notice", "local"))


def keys_in(event: Struct) -> list[str]:
    keys: list[str] = []
    with_keys(event, lambda key: keys.append(key) or key)
    return keys
