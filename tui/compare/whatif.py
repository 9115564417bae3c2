"""The recorded turn beside a simulation of it, which the keys change."""

from collections.abc import Iterable
from typing import ClassVar, Final, TypeVar

from msgspec import structs
from textual.app import ComposeResult
from textual.binding import Binding, BindingType

from ...model import PRESETS, CallRecord, Mode, TurnRecord
from ...model.wording import count, listing
from ...replay import Changes, what_if
from ..cells import Line, Text, joined, labelled
from ..widgets import Panel, View
from .diff import Comparison, DiffScreen

T = TypeVar("T")

POLICY_BINDING: Final = Binding("p", "next_policy", "Policy", tooltip="Try the next policy")
_MODES: Final[tuple[Mode, ...]] = ("read", "write", "exclusive")


def next_option(options: Iterable[T], current: object) -> T:
    """The option after the current one. The first comes after the last."""
    listed = [*options]
    return listed[next((at + 1 for at, x in enumerate(listed) if x == current), 0) % len(listed)]


class Simulation(View):
    """A screen that simulates a turn under changes, of which `p` picks the policy."""

    record: TurnRecord
    changes: Changes

    def simulate(self, changes: Changes) -> None:
        raise NotImplementedError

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
        self.action_policy(next_option(PRESETS, self.changes.policy_for(self.record).name))


def describe(record: TurnRecord, changes: Changes) -> list[str]:
    """A phrase for each change, apart from the policy."""

    def named(position: object) -> str:
        return f"#{position} {record.calls[int(str(position))].name}"

    parts = [
        f"{tool} is {'' if m == 'exclusive' else 'a '}{m}" for tool, m in changes.modes.items()
    ]
    parts += [f"{named(position)} fails" for position in changes.fail]
    parts += [f"{named(position)} succeeds" for position in changes.succeed]
    if order := changes.order:
        parts.append(f"first to end: {listing([named(position) for position in order])}")
    if changes.interrupt_after is not None:
        parts.append(f"an interrupt comes after {count(changes.interrupt_after, 'call')}")
    return parts


class WhatIfScreen(DiffScreen, Simulation):
    BINDINGS: ClassVar[list[BindingType]] = [
        POLICY_BINDING,
        Binding("o", "outcome", "Outcome", tooltip="Make it fail, or succeed"),
        Binding("m", "mode", "Mode", tooltip="Change its tool's mode"),
        Binding("r", "reset", "Reset", tooltip="Undo all changes"),
    ]

    def __init__(self, record: TurnRecord, changes: Changes) -> None:
        super().__init__("What if")
        self.record, self.changes = record, changes
        self._controls = Panel(self._draw_controls, name="controls")

    def body(self) -> ComposeResult:
        yield self._controls
        yield from super().body()

    def status(self) -> Iterable[Line]:
        yield [Text("simulated", "accent")]
        yield [Text("no handler runs", "muted")]

    def _draw_controls(self, width: int) -> list[Line]:
        changed = joined([Text(part)] for part in describe(self.record, self.changes))
        hint = [Text("none; pick a call, then o for its outcome or m for its mode", "muted")]
        return [
            *self.policy_lines(width),
            *labelled("Changes", changed or hint, width, 10)[:3],
        ]

    def simulate(self, changes: Changes) -> None:
        record, self.changes = self.record, changes
        self._controls.redraw()

        def compare() -> Comparison:
            result = what_if(record, changes)
            was = f"recorded: {record.policy.name}" if record.policy else "observed"
            titles = (was, f"what if: {changes.policy_for(record).name}")
            turns = (result.recorded, result.simulated)
            return Comparison(turns, titles, result.diff, result.assumptions)

        self.fetch("simulate", compare, self.show)

    def _selected(self) -> CallRecord | None:
        lane = self.timeline.lane
        if lane is None or lane.position is None:
            self.say("Move to a call first")
            return None
        return self.record.calls[lane.position]

    def action_mode(self) -> None:
        if call := self._selected():
            modes = dict(self.changes.modes)
            mode = next_option(_MODES, modes.pop(call.name, call.tags.mode))
            modes |= {} if mode == call.tags.mode else {call.name: mode}
            self.simulate(structs.replace(self.changes, modes=modes))

    def action_outcome(self) -> None:
        """The opposite of what was recorded, or the recorded outcome again."""
        if call := self._selected():
            field = "succeed" if call.failed else "fail"
            forced = sorted({*getattr(self.changes, field)} ^ {call.position})
            self.simulate(structs.replace(self.changes, **{field: forced}))

    def action_reset(self) -> None:
        self.simulate(Changes())
