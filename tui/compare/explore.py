"""The findings that other completion orders, failures and interrupts of a turn would bring."""

from collections.abc import Iterable
from typing import ClassVar

from textual.app import ComposeResult
from textual.binding import Binding, BindingType

from ...model import PRESETS, TurnRecord
from ...model.wording import count
from ...replay import Changes, Exploration, Reachable, explore
from ...replay.exploration import caveats
from ..cells import Line, Span, cell, fit, labelled
from ..marks import finding_label, meter
from ..widgets import Board, Page, Rows, View
from .whatif import POLICY_BINDING, WhatIfScreen, describe, following, policy_line, under


class _Reachable(Rows):
    HEADER_HEIGHT = 1

    def __init__(self) -> None:
        super().__init__(name="reachable", title="Findings within reach")
        self.result: Exploration | None = None

    @property
    def selected(self) -> Reachable | None:
        return self.result.reachable[self.cursor] if self.result and self.count else None

    def header(self, y: int, width: int) -> Line:
        if self.result and self.result.unfinished and not self.count:
            return [Span("? None, if the calls with no result succeed", "warning")]
        if not self.count:
            return [Span("✓ None", "ok") if self.result else Span("Exploring…", "muted")]
        return [Span(f"{'Finding':24}{'Schedules':>9}{'':23}In the record", "muted")]

    def row(self, index: int, width: int) -> Line:
        assert self.result
        reachable = self.result.reachable[index]
        label, share = (
            finding_label(reachable.finding.rule),
            reachable.schedules / self.result.schedules,
        )
        return [
            *fit([label], 24),
            *cell(f"{reachable.schedules:,}", 9, right=True),
            Span("  "),
            *meter(share, 18, label.role),
            Span("   "),
            Span("yes", "muted") if reachable.recorded else Span("no: latent", "warning"),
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
        self._controls = Board(self._draw_controls, name="controls")
        self._rows = _Reachable()
        self._example = Page(self._draw_example, name="example", title="The shortest way there")

    def body(self) -> ComposeResult:
        yield self._controls
        yield self._rows
        yield self._example

    def on_mount(self) -> None:
        self._explore()

    def status(self) -> Iterable[Line]:
        yield [Span("simulated", "accent")]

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
        tried, doubts = "…", ""
        if result := self._rows.result:
            schedules = count(result.schedules, "schedule")
            tried = f"all {schedules}" if result.exhaustive else f"a sample of {schedules}"
            doubts = " ".join(caveats(result, self._record))
        what = Span(": orders, plus one failure or one interrupt", "muted")
        return [
            *policy_line(self._record, self._changes, width),
            *labelled("Tried", [Span(tried, "bold"), what], width, 10),
            *(labelled("But", [Span(doubts, "warning")], width, 10) if doubts else ()),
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
        return [row for label, x in facts.items() for row in labelled(label, [Span(x)], width, 6)]

    def on_rows_moved(self) -> None:
        self._example.redraw()

    def action_show(self) -> None:
        if reachable := self._rows.selected:
            self.open(WhatIfScreen(self._record, reachable.shortest.applied_to(self._changes)))

    def action_policy(self, name: str) -> None:
        self._changes = under(name, self._record, self._changes)
        self._explore()

    def action_next_policy(self) -> None:
        self.action_policy(following(PRESETS, self._changes.policy_for(self._record).name))
