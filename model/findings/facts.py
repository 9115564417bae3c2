"""What the rules across turns need to know of a turn. It is small, and holds no content."""

from typing import Literal

import msgspec
from msgspec import Struct
from xxhash import xxh3_64_intdigest

from ..effects import effect_of, is_unconfirmed, left_in_doubt
from ..events import Effect
from ..turn import CallRecord, TurnRecord
from ..wording import shorten


class CallFacts(Struct, frozen=True, array_like=True, omit_defaults=True, gc=False):
    """The keys are 64-bit digests, and `None` where what they stand for was not recorded."""

    tool: str
    call_key: int | None
    """Equal for calls with the same tool and arguments."""
    result_key: int | None
    ending: Literal["ok", "failed", "deferred", "other"] = "ok"
    effect: Effect | None = None
    """Given for a write that ran in this turn."""
    write_key: int | None = None
    """Equal for calls that are the same write, by their tool's `identity`."""
    unconfirmed: bool = False
    """Whether the write may have happened without the model being told so."""
    idempotent: bool = False
    writes: bool = False
    unproven: tuple[str, ...] = ()
    """For a call that ran: the tools it requires, less those the executor knew had succeeded."""


class TurnFacts(Struct, frozen=True, array_like=True, omit_defaults=True, gc=False):
    turn_id: str
    calls: tuple[CallFacts, ...]
    user_message: int | None = None
    """A digest of the last user message in the turn's request."""
    running: bool = False
    silenced: tuple[str, ...] = ()


def facts_of(turn: TurnRecord) -> TurnFacts:
    asked = next((m for m in reversed(turn.request) if m.role == "user"), None)
    return TurnFacts(
        turn.id,
        tuple(_call_facts(turn, call) for call in turn.calls),
        asked and _digest([asked.place or turn.id, asked.text]),
        turn.status == "running",
        turn.silenced,
    )


def _call_facts(turn: TurnRecord, call: CallRecord) -> CallFacts:
    tags, tool = call.tags, shorten(call.name, 64)
    key = None if call.arguments is None else call_key(call.name, call.arguments)
    ran = (call.started or left_in_doubt(turn, call)) and not call.reused
    met = call.checked.met if call.checked else ()
    unproven = tuple(shorten(name, 64) for name in tags.requires if ran and name not in met)
    if not (tags.writes and ran):
        result, ending = _result_key(call), _ending(call)
        return CallFacts(tool, key, result, ending, writes=tags.writes, unproven=unproven)
    effect = effect_of(turn, call)
    return CallFacts(
        tool,
        key,
        None,
        _ending(call),
        effect,
        key if tags.identity is None else _digest([call.name, "identity", tags.identity]),
        is_unconfirmed(turn, call) and effect != "none",
        tags.idempotent,
        writes=True,
        unproven=unproven,
    )


def _ending(call: CallRecord) -> Literal["ok", "failed", "deferred", "other"]:
    if call.outcome == "ok":
        return "ok"
    if call.outcome in ("error", "timeout") and not call.reused:
        return "failed"
    return "deferred" if call.reason == "exclusive_collapsed" else "other"


def _result_key(call: CallRecord) -> int | None:
    if call.outcome == "skipped" and call.reason != "awaiting_approval":
        return _digest([call.reason])
    if call.outcome != "ok" or call.reused or not call.finish or call.output is None:
        return None
    clip = call.finish.clip
    return _digest(clip) if clip else xxh3_64_intdigest(call.output.encode(errors="replace"))


def call_key(tool: str, arguments: str) -> int:
    """A digest that ignores spacing and the order of keys."""
    try:
        return _digest([tool, msgspec.json.decode(arguments)])
    except (ValueError, RecursionError):  # a custom tool's input is free text
        return _digest([tool, None, arguments])


def _digest(value: object) -> int:
    return xxh3_64_intdigest(msgspec.json.encode(value, order="sorted"))
