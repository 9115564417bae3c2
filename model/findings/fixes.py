"""Where a rule has several causes, the fix that fits the one in this turn."""

from typing import Final

from ..turn import CallRecord, TurnRecord
from .detect import Case

_CHECK: Final = "Check the system it writes to before any retry."
_MEND: Final = "pass the history through normalize before it is sent again"
_TOKEN_LIMITS: Final = (
    "max_tokens",
    "length",
    "max_output_tokens",
    "model_context_window_exceeded",
)


def fitting_fix(rule: str, turn: TurnRecord, cases: list[Case]) -> str | None:
    """`None` where the rule's usual fix fits."""
    if rule == "unknown_effect":
        return _for_unknown_effect(turn, turn.calls[cases[0][0]])
    if rule == "missing_result" and turn.status == "lost":
        return f"Find out why the process died, and {_MEND}."
    if rule == "truncated_call" and turn.interrupts:
        return "The call did not run. If it is still wanted, have the model send it again."
    if rule == "truncated_call" and break_behind_cut(turn):
        return (
            "The call did not run. Append turn.messages to the history, so that the model knows "
            "which calls did, and send the request again."
        )
    return None


def break_behind_cut(turn: TurnRecord) -> str | None:
    """Why the response broke, unless it is the token limit or no more than the cut itself."""
    error, reason = turn.error or "", turn.ended and turn.ended.stop_reason
    limited = reason in _TOKEN_LIMITS or error.endswith(_TOKEN_LIMITS)
    return None if limited or error.startswith("the response ended inside") else turn.error


def _for_unknown_effect(turn: TurnRecord, call: CallRecord) -> str | None:
    if call.outcome == "lost":
        died = " Find out why the process died." if turn.status == "lost" else ""
        return f"{_CHECK}{died} Give the write an idempotency key, and {_MEND}."
    if call.outcome not in ("timeout", "cancelled"):
        return None
    first = "It happened, so do not retry it." if call.effect == "done" else _CHECK
    cure = "Raise its timeout" if call.outcome == "timeout" else "Let it finish on an interrupt"
    return f"{first} {cure}, and give the write an idempotency key."
