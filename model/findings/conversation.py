"""`repeated_write` and `never_reemitted` in the pieces that a fold applies."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from ..turn import TurnRecord
from ..wording import listing, short_id, shorten
from .checking import RULES
from .facts import call_key
from .rule import Case, Finding


class Write(NamedTuple):
    position: int
    tool: str
    key: int
    """A signed 64-bit digest of the tool and its arguments, however they were spelled."""


class Deferred(NamedTuple):
    position: int
    tool: str


def successful_writes(turn: TurnRecord) -> list[Write]:
    return [
        Write(call.position, call.name, call_key(call.name, call.arguments))
        for call in turn.calls
        if call.tags.writes and call.effect == "done" and call.arguments is not None
    ]


def deferred_calls(turn: TurnRecord) -> list[Deferred]:
    return [Deferred(c.position, c.name) for c in turn.calls if c.reason == "exclusive_collapsed"]


def repeated_write(writes: Sequence[Write], earlier: Mapping[int, str]) -> Finding | None:
    """For the turn that made `writes`. `earlier` maps a key to a turn in which it succeeded."""
    first: dict[int, int] = {}
    repeats: list[tuple[Write, str]] = []
    for write in writes:
        if write.key in earlier:
            repeats.append((write, f"in turn {short_id(earlier[write.key])}"))
        elif first.setdefault(write.key, write.position) != write.position:
            repeats.append((write, f"as call #{first[write.key]}"))
    if not repeats:
        return None
    write, where = repeats[0]
    message = f"{shorten(write.tool, 64)} had already succeeded with the same arguments {where}"
    return RULES["repeated_write"].finding([Case((w.position,), message) for w, _ in repeats])


def never_reemitted(deferred: Sequence[Deferred], later: Mapping[str, int]) -> Finding | None:
    """For a turn that is not its conversation's last. `later` counts later calls by tool.

    Arguments are not compared: a model often amends them with what it has since learned.
    """
    needed: Counter[str] = Counter()
    dropped: list[Deferred] = []
    for call in deferred:
        needed[call.tool] += 1
        if needed[call.tool] > later.get(call.tool, 0):
            dropped.append(call)
    if not dropped:
        return None
    tools = listing([shorten(tool, 64) for tool in dict.fromkeys(call.tool for call in dropped)])
    message = f"The model went on, but never sent the deferred {tools} again"
    return RULES["never_reemitted"].finding([Case((call.position,), message) for call in dropped])
