"""A call's values in full, with search."""

from bisect import bisect_left
from collections.abc import Callable, Iterable
from typing import ClassVar, Final

from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.strip import Strip
from textual.widgets import Input

from ...model import CallRecord, TurnRecord
from ...model.text import printable
from ...model.wording import count, shorten
from ..cells import Line, Text
from ..document import Document
from ..widgets import Scroller, View, paint, tab_title
from .values import Values, call_values

_AT_ONCE: Final = 16_000
"""So many characters are shown straight away; a worker lays out the rest."""
_FRAME: Final = 5
"""The width of the border, padding and scrollbar, for use until the widget has a size."""


class DocumentView(Scroller):
    def __init__(self, lay_out: Callable[[int], None]) -> None:
        super().__init__(id="text")
        self.document, self._lay_out = Document("", 80), lay_out
        self.matches: list[int] = []
        self.match_length = self.current = 0

    def on_resize(self) -> None:
        if self.line_width != self.document.width:
            self._lay_out(self.line_width)

    def render_line(self, y: int) -> Strip:
        index, line = y + self.scroll_offset.y, Line()
        if index < len(self.document):
            current = self.matches[self.current] if self.matches else -1
            line = self.document.marked_row(index, self.matches, self.match_length, current)
        return paint(self, line, self.line_width)


class ViewerScreen(View):
    AUTO_FOCUS = "#text"
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("right_square_bracket,right,l,tab", "turn_tab(1)", "Next value", key_display="←→"),
        Binding(
            "left_square_bracket,left,h,shift+tab", "turn_tab(-1)", "Previous value", show=False
        ),
        Binding("slash", "search", "Search", tooltip="Search this value", priority=True),
        Binding("n", "next_match(1)", "Next match"),
        Binding("N", "next_match(-1)", "Previous match"),
        Binding("y,c", "copy", "Copy", tooltip="Copy this value"),
    ]

    def __init__(self, breadcrumb: str, values: Values, first: str = "") -> None:
        super().__init__(breadcrumb)
        self._values, self._titles = values, [*values]
        self._tab = self._titles.index(first) if first in values else 0
        self._value = ""
        self._text = DocumentView(self._lay_out)
        self._search = Input(placeholder="Search", id="search", compact=True)
        self._search.display = False

    def body(self) -> ComposeResult:
        yield self._text
        yield self._search

    def on_mount(self) -> None:
        self.action_tab(self._tab)

    def status(self) -> Iterable[Line]:
        text = self._text
        if text.matches:
            yield [Text(f"match {text.current + 1:,} of {len(text.matches):,}", "warning")]
        elif self._search.value:
            yield [Text("no match", "error")]
        yield [Text(count(len(self._value), "character"), "muted")]

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        reading = self.focused is self._text
        applies = {"next_match": bool(self._text.matches), "search": reading, "turn_tab": reading}
        return applies.get(action, True)

    def action_turn_tab(self, by: int) -> None:
        self.action_tab((self._tab + by) % len(self._titles))

    def action_tab(self, index: int) -> None:
        self._tab = index
        self._text.border_title = tab_title(self._titles, index)
        self.cancel("layout")
        self.cancel("value")
        if isinstance(value := self._values[self._titles[index]], str):
            self._take(value)
        else:
            self.fetch("value", value, self._take, otherwise=self._take)

    def _take(self, value: str) -> None:
        self._value = value
        self.cancel("layout")  # of the value before
        width = self._text.line_width or self.app.size.width - _FRAME
        self._show(Document(value[:_AT_ONCE], width), 0)
        if len(value) > _AT_ONCE:
            self._lay_out(width, after=0.05)  # the start is painted first

    def _lay_out(self, width: int, after: float = 0) -> None:
        text, value = self._text, self._value
        if width > 0:
            self.cancel("search")
            self.fetch(
                "layout",
                lambda: Document(value, width),
                lambda whole: self._show(whole, text.document.offset_of(text.scroll_offset.y)),
                after=after,
            )

    def _show(self, document: Document, top: int) -> None:
        text = self._text
        text.document, text.matches = document, []
        text.set_height(len(document))
        text.scroll_to_line(document.row_at(top))
        text.refresh()
        self.on_input_changed()

    def action_search(self) -> None:
        self._search.display = True
        self.set_focus(self._search)

    def on_input_changed(self) -> None:
        text, needle = self._text, printable(self._search.value)
        document = text.document

        def found(matches: list[int]) -> None:
            text.matches, text.match_length = matches, len(needle)
            text.current = bisect_left(matches, document.offset_of(text.scroll_offset.y))
            self.action_next_match(0)
            self.refresh_bindings()

        if needle or text.matches:
            self.fetch("search", lambda: document.find(needle), found)
        else:
            self.cancel("search")
            self.title_bar.redraw()

    def on_input_submitted(self) -> None:
        self._text.focus()

    def action_next_match(self, by: int) -> None:
        text = self._text
        if text.matches:
            text.current = (text.current + by) % len(text.matches)
            row = text.document.row_at(text.matches[text.current])
            if not 0 <= row - text.scroll_offset.y < text.size.height:
                text.scroll_to_line(row - text.size.height // 2)
        text.refresh()
        self.title_bar.redraw()

    def action_copy(self) -> None:
        self.copy(self._value, f"the {self._titles[self._tab].lower()}")

    def action_back(self) -> None:
        if self._search.display:
            self._search.clear()
            self._search.display = False
            self._text.focus()
        else:
            super().action_back()


def call_viewer(turn: TurnRecord, call: CallRecord) -> ViewerScreen:
    first = "Error" if call.error else "Output"
    return ViewerScreen(shorten(call.name, 40), call_values(turn, call), first)
