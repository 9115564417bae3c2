"""What the screens that simulate share: the changes to try, and the keys that make them."""

from collections.abc import Iterable
from typing import Final, TypeVar

from msgspec import structs
from textual.binding import Binding

from ...model import PRESETS, CallRecord, Mode, TurnRecord
from ...replay import Changes
from ..cells import Line, Text, labelled
from ..widgets import View

T = TypeVar("T")

POLICY_KEY: Final = Binding("p", "next_policy", "Policy", tooltip="Try the next policy")
CHANGE_KEYS: Final = [
    POLICY_KEY,
    Binding("o", "outcome", "Outcome", tooltip="Make it fail, or succeed"),
    Binding("m", "mode", "Mode", tooltip="Change its tool's mode"),
    Binding("r", "reset", "Reset", tooltip="Undo all changes"),
]
_MODES: Final[tuple[Mode, ...]] = ("read", "write", "exclusive")


def _next_option(options: Iterable[T], current: object) -> T:
    """The option after the current one. The first comes after the last."""
    listed = [*options]
    return listed[next((at + 1 for at, x in enumerate(listed) if x == current), 0) % len(listed)]


class Simulation(View):
    record: TurnRecord
    """The turn whose policy is the recorded one."""
    changes: Changes

    def simulate(self, changes: Changes) -> None:
        raise NotImplementedError

    def selected_call(self) -> tuple[str | int, CallRecord] | None:
        """The call under the cursor, after the way in which `Changes` names it."""
        return None

    def status(self) -> Iterable[Line]:
        yield [Text("simulated", "accent")]
        yield [Text("no handler runs", "muted")]

    def on_mount(self) -> None:
        self.simulate(self.changes)

    def policy_lines(self, width: int) -> list[Line]:
        chosen = self.changes.policy_for(self.record).name
        options = [
            Text(f"● {name}  ", "primary bold")
            if name == chosen
            else Text(f"○ {name}  ", "muted", f"policy({name!r})")
            for name in dict.fromkeys([*PRESETS, chosen])
        ]
        return labelled("Policy", options, width, 10)

    def action_policy(self, name: str) -> None:
        """Choosing the recorded preset restores the recorded policy, with its concurrency cap."""
        recorded = self.record.policy is not None and self.record.policy.name == name
        self.simulate(structs.replace(self.changes, policy=None if recorded else PRESETS[name]))

    def action_next_policy(self) -> None:
        self.action_policy(_next_option(PRESETS, self.changes.policy_for(self.record).name))

    def action_mode(self) -> None:
        if (selected := self.selected_call()) is None:
            return self.say("Move to a call first")
        call, modes = selected[1], dict(self.changes.modes)
        mode = _next_option(_MODES, modes.pop(call.name, call.tags.mode))
        modes |= {} if mode == call.tags.mode else {call.name: mode}
        return self.simulate(structs.replace(self.changes, modes=modes))

    def action_outcome(self) -> None:
        """The opposite of what was recorded, or the recorded outcome again."""
        if (selected := self.selected_call()) is None:
            return self.say("Move to a call first")
        selector, call = selected
        field = "succeed" if call.failed else "fail"
        forced = sorted({*getattr(self.changes, field)} ^ {selector})
        return self.simulate(structs.replace(self.changes, **{field: forced}))

    def action_reset(self) -> None:
        self.simulate(Changes())
