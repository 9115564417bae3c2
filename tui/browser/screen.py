"""The first screen: find a conversation, or a turn."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from importlib import import_module
from typing import ClassVar, Final

from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Horizontal

from ...model.wording import count
from ...storage import QueryError, TurnFilter, TurnSummary
from ...storage.query.stats import finding_counts, recorded_values
from ..actions import EXPLORE, SHARED_KEYS, SUBJECT_ACTIONS, WHAT_IF, Actions
from ..cells import Line, Text, those_that_fit, wrap
from ..loaded import LoadedConversation, LoadedTurn, ShowEntry, Subject
from ..session import Session
from ..timeline import Timeline
from ..widgets import Menu, Page, Panel
from . import search
from .filter_box import Completer, FilterBox, tally_line
from .listing import NEWEST, ORDERS, PAGE, Kind, Listing, Query, Summary, id_of
from .preview import empty_lines, is_small, preview_lines, story_preview
from .table import Table

_TYPING_PAUSE: Final = 0.08
_READ_AHEAD: Final = 40


class BrowserScreen(Actions):
    AUTO_FOCUS = "#list"
    NOTES: ClassVar = {"Filters": search.HELP}
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("enter", "open", "Open", tooltip="Open it"),
        Binding("i", "incidents", "Incidents", tooltip="Incidents, worst first"),
        Binding("slash", "search", "Filter", tooltip="Filter the list", priority=True),
        Binding("v", "list('turn')", "Turns", tooltip="List turns"),
        Binding("v", "list('conversation')", "Conversations", tooltip="List conversations"),
        Binding("o", "overview", "Overview", tooltip="Overview charts"),
        Binding("s", "sort", "Sort", tooltip="Sort the list"),
        WHAT_IF,
        EXPLORE,
        *SHARED_KEYS,
        Binding("F", "follow", "Follow", tooltip="Follow the store, or stop"),
        Binding("ctrl+r", "reload", "Reload", tooltip="Reload", show=False),
        Binding("escape", "back", "Clear", key_display="esc", tooltip="Clear the filter"),
        Binding("q", "app.quit", "Quit"),
    ]

    def __init__(self, session: Session, first_search: str) -> None:
        super().__init__("Conversations", session)
        self._first_search, self._open_when_listed = first_search, False
        self._query, self._loaded = Query(), False
        self._tallied_version: int | None = None
        self._completer_version: int | None = None
        """The version of the store whose tools and models the completer knows."""
        self._problem = self._failure = ""
        self._tally: dict[str, int] = {}
        self._preview: Subject | None = None
        self._completer = Completer()
        self._box = FilterBox(self._completer)
        self._hint = Panel(self._draw_hint, name="hint")
        self._table = Table(self._select, self._read_pages)
        self._preview_panel = Panel(self._draw_preview, name="preview")
        self._lanes = Timeline(name="preview-lanes")
        self._story = Page(self._draw_story, name="preview-story", title="Story")
        self._lanes.can_focus = self._story.can_focus = False

    def body(self) -> ComposeResult:
        sign = Panel(lambda _: [[Text(" / ", "primary bold", "search")]], name="filter-sign")
        yield Horizontal(sign, self._box, id="filter-bar")
        yield self._hint
        yield self._table
        yield Panel(lambda width: empty_lines(self.session, width), name="empty")
        yield self._preview_panel
        yield self._lanes
        yield self._story

    def on_mount(self) -> None:
        self.action_filter(self._first_search)

    def on_resize(self) -> None:
        self.set_class(self.size.height >= 36, "-tall")
        self._preview_panel.redraw()

    def on_descendant_focus(self) -> None:
        self._hint.redraw()

    def on_screen_resume(self) -> None:
        self.title_bar.redraw()

    def status(self) -> Iterable[Line]:
        listing = self._table.listing
        yield [Text(count(listing.count, listing.kind) if self._loaded else "loading…", "bold")]
        live = "● listening" if self.session.receiver else "● live"
        label, role = (live, "ok") if self.following else ("‖ paused", "muted")
        yield [Text(label, role, "follow")]
        if self.session.marked:
            yield [Text("one marked for diff", "accent")]
        yield [Text("by ID" if listing.by_id else listing.query.order, "muted", "sort")]

    @property
    def _typing(self) -> bool:
        return self.focused is self._box

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        if action in SUBJECT_ACTIONS or action == "open":
            fits = action != "explore" or self._table.listing.kind == "turn"
            return fits and self._table.selected is not None and not self._typing
        if action == "list" and parameters == (self._query.kind,):
            return False
        applies = {
            "back": bool(self._box.value) or self._typing,
            "incidents": bool(self._tally),
            "search": not self._typing,
        }
        return applies.get(action, action in ("follow", "reload") or not self.has_class("-empty"))

    def with_subject(self, then: Callable[[Subject], object]) -> None:
        if selected := self._table.selected:
            self.fetch("subject", lambda: self._read(selected), then)

    def _read(self, summary: Summary) -> Subject:
        load = LoadedTurn if isinstance(summary, TurnSummary) else LoadedConversation
        return load(self.session.store, id_of(summary))

    def action_export(self) -> None:
        """A list of turns is exported whole. Otherwise only the selected row is."""
        listing = self._table.listing
        if listing.kind == "turn" and not listing.by_id:
            self.export(listing.query.filter, listing.count)
        else:
            super().action_export()

    def on_input_changed(self) -> None:
        self._search(after=_TYPING_PAUSE if self._typing else 0)

    def _search(self, after: float) -> None:
        text = self._completer.complete(self._box.value) if self._typing else self._box.value
        try:
            wanted, self._problem = search.parse(text), ""
        except QueryError as error:
            self._problem = str(error)
        else:
            if wanted != self._query.filter or not (self._loaded or self.busy_with("reload")):
                self._query = self._query._replace(filter=wanted)
                self._load(after=after)
        self._hint.redraw()
        self.refresh_bindings()

    def _load(self, *, after: float = 0, in_place: bool = False) -> None:
        """`in_place` keeps the cursor on its row, except at the top, where new rows appear."""
        query, table = self._query, self._table
        before, cursor = table.listing, table.cursor if in_place else 0
        kept = table.selected if cursor else None

        def load() -> tuple[Listing, int, int | None]:
            if (version := self.session.version()) is None:
                return Listing(query), 0, None
            store = self.session.store
            listing = Listing.load(store, query)
            near = cursor + (listing.count - before.count if kept and query.order == NEWEST else 0)
            for number in listing.missing(near - _READ_AHEAD, near + _READ_AHEAD):
                listing.keep(number, listing.read_page(store, number))
            found = listing.index_of(kept) if kept else None
            return listing, near if found is None else found, version

        def show(loaded: tuple[Listing, int, int | None]) -> None:
            listing, found, self.version = loaded
            # The user may have moved on while the list was being read.
            self._show(listing, found + (table.cursor - cursor) * in_place, in_place)

        self.fetch("reload", load, show, otherwise=self.show_failure, after=after, queue=self.queue)

    def _show(self, listing: Listing, cursor: int, in_place: bool) -> None:
        table = self._table
        top = table.scroll_offset.y + cursor - table.cursor if in_place else 0
        table.listing, self.breadcrumb = listing, f"{listing.kind.capitalize()}s"
        table.redraw(listing.count)
        table.scroll_to_line(top)
        if not in_place or cursor != table.cursor:
            table.place_cursor(cursor)
        empty = not listing.count and listing.query.filter == TurnFilter()
        self.set_class(empty, "-empty")
        for kind in ("conversation", "turn"):
            self.set_class(listing.kind == kind and not empty, f"-{kind}s")
        if self._open_when_listed or (self._first_search and listing.count == 1):
            self._open_when_listed = False
            self._open_selected()
        if self.version != self._tallied_version:
            self._tallied_version = self.version
            self.fetch("tally", lambda: finding_counts(self.session.store), self._show_tally)
        self._loaded, self._first_search, self._failure = True, "", ""
        self._read_pages()
        self._select()
        self._hint.redraw()
        self.title_bar.redraw()

    def _show_tally(self, counts: dict[str, int]) -> None:
        self._tally = counts
        self._hint.redraw()
        self.refresh_bindings()
        # Now that the user has something to read, get the next screen ready.
        self.fetch(
            "warm up", lambda: import_module("..conversation.screen", __package__), id, after=0.1
        )

    def show_failure(self, problem: str) -> None:
        self._failure, self.version = problem, None
        self._hint.redraw()

    def tick(self) -> None:
        selected = self._table.selected
        if self._table.listing.kind == "turn":
            self._table.redraw()
        running = isinstance(selected, TurnSummary) and selected.status == "running"
        if running and not self.busy_with("preview"):
            self._select()
        if self.session.receiver:
            self._hint.redraw()

    def _read_pages(self) -> None:
        table, listing = self._table, self._table.listing
        top = table.scroll_offset.y
        missing = listing.missing(top - _READ_AHEAD, top + table.size.height + _READ_AHEAD)
        missing.sort(key=lambda number: abs(number * PAGE + PAGE // 2 - top))
        if not missing or self.busy_with("page"):
            return

        def keep(page: Sequence[Summary]) -> None:
            waited = table.selected is None
            listing.keep(missing[0], page)
            table.redraw()
            if waited:
                self._select()
            self.call_later(self._read_pages)

        self.fetch("page", lambda: listing.read_page(self.session.store, missing[0]), keep)

    def _select(self) -> None:
        selected = self._table.selected
        if selected is None or not (self._preview and self._preview.id == id_of(selected)):
            self._show_preview(None)
        if selected and is_small(selected):
            job = partial(self._read, selected)
            self.fetch("preview", job, self._show_preview, after=0.03, queue=self.queue)
        else:
            self.cancel("preview")
        self.refresh_bindings()

    def _show_preview(self, preview: Subject | None) -> None:
        self._preview = preview
        self._lanes.show(preview.lanes if isinstance(preview, LoadedTurn) else [])
        self._story.redraw()
        self._preview_panel.redraw()

    def _draw_preview(self, width: int) -> list[Line]:
        if selected := self._table.selected:
            return preview_lines(
                selected, self._preview, width, 4 if self.has_class("-tall") else 3
            )
        return []

    def _draw_story(self, width: int) -> list[Line]:
        if isinstance(self._preview, LoadedConversation):
            return story_preview(self._preview, self._query.filter, width, self._story.size.height)
        return []

    def _draw_hint(self, width: int) -> list[Line]:
        """One line under the filter: what can be typed, what is wrong, or the store's findings."""
        if self._typing and (choices := self._completer.choices(self._box.value)):
            return [those_that_fit(([Text(choice, "accent")] for choice in choices), width, "  ")]
        receiver = self.session.receiver
        if problem := self._problem or self._failure or (receiver and receiver.problem):
            return wrap([Text(problem, "error")], width, [Text("✗ ", "error")], most=3)
        if self._loaded and not self._table.count and not self.has_class("-empty"):
            return [[Text("Nothing fits this filter. Escape clears it.", "warning")]]
        return [tally_line(self._tally, self._query.filter.finding, width)]

    def action_filter(self, text: str) -> None:
        self.set_focus(self._table)
        self._box.value = text
        self._box.cursor_position = len(text)
        self._search(after=0)

    def action_search(self) -> None:
        self.set_focus(self._box)
        if self.version not in (None, self._completer_version):
            store, self._completer_version = self.session.store, self.version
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
        if self.busy_with("reload") and self._table.listing.query != self._query:
            self._open_when_listed = True
        else:
            self._open_selected()

    def _open_selected(self) -> None:
        from ..turn.screen import open_turn  # late, so that the list shows sooner

        def show(loaded: Subject) -> None:
            if isinstance(loaded, LoadedConversation) and self.is_active:
                self.post_message(ShowEntry(loaded, loaded.entry_to_start_on(wanted)))

        selected, wanted = self._table.selected, self._query.filter
        if selected is None:
            return
        # A turn with neither a conversation nor a message has no story to tell.
        if isinstance(selected, TurnSummary) or (selected.lone_turn and not selected.title):
            open_turn(self, id_of(selected), wanted.id or wanted.text or "")
        else:
            self.with_subject(show)

    def action_incidents(self) -> None:
        rules = [*self._tally]
        after = (
            rules.index(self._query.filter.finding) + 1
            if self._query.filter.finding in rules
            else 0
        )
        self.action_filter(search.term("finding", rules[after]) if after < len(rules) else "")

    def action_overview(self) -> None:
        from ..overview.screen import OverviewScreen

        text = self._box.value

        def narrow(terms: dict[str, str]) -> None:
            self.action_filter(search.with_terms(text, terms))

        self.open(OverviewScreen(self.session.store, self._query.filter, text, narrow))

    def action_sort(self) -> None:
        def sort(order: str | None) -> None:
            if order:
                self._query = self._query._replace(order=order)
                self._load()

        choices = [(name, "now" if name == self._query.order else "") for name in ORDERS]
        self.open(Menu("Sort", choices), sort)

    def action_list(self, kind: Kind) -> None:
        self._query = self._query._replace(kind=kind)
        self._load()

    def action_follow(self) -> None:
        self.following = not self.following
        self.title_bar.redraw()

    def action_reload(self) -> None:
        self.reload()

    def reload(self) -> None:
        self._load(in_place=self._table.listing.query == self._query)
