"""The position in a replay, and the turn's state at that position."""

from collections.abc import Iterable
from typing import Final

from ...model import Decision, Event
from ...model.report.narration import narrate
from ...model.text import format_duration
from ...model.wording import Names
from ..cells import Line, Text, cell, fit, wrap
from ..marks import SEVERITIES
from .replayed import ReplayedTurn

SPEEDS: Final = (0.5, 1, 2, 4, 8, 16, 64)
_STEPS_A_SECOND: Final = 2
_FRAMES_A_SECOND: Final = 16


class Player:
    """Step n shows the first n events. The last step is the turn as it was recorded."""

    def __init__(self, turn: ReplayedTurn) -> None:
        self.record, self.replay = record, replay = turn.record, turn.replay
        self.last = len(replay.events) + (replay.divergence is not None)
        self.step = self.last
        self.state = record
        self.playing = False
        self.speed: float = 1
        self.names = Names(record)
        self._marks = {n: SEVERITIES[found.severity] for n, found in turn.finding_steps.items()}
        if replay.divergence:
            self._marks[min(replay.divergence.step + 1, self.last)] = Text("≠", "error bold")

    @property
    def at_end(self) -> bool:
        return self.step == self.last

    @property
    def event(self) -> Event | None:
        """The event that was applied last."""
        return self.replay.events[self.step - 1] if self.step <= len(self.replay.events) else None

    @property
    def now(self) -> int | None:
        return None if self.at_end or self.event is None else self.event.at

    @property
    def pace(self) -> tuple[float, int]:
        """Seconds from one frame to the next, and steps in a frame."""
        rate = self.speed * _STEPS_A_SECOND
        return 1 / min(rate, _FRAMES_A_SECOND), max(round(rate / _FRAMES_A_SECOND), 1)

    def seek(self, step: int) -> None:
        before, self.step = self.step, max(min(step, self.last), 1)
        if self.at_end:
            self.state, self.playing = self.record, False
        elif self.step > before:
            for event in self.replay.events[before : self.step]:
                self.state.apply(event)
        elif self.step < before:
            self.state = self.replay.state_at(self.step)

    def step_at(self, time: float) -> int:
        steps = enumerate(self.replay.events, 1)
        return max(
            (n for n, event in steps if event.at is not None and event.at <= time), default=1
        )

    def decisions(self) -> Iterable[int]:
        steps = enumerate(self.replay.events, 1)
        return (n for n, event in steps if isinstance(event, Decision) and event.action != "emit")

    def next_of(self, steps: Iterable[int], direction: int) -> int:
        """The nearest of `steps` in that direction, wrapping around at the ends."""
        return min(
            steps, key=lambda n: (direction * (n - self.step) - 1) % self.last, default=self.step
        )

    def sentence(self, event: Event) -> str:
        return narrate(event, self.record, self.names)

    def draw(self, width: int) -> list[Line]:
        """A bar to seek on, with findings marked at their steps, and what happened at this step."""
        count = f"{self.step:>{len(str(self.last))}}/{self.last}"
        left = [
            Text(" ‖ " if self.playing else " ▶ ", "accent bold", "play"),
            Text("Replay " if self.record.policy else "Observed ", "bold", "play"),
        ]
        right = [Text(f" {count} ", "muted"), *cell(f"{self.speed:g}×", 5, "muted")]  # noqa: RUF001
        cells = max(width - sum(len(piece.text) for piece in left + right), 2)
        scale = (cells - 1) / max(self.last - 1, 1)
        here = round((self.step - 1) * scale)
        track = [("━", "accent")] * here + [("─", "faint")] * (cells - here)
        bar = [Text(*look, f"seek({round(x / scale) + 1})") for x, look in enumerate(track)]
        for step, mark in self._marks.items():
            bar[round((step - 1) * scale)] = Text(mark.text, mark.role, f"seek({step})")
        bar[here] = Text("●", "accent")
        return [[*left, *bar, *right], *wrap(self._caption(), width - 1, [Text("   ")], most=1)]

    def log_row(self, index: int) -> Line:
        """One event of the replay in words."""
        if index >= len(self.replay.events):
            return [Text(" " * 11), Text("The rest is shown as it was recorded", "muted italic")]
        event = self.replay.events[index]
        at = cell("" if event.at is None else format_duration(event.at), 8, "muted", right=True)
        mark = fit([self._marks.get(index + 1, Text(""))], 2)
        dull = index >= self.step or (isinstance(event, Decision) and event.action == "emit")
        return [*at, Text(" "), *mark, Text(self.sentence(event), "muted" if dull else "")]

    def _caption(self) -> Line:
        if self.at_end or self.event is None:
            return [Text("The whole turn. Press → to step through it, or space to play.", "muted")]
        at = "" if self.event.at is None else f"{format_duration(self.event.at)}  "
        divergence = self.replay.divergence
        if divergence and self.step > divergence.step:
            return [Text("≠ diverged  ", "error bold"), Text(self.sentence(self.event))]
        return [Text(at, "muted"), Text(self.sentence(self.event))]
