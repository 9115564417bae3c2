"""A whole conversation: its turns, what was said, and the ledger of its writes."""

from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any, Final, NamedTuple, cast

from msgspec import Struct, structs

from .effects import effect_of
from .events import CallRef, Effect, Outcome
from .findings import Finding, check_conversation, without_earlier_counts
from .findings.facts import call_key
from .labels import call_label, parsed
from .messages import Message, Usage
from .turn import CallRecord, TurnRecord
from .wording import shorten

TITLE_LENGTH: Final = 120
_DEEPEST: Final = 50


class ConversationCall(Struct, frozen=True):
    """A call together with its turn."""

    turn: TurnRecord
    record: CallRecord

    @property
    def ref(self) -> CallRef:
        return CallRef(self.turn.id, self.record.position)

    @property
    def name(self) -> str:
        return self.record.name

    @property
    def arguments(self) -> dict[str, Any]:
        """`{}` if they were not recorded or were not a JSON object."""
        value = parsed(self.record.arguments or "")
        return cast(dict[str, Any], value) if isinstance(value, dict) else {}

    @property
    def result(self) -> Any:
        """The output, parsed if it is JSON; `None` if there is none or it was not recorded."""
        return None if self.record.output is None else parsed(self.record.output)

    @property
    def outcome(self) -> Outcome | None:
        return self.record.outcome

    @property
    def effect(self) -> Effect:
        return effect_of(self.turn, self.record)

    @property
    def label(self) -> str:
        return call_label(self.name, self.record.arguments)


class Step(NamedTuple):
    """One thing that happened: a message, a call, or the end of a turn (`what` is `None`)."""

    turn: TurnRecord
    what: Message | CallRecord | None
    under: tuple[CallRef, ...]
    """The calls whose sub-agents it happened in, outermost first."""


