"""Whether a call did its work, allowing for what the record may have missed."""

import re
from typing import Final

from .events import Effect
from .turn import CallRecord, TurnRecord

EFFECTS: Final[dict[Effect, str]] = {
    "done": "happened",
    "none": "did not happen",
    "unknown": "unknown",
}
_LOST_ANSWER: Final = re.compile(
    r"timed? ?out|deadline|connection ?(?:error|reset|closed|aborted|lost)|gateway|traceback"
    r"|internal server error",
    re.IGNORECASE,
)


def effect_of(turn: TurnRecord, call: CallRecord) -> Effect:
    in_doubt = call.may_run_elsewhere or (not call.late and left_in_doubt(turn, call))
    return "unknown" if in_doubt else call.effect


def effect_in_words(turn: TurnRecord, call: CallRecord) -> str:
    """What a ledger of writes says of the call."""
    effect, evidence = effect_of(turn, call), call.finish and call.finish.evidence
    if effect == "done" and evidence == "no_error":
        return "returned no error"  # the source has no way to flag a failure
    return EFFECTS[effect]


def is_unconfirmed(turn: TurnRecord, call: CallRecord) -> bool:
    """Whether the record gives a reason to doubt the call's effect, and not only no proof of it.

    An error that an import read from a result's text is most often the tool's refusal. The ledger
    still calls its effect unknown, but it is no finding unless it tells of a lost answer.
    """
    if (finish := call.finish) and finish.evidence == "inferred" and finish.outcome == "error":
        return finish.effect == "unknown" and bool(_LOST_ANSWER.search(finish.error or ""))
    return left_in_doubt(turn, call)


def left_in_doubt(turn: TurnRecord, call: CallRecord) -> bool:
    """Whether the call ended with no word on whether it did its work."""
    if call.finish:
        return call.finish.effect == "unknown"
    # Only a complete record by the executor proves that a call never started.
    unproven = turn.policy is None or turn.status == "incomplete"
    return call.outcome == "lost" and (call.started or unproven)
