"""The screen of one turn."""

from collections.abc import Callable, Iterable
from typing import ClassVar, Final

from msgspec import structs
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Container
from textual.content import Content
from textual.timer import Timer

from ...model import CallArrived, CallFinished, CallRef, CallStarted, Decision
from ...model.wording import shorten
from ..actions import EXPLORE, SHARED_KEYS, WHAT_IF, Actions
from ..cells import Line, Text
from ..conversation.origins import ORIGINS, show_origins
from ..loaded import LoadedConversation, ShowEntry, Subject
from ..session import Session
from ..timeline import Lane, Timeline
from ..timeline.axis import Window
from ..verdict import verdict_lines
from ..widgets import Page, Panel, Rows, Scroller, tab_title
from . import panes
from .player import SPEEDS, Player
from .replayed import ReplayedTurn
from .values import call_lines, response_values
from .viewer import ViewerScreen, call_viewer

_TABS: Final = ("Call", "Scheduler", "Log", "Findings")
_CALL, _SCHEDULER = 0, 1
_BADGES: Final = {
    "identical": Text("✓ replay identical", "ok bold"),
    "diverged": Text("≠ replay diverged", "error bold"),
    "observed": Text("observed", "muted"),
}


class TurnScreen(Actions):
    AUTO_FOCUS = "Timeline"
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("right,l", "step(1)", "Step", key_display="←→", tooltip="Step forward"),
        Binding("left,h", "step(-1)", "Step back", show=False),
        Binding("space", "play", "Play", tooltip="Play or pause the replay"),
        WHAT_IF,
        Binding("enter", "details", "Details", tooltip="Show the call's values"),
        Binding("J", "neighbour(1)", "Turn", key_display="J K", tooltip="Go to the next turn"),
        Binding(
            "K", "neighbour(-1)", "Previous turn", tooltip="Go to the previous turn", show=False
        ),
        Binding("s", "story", "Story", tooltip="Show this turn in its conversation"),
        ORIGINS,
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
        EXPLORE,
        *SHARED_KEYS,
        Binding("u", "parent", "Parent", tooltip="Open the parent turn"),
        Binding("f", "maximize", "Full screen", tooltip="Maximise the pane", show=False),
    ]

    def __init__(
        self, session: Session, turn: ReplayedTurn, lane: int, within: LoadedConversation | None
    ) -> None:
        """`within` is the turn's conversation, if that is loaded already."""
        super().__init__(shorten(turn.name, 60), session)
        self._turn, self._first_lane, self._within = turn, lane, within
        self._opened_from_story = within is not None
        self._first_turn = self._heading_for = turn.record.id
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
        self._timeline.place_cursor(self._first_lane)

    def with_subject(self, then: Callable[[Subject], object]) -> None:
        then(self._turn)

    def status(self) -> Iterable[Line]:
        record = self._turn.record
        yield [_BADGES[self._turn.replay.status]]
        if record.status != "complete":
            yield [Text(record.status, "warning")]
        for fact in (
            record.policy and record.policy.name,
            record.response.model,
            self._turn.name if self._within else record.opened.conversation,
        ):
            if fact:
                yield [Text(shorten(fact, 40), "muted")]

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        applies = {
            "finding": bool(self._turn.finding_steps),
            "neighbour": self._turn.record.opened.conversation is not None,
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
        self._turn, numbers = turn, self._within.numbers if self._within else {}
        numbered = turn.id in numbers and f"turn {numbers[turn.id]:,} of {len(numbers):,}"
        self.breadcrumb = numbered or shorten(turn.name, 60)
        self._player = Player(turn)
        self._timeline.show(turn.lanes)
        for widget in (self.title_bar, self._verdict, self._findings):
            widget.redraw()
        self._show_step()

    def reload(self) -> None:
        """An observed turn is replaced as more of its spans come. Stepping is not disturbed."""

        def refresh(turn: ReplayedTurn) -> None:
            if self._player.at_end and turn.record.id == self._turn.record.id:
                self._show(turn)

        record = self._turn.record
        if record.status == "running" or record.policy is None:
            self.fetch("reload", lambda: ReplayedTurn(self.session.store, record.id), refresh)

    def tick(self) -> None:
        if self._turn.record.status == "running":
            self.reload()

    def _with_conversation(self, then: Callable[[LoadedConversation], object]) -> None:
        record = self._turn.record

        def keep(loaded: LoadedConversation) -> None:
            self._within = loaded
            then(loaded)

        if self._within and self.version in (None, self._within.version):
            keep(self._within)
        else:
            name = record.opened.conversation or record.id
            self.fetch("conversation", lambda: LoadedConversation(self.session.store, name), keep)

    def action_neighbour(self, by: int) -> None:
        def show(turn: ReplayedTurn) -> None:
            self._timeline.window = Window.over(0)
            self._show(turn)
            self._timeline.place_cursor(turn.lane_to_start_on(""))
            self._show_call()
            self.refresh_bindings()

        def go(within: LoadedConversation) -> None:
            # Keys may come faster than turns load, so count from the last turn asked for.
            if (turn_id := within.neighbour(self._heading_for, by)) is None:
                self.say(f"This is the {'last' if by > 0 else 'first'} turn")
            else:
                self._heading_for = turn_id
                self.fetch("turn", lambda: ReplayedTurn(self.session.store, turn_id), show)

        self._with_conversation(go)

    def action_story(self) -> None:
        lane = self._lane
        self._with_conversation(
            lambda loaded: self.post_message(
                ShowEntry(loaded, loaded.entry_of(lane.turn.id, lane.position))
            )
        )

    def action_back(self) -> None:
        """After moving among turns, the story underneath shows the turn that was left."""
        if self._opened_from_story and self._heading_for != self._first_turn:
            self.action_story()
        else:
            super().action_back()

    def action_origins(self) -> None:
        lane = self._lane
        if (position := lane.position) is None:
            self.say("Move to a call first")
        else:
            call = CallRef(lane.turn.id, position)
            self._with_conversation(lambda loaded: show_origins(self, loaded, call))

    @property
    def _lane(self) -> Lane:
        return self._timeline.lane or self._turn.lanes[0]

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
        verdict = turn.verdict
        if self._within:
            verdict = structs.replace(verdict, headline=self._within.numbered(verdict.headline))
        lines = verdict_lines(turn.record, verdict, width, 1 + (self.app.size.height > 22))
        if divergence := turn.replay.divergence:
            return [*panes.divergence_lines(divergence, width), lines[0]]
        return lines

    def _draw_scheduler(self, width: int) -> list[Line]:
        return panes.scheduler_lines(self._player, self._turn.verdict.running_for, width)

    def _draw_call(self, width: int) -> list[Line]:
        lane = self._lane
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
        lane = self._lane
        if lane.call:
            self.open(call_viewer(lane.turn, lane.call))
        elif lane.turn is self._turn.record:
            self.open(ViewerScreen("response", response_values(lane.turn)))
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


def open_turn(
    over: Actions, turn_id: str, search: str = "", within: LoadedConversation | None = None
) -> None:
    """The cursor starts on the call whose ID `search` holds, else on one that went wrong."""

    def show(turn: ReplayedTurn) -> None:
        over.open(TurnScreen(over.session, turn, turn.lane_to_start_on(search), within))

    over.fetch("turn", lambda: ReplayedTurn(over.session.store, turn_id), show)
