"""The findings that other completion orders, failures and interrupts of a turn would bring."""

from collections.abc import Iterable
from typing import ClassVar

from textual.app import ComposeResult
from textual.binding import Binding, BindingType

from ...model import PRESETS, TurnRecord
from ...model.wording import count
from ...replay import Changes, Exploration, Reachable, explore
from ...replay.exploration import caveats
from ..cells import Line, Text, cell, fit, labelled
from ..marks import finding_label, meter
from ..widgets import Page, Panel, Rows, View
from .whatif import POLICY_BINDING, WhatIfScreen, describe, next_option, policy_line, with_policy


class _Reachable(Rows):
    HEADER_HEIGHT = 1

    def __init__(self) -> None:
        super().__init__(name="reachable", title="Possible findings")
        self.result: Exploration | None = None

    @property
    def selected(self) -> Reachable | None:
        return self.result.reachable[self.cursor] if self.result and self.count else None

    def header(self, y: int, width: int) -> Line:
        if self.result and self.result.unfinished and not self.count:
            return [Text("? None, if the calls with no result succeed", "warning")]
        if not self.count:
            return [Text("✓ None", "ok") if self.result else Text("Exploring…", "muted")]
        return [Text(f"{'Finding':24}{'Schedules':>9}{'':23}In the record", "muted")]

    def row(self, index: int, width: int) -> Line:
        assert self.result
        reachable = self.result.reachable[index]
        label = finding_label(reachable.finding.rule)
        return [
            *fit([label], 24),
            *cell(f"{reachable.schedules:,}", 9, right=True),
            Text("  "),
            *meter(reachable.schedules / self.result.schedules, 18, label.role),
            Text("   "),
            Text("yes", "muted") if reachable.recorded else Text("no: latent", "warning"),
        ]


class ExploreScreen(View):
    AUTO_FOCUS = "#reachable"
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("enter", "show", "Show it happen"),
        POLICY_BINDING,
    ]

    def __init__(self, record: TurnRecord) -> None:
        super().__init__("Explore")
        self._record, self._changes = record, Changes()
        self._controls = Panel(self._draw_controls, name="controls")
        self._rows = _Reachable()
        self._example = Page(self._draw_example, name="example", title="Shortest example")

    def body(self) -> ComposeResult:
        yield self._controls
        yield self._rows
        yield self._example

    def on_mount(self) -> None:
        self._explore()

    def status(self) -> Iterable[Line]:
        yield [Text("simulated", "accent")]

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        return action != "show" or self._rows.selected is not None

    def _explore(self) -> None:
        record, changes = self._record, self._changes
        self._show(None)
        self.fetch("explore", lambda: explore(record, changes), self._show, queue=self.queue)

    def _show(self, result: Exploration | None) -> None:
        self._rows.result = result
        self._rows.redraw(len(result.reachable) if result else 0)
        self._controls.redraw()
        self._example.redraw()
        self.refresh_bindings()

    def _draw_controls(self, width: int) -> list[Line]:
        tried, caveat = "…", ""
        if result := self._rows.result:
            schedules = count(result.schedules, "schedule")
            tried = f"all {schedules}" if result.exhaustive else f"a sample of {schedules}"
            caveat = " ".join(caveats(result, self._record))
        what = Text(": orders, plus one failure or one interrupt", "muted")
        return [
            *policy_line(self._record, self._changes, width),
            *labelled("Tried", [Text(tried, "bold"), what], width, 10),
            *(labelled("But", [Text(caveat, "warning")], width, 10) if caveat else ()),
        ]

    def _draw_example(self, width: int) -> list[Line]:
        if (reachable := self._rows.selected) is None:
            return []
        steps = describe(self._record, reachable.shortest.applied_to(self._changes))
        facts = {
            "If": "; ".join(steps) or "nothing goes wrong at all",
            "Then": reachable.finding.message,
            "Fix": reachable.finding.fix,
        }
        return [row for label, x in facts.items() for row in labelled(label, [Text(x)], width, 6)]

    def on_rows_moved(self) -> None:
        self._example.redraw()

    def action_show(self) -> None:
        if reachable := self._rows.selected:
            self.open(WhatIfScreen(self._record, reachable.shortest.applied_to(self._changes)))

    def action_policy(self, name: str) -> None:
        self._changes = with_policy(name, self._record, self._changes)
        self._explore()

    def action_next_policy(self) -> None:
        self.action_policy(next_option(PRESETS, self._changes.policy_for(self._record).name))
