from collections.abc import Callable, Iterable
from typing import ClassVar

from textual.app import ComposeResult
from textual.binding import Binding, BindingType

from ...model.wording import shorten
from ...storage import Store, TurnFilter
from ...storage.query.filters import as_datetime
from ..cells import Line, Text
from ..widgets import Rows, View
from .charts import PERIODS, Entry, Figures, entries


class _Charts(Rows):
    def __init__(self) -> None:
        super().__init__(name="charts", title="Overview")
        self.figures: Figures | None = None
        self.period: int | None = None
        self.entries = [Entry([Text("Counting…", "muted")])]

    def lay_out(self) -> None:
        if self.figures:
            self.entries = [*entries(self.figures, self.period, self.size.width - 2)]
        self.redraw(len(self.entries))

    def on_resize(self) -> None:
        self.lay_out()

    def selectable(self, index: int) -> bool:
        return self.entries[index].terms is not None

    def row(self, index: int, width: int) -> Line:
        return self.entries[index].line


class OverviewScreen(View):
    AUTO_FOCUS = "#charts"
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("enter", "show", "Show these turns"),
        Binding("right,l", "period(1)", "Period", key_display="←→", tooltip="Pick the next period"),
        Binding("left,h", "period(-1)", "Pick the previous period", show=False),
    ]

    def __init__(
        self, store: Store, turns: TurnFilter, search: str, narrow: Callable[[dict[str, str]], None]
    ) -> None:
        super().__init__("Overview")
        self._store, self._turns, self._search, self._narrow = store, turns, search, narrow
        self._charts = _Charts()

    def body(self) -> ComposeResult:
        yield self._charts

    def on_mount(self) -> None:
        self.fetch("figures", lambda: Figures.load(self._store, self._turns), self._show)

    def status(self) -> Iterable[Line]:
        yield [Text(shorten(self._search, 40) or "the whole store", "muted")]

    def _show(self, figures: Figures) -> None:
        self._charts.figures = figures
        self._charts.lay_out()
        self._charts.action_move(0)

    def action_period(self, by: int) -> None:
        """Moving past either end selects the whole time range again."""
        charts = self._charts
        period = ((PERIODS if charts.period is None else charts.period) + by) % (PERIODS + 1)
        charts.period = None if period == PERIODS else period
        charts.lay_out()

    def action_show(self) -> None:
        charts = self._charts
        entry, figures = charts.entries[charts.cursor], charts.figures
        if figures is None or entry.terms is None:
            return
        terms = dict(entry.terms)
        if entry.timed and charts.period is not None:
            trend = figures.trend
            for key, period in (("since", charts.period), ("until", charts.period + 1)):
                terms[key] = as_datetime(trend.start + period * trend.period).isoformat()
        self.action_back()
        self._narrow(terms)
