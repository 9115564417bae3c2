"""Widgets that paint lines of styled text. They build only the rows that are on the screen."""

from bisect import bisect_right
from collections.abc import Callable, Iterable
from functools import lru_cache
from itertools import accumulate
from typing import Any, ClassVar

from rich.segment import Segment
from textual import events
from textual.app import App
from textual.binding import Binding, BindingType
from textual.geometry import Size
from textual.scroll_view import ScrollView
from textual.strip import Strip
from textual.widget import Widget

from ..cells import Line, Text, action_at, fit
from ..theme import style_of

Draw = Callable[[int], list[Line]]
"""Lays content out for a width."""


def _app(widget: Widget) -> App[Any]:
    return widget.app  # pyright: ignore[reportUnknownMemberType, reportUnknownVariableType]


def paint(widget: Widget, line: Line, width: int, backdrop: str = "") -> Strip:
    dark = _app(widget).current_theme.dark
    base = style_of(backdrop, dark, widget.visual_style.rich_style)
    pieces = fit(line, width)
    return Strip([Segment(s.text, style_of(s.role, dark, base)) for s in pieces if s.text], width)


def _laid_out(draw: Draw) -> Draw:
    """`draw`, remembering its lines at the latest width."""

    @lru_cache(maxsize=1)
    def lines(width: int) -> list[Line]:
        try:
            return draw(width)
        except (LookupError, ValueError) as error:  # an altered record may name any call
            return [[Text(f"This cannot be shown: {error!r}", "error")]]

    return lines


def _line_at(lines: list[Line], index: int) -> Line:
    return lines[index] if index < len(lines) else []


class Panel(Widget):
    """A few lines, as tall as they need to be. Text with an action can be clicked."""

    ALLOW_SELECT = False

    def __init__(self, draw: Draw, *, name: str | None = None) -> None:
        super().__init__(id=name)
        self._draw, self._lines = draw, _laid_out(draw)

    def redraw(self) -> None:
        self._lines = _laid_out(self._draw)
        width, height = self.size
        grows = self.styles.is_auto_height
        self.refresh(layout=grows and (not width or len(self._lines(width)) != height))

    def get_content_height(self, container: Size, viewport: Size, width: int) -> int:
        return len(self._lines(width))

    def render_line(self, y: int) -> Strip:
        return paint(self, _line_at(self._lines(self.size.width), y), self.size.width)

    async def on_click(self, event: events.Click) -> None:
        at = event.get_content_offset(self)
        if at and (action := action_at(_line_at(self._lines(self.size.width), at.y), at.x)):
            await self.screen.run_action(action)


class Scroller(ScrollView, can_focus=True, inherit_bindings=False):
    """Scrolls up and down only, which leaves the left and right keys to the screen."""

    ALLOW_SELECT = False
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("down,j", "move(1)", "Down", show=False),
        Binding("up,k", "move(-1)", "Up", show=False),
        Binding("pagedown,ctrl+d", "page(1)", "Page down", show=False),
        Binding("pageup,ctrl+u", "page(-1)", "Page up", show=False),
        Binding("g,home", "edge(-1)", "Top", show=False),
        Binding("G,end", "edge(1)", "Bottom", show=False),
    ]

    @property
    def line_width(self) -> int:
        return self.scrollable_content_region.width

    def set_height(self, lines: int) -> None:
        self.virtual_size = Size(0, lines)

    def watch_show_vertical_scrollbar(self) -> None:
        """Textual does not move a scrollbar while it is hidden."""
        self.vertical_scrollbar.position = self.scroll_y

    def scroll_to_line(self, y: int) -> None:
        self.scroll_to(y=y, animate=False, immediate=True, force=True)

    def action_move(self, by: int) -> None:
        self.scroll_to_line(self.scroll_offset.y + by)

    def action_page(self, direction: int) -> None:
        self.action_move(direction * max(self.size.height - 2, 1))

    def action_edge(self, direction: int) -> None:
        self.action_move(direction * self.virtual_size.height)


class Page(Scroller):
    """Lines that may be more than fit. They are laid out only while the page is shown."""

    def __init__(self, draw: Draw, *, name: str | None = None, title: str = "") -> None:
        super().__init__(id=name)
        self.border_title = title
        self._draw, self._lines = draw, _laid_out(draw)

    def redraw(self) -> None:
        self._lines = _laid_out(self._draw)
        self.on_resize()
        self.refresh()

    def on_resize(self) -> None:
        if self.display and self.line_width > 0:
            self.set_height(len(self._lines(self.line_width)))

    def on_show(self) -> None:
        self.on_resize()

    def render_line(self, y: int) -> Strip:
        width = self.line_width
        return paint(self, _line_at(self._lines(width), y + self.scroll_offset.y), width)


