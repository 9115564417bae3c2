"""How a recorded call would end under the timeout that its tool has today."""

from math import inf
from typing import Literal, NamedTuple

from ..model import CallFinished, CallRecord
from ..tracer.runtime.outcomes import timeout_message


class Retimed(NamedTuple):
    """Times are on the recorded turn's clock."""

    finish: CallFinished
    doubt: Literal["timed_out", "ran_on", "cut_short"]
    """`cut_short` if it outlives a recorded timeout, past which nothing is known of it."""
    runs_on: bool = False
    """Whether it leaves a write's thread behind."""
    late: CallFinished | None = None


def retime(call: CallRecord, seconds: float | None, *, threaded: bool) -> Retimed | None:
    """`None` if the call ends as it did, or if the record has no times to judge by."""
    finish = call.finish
    if finish is None or finish.at is None or call.started_at is None:
        return None
    deadline = inf if seconds is None else call.started_at + seconds * 1e6
    error = timeout_message(seconds or inf)
    own_ending = call.late or (finish if finish.outcome in ("ok", "error") else None)
    if finish.outcome != "timeout":
        if finish.at <= deadline:
            return None
    elif finish.error == error or (finish.error is None and deadline <= finish.at):
        return None
    elif own_ending is None and finish.at < deadline:
        return Retimed(CallFinished(finish.at, call.position, "ok"), "cut_short")
    elif own_ending and (own_ending.at or 0) <= deadline:
        return Retimed(own_ending, "ran_on")
    timeout = CallFinished(round(deadline), call.position, "timeout", effect="unknown", error=error)
    runs_on = threaded and call.tags.mode != "read"
    return Retimed(timeout, "timed_out", runs_on, own_ending if runs_on else None)
