"""The selected entry at more length, for a screen that has room beside the story."""

from typing import Final

from ...model.report.story import Broke, Called, Found, Said
from ..cells import Line, Text, heading, wrap
from ..document import Document
from ..loaded import LoadedConversation
from ..marks import finding_label
from ..turn.values import call_lines

_SHOWN: Final = 4000


def entry_lines(loaded: LoadedConversation, at: int, width: int) -> list[Line]:
    match entry := loaded.story[at]:
        case Called():
            turn = loaded.turn_at(at)
            return call_lines(turn, turn.calls[entry.position], width)
        case Said(text=text):
            document = Document(text[:_SHOWN], width)
            rest = Text(f"… {len(text):,} characters; v shows all", "muted italic")
            lines = [heading(entry.role.capitalize()), *map(document.row, range(len(document)))]
            return [*lines, [rest]] if len(text) > _SHOWN else lines
        case Found(finding=finding):
            return [
                [finding_label(finding.rule, severity=finding.severity)],
                *wrap([Text(loaded.numbered(finding.message))], width),
                [],
                *wrap([Text(finding.fix, "muted")], width),
            ]
        case Broke():
            return wrap([Text(loaded.turn_at(at).error or "", "error")], width)
