"""The first screen: find a turn."""

from collections.abc import Callable, Iterable
from importlib import import_module
from typing import ClassVar, Final

from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Horizontal

from ...model.wording import count
from ...storage import QueryError, TurnFilter, TurnSummary
from ...storage.query.stats import finding_counts, recorded_values
from ..actions import TURN_ACTIONS, TURN_BINDINGS, WHAT_IF, TurnActions
from ..cells import Line, Text, those_that_fit, wrap
from ..loaded_turn import LoadedTurn
from ..overview.screen import OverviewScreen
from ..session import Session
from ..timeline import Timeline
from ..widgets import Menu, Panel
from . import search
from .filter_box import Completer, FilterBox, tally_line
from .listing import GROUPED, NEWEST, ORDERS, PAGE, Listing
from .preview import MOST_CALLS, empty_lines, preview_lines
from .table import TurnTable

_TYPING_PAUSE: Final = 0.08
_READ_AHEAD: Final = 60


class BrowserScreen(TurnActions):
    AUTO_FOCUS = "#turns"
    NOTES: ClassVar = {"Filters": search.HELP}
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("enter", "open", "Open", tooltip="Open the turn"),
        Binding("i", "incidents", "Incidents", tooltip="Incidents, worst first"),
        Binding("slash", "search", "Filter", tooltip="Filter the turns", priority=True),
        Binding("o", "overview", "Overview", tooltip="Overview charts"),
        Binding("s", "sort", "Sort", tooltip="Sort the turns"),
        Binding("v", "group", "Group", tooltip="Group by conversation"),
        WHAT_IF,
        *TURN_BINDINGS,
        Binding("F", "follow", "Follow", tooltip="Follow new turns, or stop"),
        Binding("ctrl+r", "reload", "Reload", tooltip="Reload", show=False),
        Binding("escape", "back", "Clear", key_display="esc", tooltip="Clear the filter"),
        Binding("q", "app.quit", "Quit"),
    ]

    def __init__(self, session: Session, first_search: str) -> None:
        super().__init__("Turns", session)
        self._first_search, self._open_when_listed = first_search, False
        self._wanted, self._order = TurnFilter(), NEWEST
        self._following, self._loaded = True, False
        self._version: int | None = None
        self._completer_version: int | None = None
        """The version of the store whose tools and models the completer knows."""
        self._problem = self._failure = ""
        self._tally: dict[str, int] = {}
        self._preview: LoadedTurn | None = None
        self._completer = Completer()
        self._box = FilterBox(self._completer)
        self._hint = Panel(self._draw_hint, name="hint")
        self._table = TurnTable(self._select, self._read_pages)
        self._preview_panel = Panel(self._draw_preview, name="preview")
        self._lanes = Timeline(name="preview-lanes")
        self._lanes.can_focus = False

    def body(self) -> ComposeResult:
        sign = Panel(lambda _: [[Text(" / ", "primary bold", "search")]], name="filter-sign")
        yield Horizontal(sign, self._box, id="filter-bar")
        yield self._hint
        yield self._table
        yield Panel(lambda width: empty_lines(self.session.folder, width), name="empty")
        yield self._preview_panel
        yield self._lanes

    def on_mount(self) -> None:
        self.action_filter(self._first_search)
        self.set_interval(self.session.poll_seconds, self._poll)

    def on_resize(self) -> None:
        self.set_class(self.size.height >= 36, "-tall")
        self._preview_panel.redraw()

    def on_descendant_focus(self) -> None:
        self._hint.redraw()

    def on_screen_resume(self) -> None:
        self.title_bar.redraw()

    def status(self) -> Iterable[Line]:
        listing = self._table.listing
        yield [Text(count(listing.count, "turn") if self._loaded else "loading…", "bold")]
        label, role = ("● live", "ok") if self._following else ("‖ paused", "muted")
        yield [Text(label, role, "follow")]
        if self.session.marked:
            yield [Text("one marked for diff", "accent")]
        yield [Text("by ID" if listing.by_id else listing.order, "muted", "sort")]

    @property
    def _typing(self) -> bool:
        return self.focused is self._box

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        if action in TURN_ACTIONS or action == "open":
            return self._table.selected is not None and not self._typing
        applies = {
            "back": bool(self._box.value) or self._typing,
            "incidents": bool(self._tally),
            "search": not self._typing,
        }
        return applies.get(action, action in ("follow", "reload") or not self.has_class("-empty"))

    def with_turn(self, then: Callable[[LoadedTurn], object]) -> None:
        if turn := self._table.selected:
            self.fetch("turn", lambda: LoadedTurn(self.session.store, turn.turn_id), then)

    def exported(self) -> tuple[TurnFilter, int]:
        listing = self._table.listing
        if listing.by_id and (turn := self._table.selected):
            return TurnFilter(id=turn.turn_id), 1
        return listing.filter, listing.count

    def on_input_changed(self) -> None:
        self._search(after=_TYPING_PAUSE if self._typing else 0)

    def _search(self, after: float) -> None:
        text = self._completer.complete(self._box.value) if self._typing else self._box.value
        try:
            wanted, self._problem = search.parse(text), ""
        except QueryError as error:
            self._problem = str(error)
        else:
            if wanted != self._wanted or not (self._loaded or self.busy_with("list")):
                self._wanted = wanted
                self._load(after=after)
        self._hint.redraw()
        self.refresh_bindings()

    def _load(self, *, after: float = 0, in_place: bool = False) -> None:
        """`in_place` keeps the cursor on its turn, except at the top, where new turns appear."""
        wanted, order, table = self._wanted, self._order, self._table
        before, cursor = table.listing, table.cursor if in_place else 0
        turn = table.selected if cursor else None

        def load() -> tuple[Listing, int, int | None]:
            if (version := self.session.version()) is None:
                return Listing(wanted, order), 0, None
            store = self.session.store
            listing = Listing.load(store, wanted, order)
            near = cursor + (listing.count - before.count if turn and order == NEWEST else 0)
            for number in listing.missing(near - _READ_AHEAD, near + _READ_AHEAD):
                listing.keep(number, listing.read_page(store, number))
            found = listing.index_of(turn.turn_id) if turn else None
            return listing, near if found is None else found, version

        def show(loaded: tuple[Listing, int, int | None]) -> None:
            listing, found, version = loaded
            # The user may have moved on while the list was being read.
            self._show(listing, found + (table.cursor - cursor) * in_place, version, in_place)

        self.fetch("list", load, show, otherwise=self._fail, after=after, queue=self.queue)

    def _show(self, listing: Listing, cursor: int, version: int | None, in_place: bool) -> None:
        table = self._table
        top = table.scroll_offset.y + cursor - table.cursor if in_place else 0
        table.listing = listing
        table.redraw(listing.count)
        table.scroll_to_line(top)
        if not in_place or cursor != table.cursor:
            table.place_cursor(cursor)
        self.set_class(not listing.count and listing.filter == TurnFilter(), "-empty")
        self._failure = ""
        if self._open_when_listed or (self._first_search and listing.count == 1):
            self._open_when_listed = False
            self.action_open()
        if version != self._version:
            self.fetch("tally", lambda: finding_counts(self.session.store), self._show_tally)
        self._version, self._loaded, self._first_search = version, True, ""
        self._read_pages()
        self._select()
        self._hint.redraw()
        self.title_bar.redraw()

    def _show_tally(self, counts: dict[str, int]) -> None:
        self._tally = counts
        self._hint.redraw()
        self.refresh_bindings()
        # Now that the user has something to read, get the next screen ready.
        self.fetch("warm up", lambda: import_module("..turn.screen", __package__), id, after=0.1)

    def _fail(self, problem: str) -> None:
        self._failure, self._version = problem, None
        self._hint.redraw()

    def _poll(self) -> None:
        def compare(now: int | None) -> None:
            if now != self._version and not self.busy_with("list"):
                self.action_reload()
            else:  # a call that hangs records nothing, but its time goes on
                self._table.redraw()
                if self._preview and self._preview.record.status == "running":
                    self._select()

        if self._following and self.is_active and not self.busy_with("poll"):
            self.fetch("poll", self.session.version, compare, otherwise=self._fail)

    def _read_pages(self) -> None:
        table, listing = self._table, self._table.listing
        top = table.scroll_offset.y
        missing = listing.missing(top - _READ_AHEAD, top + table.size.height + _READ_AHEAD)
        missing.sort(key=lambda number: abs(number * PAGE + PAGE // 2 - top))
        if not missing or self.busy_with("page"):
            return

        def keep(page: list[TurnSummary]) -> None:
            waited = table.selected is None
            listing.keep(missing[0], page)
            table.redraw()
            if waited:
                self._select()
            self.call_later(self._read_pages)

        self.fetch("page", lambda: listing.read_page(self.session.store, missing[0]), keep)

    def _select(self) -> None:
        turn = self._table.selected
        if turn is None or not (self._preview and self._preview.record.id == turn.turn_id):
            self._show_preview(None)
        if turn and len(turn.tools) <= MOST_CALLS:
            self.fetch(
                "preview",
                lambda: LoadedTurn(self.session.store, turn.turn_id),
                self._show_preview,
                after=0.03,
                queue=self.queue,
            )
        else:
            self.cancel("preview")
        self.refresh_bindings()

    def _show_preview(self, preview: LoadedTurn | None) -> None:
        self._preview = preview
        self._lanes.show(preview.lanes if preview else [])
        self._preview_panel.redraw()

    def _draw_preview(self, width: int) -> list[Line]:
        if turn := self._table.selected:
            return preview_lines(turn, self._preview, width, 4 if self.has_class("-tall") else 2)
        return []

    def _draw_hint(self, width: int) -> list[Line]:
        """One line under the filter: what can be typed, what is wrong, or the store's findings."""
        if self._typing and (choices := self._completer.choices(self._box.value)):
            return [those_that_fit(([Text(choice, "accent")] for choice in choices), width, "  ")]
        if problem := self._problem or self._failure:
            return wrap([Text(problem, "error")], width, [Text("✗ ", "error")], most=3)
        if self._loaded and not self._table.count:
            return [[Text("No turn fits this filter. Escape clears it.", "warning")]]
        return [tally_line(self._tally, self._wanted.finding, width)]

    def action_filter(self, text: str) -> None:
        self.set_focus(self._table)
        self._box.value = text
        self._box.cursor_position = len(text)
        self._search(after=0)

    def action_search(self) -> None:
        self.set_focus(self._box)
        if self._version not in (None, self._completer_version):
            store, self._completer_version = self.session.store, self._version
            self.fetch("values", lambda: recorded_values(store), self._completer.values.update)

    def on_input_submitted(self) -> None:
        """A second Enter, typed ahead, still arrives through the box."""
        if self._typing:
            self.action_filter(self._completer.complete(self._box.value))
        else:
            self.action_open()

    def action_back(self) -> None:
        self.action_filter("")

    def action_open(self) -> None:
        if self.busy_with("list") and self._table.listing.filter != self._wanted:
            self._open_when_listed = True
        elif turn := self._table.selected:
            from ..turn.screen import open_turn  # late, so that the list shows sooner

            open_turn(self, turn.turn_id, self._wanted.id or self._wanted.text or "")

    def action_incidents(self) -> None:
        rules = [*self._tally]
        after = rules.index(self._wanted.finding) + 1 if self._wanted.finding in rules else 0
        self.action_filter(search.term("finding", rules[after]) if after < len(rules) else "")

    def action_overview(self) -> None:
        text = self._box.value

        def narrow(terms: dict[str, str]) -> None:
            self.action_filter(search.with_terms(text, terms))

        self.open(OverviewScreen(self.session.store, self._wanted, text, narrow))

    def action_sort(self) -> None:
        choices = [(name, "now" if name == self._order else "") for name in ORDERS]
        self.open(Menu("Sort", choices), self._sort)

    def action_group(self) -> None:
        self._sort(NEWEST if self._order == GROUPED else GROUPED)

    def _sort(self, order: str | None) -> None:
        if order:
            self._order = order
            self._load()

    def action_follow(self) -> None:
        self._following = not self._following
        self.title_bar.redraw()

    def action_reload(self) -> None:
        listing = self._table.listing
        self._load(in_place=(listing.filter, listing.order) == (self._wanted, self._order))
