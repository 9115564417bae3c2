"""The filter box's language: `key:value` terms, and free text."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import fields
from typing import Any, Final, get_args

from textual.suggester import Suggester

from ...model import PRESETS, Outcome, Reason
from ...model.findings import RULES
from ...storage import QueryError, Store, TurnFilter

KEYS: Final = [
    *(f.name for f in fields(TurnFilter) if f.name not in ("attributes", "text")),
    "attr",
]
HELP: Final = [
    ("tool:charge_card", "with a call to this tool"),
    ("outcome:error", "ok, error, timeout, cancelled, skipped, lost, or failed"),
    ("reason:prior_write_failed", "tool, outcome and reason must fit the same call"),
    ("finding:write_after_failure", "a rule's name, or any"),
    ("since:2h  until:2027-01-31", "a time ago, or a local date and time"),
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


def recorded_values(store: Store) -> dict[str, list[str]]:
    sources = {"tool": "calls", "model": "turns", "host": "turns"}
    queries = {key: f"SELECT {key} FROM {table} GROUP BY 1" for key, table in sources.items()}
    return {
        key: [
            value for (value,) in store.sql(f"{query} ORDER BY count(*) DESC LIMIT 500")[1] if value
        ]
        for key, query in queries.items()
    }


class Completer(Suggester):
    """Completes the value that is being typed."""

    def __init__(self) -> None:
        super().__init__(use_cache=False, case_sensitive=True)
        self.values: dict[str, Sequence[str]] = {
            "outcome": (*get_args(Outcome), "failed"),
            "reason": [reason for kind in get_args(Reason) for reason in get_args(kind)],
            "finding": (*RULES, "any"),
            "policy": [*PRESETS],
            "origin": ("executed", "imported"),
            "status": ("running", "complete", "incomplete", "lost"),
        }

    def learn(self, values: Mapping[str, Sequence[str]]) -> None:
        self.values |= values

    def choices(self, search: str) -> list[str]:
        """What the last word may become."""
        key, _, start = search.rpartition(" ")[2].partition(":")
        known = self.values.get(key, ()) if ":" in search.rpartition(" ")[2] else ()
        return [value for value in known if value.startswith(start) and term(key, value)[-1] != '"']

    def complete(self, search: str) -> str:
        start, choices = search.rpartition(" ")[2].partition(":")[2], self.choices(search)
        return (
            search + choices[0][len(start) :]
            if start and choices and start not in choices
            else search
        )

    async def get_suggestion(self, value: str) -> str:
        return self.complete(value)
