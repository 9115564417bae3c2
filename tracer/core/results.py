"""What the model is told about each call: a pure function of the turn's record.

Stored digests cover these words, so rewording one makes earlier turns replay as diverged.
"""

from typing import Any, Final

import msgspec
from xxhash import xxh3_64_hexdigest

from ...model import CallArrived, CallRecord, TurnRecord
from ...wire import FORMATS, Json, Result

MAX_ERROR_CHARACTERS: Final = 4000

_pack: Final = msgspec.msgpack.Encoder(order="sorted").encode
_EXPLANATIONS: Final = {
    "truncated": "Not run: the response ended before this call was complete.",
    "interrupted": "Not run: the turn was interrupted.",
    "model_error": "Not run: the response was cut off or failed.",
    "sibling_failed": "Not run: another call in this turn failed.",
    "prior_write_failed": "Not run: an earlier write failed. Deal with that failure first.",
    "exclusive_collapsed": "Not run: an exclusive call ran alone. Send it again if it still fits.",
    "cancelled": "Stopped before it finished.",
    "running": "Still running when the turn was left.",
    "waiting": "Not started when the turn was left.",
    "lost": "No result is known for this call.",
}
_STRAY: Final = "Not run: an earlier write was given up on and is still running."
_PAUSED: Final = "Not run: the run was paused at an earlier call. Send it again if it still fits."
_UNKNOWN_EFFECT: Final = "It may have taken effect. Check before sending it again."
_WORTH_RESENDING: Final = (
    "truncated",
    "model_error",
    "sibling_failed",
    "exclusive_collapsed",
    "invalid_arguments",
    "too_many_calls",
)


def result_messages(turn: TurnRecord) -> list[Json]:
    """The result messages or items in the response's format: exactly one result for each call."""
    if turn.response.format is None or not turn.calls:
        return []
    calls = turn.calls
    if turn.policy and turn.policy.result_order == "completion":
        emitted = {position: rank for rank, position in enumerate(turn.emitted)}
        calls = sorted(calls, key=lambda call: emitted.get(call.position, len(emitted)))
    return FORMATS[turn.response.format].results([result_of(turn, call) for call in calls])


def results_digest(turn: TurnRecord) -> str:
    """Tells whether a replay gave the same results. It guards against accident, not forgery."""
    return xxh3_64_hexdigest(_pack(result_messages(turn)))


def result_of(turn: TurnRecord, call: CallRecord) -> Result:
    finish = call.finish
    if finish is None or finish.outcome != "ok":
        return Result(call.arrival, msgspec.json.encode(_failure(turn, call)).decode(), True)
    if finish.output_type == "blocks" and finish.output and not finish.clip:
        blocks: list[Json] = msgspec.json.decode(finish.output)
        return Result(call.arrival, "\n".join(map(_as_plain_text, blocks)), False, blocks)
    return Result(call.arrival, finish.output or "")


def missing_result(call: CallArrived) -> Result:
    """For a call in a history that has no result. Nothing says that it did not run."""
    failure = {
        "outcome": "lost",
        "message": _EXPLANATIONS["lost"],
        "effect": "unknown",
        "advice": _UNKNOWN_EFFECT,
        "send_again": False,
    }
    return Result(call, msgspec.json.encode(failure).decode(), True)


def _as_plain_text(block: Json) -> str:
    return block.get("text", "[an image, which this API cannot carry in a tool result]")


def _failure(turn: TurnRecord, call: CallRecord) -> dict[str, Any]:
    failure: dict[str, Any] = {"outcome": call.status}
    if call.reason:
        failure["reason"] = call.reason
    stop = call.stopped_by if call.reason else None
    paused = call.reason == "interrupted" and any(asked.paused for asked in turn.interrupts)
    if stop and stop.stray:
        failure |= {"caused_by": stop.stray, "message": _STRAY}
    elif paused:
        failure["message"] = _PAUSED
    else:
        if stop and stop.blockers:
            failure["caused_by"] = turn.calls[stop.blockers[0]].id
        topic = call.reason if call.outcome == "skipped" else failure["outcome"]
        failure["message"] = _shorten(call.error or _EXPLANATIONS.get(str(topic), "It failed."))
    # Not `call.effect`: the model was told before any late outcome came.
    effect = call.finish.effect if call.finish else "unknown" if call.started else "none"
    may_have_written = call.tags.mode != "read" and effect != "none"
    if call.started and call.tags.mode != "read":
        failure["effect"] = effect
        if effect == "unknown":
            failure["advice"] = _UNKNOWN_EFFECT
    worth_it = paused or call.reason in _WORTH_RESENDING or call.outcome == "timeout"
    failure["send_again"] = worth_it and not may_have_written
    return failure


def _shorten(message: str) -> str:
    """Keep both ends: a command's output usually fails at the bottom."""
    if len(message) <= MAX_ERROR_CHARACTERS:
        return message
    half = MAX_ERROR_CHARACTERS // 2
    return f"{message[:half]} […] {message[-half:]}"
