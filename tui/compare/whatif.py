"""The recorded turn beside a simulation of it, which the keys change."""

from functools import cache
from typing import ClassVar

from textual.app import ComposeResult
from textual.binding import BindingType

from ...model import CallRecord, TurnRecord
from ...model.wording import count, listing
from ...replay import Changes, what_if
from ...replay.stored import earlier_turns
from ...storage import Store
from ..cells import Line, Text, joined, labelled
from ..widgets import Panel
from .diff import Comparison, DiffScreen
from .simulation import CHANGE_KEYS, Simulation


def describe(record: TurnRecord, changes: Changes) -> list[str]:
    """A phrase for each change, apart from the policy."""

    def named(position: object) -> str:
        return f"#{position} {record.calls[int(str(position))].name}"

    parts = [
        f"{tool} is {'' if m == 'exclusive' else 'a '}{m}" for tool, m in changes.modes.items()
    ]
    parts += [f"{named(position)} fails" for position in changes.fail]
    parts += [f"{named(position)} succeeds" for position in changes.succeed]
    parts += [f"{named(position)} is denied" for position in changes.deny]
    if order := changes.order:
        parts.append(f"first to end: {listing([named(position) for position in order])}")
    if changes.interrupt_after is not None:
        parts.append(f"an interrupt comes after {count(changes.interrupt_after, 'call')}")
    return parts


class WhatIfScreen(DiffScreen, Simulation):
    BINDINGS: ClassVar[list[BindingType]] = [*CHANGE_KEYS]

    def __init__(self, store: Store, record: TurnRecord, changes: Changes) -> None:
        super().__init__("What if")
        self.record, self.changes = record, changes
        self._earlier = cache(lambda: earlier_turns(store, record))
        self._headline: list[Text] = []
        self._controls = Panel(self._draw_controls, name="controls")

    def body(self) -> ComposeResult:
        yield self._controls
        yield from super().body()

    def _draw_controls(self, width: int) -> list[Line]:
        changed = joined([Text(part)] for part in describe(self.record, self.changes))
        hint = [Text("none; pick a call, then o for its outcome or m for its mode", "muted")]
        return [
            *self.policy_lines(width),
            *labelled("Changes", changed or hint, width, 10)[:3],
            *labelled("Result", self._headline, width, 10)[:2],
        ]

    def simulate(self, changes: Changes) -> None:
        record, self.changes = self.record, changes
        self._controls.redraw()

        def compare() -> tuple[Text, Comparison]:
            result = what_if(record, changes, earlier=self._earlier())
            return Text(result.headline, "bold"), Comparison.of_what_if(result)

        def show(compared: tuple[Text, Comparison]) -> None:
            self._headline = [compared[0]]
            self._controls.redraw()
            self.show(compared[1])

        self.fetch("simulate", compare, show)

    def selected_call(self) -> tuple[int, CallRecord] | None:
        lane = self.timeline.lane
        position = lane and lane.position
        return None if position is None else (position, self.record.calls[position])
