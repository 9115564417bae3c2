"""Failed calls, grouped by their message with IDs and numbers masked."""

import re
from collections import defaultdict
from collections.abc import Iterator
from typing import Final, NamedTuple, cast

from ...model.labels import gist, parsed
from ...model.turn import FAILED
from ..store import Store
from .filters import Conditions, TurnFilter

_ID, _NUMBER = "<id>", "<n>"
_QUANTITY: Final = re.compile(r"(?<![\w-])-?\d+(?:[.,:]\d+)*(?=(?:[kMG]i?B|[mµn]?s)?(?![\w-]))")
_WORD_WITH_DIGIT_OR_AT: Final = re.compile(r"(?<![\w-])(?:[\w.+-]+@[\w.-]*\w|(?=[\w-]*\d)[\w-]+)")
_PATH: Final = re.compile(r"(?<![\w/])[\w.~-]*(?:/[\w.@-]*\w){2,}")
_PLAIN_WORDS: Final = re.compile(r"[A-Z]?[a-z _]*|[\d.,]*|.{0,2}", re.DOTALL)


class FailureGroup(NamedTuple):
    tool: str
    message: str
    """Such as `Order <id> is locked for <n> s`."""
    calls: int
    example: str
    """The latest call's message, as it was."""
    turn_id: str
    """Of the latest call."""
    first_at: int
    last_at: int
    """Microseconds since the epoch, like `first_at`."""


def failure_groups(store: Store, turns: TurnFilter | None = None) -> list[FailureGroup]:
    """The commonest first. With a filter, every failed call of the turns that it matches counts."""
    where = Conditions(turns)
    # DuckDB merges the messages that differ only in words with digits, which leaves few for Python.
    query = rf"""
        SELECT tool, count(*), min(listed_at), max(listed_at) AS last_at,
            arg_max((turn_id, text, left(arguments, 4000)), (listed_at, seq, position))
        FROM (
            SELECT *, coalesce(error, output, outcome) AS whole,
                if(length(whole) > 8000, left(whole, 4000) || chr(10) || right(whole, 4000), whole)
                AS text
            FROM data.calls WHERE outcome IN {(*sorted(FAILED),)}
        ) JOIN (SELECT seq, turn_id, listed_at FROM data.turns WHERE {where}) USING (seq)
        GROUP BY tool, hash(regexp_replace(text, '[\w-]*\d[\w-]*', '0', 'g')) ORDER BY last_at
    """
    merged: defaultdict[tuple[str, str], list[FailureGroup]] = defaultdict(list)
    for tool, calls, first_at, last_at, latest in store.sql(query, where.parameters)[1]:
        turn_id, text, arguments = latest
        example = gist(text, failed=True) or "(no message)"
        message = masked(example, arguments)
        part = FailureGroup(tool, message, calls, example, turn_id, first_at, last_at)
        merged[tool, message].append(part)
    groups = (
        parts[-1]._replace(
            calls=sum(part.calls for part in parts), first_at=min(part.first_at for part in parts)
        )
        for parts in merged.values()
    )
    return sorted(groups, key=lambda group: (-group.calls, -group.last_at, group.message))


def masked(message: str, arguments: str | None) -> str:
    """An ID is a word with a digit, a path, an email address, or a name that the call gave."""
    names = {text for text in _texts_in(parsed(arguments or "")) if text in message}
    for name in sorted(names, key=len, reverse=True):
        if not _PLAIN_WORDS.fullmatch(name):
            message = _replace_whole(message, name)
    return _WORD_WITH_DIGIT_OR_AT.sub(_ID, _QUANTITY.sub(_NUMBER, _PATH.sub(_ID, message)))


def _replace_whole(message: str, name: str) -> str:
    """Replace the name where it is not part of a longer word."""
    result, *rest = message.split(name)
    for after in rest:
        is_inside_word = result[-1:].isalnum() or after[:1].isalnum()
        result += (name if is_inside_word else _ID) + after
    return result


def _texts_in(arguments: object) -> Iterator[str]:
    pending = [arguments]
    while pending:
        match value := pending.pop():
            case str():
                yield value
            case dict():
                pending += cast(dict[str, object], value).values()
            case list():
                pending += cast(list[object], value)
            case _:
                pass
