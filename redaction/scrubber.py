"""Replaces the secrets in a text or a value, and leaves every other byte as it was."""

import json
import re
from collections.abc import Mapping
from itertools import pairwise
from typing import Any, Final, cast

import msgspec

from ..model.text import well_formed
from .commands import passwords_in_argument_lists
from .keys import is_paired
from .rules import Rules
from .secrets import DISTINCTIVE, SHORT_NUMBER, TOKEN, Secrets, is_quantity

_MAX_DEPTH: Final = 200
# A provider's own vocabulary, which a password such as "text" must not turn into nonsense.
_STRUCTURAL_KEYS: Final = frozenset({"type", "role"})

_NAME: Final = re.compile(r"[\w%\[\].-]{1,60}")
_LIST_END: Final = re.compile(r"\s*\]")
# A quoted name and a delimiter start a CSV file.
_JSON_START: Final = re.compile(
    r'\s*(?:"(?![\w .-]*"[,;\t]\S)|(?:[{\[]\s*)++(?:["}\]0-9-]|true|false|null))'
)
_JSON_TOKEN: Final = re.compile(
    r"""[\s,]*+ (?:
        (?P<string> "(?:[^"\\]++|\\.)*+ (?: (?P<closed>") | \\?\Z ) ) (?P<colon> \s*: )?
        | (?P<number> -?[0-9][0-9.eE+-]*+ (?![^\s,\]}]) )
        | (?P<open> [{\[] ) | (?P<close> [}\]] ) | true | false | null | NaN | -?Infinity | \Z
    )""",
    re.VERBOSE | re.DOTALL,
)


