"""Where each argument of a call came from, and what was written since."""

from typing import ClassVar, Final

from textual.app import ComposeResult
from textual.binding import Binding, BindingType

from ...model import CallRef
from ...model.report.origins import Origin, Source, origins_of
from ...model.report.story import Called, Said
from ..cells import Line, Text, cell, highlighted, wrap
from ..loaded import LoadedConversation, ShowEntry
from ..marks import EFFECTS
from ..widgets import Blocks, Panel, View
from .story import other_arguments

ORIGINS: Final = Binding("o", "origins", "Origins", tooltip="Where its values came from")
_MOST_WRITES: Final = 5
_DOUBTS: Final = (
    Text("✓ ", "ok"),  # the model was given the value
    Text("! ", "warning"),  # it last read the value before a write
    Text("? ", "warning"),  # the record cannot say
    Text("✗ ", "error"),  # nothing gave it the value
)


def show_origins(over: View, loaded: LoadedConversation, call: CallRef) -> None:
    def show(origins: list[Origin]) -> None:
        if origins:
            over.open(OriginsScreen(loaded, call, origins))
        else:
            over.say("No text or number is on record in this call's arguments")

    over.fetch("origins", lambda: origins_of(loaded.conversation, call), show)


class OriginsScreen(View):
    AUTO_FOCUS = "#origins"
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("enter", "source", "Go to its source", tooltip="Go to what first held the value")
    ]

    def __init__(self, loaded: LoadedConversation, call: CallRef, origins: list[Origin]) -> None:
        super().__init__("Origins")
        self._loaded, self._origins = loaded, origins
        self._doubts = [_doubt(loaded, origin) for origin in origins]
        self._call = loaded.story[loaded.entry_of(call.turn_id, call.position)]
        title = "Where each value came from"
        self._list = Blocks(self._draw, name="origins", title=title, moved=self.refresh_bindings)

    def body(self) -> ComposeResult:
        yield Panel(self._draw_call, name="summary")
        yield self._list

    def on_mount(self) -> None:
        self._list.redraw(len(self._origins))
        self._list.jump_to(self._doubts.index(max(self._doubts)))

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        return action != "source" or self._origins[self._list.cursor].source is not None

    def _turn(self, turn_id: str) -> str:
        number = self._loaded.numbers.get(turn_id)
        return f"turn {number:,}" if number else "sub-agent"

    def _draw_call(self, width: int) -> list[Line]:
        label = self._call.label if isinstance(self._call, Called) else ""
        line = [Text(label, "bold"), Text(f"  {self._turn(self._call.turn_id)}", "muted")]
        return wrap(line, width, most=2)

    def _draw(self, at: int, width: int) -> list[Line]:
        origin = self._origins[at]
        mark = _DOUBTS[self._doubts[at]]
        role = mark.role if self._doubts[at] else ""
        value = [Text(origin.argument, "primary"), Text(" = ", "muted"), Text(origin.value, "bold")]
        lines = [Line()] * bool(at) + wrap(value, width, [mark], most=2)
        lines += wrap([Text(origin.sentence, role)], width, [Text("  ")])

        def add(turn_id: str, line: Line) -> None:
            lines.extend(wrap(line, width, cell(f"  {self._turn(turn_id)}", 13, "muted"), most=2))

        if source := origin.source:
            add(source.turn_id, highlighted([Text(source.excerpt, "muted")], origin.value))
        for write in origin.writes_between[-_MOST_WRITES:]:
            call = self._loaded.story[self._loaded.entry_of(write.turn_id, write.position)]
            rest = other_arguments(self._loaded, call) if isinstance(call, Called) else ""
            add(
                write.turn_id,
                [EFFECTS[write.effect], Text(f" {write.label} "), Text(rest, "muted")],
            )
        if origin.latest and source and origin.latest.step != source.step:
            latest = origin.latest
            add(latest.turn_id, highlighted([Text(latest.excerpt, "muted")], origin.value))
        return lines

    def action_source(self) -> None:
        if source := self._origins[self._list.cursor].source:
            self.post_message(ShowEntry(self._loaded, self._entry_of(source)))

    def _entry_of(self, source: Source) -> int:
        loaded = self._loaded
        start = loaded.entry_of(source.turn_id, source.position)
        if source.position is not None:
            return start
        # The story has an entry for each of a turn's messages, in the order of their steps.
        steps, step = loaded.conversation.steps, source.step
        while step and steps[step - 1].turn is steps[source.step].turn:
            step -= 1
        entry = start + source.step - step
        return entry if isinstance(loaded.story[entry], Said) else start


def _doubt(loaded: LoadedConversation, origin: Origin) -> int:
    """An index into `_DOUBTS`."""
    if not origin.given:
        return 2 if origin.given is None else 3
    latest = origin.latest
    if latest is None or latest.role != "result":
        return 0  # what a user said is not made stale by a write
    read = loaded.entry_of(latest.turn_id, latest.position)
    return int(any(loaded.entry_of(w.turn_id, w.position) > read for w in origin.writes_between))
