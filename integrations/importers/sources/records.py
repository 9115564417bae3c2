"""Finds the histories in a record of any shape, and notices calls in forms that are not read."""

import re
from collections.abc import Iterator
from typing import Any, Final, NamedTuple

from ....wire import Json
from ....wire.history import messages_field
from ..dialects import is_message
from ..documents import UnreadableError, object_in, objects, parsed
from ..labels import labels_in

_DEEPEST_HISTORY: Final = 3
_DEEPEST_CALL: Final = 8
_PROMPT_FIELDS: Final = ("system", "instructions", "model")
_NOT_LABELS: Final = frozenset({*_PROMPT_FIELDS, "input", "previous_response_id", "stream"})
_CALL: Final = re.compile(r"(?:tool|function)[-_]?(?:call|use|invocation|request)s?", re.IGNORECASE)
_TOOL_FIELDS: Final = frozenset({"tool", "tool_name", "toolName"})
_ARGUMENT_FIELDS: Final = frozenset({"args", "arguments", "input", "tool_input", "parameters"})


class Found(NamedTuple):
    """A list of messages, or one message or saved response, and what its record says of it."""

    messages: list[Any] | Json
    request: Json
    labels: Json


def histories_in(record: Json, labels: Json, depth: int = 0) -> Iterator[Found]:
    """Each has as labels the scalar fields of the records around it."""
    scalars = {key: value for key, value in record.items() if key not in _NOT_LABELS}
    labels = labels | labels_in(object_in(record.get("metadata")) | scalars)
    for key, given in record.items():
        value = _unpacked(given)
        if any(map(is_message, objects(value))):
            fields = record if key == messages_field(record) else _PROMPT_FIELDS
            request = {field: record[field] for field in fields if field in record}
            yield Found(value, request | {messages_field(request) or "messages": []}, labels)
        elif key == "input" and type(given) is str and "model" in record and "tools" in record:
            yield Found([{"role": "user", "content": given}], record, labels)
        elif is_message(object_in(value)):
            yield Found(value, {}, labels)
        elif depth < _DEEPEST_HISTORY:
            for inner in objects(value) or objects([value]):
                yield from histories_in(inner, labels, depth + 1)


def _unpacked(value: Any) -> Any:
    """Tables and data sets keep a list of messages as JSON text."""
    return parsed(value) if type(value) is str and value.startswith("[{") else value


def refuse_unread_calls(value: Any, where: str) -> None:
    """Raises if something that gave no call looks as if it held one."""
    if sign := sign_of_call(value):
        raise UnreadableError(f"holds tool calls in a form that is not read: {sign} in {where}")


def sign_of_call(value: Any, depth: int = _DEEPEST_CALL) -> str | None:
    """The field by which the value looks as if it held a tool call."""
    if not depth:
        return None
    inner: list[Any] = objects(value)
    if fields := object_in(value):
        for key, field in fields.items():
            if type(field) is str:
                if key in ("type", "role", "from", "kind", "event") and _CALL.fullmatch(field):
                    return f"`{key}: {field}`"
            elif (object_in(field) or objects(field)) and _CALL.fullmatch(key):
                return f"`{key}`"
        if (named := _TOOL_FIELDS & fields.keys()) and not _ARGUMENT_FIELDS.isdisjoint(fields):
            return f"`{min(named)}`"
        inner = [field for field in fields.values() if isinstance(field, dict | list)]
    return next(filter(None, (sign_of_call(part, depth - 1) for part in inner)), None)
