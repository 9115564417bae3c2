"""Decides which conversation a history is, and which of its turns the store already holds.

A history has no ID. One that shares a random call ID with a stored conversation, and contradicts
it nowhere, is that conversation. Any other is named after its first question; if the conversation
of that name went differently, the name is extended by the point at which the two part.
"""

from collections.abc import Iterator, Sequence
from typing import Final, NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from ....model import Event, Message, RequestRead
from ....storage.db.schema import listed
from ....wire.call_ids import is_unique
from ..observed import ObservedHistory, ObservedTurn, digest
from .fingerprints import (
    FINGERPRINT,
    Fingerprint,
    fingerprints_of,
    first_call_id,
    first_question,
    is_lone_response,
)
from .lookups import Lookups

_COLUMNS: Final = f"turn_id, conversation_id, attributes ->> '{FINGERPRINT}'"
_IN_CONVERSATIONS: Final = f"SELECT {_COLUMNS} FROM turns WHERE conversation_id IN ({listed('?')})"
_WITH_CALLS: Final = f"""
    SELECT {_COLUMNS}, call_id, tool, policy IS NULL AND (attributes ->> 'source') = 'history'
    FROM calls JOIN turns USING (turn_id) WHERE position = 0 AND call_id IN ({listed("?")})
    ORDER BY policy IS NULL, turn_id
"""
_TEXT_RESPONSES: Final = """
    SELECT text, turn_id FROM messages JOIN turns USING (conversation_id, turn_id)
    WHERE conversation_id = ? AND role = 'assistant' AND call_count = 0
        AND (attributes ->> 'source') IS DISTINCT FROM 'history'
"""


class _Known(Struct, gc=False):
    """A turn that is in the store, or on its way there."""

    id: str
    conversation: str | None
    fingerprint: Fingerprint | None
    tool: str | None = None
    from_history: bool = True
    """False for a turn that the executor or another source recorded, with times."""


class _Placing(NamedTuple):
    history: ObservedHistory
    prints: list[Fingerprint]


