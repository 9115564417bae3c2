"""A whole conversation simulated under changes: each call as it ended, and as it would have."""

from typing import ClassVar

from textual.app import ComposeResult
from textual.binding import Binding, BindingType

from ...model import CallRecord
from ...model.labels import call_label
from ...replay import Changes, ConversationWhatIf, what_if_conversation
from ..cells import Line, Text, cell, fit, labelled
from ..loaded import LoadedConversation
from ..marks import MODES, SEVERITIES, STATUSES
from ..widgets import Panel, Rows
from .diff import Comparison, DiffScreen
from .simulation import CHANGE_KEYS, Simulation


class ConversationWhatIfScreen(Simulation):
    AUTO_FOCUS = "#calls"
    BINDINGS: ClassVar[list[BindingType]] = [
        *CHANGE_KEYS,
        Binding("enter", "timeline", "Timeline", tooltip="Compare this turn's timelines"),
    ]

    def __init__(self, loaded: LoadedConversation) -> None:
        """A conversation with an error starts under `planned`, whose guards may prevent it."""
        super().__init__("What if")
        self._turns = turns = loaded.conversation.turns
        self.record = turns[0]
        self.changes = Changes(policy="planned" if loaded.verdict.severity == "error" else None)
        self._calls = [(at, call) for at, turn in enumerate(turns) for call in turn.calls]
        """Each after the index of its turn."""
        self._result: ConversationWhatIf | None = None
        self._controls = Panel(self._draw_controls, name="controls")
        self._rows = Rows(self._row, self._header, name="calls", title="Calls")

    def body(self) -> ComposeResult:
        yield self._controls
        yield self._rows

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        return action != "timeline" or bool(self._rows.count)

    def selected_call(self) -> tuple[str, CallRecord] | None:
        if not self._rows.count:
            return None
        turn, call = self._calls[self._rows.cursor]
        return f"{turn + 1}:{call.position}", call

    def simulate(self, changes: Changes) -> None:
        self.changes = changes
        self._controls.redraw()
        self.fetch(
            "simulate",
            lambda: what_if_conversation(self._turns, changes),
            self._show,
            queue=self.queue,
        )

    def _show(self, result: ConversationWhatIf) -> None:
        first_time, self._result = self._result is None, result
        self._rows.redraw(len(self._calls))
        if first_time and (departure := result.departure):
            earlier = sum(len(turn.calls) for turn in self._turns[: departure.turn - 1])
            self._rows.place_cursor(earlier + departure.position)
        self._controls.redraw()
        self.refresh_bindings()

    def _draw_controls(self, width: int) -> list[Line]:
        lines, result = self.policy_lines(width), self._result
        if result is None:
            return [*lines, [Text("Simulating…", "muted")]]
        role = SEVERITIES[result.severity].role if result.severity else ""
        lines += labelled("Result", [Text(result.headline, f"{role} bold")], width, 10)[:4]
        if result.departure:
            lines += labelled("Departs", [Text(result.departure.sentence)], width, 10)[:4]
        return lines

    def _widths(self, width: int) -> tuple[int, int, int]:
        """Of the turn's number, of the call, and of its recorded ending."""
        digits, recorded = max(len(str(len(self._turns))), 4), min(max(width // 6, 12), 32)
        return digits, min(max(width - digits - recorded - 40, 16), 60), recorded

    def _header(self, width: int) -> Line:
        digits, label, recorded = self._widths(width)
        return [
            Text(
                f"{'Turn':>{digits}}   {'Call':{label}} {'Recorded':{recorded}}   What if", "muted"
            )
        ]

    def _row(self, index: int, width: int) -> Line:
        assert self._result
        (turn, was), departure = self._calls[index], self._result.departure
        now = self._result.turns[turn].simulated.calls[was.position]
        digits, label, recorded = self._widths(width)
        assumed = departure is not None and turn >= departure.turn
        return [
            *cell("" if was.position else str(turn + 1), digits, "muted", right=True),
            Text(" "),
            MODES[now.tags.mode],
            *cell(f" {call_label(was.name, was.arguments)}", label + 2),
            *fit([_ending(was)], recorded),
            Text(" ≠ " if was.fate != now.fate else "   ", "accent bold"),
            _ending(now),
            Text(" (if sent)" if assumed else "", "muted italic"),
        ]

    def action_timeline(self) -> None:
        if self._result:
            turn, _ = self._calls[self._rows.cursor]
            self.open(
                DiffScreen(f"turn {turn + 1}", Comparison.of_what_if(self._result.turns[turn]))
            )


def _ending(call: CallRecord) -> Text:
    mark = STATUSES[call.status]
    return mark.with_text(f"{mark.text} {call.fate}")
