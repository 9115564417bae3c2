"""Two conversations side by side: their calls in step, and the writes in which they differ."""

from collections import defaultdict, deque
from collections.abc import Callable, Hashable, Iterator, Sequence
from difflib import SequenceMatcher
from typing import Final, Literal, Self, cast

import msgspec
from msgspec import Struct

from ..model import CallRecord, Effect, TurnRecord
from ..model.effects import effect_of
from ..model.findings import check_conversation, worst_first
from ..model.findings.facts import call_key
from ..model.labels import call_label
from ..model.wording import count, listing, shorten
from .comparison import CallSummary

_MOST_CANDIDATES: Final = 20
"""How many calls to its tool a write is compared with, which keeps the search linear."""


class PlacedCall(Struct, frozen=True, gc=False):
    """A call, and where it stands in its conversation."""

    turn_id: str
    turn: int
    """The number of its turn, from 1."""
    call: CallSummary
    effect: Effect
    key: int
    """Equal for calls with the same tool and arguments, however those were spelled."""

    @classmethod
    def of(cls, turn: TurnRecord, number: int, call: CallRecord) -> Self:
        key = call_key(call.name, call.arguments or "")
        return cls(turn.id, number, CallSummary.of(call), effect_of(turn, call), key)

    @property
    def label(self) -> str:
        return call_label(self.call.name, self.call.arguments)


class AlignedPair(Struct, frozen=True, gc=False):
    before: PlacedCall | None
    after: PlacedCall | None
    changed: tuple[str, ...]
    """Among `arguments`, `outcome` and `output`; `("call",)` if only one side has the call."""


class ArgumentDifference(Struct, frozen=True):
    path: str
    """Such as `flights[1].date`; empty where the arguments are not JSON."""
    before: str | None
    """As JSON; `None` if this side lacks the argument."""
    after: str | None


class WriteDifference(Struct, frozen=True):
    """A write that took effect, or may have, with no equal in the other conversation."""

    kind: Literal["missing", "arguments", "effect"]
    before: PlacedCall | None
    after: PlacedCall | None
    arguments: list[ArgumentDifference] = []

    @property
    def sentence(self) -> str:
        """Calls the two conversations A and B. It holds recorded text."""
        before, after = self.before, self.after
        if before is None or after is None:
            has, lacks = "AB" if before else "BA"
            tool = shorten(cast(PlacedCall, before or after).call.name, 64)
            return f"{has} has a call to {tool} that {lacks} lacks"
        tool = shorten(before.call.name, 64)
        if self.kind == "effect":
            return f"{tool} {_EFFECTS[before.effect]} in A, and {_EFFECTS[after.effect]} in B"
        names = dict.fromkeys(each.path.replace("[", ".").split(".")[0] for each in self.arguments)
        which = listing([shorten(name, 40) for name in names if name]) or "its arguments"
        return f"{tool} differs in {which}"


_EFFECTS: Final = {"done": "happened", "none": "did not happen", "unknown": "may have happened"}


class ConversationSide(Struct, frozen=True):
    conversation: str | None
    turns: int
    calls: int
    writes: int
    """Those that took effect, or may have."""
    findings: list[str]
    """The rules broken, the most serious first."""


class ConversationDiff(Struct, frozen=True):
    before: ConversationSide
    after: ConversationSide
    writes: list[WriteDifference]
    """Earliest first. Equal writes that merely came in another order are not among them."""
    calls: list[AlignedPair]
    unknown_modes: list[str]
    """Tools whose calls differ, and of which the record does not say whether they write."""

    @property
    def same(self) -> bool:
        """Whether both made the same calls, in the same order and with the same results."""
        return not any(pair.changed for pair in self.calls)

    @property
    def headline(self) -> str:
        """Calls the two conversations A and B. It holds recorded text."""
        if self.writes:
            return f"The first write that differs: {self.writes[0].sentence}"
        if self.same:
            return "The two conversations made the same calls, with the same results"
        differing = count(sum(bool(pair.changed) for pair in self.calls), "call")
        if self.unknown_modes:
            return f"The conversations differ in {differing}; whether any is a write is unknown"
        writes = "Both made the same writes" if self.before.writes else "Neither made a write"
        return f"{writes}, though they differ in {differing}"


def diff_conversations(
    before: Sequence[TurnRecord], after: Sequence[TurnRecord]
) -> ConversationDiff:
    """Each conversation is given as its turns, oldest first."""
    ours, theirs = _calls_of(before), _calls_of(after)
    pairs = [AlignedPair(a, b, _changed(a, b)) for a, b in _align(ours, theirs, _LIKENESSES)]
    differing = (side for pair in pairs if pair.changed for side in (pair.before, pair.after))
    unknown = {side.call.name for side in differing if side and side.call.mode is None}
    return ConversationDiff(
        _side(before, ours), _side(after, theirs), _differing_writes(pairs), pairs, sorted(unknown)
    )


def _calls_of(turns: Sequence[TurnRecord]) -> list[PlacedCall]:
    numbered = enumerate(turns, 1)
    return [PlacedCall.of(turn, number, call) for number, turn in numbered for call in turn.calls]


def _side(turns: Sequence[TurnRecord], calls: list[PlacedCall]) -> ConversationSide:
    findings = worst_first(found for each in check_conversation(turns) for found in each)
    return ConversationSide(
        turns[0].opened.conversation if turns else None,
        len(turns),
        len(calls),
        sum(_is_write(each) and each.effect != "none" for each in calls),
        list(dict.fromkeys(found.rule for found in findings)),
    )


