"""What can be done with a turn or a conversation, whether it is selected in the list or open.

The replay engine and the screens that use it are imported when first needed, so that the list
shows without waiting for them.
"""

import re
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Final

from textual.binding import Binding

from ..integrations.backends.files import FILE_TYPES, FileType, Selection, export_file
from ..model import TurnscopeError
from ..model.wording import count
from ..storage import TurnFilter
from .loaded import LoadedConversation, LoadedTurn, Subject
from .session import Session
from .widgets import Menu, Prompt, View

WHAT_IF: Final = Binding("w", "what_if", "What if", tooltip="What if: try a change")
EXPLORE: Final = Binding("x", "explore", "Explore", tooltip="Explore other schedules")
SHARED_KEYS: Final = [
    Binding("d", "diff", "Diff", tooltip="Diff: mark two of them"),
    Binding("y,c", "copy", "Copy", tooltip="Copy ID, JSON or Markdown"),
    Binding("p", "pin", "Pin", tooltip="Pin as a pytest"),
    Binding("e", "export", "Export", tooltip="Export the turns"),
]
SUBJECT_ACTIONS: Final = {binding.action for binding in (WHAT_IF, EXPLORE, *SHARED_KEYS)}

_BUSY_SHARE: Final = 0.2
"""The share of a core that following a busy store may take."""
_MOST_POLLS_SKIPPED: Final = 10


class Actions(View):
    """A screen that follows the store, and whose keys act on a turn or a conversation."""

    def __init__(self, breadcrumb: str, session: Session) -> None:
        super().__init__(breadcrumb)
        self.session, self.following = session, True
        self.version: int | None = None
        """That of the store, when it was last read."""
        self._reloaded_at = time.monotonic(), time.process_time()

    def with_subject(self, then: Callable[[Subject], object]) -> None:
        """Call `then` with what the keys act on, once it is loaded."""
        raise NotImplementedError

    def reload(self) -> None:
        """Read the store again, in the group of jobs named `reload`, because it has changed."""
        raise NotImplementedError

    def tick(self) -> None:
        """Time has passed, but nothing was recorded, as when a call hangs."""

    def show_failure(self, problem: str) -> None:
        """The store cannot be read just now. What is on the screen stays."""

    def on_mount(self) -> None:
        self.set_interval(self.session.poll_seconds, self._poll)

    def _poll(self) -> None:
        def compare(version: int | None) -> None:
            now = time.monotonic(), time.process_time()
            waited, spent = (a - b for a, b in zip(now, self._reloaded_at, strict=True))
            patience = _MOST_POLLS_SKIPPED * self.session.poll_seconds
            if self.busy_with("reload") or waited < min(spent / _BUSY_SHARE, patience):
                return
            self._reloaded_at = now if version != self.version else self._reloaded_at
            changed, self.version = version != self.version, version
            (self.reload if changed else self.tick)()

        if self.following and self.is_active and not self.busy_with("poll"):
            self.fetch("poll", self.session.version, compare, otherwise=self.show_failure)

    def action_what_if(self) -> None:
        from ..replay import Changes
        from .compare.conversation_whatif import ConversationWhatIfScreen
        from .compare.whatif import WhatIfScreen

        def show(subject: Subject) -> None:
            if isinstance(subject, LoadedConversation):
                self.open(ConversationWhatIfScreen(subject))
            else:
                changes = Changes(policy=subject.verdict.policy_to_try)
                self.open(WhatIfScreen(self.session.store, subject.record, changes))

        self.with_subject(show)

    def action_explore(self) -> None:
        from .compare.explore import ExploreScreen

        def show(subject: Subject) -> None:
            if isinstance(subject, LoadedTurn):
                self.open(ExploreScreen(self.session.store, subject.record))

        self.with_subject(show)

    def action_diff(self) -> None:
        from .compare.conversation_diff import open_conversation_diff
        from .compare.diff import open_diff

        def compare(second: Subject) -> None:
            first, self.session.marked = self.session.marked, None
            self.app.clear_notifications()
            if first is None or first.noun != second.noun:
                self.session.marked = second
                self.say(f"Marked. Press d on another {second.noun} to compare the two.")
            elif first.id == second.id:
                self.say("No longer marked.")
            elif isinstance(first, LoadedTurn) and isinstance(second, LoadedTurn):
                open_diff(self, first, second)
            elif isinstance(first, LoadedConversation) and isinstance(second, LoadedConversation):
                open_conversation_diff(self, first, second)
            self.title_bar.redraw()

        self.with_subject(compare)

    def action_copy(self) -> None:
        def ask(subject: Subject) -> None:
            copies = subject.copies()

            def copy(what: str | None) -> None:
                if what:
                    self.fetch("copy", copies[what][1], partial(self.copy, what=what))

            self.open(Menu("Copy", [(what, note) for what, (note, _) in copies.items()]), copy)

        self.with_subject(ask)

    def action_pin(self) -> None:
        def ask(subject: Subject) -> None:
            explanation = (
                f"Writes a pytest and its fixture. The test runs this {subject.noun} under the "
                "tools and policy of your `executor` fixture, and calls no handler."
            )
            name = subject.id[:8] if subject.noun == "turn" else subject.id[:40]
            path = f"tests/test_{subject.noun}_{re.sub('[^0-9a-z]+', '_', name.lower())}.py"
            self.open(Prompt("Pin as a test", explanation, path), partial(write, subject))

        def write(subject: Subject, path: str | None) -> None:
            if path:
                job = partial(self._pin, subject, Path(path))
                self.fetch(f"pin {path}", job, self.say)

        self.with_subject(ask)

    def _pin(self, subject: Subject, path: Path) -> str:
        from ..replay import pin
        from ..replay.stored import turns_to_pin

        if isinstance(subject, LoadedTurn):
            made = pin(turns_to_pin(self.session.store, subject.record), path.expanduser())
        else:
            made = pin(subject.conversation.turns, path.expanduser())
        return f"Wrote {made.test}, which expects {made.policy}"

    def action_export(self) -> None:
        self.with_subject(lambda subject: self.export(*subject.turns))

    def export(self, turns: TurnFilter, how_many: int) -> None:
        from ..tracer.spans.otlp.destination import endpoint_is_configured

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
