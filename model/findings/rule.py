"""What a rule is, and what it finds."""

import inspect
from collections.abc import Callable, Iterable
from types import ModuleType
from typing import Any, Final, Literal, NamedTuple

from msgspec import Struct

Severity = Literal["error", "warning", "info"]
Scope = Literal["turn", "facts"]

SEVERITIES: Final[tuple[Severity, ...]] = ("error", "warning", "info")


class Case(NamedTuple):
    """One place where a rule is broken."""

    positions: tuple[int, ...]
    """The calls involved, starting with the one at fault."""
    message: str
    fix: str | None = None
    """Given where the rule's usual fix does not fit the cause."""
    turn_id: str = ""
    """Given by a rule that looks at several turns."""


class Finding(Struct, frozen=True, gc=False):
    """All the cases of one rule in one turn."""

    rule: str
    severity: Severity
    positions: tuple[int, ...]
    """Every call involved, in call order."""
    message: str
    """Holds recorded text, such as tool names."""
    fix: str


Check = Callable[[Any], Iterable[Case]]


class Rule(NamedTuple):
    name: str
    severity: Severity
    summary: str
    fix: str
    scope: Scope
    """`check` takes one `TurnRecord`, or the `TurnFacts` of a conversation, oldest first."""
    check: Check

    def finding(self, cases: list[Case]) -> Finding:
        """Tell the first case, and count the others that have something else to say."""
        first, others = cases[0], len({case.message for case in cases}) - 1
        message = f"{first.message} (and {others:,} more like it)" if others else first.message
        positions = tuple(sorted({position for case in cases for position in case.positions}))
        return Finding(self.name, self.severity, positions, message, first.fix or self.fix)


def rule(severity: Severity, *, fix: str = "", scope: Scope = "turn") -> Callable[[Check], Rule]:
    """Make a rule of a function that yields its cases. The docstring is the rule's summary."""
    return lambda check: Rule(
        check.__name__, severity, inspect.getdoc(check) or "", fix, scope, check
    )


def rules_in(*modules: ModuleType) -> list[Rule]:
    """The rules that the modules define, in order."""
    return [each for module in modules for each in vars(module).values() if type(each) is Rule]