class Rows(Scroller):
    """Any number of items with a cursor, a row each, under an optional header."""

    def __init__(
        self,
        row: Callable[[int, int], Line],
        header: Callable[[int], Line] | None = None,
        *,
        name: str | None = None,
        title: str = "",
        moved: Callable[[], object] = lambda: None,
        selectable: Callable[[int], bool] = lambda _: True,
    ) -> None:
        """`row` draws a row for a width. `moved` is called when the user has moved the cursor."""
        super().__init__(id=name)
        self.border_title = title
        self._row, self._header, self._moved, self.selectable = row, header, moved, selectable
        self._header_height = int(header is not None)
        self.count = self.cursor = 0
        self._painted: dict[tuple[int, int, bool], Strip] = {}

    def top_of(self, item: int) -> int:
        """The first row of an item."""
        return item

    def item_at(self, row: int) -> int:
        return row

    def redraw(self, count: int | None = None) -> None:
        if count is not None:
            self.count = count
            self.cursor = max(min(self.cursor, count - 1), 0)
        self.set_height(self.top_of(self.count) + self._header_height)
        self._painted.clear()
        self.refresh()

    def place_cursor(self, index: int) -> None:
        before, self.cursor = self.cursor, max(min(index, self.count - 1), 0)
        for item in (before, self.cursor):
            top = self.top_of(item)
            self.refresh_lines(top + self._header_height, self.top_of(item + 1) - top)
        self._show_cursor()

    def _show_cursor(self) -> None:
        shown = self.size.height - self._header_height
        if shown > 0:
            first = self.top_of(self.cursor)
            top = min(self.scroll_offset.y, first if first > 1 else 0)
            self.scroll_to_line(min(max(top, self.top_of(self.cursor + 1) - shown), first))

    def on_resize(self) -> None:
        self._show_cursor()

    def notify_style_update(self) -> None:
        super().notify_style_update()
        self._painted.clear()

    def render_line(self, y: int) -> Strip:
        width = self.line_width
        if self._header and y == 0:
            return paint(self, [Text(" "), *self._header(width - 1)], width)
        row = y - self._header_height + self.scroll_offset.y
        if (item := self.item_at(row)) >= self.count:
            return paint(self, [], width)
        key = (row, width, current := item == self.cursor and self.selectable(item))
        if key not in self._painted:
            if len(self._painted) > 500:
                self._painted.clear()
            line = self._row(row, width - 1)
            mark, backdrop = ("▌", "on-selection") if current and line else (" ", "")
            self._painted[key] = paint(self, [Text(mark, "primary"), *line], width, backdrop)
        return self._painted[key]

    def action_move(self, by: int) -> None:
        target = max(min(self.cursor + by, self.count - 1), 0)
        onward, back = range(target, self.count), range(target, -1, -1)
        for candidates in (onward, back) if by >= 0 else (back, onward):
            if (index := next(filter(self.selectable, candidates), None)) is not None:
                if index != self.cursor and self.count:
                    self.place_cursor(index)
                    self._moved()
                return

    def action_page(self, direction: int) -> None:
        row = self.top_of(self.cursor) + direction * max(self.size.height - 2, 1)
        self.action_move(self.item_at(max(row, 0)) - self.cursor or direction)

    def action_edge(self, direction: int) -> None:
        self.action_move(direction * self.count)

    def on_click(self, event: events.Click) -> None:
        """A click selects an item, and a click on the selected item is Enter."""
        at = event.get_content_offset(self)
        if at is None or at.y < self._header_height:
            return
        index = self.item_at(at.y - self._header_height + self.scroll_offset.y)
        if index >= self.count or not self.selectable(index):
            return
        if index == self.cursor:
            _app(self).simulate_key("enter")
        else:
            self.action_move(index - self.cursor)


class Blocks(Rows):
    """Items of several rows each. Given their `heights`, only those on the screen are drawn."""

    def __init__(
        self,
        draw: Callable[[int, int], list[Line]],
        heights: Callable[[int], Iterable[int]] | None = None,
        *,
        name: str,
        title: str,
        moved: Callable[[], object] = lambda: None,
    ) -> None:
        super().__init__(self._block_row, name=name, title=title, moved=moved)
        self._draw, self._heights = lru_cache(maxsize=256)(draw), heights
        self._tops, self._width = [0], 0
        self._centre_when_shown = False

    def top_of(self, item: int) -> int:
        return self._tops[min(item, len(self._tops) - 1)]

    def item_at(self, row: int) -> int:
        return bisect_right(self._tops, row) - 1 if row < self._tops[-1] else self.count

    def _block_row(self, row: int, width: int) -> Line:
        item = self.item_at(row)
        return _line_at(self._draw(item, self._width), row - self._tops[item])

    def redraw(self, count: int | None = None) -> None:
        """Without a `count`, the items' heights must be as they were."""
        self._draw.cache_clear()
        if count is not None and (width := self.line_width - 2) > 0:
            drawn = (len(self._draw(item, width)) for item in range(count))
            heights = self._heights(width) if self._heights else drawn
            self._tops, self._width = [0, *accumulate(heights)], width
        super().redraw(count)

    def on_resize(self) -> None:
        if self.line_width - 2 != self._width:
            self.redraw(self.count)
        if self._centre_when_shown:
            self.jump_to(self.cursor)

    def jump_to(self, item: int) -> None:
        """Move the cursor, and if that takes it off the screen, show what surrounds it too."""
        top, height = self.top_of(item), self.size.height
        self._centre_when_shown = not self._width
        if not self.scroll_offset.y <= top <= self.scroll_offset.y + height - 4:
            self.scroll_to_line(top - height // 2)
        self.place_cursor(item)
