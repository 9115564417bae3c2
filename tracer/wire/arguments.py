"""A call's arguments: raw text that arrives in fragments and is parsed strictly."""

import json
import re
from typing import Any, Final, cast

from pydantic_core import from_json, to_json

from ...model.text import well_formed

MAX_ARGUMENT_BYTES: Final = 16 * 2**20
_STRUCTURE: Final = re.compile(r'\\.?|["{}]', re.DOTALL)


class BadArgumentsError(ValueError):
    @property
    def ends_early(self) -> bool:
        return "EOF while parsing" in str(self)


def is_blank(raw: str) -> bool:
    """Whether this is one of the ways in which servers say "no arguments"."""
    return not raw.startswith("{") and raw.strip() in ("", "null")


def parse_arguments(raw: str) -> dict[str, Any]:
    """The object in `raw`. The parser's own limit on nesting is 200."""
    if len(raw) > MAX_ARGUMENT_BYTES // 4 and len(raw.encode()) > MAX_ARGUMENT_BYTES:
        raise BadArgumentsError("the arguments are larger than 16 MiB")
    if is_blank(raw):
        return {}
    try:
        parsed = from_json(raw, allow_inf_nan=False)
    except ValueError as error:
        raise BadArgumentsError(f"the arguments are not valid JSON: {error}") from None
    if not isinstance(parsed, dict):
        raise BadArgumentsError("the arguments are not a JSON object")
    return cast("dict[str, Any]", parsed)


def parsed_or_empty(raw: str | None) -> dict[str, Any]:
    """Vendors refuse a history that holds broken arguments, so those stand as `{}`."""
    try:
        return parse_arguments(raw or "")
    except BadArgumentsError:
        return {}


def sendable(raw: str | None) -> str:
    """`parsed_or_empty` for formats that carry text; good text is kept as it came."""
    return raw if raw and parsed_or_empty(raw) else "{}"


def as_text(arguments: object) -> str:
    """Arguments as JSON text, whether the server sent text or an object."""
    if arguments is None or isinstance(arguments, str):
        return arguments or ""
    try:
        return to_json(arguments).decode()
    except ValueError:  # lone surrogates or deep nesting: the strict parser will name which
        return json.dumps(arguments)


class ArgumentBuffer:
    """Collects fragments and tells, in linear time, when the outermost brace has closed."""

    __slots__ = ("_depth", "_escaped", "_fragments", "_in_string", "balanced")

    def __init__(self, text: str = "") -> None:
        self._fragments = [text]
        self._depth = 0
        self._in_string = self._escaped = self.balanced = False

    def append(self, fragment: str) -> None:
        if not fragment:
            return
        self._fragments.append(fragment)
        start, self._escaped = int(self._escaped), False
        for token in _STRUCTURE.findall(fragment, start):
            if token == '"':
                self._in_string = not self._in_string
            elif token == "\\":
                self._escaped = True
            elif not self._in_string and token in "{}":
                self._depth += 1 if token == "{" else -1
                self.balanced = self._depth == 0

    def text(self) -> str:
        if len(self._fragments) > 1:
            self._fragments = ["".join(self._fragments)]
        return well_formed(self._fragments[0])