class Conversations:
    """Places the histories of one batch."""

    def __init__(self, lookups: Lookups, key: bytes) -> None:
        self.turns: list[ObservedTurn] = []
        """The turns to store."""
        self.amended: list[Sequence[Event]] = []
        """The logs of turns that were recorded otherwise, to which a history adds messages."""
        self.already_recorded: dict[str, ObservedTurn] = {}
        """The histories' copies of all turns that were recorded otherwise, by the stored ID."""
        self._lookups, self._store, self._key = lookups, lookups.store, key
        self._slots: dict[str, dict[str, _Known]] = {}
        """By conversation, and then by slot."""
        self._by_id: dict[str, _Known] = {}
        self._by_call: dict[str, list[_Known]] = {}
        self._taken: set[tuple[object, ...]] = set()

    def place(self, histories: Sequence[ObservedHistory]) -> None:
        placings = [_Placing(history, fingerprints_of(history, self._key)) for history in histories]
        self._load(placings)
        for placing in placings:
            name = placing.history.name
            adopted, matches = self._adopt(placing)
            if is_lone_response(placing.history):
                self._place_turns(placing, adopted or name.value, matches)
            else:
                name.value = name.value or adopted or self._name_by_content(placing)
                self._place_turns(placing, name.value, matches)

    def _load(self, placings: list[_Placing]) -> None:
        ids = {first_call_id(turn) for placing in placings for turn in placing.history.turns}
        for turn_id, conversation, text, call_id, tool, from_history in self._lookups.rows(
            _WITH_CALLS, filter(is_unique, ids)
        ):
            known = self._known(turn_id, conversation, text)
            known.tool, known.from_history = tool, bool(from_history)
            self._by_call.setdefault(call_id, []).append(known)
        names = {known.conversation for known in self._by_id.values()}
        names |= {placing.history.name.value for placing in placings}
        # Each round loads the conversations that the histories were sent on to by the last.
        while True:
            placings = [p for p in placings if self._name_by_content(p) not in self._slots]
            wanted = {
                *filter(None, names),
                *map(self._name_by_content, placings),
            } - self._slots.keys()
            if not wanted:
                return
            self._slots |= {name: {} for name in wanted}
            for turn_id, conversation, text in self._lookups.rows(_IN_CONVERSATIONS, wanted):
                if (known := self._known(turn_id, conversation, text)).fingerprint:
                    self._slots[conversation][known.fingerprint.slot] = known

    def _known(self, turn_id: str, conversation: str | None, text: str | None) -> _Known:
        if turn_id not in self._by_id:
            self._by_id[turn_id] = _Known(turn_id, conversation, Fingerprint.parse(text, self._key))
        return self._by_id[turn_id]

    def _adopt(self, placing: _Placing) -> tuple[str | None, dict[int, _Known]]:
        """The conversation that holds some of the history's calls, and those turns by index."""
        history, seen = placing.history, set[str]()
        shared: dict[str | None, dict[int, _Known]] = {}
        refuted: set[str] = set()
        for at, (turn, fingerprint) in enumerate(zip(history.turns, placing.prints, strict=True)):
            if (call_id := first_call_id(turn)) in seen:
                continue
            seen.add(call_id)
            for known in self._by_call.get(call_id, ()):
                theirs = known.fingerprint
                if known.tool == turn.calls[0].name and not (
                    theirs and fingerprint.differs_from(theirs, ignoring_text=True)
                ):
                    shared.setdefault(known.conversation, {}).setdefault(at, known)
                elif known.conversation:
                    refuted.add(known.conversation)
        fitting = (name for name in shared if name and name not in refuted)
        name = history.name.value or max(fitting, key=lambda n: len(shared[n]), default=None)
        # Turns that were recorded with times are the same calls in whichever conversation.
        recorded = {
            at: k for found in shared.values() for at, k in found.items() if not k.from_history
        }
        return name, shared.get(None, {}) | shared.get(name, {}) | recorded

    def _name_by_content(self, placing: _Placing) -> str:
        history = placing.history
        name = f"history-{digest(first_question(history), history.run, key=self._key)[:12]}"
        while slots := self._slots.get(name):
            partings = (
                (mine.slot, piece)
                for mine in placing.prints
                if (known := slots.get(mine.slot)) and known.fingerprint
                if (piece := mine.differs_from(known.fingerprint))
            )
            if (parting := next(partings, None)) is None:
                break
            name = f"history-{digest(name, parting)[:12]}"
        return name

    def _place_turns(self, placing: _Placing, name: str | None, matches: dict[int, _Known]) -> None:
        turns, carried = placing.history.turns, list[Message]()
        recorded = [at for at, known in matches.items() if not known.from_history]
        recorded_texts = dict(self._store.sql(_TEXT_RESPONSES, [name])[1]) if recorded else {}
        for at in _worth_placing(placing, matches):
            turn, known, said = turns[at], matches.get(at), turns[at].ended.message
            recorded_as = known.id if known and not known.from_history else None
            if said and not turn.calls:
                recorded_as = recorded_texts.get(said.text)
            if recorded_as:
                self._amend(recorded_as, turn, (*carried, *turn.request), name)
                carried.clear()
            elif not (turn.calls or turn.faults) and at < max(recorded, default=0):
                # It has no time, so as a turn of its own it would be listed after the recorded.
                carried += (*turn.request, said) if said else turn.request
            else:
                self._place_turn(turn, placing.prints[at], name, known)

    def _place_turn(
        self, turn: ObservedTurn, fingerprint: Fingerprint, name: str | None, known: _Known | None
    ) -> None:
        slots = self._slots.setdefault(name, {}) if name else {}
        holder, call_id = slots.get(fingerprint.slot), first_call_id(turn)
        while holder and holder is not known and holder.fingerprint:
            if (piece := fingerprint.differs_from(holder.fingerprint)) is None:
                break
            # The history branches here, as when a response is generated again.
            fingerprint = fingerprint._replace(slot=digest(fingerprint.slot, piece)[:12])
            holder = slots.get(fingerprint.slot)
        if known and holder and holder is not known:
            turn.replaces = (holder.id,)  # the request that this saved response turns out to answer
        if (known := known or holder) is None:
            turn_id = digest(name or (turn.response_id, fingerprint), fingerprint.slot)
            if is_unique(call_id) and call_id not in self._by_call:
                turn_id = digest("call", call_id)  # the same in every store, so stores can merge
            known = self._by_id.setdefault(turn_id, _Known(turn_id, name, None))
        elif known.fingerprint and known.conversation:
            # A trimmed history has another opening and other slots than the whole one.
            place = {"slot": known.fingerprint.slot, "opening": known.fingerprint.opening}
            fingerprint = fingerprint.filled_from(known.fingerprint)
            fingerprint = (
                fingerprint._replace(**place)
                if known.fingerprint.calls and known is not holder
                else fingerprint
            )
        known.fingerprint, known.conversation = fingerprint, name or known.conversation
        slots[fingerprint.slot] = known
        if known.tool is None and is_unique(call_id):
            known.tool = turn.calls[0].name
            self._by_call.setdefault(call_id, []).append(known)
        turn.id, turn.conversation = known.id, known.conversation
        turn.attributes[FINGERPRINT] = fingerprint.text(self._key)
        # A log of requests repeats each turn in every later request.
        extent = (
            turn.response_id,
            turn.conversation,
            len(turn.faults),
            len(turn.request),
            turn.running,
        )
        if (version := (turn.id, fingerprint, *extent)) not in self._taken:
            self._taken.add(version)
            self.turns.append(turn)

    def _amend(
        self, turn_id: str, copy: ObservedTurn, messages: tuple[Message, ...], name: str | None
    ) -> None:
        if turn_id in self.already_recorded:
            return
        record = self._store.load(turn_id)
        self.already_recorded[turn_id] = copy
        opened = replace(record.opened, conversation=record.opened.conversation or name)
        request = [RequestRead(opened.at, messages)] if messages and not record.request else []
        if record.closed and (request or opened != record.opened):
            self.amended.append([opened, *request, *record.events[1:]])


def _worth_placing(placing: _Placing, matches: dict[int, _Known]) -> Iterator[int]:
    """All turns, less the text with which a trimmed history begins, as that is stored already."""
    turns = placing.history.turns
    first = next((at for at, turn in enumerate(turns) if turn.calls), 0)
    known = matches.get(first)
    theirs = known.fingerprint if known and known.conversation else None
    trimmed = theirs is not None and theirs.slot != placing.prints[first].slot
    return (at for at, turn in enumerate(turns) if at >= first or turn.faults or not trimmed)
