"""The app: its themes, the keys that work everywhere, and the command palette."""

import gc
import os
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Final

from textual.app import App, SystemCommand
from textual.binding import Binding, BindingType
from textual.screen import Screen

from .browser.screen import BrowserScreen
from .help import HelpScreen
from .loaded import ShowEntry
from .session import Session
from .theme import DARK, LIGHT
from .widgets import View

if TYPE_CHECKING:
    from ..integrations.receiver import Receiver

_OBJECTS_A_COLLECTION: Final = 100_000
"""At Python's default, collecting garbage takes half of the time to read a long conversation."""


class TurnscopeApp(App[None], inherit_bindings=False):
    TITLE = "turnscope"
    CSS_PATH = "app.tcss"
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("colon,ctrl+p", "command_palette", "Command palette", show=False),
        Binding("t", "toggle_dark", "Theme", tooltip="Theme: light or dark", show=False),
        Binding("q,ctrl+c,ctrl+q", "quit", "Quit", tooltip="Quit", show=False),
    ]

    def __init__(
        self,
        folder: Path,
        search: str | None = None,
        *,
        receiver: "Receiver | None" = None,
        poll_seconds: float = 0.5,
    ) -> None:
        super().__init__()
        self._session, self._search = Session(folder, poll_seconds, receiver), search or ""
        self.register_theme(DARK)
        self.register_theme(LIGHT)
        self.theme = LIGHT.name if os.environ.get("TURNSCOPE_THEME") == "light" else DARK.name

    def get_default_screen(self) -> Screen[None]:
        return BrowserScreen(self._session, self._search)

    def get_system_commands(self, screen: Screen[Any]) -> Iterable[SystemCommand]:
        if isinstance(screen, View):
            yield from screen.commands()
        yield SystemCommand("Save a screenshot", "As an SVG file", self.deliver_screenshot)

    def on_show_entry(self, wanted: ShowEntry) -> None:
        """Go back to the conversation if it is open underneath, and else open it."""
        from .conversation.screen import ConversationScreen

        for screen in reversed(self.screen_stack):
            if isinstance(screen, ConversationScreen) and screen.loaded.id == wanted.loaded.id:
                screen.show(wanted.loaded)
                screen.go_to(wanted.entry)
                screen.pop_until_active()
                return
        self.push_screen(ConversationScreen(self._session, wanted.loaded, wanted.entry))

    def action_toggle_dark(self) -> None:
        self.theme = LIGHT.name if self.theme == DARK.name else DARK.name

    def action_help(self) -> None:
        if isinstance(self.screen, View):
            self.push_screen(HelpScreen(self.screen))


def run_tui(folder: Path, search: str | None = None, receiver: "Receiver | None" = None) -> None:
    """Browse a store. `search` fills the filter, and if only one row fits it, that row opens."""
    app = TurnscopeApp(folder, search, receiver=receiver)
    gc.freeze()  # full collections would otherwise walk every imported module between two keys
    gc.set_threshold(_OBJECTS_A_COLLECTION)
    app.run()
    if app.return_code:
        raise SystemExit(app.return_code)
