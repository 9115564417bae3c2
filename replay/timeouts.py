"""How a recorded call would end under the timeout that its tool has today."""

import re
from math import inf
from typing import Final, Literal, NamedTuple

from ..model import CallFinished, CallRecord
from ..tracer.runtime.outcomes import timeout_message

# Format 1 has no `time_limit`. Its records can no longer change, and hold the limit like this.
_FORMAT_1_LIMIT: Final = re.compile(r"Timed out after ([0-9.]+(?:e[+-][0-9]+)?) s\.")


class Retimed(NamedTuple):
    """The call's new ending. Times are on the recorded turn's clock."""

    finish: CallFinished
    doubt: Literal["timed_out", "ran_on", "cut_short"]
    """`cut_short` if it now runs past a recorded timeout, after which nothing is known of it."""
    runs_on: bool = False
    """Whether it becomes a stray write."""
    late: CallFinished | None = None


def retime(call: CallRecord, seconds: float | None, *, threaded: bool) -> Retimed | None:
    """`None` if the call ends as it did, or if the record has no times to judge by."""
    finish = call.finish
    if finish is None or finish.at is None or call.started_at is None:
        return None
    limit = inf if seconds is None else seconds
    deadline = call.started_at + limit * 1e6
    own_ending = call.late or (finish if finish.outcome in ("ok", "error") else None)
    if finish.outcome != "timeout":
        if finish.at <= deadline:
            return None
    elif _is_same_limit(finish, limit, otherwise=deadline <= finish.at):
        return None
    elif own_ending is None and finish.at < deadline:
        return Retimed(CallFinished(finish.at, call.position, "ok"), "cut_short")
    elif own_ending and (own_ending.at or 0) <= deadline:
        return Retimed(own_ending, "ran_on")
    error = timeout_message(limit)
    timeout = CallFinished(
        round(deadline), call.position, "timeout", effect="unknown", error=error, time_limit=limit
    )
    runs_on = threaded and call.tags.mode != "read"
    return Retimed(timeout, "timed_out", runs_on, own_ending if runs_on else None)


def _is_same_limit(timeout: CallFinished, limit: float, *, otherwise: bool) -> bool:
    if timeout.time_limit is not None:
        return timeout.time_limit == limit
    written = _FORMAT_1_LIMIT.fullmatch(timeout.error or "")
    return written[1] == f"{limit:g}" if written else otherwise
