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
    BINDINGS: ClassVar[list[BindingType]] = [Binding("escape", "answer(None)", "Cancel")]

    def action_answer(self, answer: str | None) -> None:
        if self.is_active:
            self.dismiss(answer)


class _Choices(Rows):
    def __init__(self, title: str, choices: Sequence[tuple[str, str]]) -> None:
        super().__init__(title=title)
        self.border_subtitle = "enter choose · esc cancel"
        self.choices = choices
        self.add_class("dialog")

    def on_mount(self) -> None:
        self.redraw(len(self.choices))

    def row(self, index: int, width: int) -> Line:
        label, note = self.choices[index]
        widest = max(len(label) for label, _ in self.choices)
        return [
            Text(f"{index + 1} ", "primary bold"),
            *cell(label, widest + 2),
            Text(note, "muted"),
        ]


class Menu(_Dialog):
    """Answers with the label of one of a few choices, each a label and a note."""

    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("enter", "choose"),
        *(Binding(str(number), f"pick({number - 1})") for number in range(1, 10)),
    ]

    def __init__(self, title: str, choices: Sequence[tuple[str, str]]) -> None:
        super().__init__()
        self._choices = _Choices(title, choices)

    def compose(self) -> ComposeResult:
        yield self._choices

    def action_pick(self, index: int) -> None:
        if index < len(self._choices.choices):
            self.action_answer(self._choices.choices[index][0])

    def action_choose(self) -> None:
        self.action_pick(self._choices.cursor)


class Prompt(_Dialog):
    """Answers with a line of text."""

    def __init__(self, title: str, explanation: str, suggestion: str) -> None:
        super().__init__()
        self._title, self._explanation, self._suggestion = title, explanation, suggestion

    def compose(self) -> ComposeResult:
        with Vertical(classes="dialog") as box:
            box.border_title, box.border_subtitle = self._title, "enter confirm · esc cancel"
            yield Panel(lambda width: [*wrap([Text(self._explanation, "muted")], width), []])
            yield Input(self._suggestion, compact=True)

    def on_input_submitted(self, event: Input.Submitted) -> None:
        self.action_answer(event.value.strip() or None)
