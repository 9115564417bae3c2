"""The rules that span a conversation, over facts small enough to keep beside each turn.

To apply them as turns come in, without reloading the conversation:

- Keep each turn's `successful_writes`. Give `repeated_write` those of a new turn, and the turns in
  which their keys succeeded before. It also sees repeats within the turn, so call it for a turn
  with no conversation too.
- Keep each turn's `deferred_calls`. Once a later turn exists, give `never_reemitted` those and the
  number of later calls to each tool. A still later turn can clear the finding.

`check_conversation` does the same from whole turns.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from hashlib import blake2b
from typing import NamedTuple

import msgspec

from ..turn import TurnRecord
from ..wording import listing, short_id, shorten
from .explain import check_turn
from .rules import Finding, worst_first


class Write(NamedTuple):
    position: int
    tool: str
    key: int
    """A signed 64-bit digest of the tool and its arguments, however they were spelled."""


class Deferred(NamedTuple):
    position: int
    tool: str


def successful_writes(turn: TurnRecord) -> list[Write]:
    return [
        Write(call.position, call.name, _key(call.name, call.arguments))
        for call in turn.calls
        if call.tags.writes and call.effect == "done" and call.arguments is not None
    ]


def deferred_calls(turn: TurnRecord) -> list[Deferred]:
    return [Deferred(c.position, c.name) for c in turn.calls if c.reason == "exclusive_collapsed"]


def repeated_write(writes: Sequence[Write], earlier: Mapping[int, str]) -> Finding | None:
    """For the turn that made `writes`. `earlier` maps a key to a turn in which it succeeded."""
    first: dict[int, int] = {}
    repeats: list[tuple[Write, str]] = []
    for write in writes:
        if write.key in earlier:
            repeats.append((write, f"in turn {short_id(earlier[write.key])}"))
        elif first.setdefault(write.key, write.position) != write.position:
            repeats.append((write, f"as call #{first[write.key]}"))
    if not repeats:
        return None
    write, where = repeats[0]
    message = f"{shorten(write.tool, 64)} had already succeeded with the same arguments {where}"
    if len(repeats) > 1:
        message += f" (and {len(repeats) - 1:,} more repeated)"
    return Finding.of("repeated_write", (write.position for write, _ in repeats), message)


def never_reemitted(deferred: Sequence[Deferred], later: Mapping[str, int]) -> Finding | None:
    """For a turn that is not its conversation's last. `later` counts later calls by tool.

    Arguments are not compared: a model often amends them with what it has since learned.
    """
    needed: Counter[str] = Counter()
    dropped: list[Deferred] = []
    for call in deferred:
        needed[call.tool] += 1
        if needed[call.tool] > later.get(call.tool, 0):
            dropped.append(call)
    if not dropped:
        return None
    tools = listing([shorten(tool, 64) for tool in dict.fromkeys(call.tool for call in dropped)])
    message = f"The conversation went on, but the model never sent the deferred {tools} again"
    return Finding.of("never_reemitted", (call.position for call in dropped), message)


def check_conversation(turns: Sequence[TurnRecord]) -> list[list[Finding]]:
    """All the findings of each turn of one conversation, given oldest first."""
    later = Counter(call.name for turn in turns for call in turn.calls)
    earlier: dict[int, str] = {}
    findings: list[list[Finding]] = []
    for turn in turns:
        later.subtract(call.name for call in turn.calls)
        writes = successful_writes(turn)
        repeated = repeated_write(writes, earlier)
        dropped = None if turn is turns[-1] else never_reemitted(deferred_calls(turn), later)
        findings.append(worst_first(filter(None, [*check_turn(turn), repeated, dropped])))
        for write in writes:
            earlier.setdefault(write.key, turn.id)
    return findings


def _key(tool: str, arguments: str) -> int:
    try:
        spelled = msgspec.json.encode([tool, msgspec.json.decode(arguments)], order="sorted")
    except (msgspec.DecodeError, RecursionError):  # a custom tool's input is free text
        spelled = msgspec.json.encode([tool, None, arguments])
    return int.from_bytes(blake2b(spelled, digest_size=8).digest(), signed=True)