class Conversation:
    """`turns` come oldest first, and may include the turns of sub-agents at any depth.

    `findings` are the stored ones, by turn ID. Without them, the built-in rules are applied.
    """

    def __init__(
        self,
        id: str | None,  # noqa: A002
        turns: Iterable[TurnRecord],
        findings: Mapping[str, list[Finding]] | None = None,
    ) -> None:
        self.id = id
        self._by_id = {turn.id: turn for turn in turns}
        self._stored_findings = findings
        self._sub_turns: dict[CallRef, list[TurnRecord]] = {}
        self.all_turns = list(self._by_id.values())
        self.turns: list[TurnRecord] = []
        """Those that are not a sub-agent's."""
        for turn in self.all_turns:
            if (parent := turn.opened.parent) and self._descends_from_a_root(turn):
                self._sub_turns.setdefault(parent, []).append(turn)
            else:
                self.turns.append(turn)

    def __repr__(self) -> str:
        return f"<Conversation {self.id!r}, {len(self.all_turns)} turns>"

    def turn(self, turn_id: str) -> TurnRecord:
        return self._by_id[turn_id]

    def turn_of(self, call: CallRecord) -> TurnRecord:
        return self._turns_by_call[id(call)]

    @cached_property
    def _turns_by_call(self) -> dict[int, TurnRecord]:
        return {id(call): turn for turn in self.all_turns for call in turn.calls}

    def under(self, call: CallRef) -> list[TurnRecord]:
        """The turns that this call's sub-agent ran."""
        return self._sub_turns.get(call, [])

    @cached_property
    def steps(self) -> list[Step]:
        """Everything in reading order. A sub-agent's steps follow the call that started it."""
        return list(self._steps(self.turns, ()))

    @cached_property
    def messages(self) -> list[Message]:
        """Each message once, without those of sub-agents."""
        return [what for _, what, under in self.steps if type(what) is Message and not under]

    @property
    def title(self) -> str | None:
        return title_of(message for turn in self.turns for message in turn.request)

    @property
    def started_at(self) -> int | None:
        """Microseconds since the epoch, if any turn says."""
        starts = (turn.opened.started_at for turn in self.all_turns)
        return min((start for start in starts if start is not None), default=None)

    @property
    def models(self) -> list[str]:
        return [*dict.fromkeys(filter(None, (turn.response.model for turn in self.all_turns)))]

    @property
    def attributes(self) -> dict[str, Any]:
        """Those of all its turns, less the internal ones. Where they differ, the latest counts."""
        pairs = (pair for turn in self.turns for pair in turn.opened.attributes.items())
        return {key: value for key, value in pairs if not key.startswith("_")}

    @cached_property
    def calls(self) -> list[ConversationCall]:
        """Those of sub-agents too. A response that ran again does not have its writes twice.

        A stored result that was given again is left out, and so is a pause that was taken up.
        """
        calls = [ConversationCall(t, what) for t, what, _ in self.steps if type(what) is CallRecord]
        if not any(c.record.reused or c.record.reason == "awaiting_approval" for c in calls):
            return calls
        kept: list[ConversationCall | None] = []
        ran: set[Hashable] = set()
        paused: dict[Hashable, int] = {}
        for call in calls:
            record, key = call.record, rerun_key(call.record)
            if key in paused:
                kept[paused.pop(key)] = None
            if record.reason == "awaiting_approval":
                paused[key] = len(kept)
            kept.append(None if record.reused and key in ran else call)
            if record.started:
                ran.add(key)
        return [call for call in kept if call]

    @cached_property
    def writes(self) -> list[ConversationCall]:
        """The ledger."""
        return [call for call in self.calls if call.record.tags.writes]

    @cached_property
    def findings(self) -> dict[str, list[Finding]]:
        """By turn ID, worst first. Every turn has an entry."""
        if (stored := self._stored_findings) is not None:
            return {turn_id: stored.get(turn_id, []) for turn_id in self._by_id}
        return self._by_turn(check_conversation)

    @cached_property
    def findings_to_tell(self) -> dict[str, list[Finding]]:
        """`findings`, with a loop or a run of failures told once, where it ends."""
        return self._by_turn(
            lambda turns: without_earlier_counts(turns, [self.findings[t.id] for t in turns])
        )

    def _by_turn(
        self, check: Callable[[list[TurnRecord]], list[list[Finding]]]
    ) -> dict[str, list[Finding]]:
        # As in the store, rules across turns see the turns that name one conversation.
        groups: dict[object, list[TurnRecord]] = {}
        for turn in self.all_turns:
            name = turn.opened.conversation
            groups.setdefault(turn if name is None else name, []).append(turn)
        return {
            turn.id: found
            for turns in groups.values()
            for turn, found in zip(turns, check(turns), strict=True)
        }

    @property
    def usage(self) -> Usage:
        """The sum over the turns that say. A count that none gives is `None`."""
        known = [structs.astuple(turn.usage) for turn in self.all_turns if turn.usage]
        counts = ([n for n in column if n is not None] for column in zip(*known, strict=True))
        return Usage(*(sum(given) if given else None for given in counts))

    def _descends_from_a_root(self, turn: TurnRecord) -> bool:
        """False if its parent is missing. An imported trace can also hold a cycle of parents."""
        for depth in range(_DEEPEST):
            parent = turn.opened.parent
            above = parent and self._by_id.get(parent.turn_id)
            if not (parent and above and parent.position < len(above.calls)):
                return depth > 0
            turn = above
        return False

    def _steps(self, turns: Sequence[TurnRecord], under: tuple[CallRef, ...]) -> Iterator[Step]:
        seen: set[Message] = set()
        for turn in turns:
            for message in turn.messages:
                if message.place is None or message not in seen:
                    seen.add(message)
                    yield Step(turn, message, under)
            for call in turn.calls:
                yield Step(turn, call, under)
                if (ref := CallRef(turn.id, call.position)) in self._sub_turns:
                    yield from self._steps(self._sub_turns[ref], (*under, ref))
            yield Step(turn, None, under)


def rerun_key(call: CallRecord) -> Hashable:
    """Equal for one call in each run of its response."""
    return call.id, call_key(call.name, call.arguments or "")


def title_of(messages: Iterable[Message]) -> str | None:
    """The start of the first user message."""
    asked = (message.text for message in messages if message.role == "user")
    return next((shorten(text.strip(), TITLE_LENGTH) for text in asked if text.strip()), None)
