"""The screen of one turn."""

from collections.abc import Callable, Iterable
from functools import partial
from typing import ClassVar, Final

from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Container
from textual.content import Content
from textual.timer import Timer

from ...model import CallArrived, CallFinished, CallStarted, Decision
from ...model.wording import shorten
from ...storage import TurnFilter
from ..actions import TURN_BINDINGS, WHAT_IF, TurnActions
from ..cells import Line, Text
from ..loaded_turn import LoadedTurn
from ..session import Session
from ..timeline import Timeline
from ..verdict import verdict_lines
from ..widgets import Page, Panel, Rows, Scroller, tab_title
from . import panes
from .player import SPEEDS, Player
from .replayed import ReplayedTurn
from .values import call_lines, call_values, response_values
from .viewer import ViewerScreen

_TABS: Final = ("Call", "Scheduler", "Log", "Findings")
_CALL, _SCHEDULER = 0, 1
_BADGES: Final = {
    "identical": Text("✓ replay identical", "ok bold"),
    "diverged": Text("≠ replay diverged", "error bold"),
    "observed": Text("observed", "muted"),
}


class TurnScreen(TurnActions):
    AUTO_FOCUS = "Timeline"
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("right,l", "step(1)", "Step", key_display="←→", tooltip="Step forward"),
        Binding("left,h", "step(-1)", "Step back", show=False),
        Binding("space", "play", "Play", tooltip="Play or pause the replay"),
        WHAT_IF,
        Binding("enter", "details", "Details", tooltip="Show the call's values"),
        Binding("n", "finding(1)", "Finding", tooltip="Jump to the next finding"),
        Binding("N", "finding(-1)", "Previous finding", show=False),
        Binding("right_square_bracket", "turn_tab(1)", "Next tab"),
        Binding("left_square_bracket", "turn_tab(-1)", "Previous tab", show=False),
        Binding("full_stop", "decision(1)", "Decision", tooltip="Jump to the next decision"),
        Binding("comma", "decision(-1)", "Previous decision", show=False),
        Binding("0", "seek(1)", "Rewind", tooltip="Go to the replay's start", show=False),
        Binding("dollar_sign", "finish", "End", tooltip="Go to the replay's end", show=False),
        Binding("greater_than_sign", "speed(1)", "Faster", tooltip="Play faster", show=False),
        Binding("less_than_sign", "speed(-1)", "Slower", tooltip="Play slower", show=False),
        *TURN_BINDINGS,
        Binding("u", "parent", "Parent", tooltip="Open the parent turn"),
        Binding("f", "maximize", "Full screen", tooltip="Maximise the pane", show=False),
    ]

    def __init__(self, session: Session, turn: ReplayedTurn, search: str = "") -> None:
        """The cursor starts on the call that `search` names, else on one that went wrong."""
        super().__init__(shorten(turn.name, 60), session)
        self._turn, self._search = turn, search
        self._player = Player(turn)
        self._timer: Timer | None = None
        self._tab = _CALL
        self._verdict = Panel(self._draw_verdict, name="verdict")
        self._timeline = Timeline(self._show_call)
        self._transport = Panel(lambda w: self._player.draw(w), name="transport")
        self._call = Page(self._draw_call, name="call")
        self._scheduler = Page(self._draw_scheduler, name="scheduler")
        self._log = Rows(
            lambda at, _: self._player.log_row(at), name="log", moved=self._seek_to_log
        )
        self._findings = Page(lambda width: panes.turn_lines(self._turn, width), name="findings")
        self._panes: list[Scroller] = [self._call, self._scheduler, self._log, self._findings]

    def body(self) -> ComposeResult:
        yield self._verdict
        yield self._timeline
        yield self._transport
        yield Container(*self._panes, id="panes")

    def on_mount(self) -> None:
        self._arrange()
        self._show(self._turn)
        self._timeline.place_cursor(self._turn.lane_to_start_on(self._search))
        self.set_interval(self.session.poll_seconds, self._follow)

    def with_turn(self, then: Callable[[LoadedTurn], object]) -> None:
        then(self._turn)

    def exported(self) -> tuple[TurnFilter, int]:
        return TurnFilter(id=self._turn.record.id), 1

    def status(self) -> Iterable[Line]:
        record = self._turn.record
        yield [_BADGES[self._turn.replay.status]]
        if record.status != "complete":
            yield [Text(record.status, "warning")]
        for fact in (
            record.policy and record.policy.name,
            record.response.model,
            record.opened.conversation,
        ):
            if fact:
                yield [Text(shorten(fact, 40), "muted")]

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        applies = {
            "finding": bool(self._turn.finding_steps),
            "parent": self._turn.record.opened.parent is not None,
            "decision": self._turn.record.policy is not None,
            "turn_tab": not self._fits_all_panes,
        }
        return applies.get(action, True)

    @property
    def _fits_all_panes(self) -> bool:
        width, height = self.app.size
        return width >= 120 and height >= 36

    def on_resize(self) -> None:
        self._arrange()
        self._verdict.redraw()

    def _arrange(self) -> None:
        """All four panes side by side if there is room, else one at a time under tabs."""
        roomy = self._fits_all_panes
        self.set_class(roomy, "-roomy")
        for at, pane in enumerate(self._panes):
            pane.border_title = _TABS[at] if roomy else tab_title(_TABS, at)
            pane.border_subtitle = "" if roomy else Content("[ and ] switch")
            pane.display = roomy or at == self._tab
        if self.focused in self._panes and not roomy:
            self._panes[self._tab].focus()
        self.refresh_bindings()

    def _show(self, turn: ReplayedTurn) -> None:
        self._turn = turn
        self._player = Player(turn)
        self._timeline.show(turn.lanes)
        for widget in (self.title_bar, self._verdict, self._findings):
            widget.redraw()
        self._show_step()

    def _follow(self) -> None:
        """A turn that is still running is read again, unless it is being stepped through."""

        def refresh(turn: ReplayedTurn) -> None:
            if self._player.at_end:
                self._show(turn)

        record = self._turn.record
        if record.status == "running" and self.is_active and not self.busy_with("follow"):
            self.fetch("follow", lambda: ReplayedTurn(self.session.store, record.id), refresh)

    def _show_step(self) -> None:
        player = self._player
        self._timeline.show_replay(player.record, player.state, player.now)
        self._log.redraw(player.last)
        self._log.place_cursor(player.step - 1)
        for widget in (self._transport, self._scheduler, self._call):
            widget.redraw()
        if self._timer:
            self._timer.stop()
        if player.playing:
            pause, steps = player.pace
            self._timer = self.set_timer(pause, lambda: self._seek(player.step + steps))

    def _draw_verdict(self, width: int) -> list[Line]:
        turn = self._turn
        lines = verdict_lines(turn.record, turn.verdict, width, 1 + (self.app.size.height > 22))
        if divergence := turn.replay.divergence:
            return [*panes.divergence_lines(divergence, width), lines[0]]
        return lines

    def _draw_scheduler(self, width: int) -> list[Line]:
        return panes.scheduler_lines(self._player, self._turn.verdict.running_for, width)

    def _draw_call(self, width: int) -> list[Line]:
        lane = self._timeline.lane or self._turn.lanes[0]
        state = self._player.state if lane.turn is self._turn.record else lane.turn
        if lane.position is None:
            return panes.response_lines(state, width)
        if lane.position >= len(state.calls):
            return [[Text(lane.label, "bold"), Text("  has not arrived yet", "muted")]]
        return call_lines(state, state.calls[lane.position], width)

    def _seek(self, step: int) -> None:
        """Go to a step, with the cursor on the call that it concerns."""
        player = self._player
        player.seek(step)
        if isinstance(event := player.event, CallArrived | Decision | CallStarted | CallFinished):
            self._timeline.place_cursor(self._turn.lane_of(event.position))
        self._show_step()

    def action_seek(self, step: int) -> None:
        self._player.playing = False
        self._watch_scheduler()
        self._seek(step)

    def _watch_scheduler(self) -> None:
        if self._tab == _CALL and self._player.at_end:
            self.action_tab(_SCHEDULER)

    def action_step(self, by: int) -> None:
        self.action_seek(1 if by > 0 and self._player.at_end else self._player.step + by)

    def action_finish(self) -> None:
        self.action_seek(self._player.last)

    def action_decision(self, direction: int) -> None:
        self.action_seek(self._player.next_of(self._player.decisions(), direction))

    def action_finding(self, direction: int) -> None:
        self.action_seek(self._player.next_of(self._turn.finding_steps, direction))

    def action_play(self) -> None:
        player = self._player
        self._watch_scheduler()
        player.playing = not player.playing
        self._seek(1 if player.at_end else player.step)

    def action_speed(self, by: int) -> None:
        at = SPEEDS.index(self._player.speed) + by
        self._player.speed = SPEEDS[max(min(at, len(SPEEDS) - 1), 0)]
        self._transport.redraw()

    def action_tab(self, index: int) -> None:
        if index != self._tab:
            self._tab = index
            self.minimize()
            self._arrange()

    def action_turn_tab(self, by: int) -> None:
        self.action_tab((self._tab + by) % len(_TABS))

    def action_maximize(self) -> None:
        if self.maximized or self.focused is None:
            self.minimize()
        else:
            self.maximize(self.focused, container=False)

    def action_parent(self) -> None:
        if parent := self._turn.record.opened.parent:
            open_turn(self, parent.turn_id)

    def action_details(self) -> None:
        lane = self._timeline.lane or self._turn.lanes[0]
        if lane.call:
            first = "Error" if lane.call.error else "Output"
            values = call_values(lane.turn, lane.call)
            self.open(ViewerScreen(shorten(lane.label, 40), values, first))
        elif lane.turn is self._turn.record:
            self.open(ViewerScreen("response", response_values(lane.turn), "Assistant"))
        else:
            open_turn(self, lane.turn.id)

    def action_seek_time(self, at: float) -> None:
        self.action_seek(self._player.step_at(at))

    def _seek_to_log(self) -> None:
        self.action_seek(self._log.cursor + 1)

    def _show_call(self) -> None:
        if self._tab == _SCHEDULER and self._player.at_end:
            self.action_tab(_CALL)
        self._call.scroll_to_line(0)
        self._call.redraw()


def open_turn(over: TurnActions, turn_id: str, search: str = "") -> None:
    load = partial(ReplayedTurn, over.session.store, turn_id)
    over.fetch("turn", load, lambda turn: over.open(TurnScreen(over.session, turn, search)))
