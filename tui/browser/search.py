"""The filter box's language: `key:value` terms, and free text."""

import re
from collections.abc import Mapping
from typing import Any, Final

from ...storage import QueryError, TurnFilter
from ...storage.query.filters import FILTERS

KEYS: Final = {"attr" if name == "attributes" else name: name for name in FILTERS}
"""The name of the filter that each key sets."""
HELP: Final = [
    *((f"{key}:{FILTERS[name].example}", FILTERS[name].help) for key, name in KEYS.items()),
    ('tool:"a b"', "Quote a value that holds spaces."),
    ("any ID", "of a turn, response, call or trace, or an error that quotes one"),
    ("other text", "found in messages, arguments, outputs, errors and names"),
]

_TERM: Final = re.compile(rf'(?<!\S)({"|".join(KEYS)}):(?:"((?:[^"]|"")*)"?|(\S*))')


def term(key: str, value: str) -> str:
    plain = re.fullmatch(r'[^\s"]+', value)
    return f"{key}:{value}" if plain else '{}:"{}"'.format(key, value.replace('"', '""'))


def with_terms(search: str, terms: Mapping[str, str]) -> str:
    """The search with these terms in place of any with the same keys."""
    kept = _TERM.sub(lambda found: "" if found[1] in terms else found[0], search).strip()
    return " ".join([kept, *(term(key, value) for key, value in terms.items())]).strip()


def parse(search: str) -> TurnFilter:
    """A key with no value yet is passed over, as the user is still typing."""
    given: dict[str, Any] = {}
    for key, quoted, bare in _TERM.findall(search):
        value: str = quoted.replace('""', '"') or bare
        if value and key == "attr":
            given.setdefault("attributes", []).append(value)
        elif value and given.setdefault(key, value) != value:
            raise QueryError(f"{key}: can have only one value")
    words = (part.strip() for part in _TERM.split(search)[::4])
    text = " ".join(filter(None, (given.pop("text", ""), *words)))
    return TurnFilter.parse(**given, text=text or None)