_Likeness = Callable[[PlacedCall], Hashable]
_LIKENESSES: Final[Sequence[_Likeness]] = (
    lambda each: (each.key, each.effect),
    lambda each: each.key,
    lambda each: each.call.name,
)


def _align(
    ours: list[PlacedCall], theirs: list[PlacedCall], likenesses: Sequence[_Likeness]
) -> Iterator[tuple[PlacedCall | None, PlacedCall | None]]:
    """Pair the most alike calls first, and then the less alike within the gaps that are left."""
    if not (ours and theirs and likenesses):
        yield from ((each, None) for each in ours)
        yield from ((None, each) for each in theirs)
        return
    likeness, *weaker = likenesses
    matcher = SequenceMatcher(None, [*map(likeness, ours)], [*map(likeness, theirs)])
    for change, a_start, a_end, b_start, b_end in matcher.get_opcodes():
        a, b = ours[a_start:a_end], theirs[b_start:b_end]
        yield from zip(a, b, strict=True) if change == "equal" else _align(a, b, weaker)


def _changed(a: PlacedCall | None, b: PlacedCall | None) -> tuple[str, ...]:
    if a is None or b is None:
        return ("call",)
    differs = {
        "arguments": a.key != b.key,
        "outcome": (a.call.outcome, a.call.reason, a.effect)
        != (b.call.outcome, b.call.reason, b.effect),
        "output": a.call.output != b.call.output,
    }
    return tuple(field for field, changed in differs.items() if changed)


def _is_write(each: PlacedCall) -> bool:
    return each.call.mode in ("write", "exclusive")


_Row = tuple[int, PlacedCall]
"""A write, after its index in the alignment."""


def _differing_writes(pairs: list[AlignedPair]) -> list[WriteDifference]:
    """Writes are compared as two sets: the alignment only says which difference comes first."""
    unmatched = [pair for pair in enumerate(pairs) if set(pair[1].changed) - {"output"}]
    ours = [(row, p.before) for row, p in unmatched if p.before and _is_write(p.before)]
    theirs = [(row, p.after) for row, p in unmatched if p.after and _is_write(p.after)]
    _take_pairs(ours, theirs, lambda each: (each.key, each.effect))
    found: list[tuple[int, WriteDifference]] = []
    for likeness in _WRITE_LIKENESSES:
        for (a_row, a), (b_row, b) in _take_pairs(ours, theirs, likeness):
            if a.effect != "none" or b.effect != "none":
                kind = "arguments" if a.effect == b.effect else "effect"
                difference = WriteDifference(kind, a, b, _argument_differences(a, b))
                found.append((min(a_row, b_row), difference))
    found += [(row, WriteDifference("missing", a, None)) for row, a in ours if a.effect != "none"]
    found += [(row, WriteDifference("missing", None, b)) for row, b in theirs if b.effect != "none"]
    return [difference for _, difference in sorted(found, key=lambda each: each[0])]


# A write that took effect is paired with one that did too, before one that was only attempted.
_WRITE_LIKENESSES: Final[Sequence[_Likeness]] = (
    lambda each: (each.key, each.effect == "none"),
    lambda each: (each.call.name, each.effect == "none"),
    lambda each: each.call.name,
)


def _take_pairs(
    ours: list[_Row], theirs: list[_Row], likeness: _Likeness
) -> list[tuple[_Row, _Row]]:
    """Remove the writes that are alike from both lists, and give them in pairs."""
    groups: defaultdict[Hashable, tuple[deque[_Row], deque[_Row]]]
    groups = defaultdict(lambda: (deque(), deque()))
    for side, rows in enumerate((ours, theirs)):
        for row in rows:
            groups[likeness(row[1])][side].append(row)
    pairs: list[tuple[_Row, _Row]] = []
    for a, b in groups.values():
        while a and b:  # the shorter side chooses, so that the odd one out is left over
            fewer, more = (a, b) if len(a) <= len(b) else (b, a)
            one = fewer.popleft()
            other = _take_closest(one[1], more)
            pairs.append((one, other) if fewer is a else (other, one))
    ours[:] = [row for a, _ in groups.values() for row in a]
    theirs[:] = [row for _, b in groups.values() for row in b]
    return pairs


def _take_closest(write: PlacedCall, candidates: deque[_Row]) -> _Row:
    index = min(
        range(min(len(candidates), _MOST_CANDIDATES)),
        key=lambda at: len(_argument_differences(write, candidates[at][1])),
    )
    closest = candidates[index]
    del candidates[index]
    return closest


def _argument_differences(a: PlacedCall, b: PlacedCall) -> list[ArgumentDifference]:
    if a.key == b.key:
        return []
    ours, theirs = _leaves(a.call.arguments), _leaves(b.call.arguments)
    return [
        ArgumentDifference(path, ours.get(path), theirs.get(path))
        for path in ours | theirs
        if ours.get(path) != theirs.get(path)
    ]


def _leaves(arguments: str | None) -> dict[str, str]:
    """Each plain value in the arguments, as JSON, by its path."""
    try:
        return dict(_walk("", msgspec.json.decode(arguments or "{}")))
    except (msgspec.DecodeError, RecursionError):
        return {"": arguments or ""}


def _walk(path: str, value: object) -> Iterator[tuple[str, str]]:
    if isinstance(value, dict) and (value or not path):
        for name, member in cast("dict[str, object]", value).items():
            yield from _walk(f"{path}.{name}" if path else name, member)
    elif isinstance(value, list) and value:
        for index, member in enumerate(cast("list[object]", value)):
            yield from _walk(f"{path}[{index}]", member)
    else:
        yield path, msgspec.json.encode(value).decode()
