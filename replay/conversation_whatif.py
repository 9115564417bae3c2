"""What-if over a whole conversation. It is exact until the model would have seen something else."""

from collections.abc import Sequence

from msgspec import Struct

from ..model import CallRecord, TurnRecord
from ..model.findings import Severity, check_conversation
from ..model.wording import Names, shorten
from .changes import Changes, SimulationError
from .guards import Past
from .whatif import Simulation, WhatIf, compare, judge


class Departure(Struct, frozen=True):
    """The first result that the model would have been given in place of the recorded one."""

    turn_id: str
    turn: int
    """The number of its turn, from 1."""
    position: int
    recorded: str
    simulated: str
    sentence: str
    """Says all of this, and what it means for the later turns. It holds recorded text."""


class ConversationWhatIf(Struct, frozen=True):
    turns: list[WhatIf]
    departure: Departure | None
    """The turns after it assume that the model would still have sent the same calls."""
    headline: str
    severity: Severity | None
    """That of the worst finding that is left."""

    @property
    def same(self) -> bool:
        return all(turn.diff.same for turn in self.turns)


def what_if_conversation(
    turns: Sequence[TurnRecord], changes: Changes | None = None
) -> ConversationWhatIf:
    """Simulate each turn, oldest first. The guards remember the simulated turns before it."""
    changes = changes or Changes()
    if not turns:
        raise SimulationError("the conversation has no turns")
    runs: list[Simulation] = []
    for turn, own in zip(turns, changes.for_each(turns), strict=True):
        runs.append(Simulation.of(turn, own, runs[-1].past if runs else Past()))
    before = check_conversation([run.recorded for run in runs])
    after = check_conversation([run.simulated for run in runs])
    results = [compare(*each) for each in zip(runs, before, after, strict=True)]
    departure = _departure(results)
    headline, severity = judge(
        changes.describe(turns),
        "conversation",
        [found for result in results for found in result.diff.before.findings],
        [found for findings in after for found in findings],
        same=all(result.diff.same for result in results),
    )
    if departure and departure.turn < len(turns):
        headline += f" (assuming that the model sent the same calls after turn {departure.turn})"
    return ConversationWhatIf(results, departure, headline, severity)


def _departure(results: list[WhatIf]) -> Departure | None:
    for number, result in enumerate(results, 1):
        for was, now in zip(result.recorded.calls, result.simulated.calls, strict=True):
            if (was.fate, was.output) == (now.fate, now.output):
                continue
            recorded, simulated = _told(was, now), _told(now, was)
            name = Names(result.recorded)[was.position]
            sentence = f"In turn {number}, {name} would have ended as {simulated}, not {recorded}."
            if number < len(results):
                sentence += (
                    " The model would have seen that, and what it would have done next is unknown."
                    " The later turns assume that it sent the same calls."
                )
            return Departure(
                result.recorded.id, number, was.position, recorded, simulated, sentence
            )
    return None


def _told(call: CallRecord, other: CallRecord) -> str:
    """The call's result, in enough detail to tell it from the other's."""
    if call.fate != other.fate:
        return call.fate
    return f"{call.fate} ({shorten(call.output or 'output unknown', 60)})"
