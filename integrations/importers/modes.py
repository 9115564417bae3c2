"""Whether an imported call reads or writes, which no source records."""

from collections.abc import Mapping
from typing import Final

from ...model import Mode, Tags, TurnRecord
from ...replay.app import App
from . import claude_code, codex
from .observed import ObservedTurn


def _table(reads: str, writes: str) -> dict[str, Tags]:
    read, write = Tags.of("read"), Tags.of("write")
    return dict.fromkeys(reads.split(), read) | dict.fromkeys(writes.split(), write)


# Shells, scripts and sub-agents are left out: what they do depends on what they are given.
WELL_KNOWN: Final = {
    claude_code.SOURCE: _table(
        "Read Glob Grep LS NotebookRead WebFetch WebSearch ToolSearch TodoRead TaskGet TaskList",
        "Write Edit MultiEdit NotebookEdit",
    ),
    codex.SOURCE: _table("read_file list_dir grep_files view_image", "apply_patch"),
}


class Modes:
    """The modes given by name win over the app's tools, and those over the well-known ones."""

    def __init__(self, named: Mapping[str, Mode] | None = None, app: App | None = None) -> None:
        self._named = {tool: Tags.of(mode) for tool, mode in (named or {}).items()}
        self._app = app

    def apply_to(self, turn: ObservedTurn) -> None:
        if self._app:
            self._ask(self._app, turn)
        known = WELL_KNOWN.get(turn.source, {})
        for call in turn.calls:
            if call.name in self._named:
                call.tags = self._named[call.name]
            elif call.tags.mode is None:
                call.tags = known.get(call.name, call.tags)

    def _ask(self, app: App, turn: ObservedTurn) -> None:
        """The app's `failed` functions can find a failure, but not undo one that is recorded."""
        record = TurnRecord.from_events(turn.events())
        revised = TurnRecord.from_events(app.revise(record)[0])
        for call, today in zip(turn.calls, revised.calls, strict=True):
            if today.arrival.defect != "unknown_tool":
                call.tags = today.tags
            if call.answer and not call.answer.failed and today.failed:
                call.answer.failed, call.answer.effect = True, "none"
