from typing import Any, get_args

import msgspec
import pytest
from msgspec import Struct, inspect

from turnscope.model import Event, Message
from turnscope.model.content import Content, Key, Label, text_fields, without_content
from turnscope.redaction import TurnRedactor

SECRET = "password=swordfish-9"


def sample(kind):
    """A value of this type that holds the secret wherever it can."""
    match kind:
        case inspect.StructType():
            return kind.cls(**{field.name: sample(field.type) for field in kind.fields})
        case inspect.UnionType():
            return sample(kind.types[0])
        case inspect.VarTupleType():
            return (sample(kind.item_type),)
        case inspect.TupleType():
            return tuple(map(sample, kind.item_types))
        case inspect.DictType():
            return {"name": sample(kind.value_type)}
        case inspect.BoolType():
            return False
        case inspect.LiteralType():
            return kind.values[0]
    return SECRET if isinstance(kind, inspect.StrType | inspect.AnyType) else 0


def texts(value):
    """Each text field under the struct: its name, its mark and its JSON."""
    for field in text_fields(type(value)):
        held = getattr(value, field.name)
        if not field.holds_structs:
            yield f"{type(value).__name__}.{field.name}", field.mark, msgspec.json.encode(held)
        elif held:
            yield from texts(held[0] if isinstance(held, tuple) else held)


def marks_that_show(event):
    return {mark for _, mark, held in texts(event) if b"swordfish" in held}


@pytest.mark.parametrize("kind", get_args(Event))
def test_every_text_field_is_marked_and_treated_as_its_mark_says(kind):
    event = sample(inspect.type_info(kind))
    assert [name for name, mark, _ in texts(event) if mark is None] == []
    assert marks_that_show(TurnRedactor().redact([event])[0]) <= {"label", "local"}
    bare = without_content(event, lambda key: "#1")
    assert marks_that_show(bare) <= {"label", "attribute"}
    assert msgspec.json.decode(msgspec.json.encode(bare), type=Event) == bare


class Trial(Struct, frozen=True):
    position: int
    name: Label[str]
    identity: Key[str | None]
    said: Content[tuple[Message, ...]]
    forgotten: str | None
    anything: Any


def test_a_new_field_needs_only_its_mark_and_is_content_without_one():
    event = Trial(0, "a", SECRET, (Message("user", SECRET),), SECRET, [{"k": SECRET}])
    assert b"swordfish" not in TurnRedactor().encode([event])[1]
    assert without_content(event, lambda key: "#1") == Trial(0, "a", "#1", (), None, None)
