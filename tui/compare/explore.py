"""The findings that other completion orders, failures and interrupts of a turn would bring."""

from functools import cache
from typing import ClassVar

from textual.app import ComposeResult
from textual.binding import Binding, BindingType

from ...model import TurnRecord
from ...model.wording import count
from ...replay import Changes, Exploration, Reachable, explore
from ...replay.exploration import caveats
from ...replay.stored import earlier_turns
from ...storage import Store
from ..cells import Line, Text, cell, fit, labelled
from ..marks import finding_label, meter
from ..widgets import Page, Panel, Rows
from .simulation import POLICY_KEY, Simulation
from .whatif import WhatIfScreen, describe


class ExploreScreen(Simulation):
    AUTO_FOCUS = "#reachable"
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("enter", "show", "Show it happen"),
        POLICY_KEY,
    ]

    def __init__(self, store: Store, record: TurnRecord) -> None:
        super().__init__("Explore")
        self.record, self.changes = record, Changes()
        self._store, self._earlier = store, cache(lambda: earlier_turns(store, record))
        self._controls = Panel(self._draw_controls, name="controls")
        self._result: Exploration | None = None
        self._example = Page(self._draw_example, name="example", title="Shortest example")
        self._rows = Rows(self._row, self._header, name="reachable", moved=self._example.redraw)
        self._rows.border_title = "Possible findings"

    @property
    def _selected(self) -> Reachable | None:
        found = self._result.reachable if self._result else []
        return found[self._rows.cursor] if found else None

    def body(self) -> ComposeResult:
        yield self._controls
        yield self._rows
        yield self._example

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        return action != "show" or self._selected is not None

    def simulate(self, changes: Changes) -> None:
        record, self.changes = self.record, changes
        self._show(None)
        self.fetch(
            "explore",
            lambda: explore(record, changes, earlier=self._earlier()),
            self._show,
            queue=self.queue,
        )

    def _show(self, result: Exploration | None) -> None:
        self._result = result
        self._rows.redraw(len(result.reachable) if result else 0)
        self._controls.redraw()
        self._example.redraw()
        self.refresh_bindings()

    def _header(self, width: int) -> Line:
        if self._rows.count:
            return [Text(f"{'Finding':24}{'Schedules':>9}{'':23}In the record", "muted")]
        if self._result and self._result.unfinished:
            return [Text("? None, if the calls with no result succeed", "warning")]
        return [Text("✓ None", "ok") if self._result else Text("Exploring…", "muted")]

    def _row(self, index: int, width: int) -> Line:
        assert self._result
        reachable = self._result.reachable[index]
        label = finding_label(reachable.finding.rule)
        return [
            *fit([label], 24),
            *cell(f"{reachable.schedules:,}", 9, right=True),
            Text("  "),
            *meter(reachable.schedules / self._result.schedules, 18, label.role),
            Text("   "),
            Text("yes", "muted") if reachable.recorded else Text("no: latent", "warning"),
        ]

    def _draw_controls(self, width: int) -> list[Line]:
        tried, caveat = "…", ""
        if result := self._result:
            schedules = count(result.schedules, "schedule")
            tried = f"all {schedules}" if result.exhaustive else f"a sample of {schedules}"
            caveat = " ".join(caveats(result, self.record))
        what = Text(": orders, plus one failure, denial or interrupt", "muted")
        return [
            *self.policy_lines(width),
            *labelled("Tried", [Text(tried, "bold"), what], width, 10),
            *(labelled("But", [Text(caveat, "warning")], width, 10) if caveat else ()),
        ]

    def _draw_example(self, width: int) -> list[Line]:
        if (reachable := self._selected) is None:
            return []
        steps = describe(self.record, reachable.shortest.applied_to(self.changes))
        facts = {
            "If": "; ".join(steps) or "nothing goes wrong at all",
            "Then": reachable.finding.message,
            "Fix": reachable.finding.fix,
        }
        return [row for label, x in facts.items() for row in labelled(label, [Text(x)], width, 6)]

    def action_show(self) -> None:
        if reachable := self._selected:
            self.open(
                WhatIfScreen(self._store, self.record, reachable.shortest.applied_to(self.changes))
            )
