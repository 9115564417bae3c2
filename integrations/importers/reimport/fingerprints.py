"""Short digests of a history's turn, which tell a copy of it from a turn that only looks like it.

They are stored with the turn, as its text may be redacted or withheld and so cannot be compared.
They are keyed with the store's key, so that they give no secret away.
"""

from collections.abc import Iterator
from hashlib import blake2b
from itertools import zip_longest
from typing import Final, NamedTuple, Self

from ....wire.arguments import parsed_or_empty
from ....wire.call_ids import is_unique
from ..observed import ObservedHistory, ObservedTurn, digest

FINGERPRINT: Final = "_fingerprint"
"""The attribute that holds it."""
_UNKNOWN: Final = ""
_NEVER_ANSWERED: Final = "-"


class Fingerprint(NamedTuple):
    """An empty piece is not known, and so agrees with any other."""

    slot: str
    run: str
    opening: str
    """How the history began. Only its first turn with calls has this."""
    asked: str
    said: str
    calls: str
    results: str
    """One piece for each call, with commas between them."""

    def text(self, key: bytes) -> str:
        return ".".join((_name_of(key), *self))

    @classmethod
    def parse(cls, text: str | None, key: bytes) -> Self | None:
        """`None` also for one that another store made, as it cannot be compared."""
        name, *pieces = (text or "").split(".")
        return cls(*pieces) if name == _name_of(key) and len(pieces) == len(cls._fields) else None

    def differs_from(self, other: Self, *, ignoring_text: bool = False) -> str | None:
        """The first piece of this one that the other contradicts."""
        for mine, theirs in zip_longest(self._pieces(ignoring_text), other._pieces(ignoring_text)):
            if mine and theirs and mine != theirs:
                return mine
        return None

    def filled_from(self, other: Self) -> Self:
        pairs = zip_longest(self.results.split(","), other.results.split(","), fillvalue="")
        results = ",".join(mine or theirs for mine, theirs in pairs)
        pieces = (mine or theirs for mine, theirs in zip(self, other, strict=True))
        return self._make(pieces)._replace(results=results)

    def _pieces(self, ignoring_text: bool) -> tuple[str, ...]:
        text = () if ignoring_text else (self.asked, self.said)
        return self.run, *text, self.calls, self.opening, *self.results.split(",")


def fingerprints_of(history: ObservedHistory, key: bytes) -> list[Fingerprint]:
    def piece(*parts: object) -> str:
        return digest(*parts, key=key)[:8]

    run, prints = _UNKNOWN if is_lone_response(history) else piece(history.run), list[Fingerprint]()
    for at, (turn, slot) in enumerate(zip(history.turns, history.slots, strict=True)):
        opening = said = calls = _UNKNOWN
        if turn.calls and slot.startswith("+") and (began := first_question(history)):
            # Where call IDs recur, the system prompt is all that may tell two runs apart.
            system = [m.text for m in history.turns[0].request if m.role == "system"]
            opening = piece(began, None if is_unique(first_call_id(turn)) else system)
        if turn.format:
            sent = [
                (c.wire and c.wire.sent_id, c.name, parsed_or_empty(c.arguments))
                for c in turn.calls
            ]
            said = piece(turn.ended.message.text.strip() if turn.ended.message else "")
            calls = piece(
                sent or (None if turn.ended.message else [f.call_id for f in turn.faults])
            )
        asked = next((piece(m.text) for m in turn.request if m.role == "user"), _UNKNOWN)
        results = ",".join(_result_pieces(turn, key, went_on=at < history.open_from))
        prints.append(Fingerprint(digest(slot)[:12], run, opening, asked, said, calls, results))
    return prints


def is_lone_response(history: ObservedHistory) -> bool:
    """Nothing says which conversation a response belongs to that was saved with no request."""
    first, *others = history.turns
    return not (others or first.request or first.answered) and first.response_id is not None


def first_question(history: ObservedHistory) -> str | None:
    said = (message for turn in history.turns for message in turn.request)
    return next((message.text for message in said if message.role == "user"), None)


def first_call_id(turn: ObservedTurn) -> str:
    return turn.calls[0].id if turn.calls else ""


def _result_pieces(turn: ObservedTurn, key: bytes, *, went_on: bool) -> Iterator[str]:
    # A shorter copy of the history may have gone on without a result that came late.
    late = {fault.position for fault in turn.faults if fault.rule == "misplaced_result"}
    may_come_late = turn.format == "openai-responses"
    for position, call in enumerate(turn.calls):
        if (result := call.result) is None:
            final = went_on and not may_come_late and position not in turn.running
            yield _NEVER_ANSWERED if final else _UNKNOWN
        elif result.output is None or position in late:
            yield _UNKNOWN
        else:
            said = result.output.encode() + (b"!" if result.failed else b".")
            yield blake2b(said, digest_size=4, key=key).hexdigest()


def _name_of(key: bytes) -> str:
    return blake2b(key, digest_size=2).hexdigest()
