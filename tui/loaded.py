"""A stored turn or conversation with its verdict, which previews, screens and actions start from.

Making either reads the store, so do it in a worker.
"""

import re
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

from textual.message import Message

from ..model import TurnRecord
from ..model.report.conversation_verdict import conversation_particulars, conversation_verdict
from ..model.report.json_form import conversation_as_data, json_text, turn_as_data
from ..model.report.markdown import conversation_markdown, markdown_report
from ..model.report.story import Called, Found, story_of
from ..model.report.verdict import stored_verdict
from ..model.wording import short_id
from ..storage import Store, TurnFilter
from .timeline import lanes_of

Copies = dict[str, tuple[str, Callable[[], str]]]
"""What can be copied, by title: a note on it, and a function that makes the text."""


class LoadedTurn:
    noun = "turn"

    def __init__(self, store: Store, turn_id: str) -> None:
        self.id = turn_id
        self.record, self.loaded_at = store.load(turn_id), time.time_ns() // 1000
        self.name = self.record.response_id or self.record.id
        self.verdict = stored_verdict(store, self.record, self.loaded_at)
        self.lanes = lanes_of(self.record, self.verdict.findings, now=self.loaded_at)

    @property
    def turns(self) -> tuple[TurnFilter, int]:
        """A filter for what it holds, and how many turns that is."""
        return TurnFilter(id=self.id), 1

    def copies(self) -> Copies:
        record, verdict = self.record, self.verdict
        return {
            "Response ID": ("the provider's", lambda: self.name),
            "Turn ID": ("for other turnscope commands", lambda: self.id),
            "Markdown": ("a report for a post-mortem", lambda: markdown_report(record, verdict)),
            "JSON": ("the verdict and calls", lambda: json_text(turn_as_data(record, verdict))),
        }


class LoadedConversation:
    """An entry is an index into `story`."""

    noun = "conversation"

    def __init__(self, store: Store, conversation_id: str) -> None:
        self.id = conversation_id
        self.version = store.version()
        self.conversation = conversation = store.conversation(conversation_id)
        self.story = story_of(conversation)
        self.verdict = conversation_verdict(conversation, self.story)
        self.numbers = {turn.id: number for number, turn in enumerate(conversation.turns, 1)}
        """Counting from 1. A sub-agent's turn has no number."""
        particulars = conversation_particulars(conversation)
        self.facts = [particulars[key] for key in ("started", "model") if key in particulars]
        self.facts += [f"tokens: {particulars['tokens']}"] if "tokens" in particulars else []

    @property
    def turns(self) -> tuple[TurnFilter, int]:
        """A filter for what it holds, and how many turns that is."""
        if self.conversation.id is None:
            return TurnFilter(id=self.id), 1
        own = sum(turn.opened.conversation == self.id for turn in self.conversation.all_turns)
        return TurnFilter(conversation=self.id), own

    def copies(self) -> Copies:
        whole = self.conversation
        return {
            "Conversation ID": ("for other turnscope commands", lambda: self.id),
            "Markdown": ("a report for a post-mortem", lambda: conversation_markdown(whole)),
            "JSON": ("the verdict and the story", lambda: json_text(conversation_as_data(whole))),
        }

    def turn_at(self, entry: int) -> TurnRecord:
        return self.conversation.turn(self.story[entry].turn_id)

    @cached_property
    def _entries(self) -> dict[tuple[str, int | None], int]:
        found: dict[tuple[str, int | None], int] = {}
        for at, entry in enumerate(self.story):
            found.setdefault((entry.turn_id, None), at)
            if type(entry) is Called:
                found[entry.turn_id, entry.position] = at
        return found

    def entry_of(self, turn_id: str, position: int | None = None) -> int:
        """Of a call, or of the start of a turn."""
        return self._entries.get((turn_id, position), 0)

    def entry_to_start_on(self, wanted: TurnFilter) -> int:
        """The finding or the call that a filter asks for; else the worst finding; else the top."""
        asked = [each for each in self.verdict.findings if each.finding.rule == wanted.finding]
        if not asked and (wanted.tool or wanted.outcome):
            for at, entry in enumerate(self.story):
                if type(entry) is Called and wanted.tool in (None, entry.tool):
                    call = self.turn_at(at).calls[entry.position]
                    if wanted.outcome in (None, call.outcome, call.failed and "failed"):
                        return at
        found: Found | None = asked[0] if asked else self.verdict.worst
        if found is None:
            return 0
        if positions := found.finding.positions:
            return self.entry_of(found.turn_id, positions[-1])
        return self.story.index(found)

    def neighbour(self, turn_id: str, by: int) -> str | None:
        """The ID of the next or previous turn of the same agent, if there is one."""
        everyone = self.conversation.all_turns
        parent = next((turn.opened.parent for turn in everyone if turn.id == turn_id), None)
        own = (parent and self.conversation.under(parent)) or self.conversation.turns
        ids = [turn.id for turn in own]
        at = ids.index(turn_id) + by if turn_id in ids else -1
        return ids[at] if 0 <= at < len(ids) else None

    @cached_property
    def _numbers_by_short_id(self) -> dict[str, int]:
        return {short_id(turn_id): number for turn_id, number in self.numbers.items()}

    def numbered(self, sentence: str) -> str:
        """The sentence with turns called by their numbers, as in the story, and not by ID."""
        numbers = self._numbers_by_short_id
        return re.sub(r"(?<=turn )\w{12}\b", lambda id_: str(numbers.get(id_[0], id_[0])), sentence)


Subject = LoadedTurn | LoadedConversation


@dataclass
class ShowEntry(Message):
    """Asks the app for a conversation's screen, with the cursor on an entry."""

    loaded: LoadedConversation
    entry: int
