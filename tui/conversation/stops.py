"""The entries of a story that keys jump to."""

import json
from dataclasses import dataclass, field
from typing import Self

from ...model.report.story import Broke, Called, Found, Said
from ...model.turn import FAILED
from ..loaded import LoadedConversation


@dataclass
class Stops:
    """Each list is in the story's order."""

    findings: list[int]
    writes: list[int]
    """One for each row of the ledger."""
    failures: list[int]
    matches: list[int] = field(default_factory=list[int])

    @classmethod
    def of(cls, loaded: LoadedConversation) -> Self:
        stops, ledger = cls([], [], []), {id(write) for write in loaded.verdict.writes}
        for at, entry in enumerate(loaded.story):
            if type(entry) is Called:
                if id(entry) in ledger:
                    stops.writes.append(at)
                if entry.status in FAILED or entry.status == "lost":
                    stops.failures.append(at)
            elif type(entry) is Found:
                stops.findings.append(at)
            elif type(entry) is Broke:
                stops.failures.append(at)
        return stops


def matching_entries(loaded: LoadedConversation, needle: str) -> list[int]:
    """Those that hold the text in any case, even in a part that the story has no room for."""
    # Arguments and outputs are often JSON, in which the text is spelled with escapes.
    spellings = {needle.lower(), json.dumps(needle)[1:-1].lower()}

    def texts(at: int) -> tuple[str | None, ...]:
        match entry := loaded.story[at]:
            case Said():
                return (entry.text,)
            case Called():
                call = loaded.turn_at(at).calls[entry.position]
                return entry.label, entry.result, call.id, call.arguments, call.output, call.error
            case Found():
                return entry.finding.rule, entry.finding.message
            case Broke():
                return (entry.error,)

    def holds(at: int) -> bool:
        whole = "\n".join(filter(None, texts(at))).lower()
        return any(spelling in whole for spelling in spellings)

    return [*filter(holds, range(len(loaded.story)))] if needle else []
