"""Adds what no source records about tools: whether they write, how they fail, what is private."""

import re
from collections.abc import Mapping
from typing import Final

from msgspec.structs import replace

from ...model import Mode, Tags, TurnRecord
from ...replay.app import FAILED_RAISED, App
from ...storage.db.copies import APP_TOOLS, MASKED_ARGUMENTS, MASKED_PATTERNS, WITHHELD_TOOLS
from ...tracer.tools.tool import identity_text
from ...wire.arguments import parsed_or_empty
from ..settings import Settings, ToolSettings
from .observed import ObservedCall, ObservedTurn
from .outcomes import shows_failure
from .privacy import Privacy, extend, keep_shields
from .reimport.stored_turns import StoredCopy
from .sources import claude_code, codex, gemini_cli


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
    gemini_cli.SOURCE: _table(
        "read_file read_many_files list_directory glob grep_search search_file_content web_fetch "
        "google_web_search",
        "write_file replace",
    ),
}
_NO_SETTINGS: Final = ToolSettings()


class Modes:
    """The first of these that knows a tool decides.

    They are the modes given by name, the app, the settings, the stored turn, and the table above.
    """

    def __init__(
        self, named: Mapping[str, Mode], app: App | None, settings: Settings, privacy: Privacy
    ) -> None:
        self._named = {tool: Tags.of(mode) for tool, mode in named.items()}
        self._app, self._settings, self._privacy = app, settings, privacy
        self.unjudged: set[str] = set()
        """The tools whose `failed` function raised on an output."""

    def apply_to(self, turn: ObservedTurn, earlier: StoredCopy | None) -> dict[str, bool]:
        """Gives the turn's tools, and whether the mode of each is unknown.

        A call that is left without a mode takes that of the stored copy, as it is stored.
        """
        if earlier:
            keep_shields(turn, earlier.attributes)
        for call in turn.calls:
            self._apply_settings(call)
        judged = self._ask(self._app, turn) if self._app else set[str]()
        known, tools = WELL_KNOWN.get(turn.source, {}), dict[str, bool]()
        for position, call in enumerate(turn.calls):
            stored_mode = earlier.modes.get(position) if earlier else None
            if (named := self._named.get(call.name)) and named.mode != call.tags.mode:
                call.tags = _with_guards_of(call.tags, named)
            elif call.tags.mode is None and not stored_mode:
                call.tags = known.get(call.name, call.tags)
            mode = call.tags.mode or stored_mode
            tools[call.name] = mode is None
            if call.name not in judged:
                self._read_outcome(call, writes=mode not in (None, "read"))
        return tools

    def _apply_settings(self, call: ObservedCall) -> None:
        options = self._settings.tools.get(call.name)
        if mode := self._settings.modes.get(call.name):
            call.tags = Tags.of(mode)
        if options is None:
            return
        identity = None
        if options.identity is not None and (arguments := parsed_or_empty(call.arguments)):
            identity = identity_text([arguments.get(name) for name in _names(options.identity)])
        guarded = options.identity or options.idempotent or options.requires
        call.tags = replace(
            Tags.of(options.mode or mode or ("write" if guarded else None)),
            identity=identity,
            idempotent=options.idempotent,
            requires=_names(options.requires),
            needs_approval=options.needs_approval,
        )

    def _read_outcome(self, call: ObservedCall, *, writes: bool) -> None:
        result = call.result
        if not (result and (output := result.output)) or result.failed or result.refused:
            return
        own = self._settings.tools.get(call.name, _NO_SETTINGS).failed
        patterns = (own,) if own else self._settings.failure_patterns
        if patterns and any(re.search(pattern, output) for pattern in patterns):
            # Like a tool's `failed` function, a pattern says that the call changed nothing.
            result.failed, result.inferred, result.effect = True, True, "none"
        elif not (own or result.certain) and shows_failure(call, output, writes=writes):
            result.failed = result.inferred = True

    def _ask(self, app: App, turn: ObservedTurn) -> set[str]:
        """Gives the tools that have a `failed` function. It cannot undo a reported failure."""
        extend(turn.attributes, MASKED_ARGUMENTS, self._privacy.redaction.keys)
        extend(turn.attributes, MASKED_PATTERNS, self._privacy.pattern_digests)
        record = TurnRecord.from_events(turn.events())
        revision = app.revise(record)
        revised, doubts = TurnRecord.from_events(revision.log), revision.unverifiable
        raised = {turn.calls[d.position].name for d in doubts if d.what == FAILED_RAISED}
        self.unjudged |= raised
        judged: set[str] = set()
        tools = (prepared.tool for prepared in app.prepare(record))
        for call, today, tool in zip(turn.calls, revised.calls, tools, strict=True):
            if tool:
                extend(turn.attributes, APP_TOOLS, [call.name])
                extend(turn.attributes, MASKED_ARGUMENTS, tool.secret_keys)
                extend(turn.attributes, WITHHELD_TOOLS, () if tool.record_content else [call.name])
                judged |= {call.name} if tool.failed else set()
            if today.arrival.defect != "unknown_tool":
                call.tags = today.tags
            if (result := call.result) and not result.failed and today.outcome == "error":
                result.failed, result.inferred, result.effect = True, True, "none"
        return judged - raised


def _with_guards_of(old: Tags, new: Tags) -> Tags:
    guards = ("touches", "identity", "idempotent", "requires", "needs_approval")
    return replace(new, **{guard: getattr(old, guard) for guard in guards})


def _names(given: str | tuple[str, ...]) -> tuple[str, ...]:
    return (given,) if isinstance(given, str) else given
