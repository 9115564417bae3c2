"""Help: the keys of the screen that it was called from, and what the symbols mean."""

from collections.abc import Iterable
from dataclasses import replace
from typing import ClassVar, Final

from textual.app import ComposeResult
from textual.binding import Binding, BindingType

from ..model.effects import EFFECTS as EFFECT_WORDS
from .cells import Line, Text, cell, fit, heading, wrap
from .marks import EFFECTS, MODES, SEVERITIES, STATUSES
from .timeline import lane
from .widgets import Page, View

_SYMBOLS: Final[dict[str, list[tuple[Text, str]]]] = {
    "Calls": [(mark, status) for status, mark in STATUSES.items()],
    "Writes": [(mark, EFFECT_WORDS[effect]) for effect, mark in EFFECTS.items()],
    "Modes": [(mark, mode or "unknown") for mode, mark in MODES.items()],
    "Findings": [(mark, severity) for severity, mark in SEVERITIES.items()],
    "Timeline": [
        (lane.ARRIVAL, "the call arrives"),
        (lane.WAITING, "it waits"),
        (Text(lane.RUNNING, "ok"), "it runs"),
        (Text(lane.CRITICAL, "ok"), "on the critical path"),
        (Text(lane.STRAY, "error"), "a stray write, still running"),
        (Text(lane.START_UNKNOWN, "ok"), "its start was not recorded"),
        (Text("╭", "muted"), "a planner group"),
        (Text(lane.BARRIER, "muted"), "a barrier: runs alone"),
        (lane.RESPONSE_END, "the response ends"),
        (lane.INTERRUPT, "an interrupt"),
        (lane.PLAYHEAD, "the replay's position"),
        (lane.TO_COME, "yet to come in the replay"),
        (Text("≠", "accent"), "a difference"),
    ],
}
_COLUMN: Final = 32


class HelpScreen(View):
    AUTO_FOCUS = "Page"
    BINDINGS: ClassVar[list[BindingType]] = [Binding("question_mark,f1", "back", show=False)]

    def __init__(self, about: View) -> None:
        super().__init__("Help")
        self._notes = about.NOTES
        keys: dict[str, tuple[list[str], str]] = {}
        for _, binding, _, _ in about.active_keys():
            if meaning := binding.tooltip or binding.description:
                shown = about.app.get_key_display(replace(binding, key_display=None))
                action = binding.action.removeprefix("app.")
                keys.setdefault(action, ([], meaning))[0].append(shown)
        self._keys = [(_shortlist(shown), meaning) for shown, meaning in keys.values()]

    def body(self) -> ComposeResult:
        yield Page(self._draw, name="help", title="Help")

    def _draw(self, width: int) -> list[Line]:
        keys = [[*cell(key, 9, "accent bold"), Text(f" {meaning}")] for key, meaning in self._keys]
        lines = [heading("Keys"), *_columns(keys, 37 if width < 120 else 40, width)]
        for title, notes in self._notes.items():
            lines += [[], heading(title)]
            for term, meaning in notes:
                lines += wrap([Text(meaning)], width, cell(term, 30, "accent"))
        lines += [[], heading("Symbols")]
        for title, symbols in _SYMBOLS.items():
            entries = ([mark, Text(f" {meaning}")] for mark, meaning in symbols)
            for at, row in enumerate(
                _columns(entries, 17 if title != "Timeline" else _COLUMN, width - 11)
            ):
                lines.append([*cell("" if at else title, 11, "muted"), *row])
        return lines


def _shortlist(keys: list[str]) -> str:
    both = " ".join([*dict.fromkeys(keys)][:2])
    return both if len(both) <= 9 else keys[0]


def _columns(entries: Iterable[Line], column: int, width: int) -> list[Line]:
    """Lay the entries out in columns, filling each column before the next."""
    listed, across = [*entries], max(width // column, 1)
    down = -(-len(listed) // across)
    size = column if across > 1 else width
    return [
        [piece for entry in listed[row::down] for piece in fit(entry, size)] for row in range(down)
    ]
