"""What the model is told about each call: a pure function of the turn's record."""

from collections.abc import Mapping
from typing import Final

import msgspec
from xxhash import xxh3_64, xxh3_64_hexdigest

from ...model import CallRecord, TurnRecord
from ...model.failure import Failure
from ...model.text import LONG, parts_of
from ...wire import FORMATS, Json, Result
from ...wire.media import text_or_note
from .sentences import FORMAT_1_SENTENCES, SENTENCES

Sentences = Mapping[str, str]

MAX_ERROR_CHARACTERS: Final = 4000

_pack: Final = msgspec.msgpack.Encoder(order="sorted").encode
_NO_SENTENCES: Final = dict.fromkeys(SENTENCES, "")
_WORTH_RESENDING: Final = (
    "truncated",
    "model_error",
    "sibling_failed",
    "exclusive_collapsed",
    "invalid_arguments",
    "too_many_calls",
)


def result_messages(turn: TurnRecord, sentences: Sentences = SENTENCES) -> list[Json]:
    """The result messages or items in the response's format: exactly one result for each call."""
    if turn.response.format is None or not turn.calls:
        return []
    asked = (call for call in _in_result_order(turn) if call.position >= turn.response.withdrawn)
    results = [result_of(turn, call, sentences) for call in asked]
    return FORMATS[turn.response.format].results(results)


def result_of(turn: TurnRecord, call: CallRecord, sentences: Sentences = SENTENCES) -> Result:
    finish, approved = call.finish, call.started and call.tags.needs_approval
    if finish is None or finish.outcome != "ok":
        return Result(call.arrival, _failure(turn, call, sentences).text, True, None, approved)
    if finish.output_type == "blocks" and finish.output and not finish.clip:
        blocks: list[Json] = msgspec.json.decode(finish.output)
        texts = (sentences["image"] if b["type"] == "image" else text_or_note(b) for b in blocks)
        return Result(call.arrival, "\n".join(texts), False, blocks, approved)
    return Result(call.arrival, finish.output or "", False, None, approved)


def results_digest(turn: TurnRecord) -> str:
    """Tells whether a replay gave the same results. It guards against accident, not forgery.

    It leaves Turnscope's own sentences out, so rewording one does not make stored turns diverge.
    """
    told = [
        (
            call.id,
            _short(call.output) if call.outcome == "ok" else _failure(turn, call, _NO_SENTENCES),
        )
        for call in _in_result_order(turn)
    ]
    return xxh3_64_hexdigest(_pack(told))


def _short(output: str | None) -> str | bytes | None:
    if output is None or len(output) <= LONG:
        return output
    digest = xxh3_64()
    for part in parts_of(output):
        digest.update(part.encode())
    return digest.digest()


def has_digest(turn: TurnRecord, digest: str) -> bool:
    """Whether the turn's results give this digest, as it is made today or was in format 1."""
    return digest == results_digest(turn) or digest == xxh3_64_hexdigest(
        _pack(result_messages(turn, FORMAT_1_SENTENCES))
    )


def _in_result_order(turn: TurnRecord) -> list[CallRecord]:
    if not turn.policy or turn.policy.result_order == "call":
        return turn.calls
    emitted = {position: rank for rank, position in enumerate(turn.emitted)}
    return sorted(turn.calls, key=lambda call: emitted.get(call.position, len(emitted)))


def _failure(turn: TurnRecord, call: CallRecord, sentences: Sentences) -> Failure:
    stop = call.stopped_by if call.reason else None
    paused = call.reason == "interrupted" and any(asked.paused for asked in turn.interrupts)
    caused_by = None
    if call.may_run_elsewhere:
        message = sentences["other_run"]
    elif stop and stop.stray:
        caused_by, message = stop.stray, sentences["stray"]
    elif paused:
        message = sentences["paused"]
    elif stop and stop.rule == "awaiting_approval":
        # A model hears this only from a framework, which will not come back to the call.
        paused, message = True, sentences["awaiting_approval"]
        caused_by = turn.calls[stop.blockers[0]].id if stop.blockers else None
    else:
        if stop and stop.blockers:
            caused_by = turn.calls[stop.blockers[0]].id
        elif stop and stop.rule == "unconfirmed_retry":
            caused_by = stop.other_call
        topic = call.reason if call.outcome == "skipped" else call.status
        message = _shorten(call.error or sentences.get(str(topic), sentences["error"]))
        if stop and stop.requirement:
            message = message.format(tool=stop.requirement)
    effect = "unknown" if call.may_run_elsewhere else None
    if call.started and call.tags.mode != "read":
        # Not `call.effect`: the model was told before any late outcome came.
        effect = call.finish.effect if call.finish else "unknown"
    checked = call.checked
    worth_it = paused or call.reason in _WORTH_RESENDING or call.outcome == "timeout"
    return Failure(
        outcome=call.outcome or ("running" if call.started else "waiting"),
        reason=call.reason,
        caused_by=caused_by,
        message=message,
        effect=effect,
        advice=sentences["unknown_effect"] if effect == "unknown" else None,
        idempotency_key=checked.idempotency_key if checked and effect == "unknown" else None,
        send_again=worth_it and effect in (None, "none"),
    )


def _shorten(message: str) -> str:
    """Keep both ends: a command's output usually fails at the bottom."""
    if len(message) <= MAX_ERROR_CHARACTERS:
        return message
    half = MAX_ERROR_CHARACTERS // 2
    return f"{message[:half]} […] {message[-half:]}"
