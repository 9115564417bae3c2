"""Adds what no source records about tools: whether they write, and which content is private."""

from collections.abc import Mapping
from typing import Final

from ...model import Mode, Tags, TurnRecord
from ...replay.app import FAILED_RAISED, App
from ...storage.db.copies import APP_TOOLS, MASKED_ARGUMENTS, MASKED_PATTERNS, WITHHELD_TOOLS
from .observed import ObservedTurn
from .privacy import Privacy, extend, keep_shields
from .reimport.stored_turns import StoredCopy
from .report import Imported
from .sources import claude_code, codex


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
    """Modes given by name win over the app's, those over stored ones, and those over the table."""

    def __init__(self, named: Mapping[str, Mode] | None, app: App | None, privacy: Privacy) -> None:
        self._named = {tool: Tags.of(mode) for tool, mode in (named or {}).items()}
        self._app, self._privacy = app, privacy
        self._unused = set(self._named)
        self._unknown: set[str] = set()
        self._unjudged: set[str] = set()

    def add_to(self, report: Imported) -> None:
        report.unknown_modes, report.unused_modes = sorted(self._unknown), sorted(self._unused)
        report.unjudged = sorted(self._unjudged)

    def apply_to(self, turn: ObservedTurn, earlier: StoredCopy | None) -> None:
        """A call that is left without a mode takes that of the stored copy, as it is stored."""
        if earlier:
            keep_shields(turn, earlier.attributes)
        if self._app:
            self._ask(self._app, turn)
        known = WELL_KNOWN.get(turn.source, {})
        for position, call in enumerate(turn.calls):
            if call.name in self._named:
                call.tags = self._named[call.name]
                self._unused.discard(call.name)
            elif call.tags.mode is None and not (earlier and position in earlier.with_modes):
                if call.name in known:
                    call.tags = known[call.name]
                else:
                    self._unknown.add(call.name)

    def _ask(self, app: App, turn: ObservedTurn) -> None:
        """The app's `failed` functions can find a failure, but not undo one that is recorded."""
        extend(turn.attributes, MASKED_ARGUMENTS, self._privacy.redaction.keys)
        extend(turn.attributes, MASKED_PATTERNS, self._privacy.pattern_digests)
        record = TurnRecord.from_events(turn.events())
        log, doubts, _ = app.revise(record)
        revised = TurnRecord.from_events(log)
        self._unjudged |= {turn.calls[d.position].name for d in doubts if d.what == FAILED_RAISED}
        tools = (prepared.tool for prepared in app.prepare(record))
        for call, today, tool in zip(turn.calls, revised.calls, tools, strict=True):
            if tool:
                extend(turn.attributes, APP_TOOLS, [call.name])
                extend(turn.attributes, MASKED_ARGUMENTS, tool.secret_keys)
                extend(turn.attributes, WITHHELD_TOOLS, () if tool.record_content else [call.name])
            if today.arrival.defect != "unknown_tool":
                call.tags = today.tags
            if call.result and not call.result.failed and today.failed:
                call.result.failed, call.result.effect = True, "none"
