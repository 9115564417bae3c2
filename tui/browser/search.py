"""The filter box's language: `key:value` terms, and free text."""

import re
from collections.abc import Mapping
from dataclasses import fields
from typing import Any, Final

from ...storage import QueryError, TurnFilter

KEYS: Final = [
    *(f.name for f in fields(TurnFilter) if f.name not in ("attributes", "text")),
    "attr",
]
HELP: Final = [
    ("tool:charge_card", "with a call to this tool"),
    ("outcome:error", "ok, error, timeout, cancelled, skipped, lost, or failed"),
    ("reason:prior_write_failed", "tool, outcome and reason must fit the same call"),
    ("finding:write_after_failure", "a rule's name, or any"),
    ("since:2h  until:2027-01-31", "a time ago, or a date and time in UTC"),
    ("model:  policy:  host:", "also conversation:, origin: and status:"),
    ("attr:customer=42", 'an attribute. Quote spaces: attr:"team=on call"'),
    ("any ID", "of a turn, response, call or trace, or an error that quotes one"),
    ("other text", "found in arguments, outputs, errors and names"),
]

_TERM: Final = re.compile(rf'(?<!\S)({"|".join(KEYS)}):(?:"((?:[^"]|"")*)"?|(\S*))')


def term(key: str, value: str) -> str:
    plain = re.fullmatch(r'[^\s"]+', value)
    return f"{key}:{value}" if plain else '{}:"{}"'.format(key, value.replace('"', '""'))


def with_terms(search: str, terms: Mapping[str, str]) -> str:
    """The search with these terms in place of any with the same keys."""
    kept = _TERM.sub(lambda found: "" if found[1] in terms else found[0], search).strip()
    return " ".join([kept, *(term(key, value) for key, value in terms.items())]).strip()


def id_search(text: str) -> str:
    """The search for the turns that an ID fits."""
    return term("id", text)


def parse(search: str) -> TurnFilter:
    """A key with no value yet is passed over, as the user is still typing."""
    given: dict[str, Any] = {}
    for key, quoted, bare in _TERM.findall(search):
        value: str = quoted.replace('""', '"') or bare
        if value and key == "attr":
            name, is_pair, wanted = value.partition("=")
            if not is_pair:
                raise QueryError("an attribute is written attr:KEY=VALUE")
            given.setdefault("attributes", {})[name] = wanted
        elif value and given.setdefault(key, value) != value:
            raise QueryError(f"{key}: can have only one value")
    words = (part.strip() for part in _TERM.split(search)[::4])
    return TurnFilter(**given, text=" ".join(filter(None, words)) or None)
