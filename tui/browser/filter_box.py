"""The filter box, which completes values as they are typed, and the line under it."""

from collections.abc import Mapping, Sequence
from typing import ClassVar, get_args

from textual.binding import Binding, BindingType
from textual.suggester import Suggester
from textual.widgets import Input

from ...model import PRESETS, Reason
from ...storage.query.filters import CHOICES
from ..cells import Line, Text, those_that_fit
from ..marks import finding_label
from .search import term


class Completer(Suggester):
    def __init__(self) -> None:
        super().__init__(use_cache=False, case_sensitive=True)
        self.values: dict[str, Sequence[str]] = {
            **CHOICES,
            "reason": [reason for kind in get_args(Reason) for reason in get_args(kind)],
            "policy": [*PRESETS],
        }

    def choices(self, search: str) -> list[str]:
        """The values that the last word may get."""
        key, colon, start = search.rpartition(" ")[2].partition(":")
        known = self.values.get(key, ()) if colon else ()
        plain = (value for value in known if value.isprintable() and term(key, value)[-1] != '"')
        return [value for value in plain if value.startswith(start)]

    def complete(self, search: str) -> str:
        start, choices = search.rpartition(" ")[2].partition(":")[2], self.choices(search)
        if start and choices and start not in choices:
            return search + choices[0].removeprefix(start)
        return search

    async def get_suggestion(self, value: str) -> str:
        return self.complete(value)


class FilterBox(Input):
    BINDINGS: ClassVar[list[BindingType]] = [Binding("enter,down", "submit", "To the list")]

    def __init__(self, completer: Completer) -> None:
        super().__init__(
            placeholder="Filter by any text or ID, or tool: outcome: finding: attr: since:",
            suggester=completer,
            select_on_focus=False,
            compact=True,
            id="filter",
        )
        self.cursor_blink = False


def tally_line(tally: Mapping[str, int], chosen: str | None, width: int) -> Line:
    """The store's findings, each of which filters the list when it is clicked."""
    chips: list[Line] = []
    for rule, turns in tally.items():
        label = finding_label(rule, f"{turns:,} ")
        role = f"{label.role} bold underline" if rule == chosen else label.role
        chips.append([Text(label.text, role, f"filter({term('finding', rule)!r})")])
    return those_that_fit(chips, width, "   ")
