"""The timeline: labels on the left, bars under a ruler on the right."""

from collections.abc import Callable
from typing import ClassVar, Final

from rich.cells import cell_len
from textual import events
from textual.binding import Binding, BindingType

from ...model import TurnRecord
from ...model.report.timing import horizon
from ...model.report.verdict import took
from ...model.text import format_duration
from ..cells import Line, Text, cell, fit
from ..marks import MODES, STATUSES
from ..widgets import Rows
from .axis import Window
from .lane import ARRIVAL, BARRIER, CRITICAL, RUNNING, WAITING, Lane, Track

_LEGEND: Final = (
    f"{ARRIVAL.text} arrived  {WAITING.text} waiting  {RUNNING} running  "
    f"{CRITICAL} critical path  {BARRIER} runs alone"
)
_TOOK: Final = 8


class Timeline(Rows):
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("plus,equals_sign", "zoom(2)", "Zoom in", show=False),
        Binding("minus", "zoom(0.5)", "Zoom out", show=False),
        Binding("z", "zoom_to_lane", "Zoom", tooltip="Zoom to the call, or out"),
        Binding("L,shift+right", "pan(0.25)", "Pan right", show=False),
        Binding("H,shift+left", "pan(-0.25)", "Pan left", show=False),
    ]

    def __init__(self, moved: Callable[[], object] = lambda: None, name: str | None = None) -> None:
        super().__init__(
            self._lane_row, self._ruler, name=name, moved=moved, selectable=lambda _: self.can_focus
        )
        self.border_title = "Timeline"
        self.border_subtitle = _LEGEND
        self.lanes: list[Lane] = []
        self.window = Window.over(0)
        self._replayed: tuple[TurnRecord, TurnRecord] | None = None
        self._now: int | None = None
        self._timed = False
        self._digits = self._longest_label = 0

    @property
    def lane(self) -> Lane | None:
        return self.lanes[self.cursor] if self.lanes else None

    def show(self, lanes: list[Lane]) -> None:
        self.lanes = lanes
        ends = [horizon(x.turn, x.elapsed) + x.offset for x in lanes if x.position is None]
        self._timed = any(ends)
        whole = Window.over(max(ends, default=0))
        self._digits = len(str(max((lane.position or 0 for lane in lanes), default=0)))
        self._longest_label = max((cell_len(x.label[:44]) + 2 * x.depth for x in lanes), default=0)
        self._look_at(whole.showing(*self.window[:2]) if self.window.zoomed else whole)
        self.redraw(len(lanes))

    def show_replay(self, turn: TurnRecord, state: TurnRecord, now: int | None) -> None:
        """Draw `turn` only as far as `state`, and what is yet to come faintly."""
        self._replayed, self._now = (turn, state), now
        window = self.window
        if now is not None and not window.start <= now <= window.start + window.length:
            self._look_at(window.showing(now - window.length / 2, window.length))
        self.redraw()

    def _ruler(self, width: int) -> Line:
        labels, track, tail = self._layout(width)
        ruler = [" "] * track
        at = -1 if self._now is None else self.window.column(self._now, track - tail)
        for column, label in self.window.ticks(track - tail) if self._timed else ():
            if column + len(label) < track and not column < at <= column + len(label):
                ruler[column : column + len(label) + 1] = f"╷{label}"
        title = cell(f"  {'#':>{self._digits}}     Call", labels - _TOOK - 1, "muted")
        line = [*title, *cell("Took ", _TOOK + 1, "muted", right=True), Text(" ")]
        if not 0 <= at < track:
            return [*line, Text("".join(ruler), "muted")]
        before, after = "".join(ruler[:at]), "".join(ruler[at + 1 :])
        return [*line, Text(before, "muted"), Text("▼", "accent"), Text(after, "muted")]

    def _lane_row(self, index: int, width: int) -> Line:
        lane = self.lanes[index]
        state = lane.turn
        if self._replayed and self._replayed[0] is state:
            state = self._replayed[1]
        labels, track, tail = self._layout(width)
        bars = Track(lane, self.window, track, tail).draw(state, self._now)
        return [*self._label(lane, state, labels), Text(" "), *bars]

    def _label(self, lane: Lane, state: TurnRecord, width: int) -> Line:
        indent = Text("  " * lane.depth)
        if lane.position is None:
            ended = state.ended.at if state.ended and state.response.streamed else None
            length = "" if ended is None else format_duration(ended)
            name = [Text(" " * (self._digits + 7)), indent, Text(lane.label, "accent")]
        else:
            arrived = lane.position < len(state.calls)
            call = (state if arrived else lane.turn).calls[lane.position]
            length = took(call, lane.elapsed if state is lane.turn else None) if arrived else ""
            name = [
                indent,
                lane.group_bracket(),
                Text(f" {lane.position:>{self._digits}} ", "muted"),
                STATUSES[call.status] if arrived else Text(" "),
                Text(" "),
                MODES[call.tags.mode],
                Text(f" {lane.label}", "" if arrived else "muted"),
            ]
        return [
            *fit(name, width - _TOOK - 3),
            Text(" "),
            *fit(lane.flag, 1),
            *cell(length, _TOOK, "muted", right=True),
            Text(" "),
        ]

    def _layout(self, width: int) -> tuple[int, int, int]:
        """The widths of the labels, of the track, and of the track's part past the window."""
        labels = min(self._digits + self._longest_label + _TOOK + 10, max(width // 2, 20))
        track = max(width - labels - 1, 4)
        return labels, track, track // 6 if track > 70 else 1

    def _look_at(self, window: Window) -> None:
        self.window = window
        zoom = f" · {format_duration(window.length)} of {format_duration(window.whole)}"
        self.border_title = f"Timeline{zoom if window.zoomed else ''}"
        self.redraw()

    def action_zoom(self, factor: float) -> None:
        extent = self.lane and self.lane.extent
        about = self._now if self._now is not None else extent[0] if extent else self.window.start
        self._look_at(self.window.zoom(factor, about))

    def action_zoom_to_lane(self) -> None:
        start, end = (self.lane and self.lane.extent) or (0, self.window.whole)
        close = self.window.showing(start - (end - start) * 0.2, (end - start) * 1.4)
        self._look_at(Window.over(close.whole) if close == self.window else close)

    def action_pan(self, share: float) -> None:
        self._look_at(self.window.pan(share))

    def _time_under(self, event: events.MouseEvent) -> float | None:
        labels, track, tail = self._layout(self.line_width - 1)
        column = event.get_content_offset_capture(self).x - labels - 2
        return self.window.time(column, track - tail) if column >= 0 else None

    def on_click(self, event: events.Click) -> None:
        on_ruler = event.get_content_offset_capture(self).y == 0
        if on_ruler and (at := self._time_under(event)) is not None:
            self.call_later(self.screen.run_action, f"seek_time({at})")

    def on_mouse_scroll_up(self, event: events.MouseScrollUp) -> None:
        self._wheel(event, 1.5)

    def on_mouse_scroll_down(self, event: events.MouseScrollDown) -> None:
        self._wheel(event, 1 / 1.5)

    def _wheel(self, event: events.MouseEvent, factor: float) -> None:
        if event.ctrl and (at := self._time_under(event)) is not None:
            self._look_at(self.window.zoom(factor, at))
