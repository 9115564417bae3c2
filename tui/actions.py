"""What can be done with a turn, whether it is selected in the list or open.

The replay engine and the screens that use it are imported when first needed, so that the list
shows without waiting for them.
"""

from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Final

from textual.app import SystemCommand
from textual.binding import Binding

from ..integrations.backends.files import FILE_TYPES, FileType, Selection, export_file
from ..model import TurnscopeError
from ..model.report.json_form import json_text, turn_as_data
from ..model.report.markdown import markdown_report
from ..model.wording import count
from ..storage import TurnFilter
from .loaded_turn import LoadedTurn
from .session import Session
from .widgets import Menu, Prompt, View

WHAT_IF: Final = Binding("w", "what_if", "What if", tooltip="What if: try a change")
TURN_BINDINGS: Final = [
    Binding("x", "explore", "Explore", tooltip="Explore other schedules"),
    Binding("d", "diff", "Diff", tooltip="Diff: mark two turns"),
    Binding("y,c", "copy", "Copy", tooltip="Copy ID, JSON or Markdown"),
    Binding("p", "pin", "Pin", tooltip="Pin the turn as a pytest"),
    Binding("e", "export", "Export", tooltip="Export the turns"),
]
TURN_ACTIONS: Final = {binding.action for binding in (WHAT_IF, *TURN_BINDINGS)}

_COPIES: Final[dict[str, tuple[str, Callable[[LoadedTurn], str]]]] = {
    "Response ID": ("the provider's", lambda turn: turn.name),
    "Turn ID": ("for other turnscope commands", lambda turn: turn.record.id),
    "Markdown": ("a report for a post-mortem", lambda c: markdown_report(c.record, c.verdict)),
    "JSON": ("the verdict and every call", lambda t: json_text(turn_as_data(t.record, t.verdict))),
}


class TurnActions(View):
    def __init__(self, breadcrumb: str, session: Session) -> None:
        super().__init__(breadcrumb)
        self.session = session

    def with_turn(self, then: Callable[[LoadedTurn], object]) -> None:
        """Call `then` with the turn that the keys act on, once it is loaded."""
        raise NotImplementedError

    def exported(self) -> tuple[TurnFilter, int]:
        """Which turns an export takes, and how many they are."""
        raise NotImplementedError

    def commands(self) -> Iterator[SystemCommand]:
        yield from super().commands()
        if self.check_action("copy", ()):
            for what, (note, _) in _COPIES.items():
                yield SystemCommand(f"Copy {what}", note.capitalize(), partial(self._copy, what))

    def action_what_if(self) -> None:
        from ..replay import Changes
        from .compare.whatif import WhatIfScreen

        def show(turn: LoadedTurn) -> None:
            self.open(WhatIfScreen(turn.record, Changes(policy=turn.verdict.policy_to_try)))

        self.with_turn(show)

    def action_explore(self) -> None:
        from .compare.explore import ExploreScreen

        self.with_turn(lambda turn: self.open(ExploreScreen(turn.record)))

    def action_diff(self) -> None:
        from .compare.diff import Comparison, DiffScreen

        def compare(turn: LoadedTurn) -> None:
            session, first = self.session, self.session.marked
            session.marked = turn.record.id if first is None else None
            self.title_bar.redraw()
            self.app.clear_notifications()
            if first is None:
                self.say("Marked. Press d on another turn to compare the two.")
            elif first != turn.record.id:
                self.fetch(
                    "diff",
                    lambda: Comparison.of_stored(session.store, first, turn.record.id),
                    lambda comparison: self.open(DiffScreen("Diff", comparison)),
                )

        self.with_turn(compare)

    def action_copy(self) -> None:
        self.open(Menu("Copy", [(what, note) for what, (note, _) in _COPIES.items()]), self._copy)

    def _copy(self, what: str | None) -> None:
        if what:
            _, text_of = _COPIES[what]
            done = partial(self.copy, what=what)
            self.with_turn(lambda turn: self.fetch("copy", partial(text_of, turn), done))

    def action_pin(self) -> None:
        def ask(turn: LoadedTurn) -> None:
            explanation = (
                "Writes a pytest and its fixture. The test runs this turn's schedule under the "
                "tools and policy of your `executor` fixture, and calls no handler."
            )
            path = f"tests/test_turn_{turn.record.id[:8]}.py"
            self.open(Prompt("Pin as a test", explanation, path), partial(write, turn))

        def write(turn: LoadedTurn, path: str | None) -> None:
            from ..replay import pin

            if path:
                self.fetch(
                    f"pin {path}",
                    lambda: pin(turn.record, Path(path).expanduser()),
                    lambda made: self.say(f"Wrote {made.test}, which expects {made.policy}"),
                )

        self.with_turn(ask)

    def action_export(self) -> None:
        from ..tracer.spans.otlp.destination import endpoint_is_configured

        turns, how_many = self.exported()
        title = f"Export {count(how_many, 'turn')}"
        selection = Selection(self.session.store, turns)
        kinds = {kind.title: kind for kind in FILE_TYPES.values()}

        def ask(chosen: str | None) -> None:
            if chosen in kinds:
                prompt = Prompt(
                    title, "To a file that does not exist yet:", kinds[chosen].default_name
                )
                self.open(prompt, partial(write, kinds[chosen]))
            elif chosen:
                self.say("Sending…")
                self.fetch("send", lambda: _send(selection), self.say)

        def write(kind: FileType, path: str | None) -> None:
            if path:
                self.fetch(
                    f"export {path}",
                    lambda: export_file(selection, kind, Path(path).expanduser(), overwrite=False),
                    lambda written: self.say(f"Wrote {count(written, kind.unit)} to {path}"),
                )

        choices = [(name, kind.description) for name, kind in kinds.items()]
        if endpoint_is_configured():
            choices.append(("Send", "spans, to the OTLP endpoint of the environment"))
        self.open(Menu(title, choices), ask)


def _send(chosen: Selection) -> str:
    from ..integrations.backends.export import export
    from ..tracer.spans.otlp.destination import Destination

    report = export(chosen.store, Destination.of(), chosen.turns, patience=5)
    if not report.ok:
        raise TurnscopeError(" ".join(report.sentences()))
    return " ".join(report.sentences())
