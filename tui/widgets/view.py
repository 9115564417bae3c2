"""What all screens share: a title bar, a key bar, and slow work done in threads."""

import asyncio
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from functools import partial
from typing import Any, ClassVar, Final, TypeVar

from textual.app import App, ComposeResult, SystemCommand
from textual.binding import ActiveBinding, Binding, BindingType
from textual.screen import Screen
from textual.signal import Signal

from ...model import TurnscopeError
from ...model.text import printable, well_formed
from ..cells import Line, Text, fit, joined, spread, those_that_fit, width_of
from .lines import Panel

T = TypeVar("T")

_PINNED: Final = ("app.help", "back", "app.quit")
"""The actions that the key bar always has room for."""


def tab_title(titles: Sequence[str], current: int) -> str:
    """A border title of tabs to click. It is markup, so no title may be recorded text."""
    return "".join(
        f"[b reverse $primary] {title} [/]"
        if at == current
        else f"[$text-muted not b @click=screen.tab({at})] {title} [/]"
        for at, title in enumerate(titles)
    )


class View(Screen[None], inherit_bindings=False):
    ALLOW_IN_MAXIMIZED_VIEW = "#title, #keys, #transport"
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("tab", "app.focus_next", "Next pane", show=False),
        Binding("shift+tab", "app.focus_previous", "Previous pane", show=False),
        Binding("escape", "back", "Back", key_display="esc"),
        Binding("question_mark,f1", "app.help", "Help", tooltip="Help: keys and symbols"),
    ]
    NOTES: ClassVar[dict[str, list[tuple[str, str]]]] = {}
    """Further sections of this screen's help: terms and their meanings, by title."""
    app: App[None]  # pyright: ignore[reportIncompatibleVariableOverride]
    bindings_updated_signal: Signal[Screen[Any]]

    def __init__(self, breadcrumb: str) -> None:
        super().__init__()
        self.breadcrumb = breadcrumb
        self.queue = ThreadPoolExecutor(1)
        """Runs jobs one by one, so that a job that a later key press replaces never starts."""
        self.title_bar = Panel(self._draw_title, name="title")
        self._key_bar = Panel(self._draw_keys, name="keys")

    def body(self) -> ComposeResult:
        raise NotImplementedError

    def status(self) -> Iterable[Line]:
        """The facts shown at the right of the title bar, the most important first."""
        return ()

    def active_keys(self) -> list[ActiveBinding]:
        """The keys that apply at this moment, the screen's own first."""
        return sorted(self.active_bindings.values(), key=lambda active: active.node is not self)

    def commands(self) -> Iterator[SystemCommand]:
        """The command palette's entries: every key that has a tooltip and now applies."""
        keys = {active.binding.action: active for active in reversed(self.active_keys())}
        for node, binding, enabled, tooltip in keys.values():
            if tooltip and enabled:
                run = partial(self.app.run_action, binding.action, node)
                yield SystemCommand(tooltip, f"Key: {self.app.get_key_display(binding)}", run)

    def compose(self) -> ComposeResult:
        yield self.title_bar
        yield from self.body()
        yield self._key_bar

    def on_mount(self) -> None:
        self.bindings_updated_signal.subscribe(self, lambda _: self._key_bar.redraw())

    def on_unmount(self) -> None:
        self.queue.shutdown(wait=False, cancel_futures=True)

    def action_back(self) -> None:
        if self.is_active:
            self.app.pop_screen()

    def open(self, screen: Screen[T], then: Callable[[T | None], None] | None = None) -> None:
        """Show a screen over this one, unless the user has left this one meanwhile."""
        if self.app.screen is self:
            self.app.push_screen(screen, then)

    def fetch(
        self,
        group: str,
        job: Callable[[], T],
        then: Callable[[T], object],
        *,
        otherwise: Callable[[str], object] | None = None,
        after: float = 0,
        queue: Executor | None = None,
    ) -> None:
        """Run `job` in a thread. A later job of the same group takes its place."""

        async def work() -> None:
            await asyncio.sleep(after)
            try:
                result = await asyncio.get_running_loop().run_in_executor(queue, job)
            except Exception as error:
                expected = isinstance(error, TurnscopeError | OSError)
                (otherwise or self.show_error)(str(error) if expected else repr(error))
            else:
                then(result)

        self.run_worker(work, group=group, exclusive=True)

    def busy_with(self, group: str) -> bool:
        mine = (worker for worker in self.workers if worker.node is self)
        return any(worker.group == group and not worker.is_finished for worker in mine)

    def cancel(self, group: str) -> None:
        self.workers.cancel_group(self, group)  # pyright: ignore[reportUnknownMemberType]

    def say(self, message: str) -> None:
        self.notify(printable(message), markup=False, timeout=4)

    def copy(self, text: str, what: str) -> None:
        self.app.copy_to_clipboard(well_formed(text))
        self.say(f"Copied {what}")

    def show_error(self, message: str) -> None:
        text = printable(message, multiline=True)
        self.notify(text, title="That did not work", severity="error", markup=False, timeout=8)

    def _draw_title(self, width: int) -> list[Line]:
        views = [screen for screen in self.app.screen_stack if isinstance(screen, View)]
        trail = [[Text(view.breadcrumb, "muted")] for view in views[: views.index(self)]]
        name = [Text(" turnscope ", "background on-primary bold"), Text(" ")]
        here = [Text(self.breadcrumb, "bold")]
        status = [*self.status()]
        room = width - width_of(name + joined([*trail[-1:], here])) - 3
        right = those_that_fit(status, max(room, width_of(status[0]) if status else 0))
        while trail and width_of(joined([*trail, here])) + width_of(name + right) + 3 > width:
            del trail[0]
        left = name + joined([*trail, here], " › ")  # noqa: RUF001
        return [spread(left, [*right, Text(" ")], width)]

    def _draw_keys(self, width: int) -> list[Line]:
        hints: dict[str, Line] = {}
        for _, binding, enabled, _ in self.active_keys():
            if binding.show and enabled:
                press = f"app.simulate_key({binding.key!r})"
                key = Text(f" {self.app.get_key_display(binding)}", "primary bold", press)
                hints.setdefault(binding.action, [key, Text(f" {binding.description} ", "", press)])
        pinned = [piece for action in _PINNED[::-1] for piece in hints.pop(action, ())]
        room = width - width_of(pinned)
        return [[*fit(those_that_fit(hints.values(), room, ""), room), *pinned]]
