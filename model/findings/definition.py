"""What a rule is, and what it finds."""

import inspect
from collections.abc import Callable, Container, Sequence
from types import ModuleType
from typing import Any, Final, Literal, NamedTuple, get_args

from msgspec import Struct

from ..events import Severity

Scope = Literal["turn", "conversation", "facts"]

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
    severity: Severity | None = None
    """Given where this case matters more or less than the rule's others."""
    series: object = None
    """Shared by the cases that keep one running count, of which the latest says it all."""


class Finding(Struct, frozen=True, gc=False):
    """All the cases of one rule in one turn."""

    rule: str
    severity: Severity
    positions: tuple[int, ...]
    """Every call involved, in call order."""
    message: str
    """Holds recorded text, such as tool names."""
    fix: str


Check = Callable[[Any], Any]


class Rule(NamedTuple):
    name: str
    severity: Severity
    summary: str
    fix: str
    scope: Scope
    """What `check` takes: a `TurnRecord`, a `Conversation`, or its `TurnFacts`, oldest first."""
    check: Check

    def finding(self, cases: list[Case]) -> Finding:
        """Tell the first of the worst cases, and count the others that say something else."""
        first = min(cases, key=lambda case: SEVERITIES.index(case.severity or self.severity))
        others = len({case.message for case in cases}) - 1
        message = f"{first.message} (and {others:,} more like it)" if others else first.message
        positions = tuple(sorted({position for case in cases for position in case.positions}))
        severity = first.severity or self.severity
        return Finding(self.name, severity, positions, message, first.fix or self.fix)


def rule(severity: Severity, *, fix: str = "", scope: Scope = "turn") -> Callable[[Check], Rule]:
    """Make a rule of a function that yields its cases. The docstring is the rule's summary.

    A user's rule may also yield a plain sentence, or a call and a sentence.
    """
    if severity not in SEVERITIES:
        raise ValueError('a rule needs a severity: @rule("error"), "warning" or "info"')
    if scope not in get_args(Scope):
        raise ValueError(f"a rule's scope is turn, conversation or facts, not {scope!r}")

    def make(check: Check) -> Rule:
        if inspect.iscoroutinefunction(check) or inspect.isasyncgenfunction(check):
            raise TypeError(f"the rule {check.__name__} must be a plain function, not async")
        return Rule(check.__name__, severity, inspect.getdoc(check) or "", fix, scope, check)

    return make


def audible(
    name: str, cases: list[Case], silenced: Container[str], tools: Sequence[str]
) -> list[Case]:
    """The rule's cases that are not silenced, by its name or by the tool of the call at fault."""
    if name in silenced:
        return []
    return [
        case
        for case in cases
        if not (case.positions and f"{name}:{tools[case.positions[0]]}" in silenced)
    ]


def rules_in(*modules: ModuleType) -> list[Rule]:
    """The rules that the modules define, in order."""
    return [each for module in modules for each in vars(module).values() if type(each) is Rule]
