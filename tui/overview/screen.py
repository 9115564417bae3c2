from collections.abc import Callable, Iterable
from typing import ClassVar, Final

from textual.app import ComposeResult
from textual.binding import Binding, BindingType

from ...model.wording import shorten
from ...storage import Store, TurnFilter
from ...storage.query.filters import as_datetime
from ..cells import Line, Text
from ..widgets import Rows, View
from .charts import PERIODS, Entry, Figures, entries

_FRAME: Final = 5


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
        self._figures: Figures | None = None
        self._period: int | None = None
        self._entries = [Entry([Text("Counting…", "muted")])]
        self._charts = Rows(
            lambda index, _: self._entries[index].line,
            name="charts",
            title="Overview",
            selectable=lambda index: self._entries[index].terms is not None,
        )

    def body(self) -> ComposeResult:
        yield self._charts

    def on_mount(self) -> None:
        self.fetch("figures", lambda: Figures.load(self._store, self._turns), self._show)

    def on_resize(self) -> None:
        if self._figures:
            self._entries = [*entries(self._figures, self._period, self.app.size.width - _FRAME)]
        self._charts.redraw(len(self._entries))

    def status(self) -> Iterable[Line]:
        yield [Text(shorten(self._search, 40) or "the whole store", "muted")]

    def _show(self, figures: Figures) -> None:
        self._figures = figures
        self.on_resize()
        self._charts.action_move(0)

    def action_period(self, by: int) -> None:
        """Moving past either end selects the whole time range again."""
        period = ((PERIODS if self._period is None else self._period) + by) % (PERIODS + 1)
        self._period = None if period == PERIODS else period
        self.on_resize()

    def action_show(self) -> None:
        entry = self._entries[self._charts.cursor]
        if self._figures is None or entry.terms is None:
            return
        terms, trend = dict(entry.terms), self._figures.trend
        if entry.timed and self._period is not None:
            for key, period in (("since", self._period), ("until", self._period + 1)):
                terms[key] = as_datetime(trend.start + period * trend.period).isoformat()
        self.action_back()
        self._narrow(terms)
