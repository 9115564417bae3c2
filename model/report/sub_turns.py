"""The turns that a turn's calls ran, at any depth, so that an incident in one is not missed."""

from collections.abc import Sequence
from itertools import islice
from typing import Final, Protocol

from msgspec import Struct

from ..events import CallRef
from ..findings import RULES, Finding, Severity
from ..turn import TurnRecord

_MOST_SEARCHED: Final = 25
"""How many sub-turns are searched for sub-turns of their own, as each takes a query."""


class _Child(Protocol):
    @property
    def turn_id(self) -> str: ...
    @property
    def parent(self) -> CallRef | None: ...
    @property
    def findings(self) -> tuple[str, ...]: ...


class Archive(Protocol):
    """What a verdict needs of a store."""

    def findings(self, turn_id: str) -> list[Finding]: ...
    def children(self, turn_id: str) -> Sequence[_Child]: ...


class SubTurn(Struct, frozen=True):
    turn_id: str
    position: int
    """The call under which it ran, directly or through other sub-agents."""
    findings: tuple[str, ...]
    """The rules that it breaks, worst first, but for those that only inform."""

    @property
    def severity(self) -> Severity | None:
        return RULES[self.findings[0]].severity if self.findings else None


def sub_turns_of(store: Archive, turn: TurnRecord) -> list[SubTurn]:
    """The worst first, and otherwise the nearest."""
    found = [
        _sub_turn(child, child.parent.position)
        for child in store.children(turn.id)
        if child.parent and child.parent.position < len(turn.calls)
    ]
    for above in islice(found, _MOST_SEARCHED):
        found += (_sub_turn(child, above.position) for child in store.children(above.turn_id))
    return sorted(found, key=lambda each: ("error", "warning", None).index(each.severity))


def _sub_turn(child: _Child, position: int) -> SubTurn:
    rules = (rule for rule in child.findings if rule in RULES and RULES[rule].severity != "info")
    return SubTurn(child.turn_id, position, tuple(rules))
