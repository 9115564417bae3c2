"""What can be done with a turn, whether it is selected in the list or open.

The replay engine and the screens that use it are imported when first needed, so that the list
shows without waiting for them.
"""

from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Final

import msgspec
from textual.app import SystemCommand
from textual.binding import Binding

from ..model.report.markdown import markdown_report
from ..model.wording import count
from ..storage import TurnFilter
from .exporting import FORMATS, FileFormat, has_endpoint, send
from .session import Session
from .widgets import Menu, Prompt, View

if TYPE_CHECKING:
    from .case import Case

WHAT_IF: Final = Binding("w", "what_if", "What if", tooltip="What if: try a change")
TURN_BINDINGS: Final = [
    Binding("x", "explore", "Explore", tooltip="Explore other schedules"),
    Binding("d", "diff", "Diff", tooltip="Diff: mark two turns"),
    Binding("y,c", "copy", "Copy", tooltip="Copy ID, JSON or Markdown"),
    Binding("p", "pin", "Pin", tooltip="Pin the turn as a pytest"),
    Binding("e", "export", "Export", tooltip="Export the turns"),
]
TURN_ACTIONS: Final = {binding.action for binding in (WHAT_IF, *TURN_BINDINGS)}

_COPIES: Final[dict[str, tuple[str, Callable[["Case"], str]]]] = {
    "Response ID": ("the provider's", lambda case: case.name),
    "Turn ID": ("for other turnscope commands", lambda case: case.record.id),
    "Markdown": ("a report for a post-mortem", lambda c: markdown_report(c.record, c.verdict)),
    "JSON": ("the verdict and every call", lambda case: _as_json(case)),
}


class TurnActions(View):
    def __init__(self, crumb: str, session: Session) -> None:
        super().__init__(crumb)
        self.session = session

    def with_case(self, then: Callable[["Case"], object]) -> None:
        """Call `then` with the turn that the keys act on, once it is loaded."""
        raise NotImplementedError

    def exported(self) -> tuple[TurnFilter, int]:
        """Which turns an export takes, and how many they are."""
        raise NotImplementedError

    def load_case(self, turn_id: str, then: Callable[["Case"], object]) -> None:
        def load() -> "Case":
            from .case import Case

            return Case.load(self.session.store, turn_id)

        self.fetch("case", load, then)

    def open_turn(self, turn_id: str, search: str = "") -> None:
        def show(case: "Case") -> None:
            from .turn.screen import TurnScreen

            self.open(TurnScreen(self.session, case, search))

        self.load_case(turn_id, show)

    def commands(self) -> Iterator[SystemCommand]:
        yield from super().commands()
        if self.check_action("copy", ()):
            for what, (note, _) in _COPIES.items():
                yield SystemCommand(f"Copy {what}", note.capitalize(), partial(self._copy, what))

    def action_what_if(self) -> None:
        def show(case: "Case") -> None:
            from ..replay import Changes
            from .compare.whatif import WhatIfScreen

            self.open(WhatIfScreen(case.record, Changes(policy=case.verdict.policy_to_try)))

        self.with_case(show)

    def action_explore(self) -> None:
        def show(case: "Case") -> None:
            from .compare.explore import ExploreScreen

            self.open(ExploreScreen(case.record))

        self.with_case(show)

    def action_diff(self) -> None:
        def compare(case: "Case") -> None:
            from .compare.diff import Comparison, DiffScreen

            session, first = self.session, self.session.marked
            session.marked = case.record.id if first is None else None
            self.title_bar.redraw()
            self.app.clear_notifications()
            if first is None:
                self.say("Marked. Press d on another turn to compare the two.")
            elif first != case.record.id:
                self.fetch(
                    "diff",
                    lambda: Comparison.of_stored(session.store, first, case.record.id),
                    lambda comparison: self.open(DiffScreen("Diff", comparison)),
                )

        self.with_case(compare)

    def action_copy(self) -> None:
        self.open(Menu("Copy", [(what, note) for what, (note, _) in _COPIES.items()]), self._copy)

    def _copy(self, what: str | None) -> None:
        if what:
            _, text_of = _COPIES[what]
            done = partial(self.copy, what=what)
            self.with_case(lambda case: self.fetch("copy", partial(text_of, case), done))

    def action_pin(self) -> None:
        def ask(case: "Case") -> None:
            explanation = (
                "Writes a pytest and its fixture. The test runs this turn's schedule under the "
                "tools and policy of your `executor` fixture, and calls no handler."
            )
            path = f"tests/test_turn_{case.record.id[:8]}.py"
            self.open(Prompt("Pin as a test", explanation, path), partial(write, case))

        def write(case: "Case", path: str | None) -> None:
            from ..replay import pin

            if path:
                self.fetch(
                    f"pin {path}",
                    lambda: pin(case.record, Path(path).expanduser()),
                    lambda made: self.say(f"Wrote {made.test}, which expects {made.policy}"),
                )

        self.with_case(ask)

    def action_export(self) -> None:
        turns, how_many = self.exported()
        title = f"Export {count(how_many, 'turn')}"
        store = self.session.store

        def ask(chosen: str | None) -> None:
            if chosen in FORMATS:
                prompt = Prompt(title, "To a file that does not exist yet:", FORMATS[chosen].file)
                self.open(prompt, partial(write, FORMATS[chosen]))
            elif chosen:
                self.say("Sending…")
                self.fetch("send", lambda: send(store, turns), self.say)

        def write(form: FileFormat, path: str | None) -> None:
            if path:
                self.fetch(
                    f"export {path}",
                    lambda: form.write(store, turns, Path(path).expanduser()),
                    lambda written: self.say(f"Wrote {written} to {path}"),
                )

        choices = [(name, form.note) for name, form in FORMATS.items()]
        if has_endpoint():
            choices.append(("Send", "spans, to the OTLP endpoint of the environment"))
        self.open(Menu(title, choices), ask)


def _as_json(case: "Case") -> str:
    from ..model.report.verdict import particulars
    from ..replay.comparison import CallSummary

    calls = [*map(CallSummary.of, case.record.calls)]
    whole = {**particulars(case.record, case.verdict), "verdict": case.verdict, "calls": calls}
    return msgspec.json.format(msgspec.json.encode(whole)).decode()
