"""Dialogs that ask for a choice or a line of text."""

from collections.abc import Sequence
from typing import ClassVar

from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Vertical
from textual.screen import ModalScreen
from textual.widgets import Input

from ..cells import Line, Text, cell, wrap
from .lines import Panel, Rows


class _Dialog(ModalScreen[str]):
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("escape", "answer(None)", "Cancel"),
        Binding("ctrl+q", "app.quit"),
    ]

    def action_answer(self, answer: str | None) -> None:
        if self.is_active:
            self.dismiss(answer)


class Menu(_Dialog):
    """Answers with the label of one of a few choices, each a label and a note."""

    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("enter", "choose"),
        Binding("q,ctrl+c", "app.quit"),
        *(Binding(str(number), f"pick({number - 1})") for number in range(1, 10)),
    ]

    def __init__(self, title: str, choices: Sequence[tuple[str, str]]) -> None:
        super().__init__()
        self._choices = choices
        self._rows = Rows(self._row, title=title).add_class("dialog")
        self._rows.border_subtitle = "enter choose · esc cancel"

    def compose(self) -> ComposeResult:
        yield self._rows

    def on_mount(self) -> None:
        self._rows.redraw(len(self._choices))

    def _row(self, index: int, width: int) -> Line:
        label, note = self._choices[index]
        padded = cell(label, max(len(label) for label, _ in self._choices) + 2)
        return [
            Text(f"{index + 1} " if index < 9 else "  ", "primary bold"),
            *padded,
            Text(note, "muted"),
        ]

    def action_pick(self, index: int) -> None:
        if index < len(self._choices):
            self.action_answer(self._choices[index][0])

    def action_choose(self) -> None:
        self.action_pick(self._rows.cursor)


class Prompt(_Dialog):
    """Answers with a line of text."""

    def __init__(self, title: str, explanation: str, suggestion: str) -> None:
        super().__init__()
        note = Panel(lambda width: [*wrap([Text(explanation, "muted")], width), []])
        self._box = Vertical(note, Input(suggestion, compact=True), classes="dialog")
        self._box.border_title, self._box.border_subtitle = title, "enter confirm · esc cancel"

    def compose(self) -> ComposeResult:
        yield self._box

    def on_input_submitted(self, event: Input.Submitted) -> None:
        self.action_answer(event.value.strip() or None)
