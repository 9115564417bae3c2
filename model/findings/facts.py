"""What the rules across turns need to know of a turn. It is small, and holds no content."""

from hashlib import blake2b

import msgspec
from msgspec import Struct

from ..turn import CallRecord, TurnRecord
from ..wording import shorten


class CallFacts(Struct, frozen=True, array_like=True, omit_defaults=True, gc=False):
    tool: str
    key: int | None
    """Equal for calls with the same tool and arguments; `None` if those were not recorded."""
    wrote: bool = False
    deferred: bool = False


class TurnFacts(Struct, frozen=True, array_like=True, omit_defaults=True, gc=False):
    turn_id: str
    calls: tuple[CallFacts, ...]
    running: bool = False


def facts_of(turn: TurnRecord) -> TurnFacts:
    return TurnFacts(turn.id, tuple(map(_call_facts, turn.calls)), turn.status == "running")


def _call_facts(call: CallRecord) -> CallFacts:
    key = None if call.arguments is None else call_key(call.name, call.arguments)
    wrote = call.tags.writes and call.effect == "done"
    return CallFacts(shorten(call.name, 64), key, wrote, call.reason == "exclusive_collapsed")


def call_key(tool: str, arguments: str) -> int:
    """A signed 64-bit digest that ignores spacing and the order of keys."""
    try:
        spelled = msgspec.json.encode([tool, msgspec.json.decode(arguments)], order="sorted")
    except (msgspec.DecodeError, RecursionError):  # a custom tool's input is free text
        spelled = msgspec.json.encode([tool, None, arguments])
    return int.from_bytes(blake2b(spelled, digest_size=8).digest(), signed=True)
