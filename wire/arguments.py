"""A call's arguments: raw text that arrives in fragments and is parsed strictly."""

import json
import re
from typing import Any, Final, cast

from msgspec import Struct
from pydantic_core import from_json, to_json

from ..model.text import well_formed

MAX_ARGUMENT_BYTES: Final = 16 * 2**20
# A brace, or a string, which the text so far may leave open or end in the middle of an escape.
_STRUCTURE: Final = re.compile(r'([{}])|"(?:[^"\\]++|\\.)*+(?:(")|(\\?))', re.DOTALL)


class BadArgumentsError(ValueError):
    @property
    def ends_early(self) -> bool:
        return "EOF while parsing" in str(self)


def is_blank(raw: str) -> bool:
    """Whether this is one of the ways in which servers say "no arguments"."""
    return raw.strip() in ("", "null")


def parse_arguments(raw: str) -> dict[str, Any]:
    """The object in `raw`. The parser's own limit on nesting is 200."""
    if len(raw) > MAX_ARGUMENT_BYTES // 4 and len(raw.encode()) > MAX_ARGUMENT_BYTES:
        raise BadArgumentsError("the arguments are larger than 16 MiB")
    try:
        parsed = from_json(raw, allow_inf_nan=False)
    except ValueError as error:
        if is_blank(raw):
            return {}
        raise BadArgumentsError(f"the arguments are not valid JSON: {error}") from None
    if isinstance(parsed, dict):
        return cast("dict[str, Any]", parsed)
    if parsed is not None:
        raise BadArgumentsError("the arguments are not a JSON object")
    return {}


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


def scripted_text(arguments: object) -> str:
    """Scripted arguments as a model would write them."""
    return arguments if isinstance(arguments, str) else json.dumps(arguments)


class ArgumentBuffer(Struct, gc=False):
    """Collects fragments and tells, in linear time, when the outermost brace has closed."""

    _text: str = ""
    _fragments: list[str] = []
    _depth: int = 0
    _in_string: bool = False
    _escaped: bool = False
    _scanned: int = 0
    balanced: bool = False

    def append(self, fragment: str) -> None:
        self._fragments.append(fragment)
        if "}" in fragment:  # nothing else can close it
            self._scan("".join(self._fragments[self._scanned :]))
            self._scanned = len(self._fragments)

    def text(self) -> str:
        return well_formed(self._text + "".join(self._fragments))

    def _scan(self, piece: str) -> None:
        if self._in_string:
            piece = '"\\' + piece if self._escaped else '"' + piece
        for token, closing_quote, escape in _STRUCTURE.findall(piece):
            self._in_string = not (token or closing_quote)
            self._escaped = bool(escape)
            if token:
                self._depth += 1 if token == "{" else -1
                self.balanced = self._depth == 0