class Scrubber:
    def __init__(self, rules: Rules, secrets: Secrets) -> None:
        self.rules = rules
        self.secrets = secrets

    def text(self, text: str) -> str:
        """JSON stays JSON, however deep in strings it lies, and cut JSON stays cut."""
        text = well_formed(text)
        if not (self.rules.suspects(text) or self.secrets.may_be_in(text)):
            return text
        for password in passwords_in_argument_lists(text):
            self._replace(password)
        scrubbed = self._json(text) if _JSON_START.match(text) else None
        return self.plain(text) if scrubbed is None else scrubbed

    def plain(self, text: str) -> str:
        found = [*self.rules.spans(text), *self.secrets.copies(text)]
        if not found:
            return text
        tokens = {token.span() for token in TOKEN.finditer(text)}
        pieces: list[str] = []
        done = 0
        for start, end in sorted([*found, *tokens], key=lambda span: (span[0], -span[1])):
            if end > done:
                start = max(start, done)
                pieces += text[done:start], self._replace(text[start:end])
                done = end
        return "".join(pieces) + text[done:]

    def value(
        self, value: Any, key: str = "", owner: str = "", depth: int = 0, *, listed: bool = False
    ) -> Any:
        """Any Python value, as plain JSON data with no secrets."""
        if value is None or isinstance(value, bool):
            return value
        if isinstance(value, str):
            return self._scalar(well_formed(str.__str__(value)), key, owner)
        if type(value) in (int, float):
            scrubbed = self._scalar(repr(value), key, owner, is_number=True)
            return value if scrubbed == repr(value) else self._replace(repr(value))
        if depth > _MAX_DEPTH or _is_cyclic(value, depth):
            return "…"
        if isinstance(value, Mapping):
            inside = self.rules.keys.owner_within(key, owner)
            fields = {str(name): item for name, item in cast(Mapping[Any, Any], value).items()}
            label = fields.get("name", fields.get("key"))
            return {
                self.key(name): self.value(item, _key_of(name, label), inside, depth + 1)
                for name, item in fields.items()
            }
        if isinstance(value, list | tuple):
            items = cast(list[Any], value)
            names = (
                self._item_key(key, *two, len(items) == 2 and listed)
                for two in pairwise([None, *items])
            )
            return [
                self.value(item, name, owner, depth + 1, listed=True)
                for name, item in zip(names, items, strict=True)
            ]
        if hasattr(value, "get_secret_value"):
            secret = value.get_secret_value()
            secret = secret.decode(errors="replace") if isinstance(secret, bytes) else str(secret)
            return self._replace(well_formed(secret))
        return self.value(_as_data(value), key, owner, depth + 1)

    def key(self, key: str) -> str:
        key = well_formed(key)
        return key if len(key) <= DISTINCTIVE or self.rules.keys.guards(key) else self.plain(key)

    def _item_key(self, key: str, previous: object, item: object, in_list_of_pairs: bool) -> str:
        """In headers or a command line, an item's real key is the item before it."""
        name, value = (_as_data(x) if isinstance(x, bytes) else x for x in (previous, item))
        if not (isinstance(name, str) and isinstance(value, str) and _NAME.fullmatch(name)):
            return key
        is_secret = self.rules.keys.hides(name, value) and is_paired(name, value, in_list_of_pairs)
        return name if is_secret else key

    def _scalar(self, text: str, key: str, owner: str, *, is_number: bool = False) -> str:
        if self.rules.keys.hides(key, text, owner):
            return self._replace(text)
        if SHORT_NUMBER.fullmatch(text) and not any(self.rules.spans(text)):
            field = f"{key}={text}"
            if is_number or is_quantity(field, len(key) + 1, len(field)):
                return text
        if key in _STRUCTURAL_KEYS and len(text) <= DISTINCTIVE:
            return text
        return self.text(text)

    def _replace(self, secret: str) -> str:
        """The secret's token. What was redacted before keeps the token that it has."""
        return secret if TOKEN.fullmatch(secret) else self.secrets.learn(secret)

    def _json(self, text: str) -> str | None:
        """Edits the strings and numbers in place. `None` if the text is not JSON after all."""
        pieces: list[str] = []
        outer: list[tuple[str, str, str]] = []
        key = label = owner = brackets = ""
        items: list[str] = []
        position = done = 0
        while position < len(text):
            token = _JSON_TOKEN.match(text, position)
            if token is None:
                break
            position = token.end()
            if token["open"]:
                outer.append((key, owner, brackets))
                brackets, items = brackets[-1:] + token["open"], []
                if token["open"] == "{":
                    owner = self.rules.keys.owner_within(key, owner)
            elif token["close"]:
                key, owner, brackets = outer.pop() if outer else ("", "", "")
                label, items = "", []
            elif literal := token["string"] or token["number"]:
                old = _unquoted(literal, bool(token["closed"])) if token["string"] else literal
                if token["colon"]:
                    key, new = _key_of(old, label), self.key(old)
                else:
                    label = old if key.lower() in ("name", "key") else label
                    name = key
                    if items and brackets.endswith("["):
                        is_pair = len(items) == 1 and bool(_LIST_END.match(text, position))
                        name = self._item_key(key, items[-1], old, is_pair and brackets == "[[")
                    items.append(old)
                    new = self._scalar(old, name, owner, is_number=not token["string"])
                if new != old:
                    start = token.start("string" if token["string"] else "number")
                    quoted = json.dumps(new, ensure_ascii=False)
                    is_cut = token["string"] and not token["closed"]
                    pieces += text[done:start], quoted[:-1] if is_cut else quoted
                    done = start + len(literal)
        else:
            return "".join(pieces) + text[done:]
        # Broken JSON: keep what its structure gave away, and read the whole as plain text too.
        return self.plain("".join(pieces) + text[done:]) if text.lstrip()[0] in "{[" else None


def _key_of(key: str, label: object) -> str:
    """In `{"name": "DB_PASSWORD", "value": ...}`, the value's real key is the label."""
    return label if key in ("value", "Value") and isinstance(label, str) and label else key


def _unquoted(literal: str, closed: bool) -> str:
    body = literal[1:-1] if closed else literal[1:]
    if "\\" not in body:
        return body
    try:
        whole = body if closed else re.sub(r"(?<!\\)\\(?:u[0-9a-fA-F]{0,3})?\Z", "", body)
        return well_formed(json.loads(f'"{whole}"', strict=False))
    except ValueError:
        return body


def _is_cyclic(value: Any, depth: int) -> bool:
    """A cycle with two branches would take forever to reach the depth limit."""
    if depth != 8:
        return False
    try:
        msgspec.to_builtins(value, enc_hook=id)
    except RecursionError:
        return True
    except (TypeError, ValueError):
        pass
    return False


def _as_data(value: Any) -> Any:
    if isinstance(value, bytes | bytearray):
        return value.decode(errors="replace")
    try:
        if hasattr(value, "model_dump"):
            return value.model_dump()
        return msgspec.to_builtins(value, enc_hook=repr)
    except Exception:
        return f"<{type(value).__name__}>"
