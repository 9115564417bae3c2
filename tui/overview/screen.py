from collections.abc import Callable, Iterable
from typing import ClassVar, Final

from textual.app import ComposeResult
from textual.binding import Binding, BindingType

from ...model.wording import shorten
from ...storage import Store, TurnFilter
from ...storage.query.filters import as_datetime
from ...storage.query.usage import GROUPINGS, group_stats
from ..cells import Line, Text
from ..widgets import Menu, Rows, View
from .charts import PERIODS, Entry, Figures, Grouping, entries

_FRAME: Final = 5


class OverviewScreen(View):
    AUTO_FOCUS = "#charts"
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("enter", "show", "List these"),
        Binding("b", "group", "Group by", tooltip="Group by an attribute"),
        Binding("right,l", "period(1)", "Period", key_display="←→", tooltip="Pick the next period"),
        Binding("left,h", "period(-1)", "Pick the previous period", show=False),
    ]

    def __init__(
        self, store: Store, turns: TurnFilter, search: str, narrow: Callable[[dict[str, str]], None]
    ) -> None:
        super().__init__("Overview")
        self._store, self._turns, self._search, self._narrow = store, turns, search, narrow
        self._figures: Figures | None = None
        self._grouping: Grouping | None = None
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
            self._entries = [
                *entries(self._figures, self._grouping, self._period, self.app.size.width - _FRAME)
            ]
        self._charts.redraw(len(self._entries))

    def status(self) -> Iterable[Line]:
        yield [Text(shorten(self._search, 40) or "the whole store", "muted")]

    def _show(self, figures: Figures) -> None:
        self._figures = figures
        self.on_resize()
        self._charts.action_move(0)
        self._group("model", is_attribute=False)  # second, as prices take a while to load

    def action_group(self) -> None:
        def ask(attributes: list[str]) -> None:
            choices = dict.fromkeys(GROUPINGS, "") | dict.fromkeys(attributes, "attribute")
            listed = sorted(choices.items(), key=lambda choice: not choice[1])
            self.open(Menu("Group by", listed), lambda by: self._group(by, by in attributes))

        self.fetch("attributes", lambda: _attributes(self._store, self._turns), ask)

    def _group(self, by: str | None, is_attribute: bool) -> None:
        def show(grouping: Grouping) -> None:
            charts, chosen, self._grouping = self._charts, self._grouping is not None, grouping
            before = len(self._entries)
            self.on_resize()
            rows = [at for at, entry in enumerate(self._entries) if entry.grouped]
            if rows and chosen:
                charts.place_cursor(rows[-1])  # brings the whole section into view
                charts.place_cursor(next(filter(charts.selectable, rows), rows[0]))
            elif rows and charts.cursor >= rows[0] - 1:
                charts.place_cursor(charts.cursor + len(self._entries) - before)

        if by:
            store, turns = self._store, self._turns
            self.fetch(
                "groups", lambda: Grouping(by, is_attribute, group_stats(store, turns, by)), show
            )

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
        self.fetch("narrow", lambda: _without_dead_end(self._store, terms), self._leave)

    def _leave(self, terms: dict[str, str]) -> None:
        self.action_back()
        self._narrow(terms)


def _attributes(store: Store, turns: TurnFilter) -> list[str]:
    """The names of the turns' attributes, the commonest first."""
    query = """
        SELECT name FROM (
            SELECT unnest(json_keys(attributes)) AS name
            FROM turns SEMI JOIN matching USING (turn_id)
        ) WHERE NOT starts_with(name, '_') GROUP BY name ORDER BY count(*) DESC, name LIMIT 30
    """
    return [name for (name,) in store.sql(query, filter=turns)[1]]


def _without_dead_end(store: Store, terms: dict[str, str]) -> dict[str, str]:
    """A failure's message is put on one line, so no record may hold a part of it as it stands."""
    text = terms.get("text")
    if text is None or (text and store.count(TurnFilter(text=text, tool=terms["tool"]))):
        return terms
    return {key: value for key, value in terms.items() if key != "text"}
