"""The screen of one conversation."""

from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterable, Sequence
from typing import ClassVar

from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Container
from textual.widgets import Input

from ...model import CallRecord, CallRef
from ...model.findings import Finding
from ...model.report.conversation_verdict import ledger_totals
from ...model.report.story import Broke, Called, Found, Said
from ...model.wording import count, shorten
from ..actions import SHARED_KEYS, WHAT_IF, Actions
from ..cells import Line, Text
from ..loaded import LoadedConversation, Subject
from ..session import Session
from ..turn.screen import open_turn
from ..turn.viewer import ViewerScreen, call_viewer
from ..verdict import conversation_lines, unknown_modes
from ..widgets import Blocks, Page, Panel, Rows
from .details import entry_lines
from .origins import ORIGINS, show_origins
from .stops import Stops, matching_entries
from .story import StoryLayout, ledger_row


class ConversationScreen(Actions):
    AUTO_FOCUS = "#story"
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("enter", "timeline", "Timeline", tooltip="Open the turn's timeline"),
        Binding("n", "next('matches', 1)", "Match", tooltip="Jump to the next match"),
        Binding("N", "next('matches', -1)", "Previous match", show=False),
        Binding("n", "next('findings', 1)", "Finding", tooltip="Jump to the next finding"),
        Binding("N", "next('findings', -1)", "Previous finding", show=False),
        Binding(
            "right_square_bracket", "next('writes', 1)", "Write", tooltip="Jump to the next write"
        ),
        Binding("left_square_bracket", "next('writes', -1)", "Previous write", show=False),
        Binding("f", "next('failures', 1)", "Failure", tooltip="Jump to the next failure"),
        Binding("F", "next('failures', -1)", "Previous failure", show=False),
        ORIGINS,
        Binding("v,space", "view", "View", tooltip="View the text in full"),
        Binding("slash", "search", "Search", tooltip="Search the conversation", priority=True),
        WHAT_IF,
        *SHARED_KEYS,
    ]

    def __init__(self, session: Session, loaded: LoadedConversation, entry: int) -> None:
        # A long ID is a random one, which says less than what was asked.
        title = loaded.conversation.title if len(loaded.id) > 30 else None
        super().__init__(shorten(title or loaded.id, 40), session)
        self.loaded, self._first_entry = loaded, entry
        self.version = loaded.version
        self._layout, self._stops = StoryLayout(loaded), Stops.of(loaded)
        self._verdict = Panel(self._draw_verdict, name="verdict")
        self._story = Blocks(
            lambda at, width: self._layout.lines(at, width),
            lambda width: self._layout.heights(width),
            name="story",
            title="Story",
            moved=self._show_entry,
        )
        self._ledger = Rows(
            self._draw_write, name="ledger", moved=self._go_to_write, selectable=self._marks_write
        )
        self._entry = Page(self._draw_entry, name="entry", title="Selected")
        self._search = Input(placeholder="Search", id="search", compact=True)
        self._search.display = False
        self._words_width = 0

    def body(self) -> ComposeResult:
        yield self._verdict
        side = Container(self._ledger, self._entry, id="side")
        yield Container(self._story, side, id="reading")
        yield self._search

    def on_mount(self) -> None:
        self.on_resize()
        self._redraw()
        self.go_to(self._first_entry)

    def on_resize(self) -> None:
        width, height = self.app.size
        self.set_class(width >= 120, "-wide")
        self.set_class(height >= 36, "-tall")
        self._verdict.redraw()

    def with_subject(self, then: Callable[[Subject], object]) -> None:
        then(self.loaded)

    def status(self) -> Iterable[Line]:
        if self._search.value:
            matches = self._stops.matches
            at = bisect_right(matches, self._story.cursor)
            yield [Text(f"match {at:,} of {len(matches):,}" if matches else "no match", "warning")]
        yield [Text(count(len(self.loaded.numbers), "turn"), "bold")]
        if self.session.marked:
            yield [Text("one marked for diff", "accent")]
        for fact in self.loaded.facts:
            yield [Text(shorten(fact, 60), "muted")]

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        if self.focused is self._search:
            return action == "back"
        if action == "next":
            searching = bool(self._stops.matches) and parameters[0] == "findings"
            return bool(getattr(self._stops, str(parameters[0]))) and not searching
        applies = {"origins": self._call is not None, "view": bool(self.loaded.story)}
        return applies.get(action, True)

    @property
    def _call(self) -> CallRecord | None:
        """The call under the cursor, or the last one that a finding there names."""
        story, at = self.loaded.story, self._story.cursor
        match entry := story[at] if story else None:
            case Called():
                return self.loaded.turn_at(at).calls[entry.position]
            case Found(finding=Finding(positions=[*_, position])):
                return self.loaded.turn_at(at).calls[position]
            case _:
                return None

    def reload(self) -> None:
        def read() -> LoadedConversation:
            return LoadedConversation(self.session.store, self.loaded.id)

        def show(loaded: LoadedConversation) -> None:
            at_end = 0 < self._story.cursor == len(self.loaded.story) - 1
            self.show(loaded)
            if at_end:
                self.go_to(len(loaded.story) - 1)

        self.fetch("reload", read, show, otherwise=self.show_failure)

    def show(self, loaded: LoadedConversation) -> None:
        if loaded is not self.loaded:
            needle, matches = self._layout.needle, self._stops.matches
            self.loaded, self._layout, self._stops = loaded, StoryLayout(loaded), Stops.of(loaded)
            self._layout.needle = needle
            self._stops.matches = [at for at in matches if at < len(loaded.story)]
            self._redraw()

    def _redraw(self) -> None:
        verdict = self.loaded.verdict
        self._story.redraw(len(self.loaded.story))
        self._words_width = max((len(write.effect_words) for write in verdict.writes), default=0)
        self._ledger.redraw(len(verdict.writes))
        self._ledger.display = bool(verdict.writes)
        self._ledger.border_title = f"Writes: {ledger_totals(verdict.writes)}"
        self._story.border_subtitle = unknown_modes(self.loaded)
        self._verdict.redraw()
        self._show_entry()

    def go_to(self, entry: int) -> None:
        self._story.jump_to(entry)
        self._show_entry()

    def _show_entry(self) -> None:
        """The ledger keeps to the latest write up to the cursor."""
        self._ledger.place_cursor(bisect_right(self._stops.writes, self._story.cursor) - 1)
        self._entry.scroll_to_line(0)
        self._entry.redraw()
        self.refresh_bindings()
        if self._search.value:
            self.title_bar.redraw()

    def _marks_write(self, at: int) -> bool:
        return self._ledger.has_focus or self._stops.writes[at] == self._story.cursor

    def on_descendant_focus(self) -> None:
        self._ledger.redraw()

    def _go_to_write(self) -> None:
        self.go_to(self._stops.writes[self._ledger.cursor])

    def _draw_verdict(self, width: int) -> list[Line]:
        return conversation_lines(self.loaded, width, 1 + (self.app.size.height > 22))

    def _draw_write(self, at: int, width: int) -> Line:
        return ledger_row(self.loaded, self.loaded.verdict.writes[at], self._words_width)

    def _draw_entry(self, width: int) -> list[Line]:
        return entry_lines(self.loaded, self._story.cursor, width) if self.loaded.story else []

    def action_next(self, kind: str, direction: int) -> None:
        """Goes round at the ends."""
        stops: Sequence[int] = getattr(self._stops, kind)
        cursor = self._story.cursor
        at = bisect_right(stops, cursor) if direction > 0 else bisect_left(stops, cursor) - 1
        self.go_to(stops[at % len(stops)])

    def action_timeline(self) -> None:
        loaded, call = self.loaded, self._call
        turn = loaded.turn_at(self._story.cursor) if loaded.story else loaded.conversation.turns[0]
        open_turn(self, turn.id, call.id if call else "", loaded)

    def action_view(self) -> None:
        at = self._story.cursor
        match entry := self.loaded.story[at]:
            case Said():
                self.open(ViewerScreen(entry.role, {"Text": entry.text}))
            case Called():
                turn = self.loaded.turn_at(at)
                self.open(call_viewer(turn, turn.calls[entry.position]))
            case Found(finding=finding):
                text = f"{self.loaded.numbered(finding.message)}\n\n{finding.fix}"
                self.open(ViewerScreen(finding.rule, {"Finding": text}))
            case Broke():
                self.open(ViewerScreen("response", {"Error": self.loaded.turn_at(at).error or ""}))

    def action_origins(self) -> None:
        if call := self._call:
            turn = self.loaded.turn_at(self._story.cursor)
            show_origins(self, self.loaded, CallRef(turn.id, call.position))

    def action_search(self) -> None:
        self._search.display = True
        self.set_focus(self._search)

    def on_input_changed(self) -> None:
        loaded, needle = self.loaded, self._search.value

        def found(matches: list[int]) -> None:
            self._stops.matches, self._layout.needle = matches, needle
            self._story.redraw()
            if matches:
                self.go_to(matches[bisect_left(matches, self._story.cursor) % len(matches)])
            self.title_bar.redraw()
            self.refresh_bindings()

        self.fetch("search", lambda: matching_entries(loaded, needle), found, queue=self.queue)

    def on_input_submitted(self) -> None:
        self.set_focus(self._story)

    def action_back(self) -> None:
        if self._search.display:
            self._search.clear()
            self._search.display = False
            self.set_focus(self._story)
        else:
            super().action_back()
