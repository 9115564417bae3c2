"""Chooses what a report holds, so that its size is bounded whatever was recorded."""

import re
from collections.abc import Collection, Iterator, Sequence
from itertools import chain, groupby, islice
from typing import Final, NamedTuple

from ...model import CallRecord, TurnRecord
from ...model.conversation import Conversation
from ...model.report.conversation_verdict import (
    ConversationVerdict,
    conversation_particulars,
    conversation_verdict,
)
from ...model.report.narration import narrate, timeline_events
from ...model.report.story import Called, Entry, Found, story_of
from ...model.report.timing import horizon
from ...model.wording import Names, short_id
from ...storage import Store, TurnFilter

MAX_CONVERSATIONS: Final = 25
MAX_ENTRIES: Final = 1000
"""Messages, calls and findings in a whole report. Its conversations share them equally."""
_MAX_EVENTS: Final = 30
"""In one turn's timeline."""
_LEAD_UP: Final = 6
"""How many entries before a finding are kept with it."""
_THINNEST_BAR: Final = 0.6
_TURN: Final = re.compile(r"\bturn (\w+)")


class Bar(NamedTuple):
    """A call on its turn's time axis. `start` and `width` are percentages, if times are known."""

    call: Called
    start: float | None
    width: float


class Timeline(NamedTuple):
    turn: TurnRecord
    length: int
    bars: list[Bar]
    events: list[tuple[int | None, str]]
    events_left_out: int
    has_finding: bool


class Chapter:
    """One conversation, or the chosen turns of one, with at most `room` rows in each list."""

    def __init__(self, conversation: Conversation, whole: Conversation, room: int) -> None:
        story = story_of(conversation)
        self.conversation = conversation
        self.turns_left_out = len(whole.all_turns) - len(conversation.all_turns)
        self.verdict = verdict = conversation_verdict(conversation, story)
        self.facts = conversation_particulars(conversation)
        self.turn_numbers = {turn.id: n for n, turn in enumerate(whole.all_turns, 1)}
        self._by_short_id = {short_id(turn_id): n for turn_id, n in self.turn_numbers.items()}
        kept = _first_distinct(_by_importance(story, verdict), room)
        self.story = [*_with_gaps(story, kept)]
        """A number stands for that many entries that were left out."""
        self.findings = verdict.findings[:room]
        self.writes = [*_with_gaps(verdict.writes, self._writes_to_keep(room))]
        calls: dict[str, list[Called]] = {}
        for entry in self.story:
            if isinstance(entry, Called):
                calls.setdefault(entry.turn_id, []).append(entry)
        self.timelines = {turn_id: self._timeline(turn_id, of) for turn_id, of in calls.items()}

    def record_of(self, call: Called) -> CallRecord:
        return self.conversation.turn(call.turn_id).calls[call.position]

    def numbered(self, sentence: str) -> str:
        """Names turns by their numbers in the report, as its reader has no use for an ID."""
        return _TURN.sub(lambda at: f"turn {self._by_short_id.get(at[1], at[1])}", sentence)

    def _writes_to_keep(self, room: int) -> set[int]:
        writes = self.verdict.writes
        flagged = {(f.turn_id, at) for f in self.findings for at in f.finding.positions}

        def importance(index: int) -> tuple[bool, bool]:
            write = writes[index]
            return (write.turn_id, write.position) not in flagged, write.effect != "unknown"

        return set(sorted(range(len(writes)), key=importance)[:room])

    def _timeline(self, turn_id: str, calls: list[Called]) -> Timeline:
        turn = self.conversation.turn(turn_id)
        names, events, length = Names(turn), timeline_events(turn), horizon(turn)
        told = [(event.at, narrate(event, turn, names)) for event in events[:_MAX_EVENTS]]
        return Timeline(
            turn,
            length,
            [_bar(call, self.record_of(call), length) for call in calls],
            told,
            len(events) - len(told),
            any(found.severity != "info" for found in self.conversation.findings[turn_id]),
        )


def chapters_of(store: Store, turns: TurnFilter) -> tuple[list[Chapter], int]:
    """The conversations with a turn that matches, worst first, and how many more there are.

    A filter by ID names the turns themselves, so the rest of their conversation is not shared.
    """
    listed = store.conversations(turns, limit=MAX_CONVERSATIONS, lone_turns=True)
    left_out = store.count_conversations(turns, lone_turns=True) - len(listed)
    wholes = [store.conversation(summary.conversation_id) for summary in listed]
    named = {turn.turn_id for turn in store.turns(turns)} if turns.id else None
    parts = [whole if named is None else _only(whole, named) for whole in wholes]
    # A sub-agent's conversation is already told inside its caller's.
    nested = {turn.id for part in parts for turn in {*part.all_turns} - {*part.turns}}
    told = [
        (part, whole)
        for part, whole in zip(parts, wholes, strict=True)
        if not all(turn.id in nested for turn in part.turns)
    ]
    chapters = [Chapter(part, whole, MAX_ENTRIES // len(told)) for part, whole in told]
    chapters.sort(key=lambda chapter: ("error", "warning", None).index(chapter.verdict.severity))
    return chapters, left_out


def _only(conversation: Conversation, turn_ids: set[str]) -> Conversation:
    """These turns, with those of their sub-agents."""
    kept = {
        turn.id: turn
        for turn, _, under in conversation.steps
        if turn.id in turn_ids or any(call.turn_id in turn_ids for call in under)
    }
    return Conversation(conversation.id, kept.values(), conversation.findings)


def _by_importance(story: Sequence[Entry], verdict: ConversationVerdict) -> Iterator[int]:
    """Indexes into the story: its two ends, what led to each finding, and then inwards."""
    inwards = chain.from_iterable((n, len(story) - 1 - n) for n in range(len(story)))
    yield from islice(inwards, 2 * _LEAD_UP)
    places = {id(entry): at for at, entry in enumerate(story) if isinstance(entry, Found)}
    for found in verdict.findings:
        at = places[id(found)]
        yield from range(at, max(at - _LEAD_UP - 1, -1), -1)
    yield from inwards


def _first_distinct(indexes: Iterator[int], most: int) -> set[int]:
    kept: set[int] = set()
    for index in indexes:
        if len(kept) == most:
            break
        kept.add(index)
    return kept


def _with_gaps(entries: Sequence[Entry], kept: Collection[int]) -> Iterator[Entry | int]:
    for is_kept, run in groupby(range(len(entries)), kept.__contains__):
        indexes = [*run]
        yield from (entries[index] for index in indexes) if is_kept else [len(indexes)]


def _bar(call: Called, record: CallRecord, length: int) -> Bar:
    if record.started_at is None or not length:
        return Bar(call, None, 0)
    end = length if record.ended_at is None else record.ended_at
    start = min(100 * record.started_at / length, 100 - _THINNEST_BAR)
    return Bar(call, start, max(100 * (end - record.started_at) / length, _THINNEST_BAR))
