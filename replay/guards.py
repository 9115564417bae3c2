"""Answers a simulated scheduler when it asks what other turns mean for a call.

The answers come from the executor's own `Memory`. A record does not hold all that the live
executor knew or had forgotten, though: it may have read a history, or been restarted. So one memory
follows the recorded turns and another the simulated ones. Where the two agree, the change made no
difference, and the answer on record stands.
"""

from collections.abc import Container, Hashable, Iterable, Sequence
from types import MappingProxyType
from typing import Final, NamedTuple, get_args

from ..model import (
    ApprovalDecided,
    CallArrived,
    CallChecked,
    CallFinished,
    CallRecord,
    Decision,
    Event,
    KeysReleased,
    TurnRecord,
)
from ..model.effects import left_in_doubt
from ..model.events import GuardReason
from ..model.findings.facts import call_key
from ..tracer.core.memory import Memory
from ..tracer.core.results import results_digest
from .earlier_runs import AlteredResults, altered_by

GUARD_REASONS: Final = get_args(GuardReason)
REPEAT_RULES: Final = ("retry_after_unknown_effect", "repeated_write")
GUARDED_RULES: Final = (*REPEAT_RULES, "unmet_requirement")
"""The rules across turns that are about what ran. The others are about what the model sent."""
_SILENCE: Final = CallChecked(None, 0)
"""Stands for the answer that nothing is in a call's way, which is not recorded."""


class _EveryTool(Container[str]):
    def __contains__(self, name: object) -> bool:
        return True


def same_write(call: CallArrived) -> Hashable:
    """Equal for calls that are the same write. Without its arguments, a call equals no other."""
    if call.arguments is None:
        return call.name, call.call_id, call.position
    return call.name, call.tags.identity or call_key(call.name, call.arguments)


def predates_guards(turn: TurnRecord) -> bool:
    """Format 1 had no guards. It is known by its digest, which was made in another way."""
    digest = turn.closed and turn.closed.digest
    return digest is not None and digest != results_digest(turn)


class _TurnMemory:
    """A conversation's memory, as one more turn changes it."""

    __slots__ = ("_held_before", "_last_calls", "_start", "memory")

    def __init__(self, before: Memory, turn: TurnRecord) -> None:
        self.memory = before.copy()
        if any(message.role == "user" for message in turn.request):
            self.memory.note_user_message()
        self._held_before = self.memory.holds
        self._start = turn.opened.started_at or 0
        self._last_calls = {call.name: call.position for call in turn.calls}
        """A requirement goes by the last call that the model sent, whichever ends last."""

    def check(self, call: CallRecord, at: int | None) -> CallChecked:
        return self.memory.check(call.arrival, self._held_before, self._seconds(at))

    def note_end(self, call: CallRecord, finish: CallFinished | None) -> None:
        """`finish` is `None` for a call whose result was lost."""
        if self._last_calls[call.name] == call.position:
            self.memory.note_call(call.arrival)
        if finish and finish.outcome == "ok":
            self.memory.note_success(call.arrival)
        elif finish is None or finish.effect == "unknown":
            key = call.checked and call.checked.idempotency_key
            at = finish.at if finish else call.started_at
            self.memory.note_unknown_effect(call.arrival, key, self._seconds(at))

    def follow(self, turn: TurnRecord, said: dict[int, CallChecked] | None = None) -> Memory:
        """Take in the whole turn. `said` gets what the memory says as each call is admitted."""
        for event in turn.events:
            if type(event) is CallFinished:
                self.note_end(turn.calls[event.position], event)
            elif said is not None and type(event) is Decision and event.action in ("start", "skip"):
                said[event.position] = self.check(turn.calls[event.position], event.at)
        for call in (call for call in turn.calls if call.finish is None):
            if call.may_run_elsewhere:
                response = frozenset(each.id for each in turn.calls)
                now = self._seconds(call.ended_at)
                self.memory.note_other_run(call.arrival, None, now, response)
            if left_in_doubt(turn, call):
                self.note_end(call, None)
            elif self._last_calls[call.name] == call.position:
                self.memory.note_call(call.arrival)
        return self.memory

    def _seconds(self, at: int | None) -> float:
        return (self._start + (at or 0)) / 1e6


_EMPTY: Final = Memory(_EveryTool(), same_write)


class Past(NamedTuple):
    """What the guards remember of the turns that came before one."""

    recorded: Memory = _EMPTY
    simulated: Memory = _EMPTY
    is_known: bool = True
    """False if the turn is taken out of its conversation, so that anything may have come before."""
    altered: AlteredResults = MappingProxyType({})

    @classmethod
    def of(cls, earlier: Sequence[TurnRecord] | None, retagged: Iterable[TurnRecord]) -> "Past":
        """`retagged` has the same turns as `earlier`, with the tags that they would have now."""
        past = cls(is_known=earlier is not None)
        for pair in zip(earlier or (), retagged, strict=True):
            past = past.after(*pair)
        return past

    def after(self, recorded: TurnRecord, simulated: TurnRecord) -> "Past":
        now = was = _TurnMemory(self.recorded, recorded).follow(recorded)
        if self.recorded is not self.simulated or not ended_alike(recorded, simulated):
            now = _TurnMemory(self.simulated, simulated).follow(simulated)
        return Past(was, now, self.is_known, altered_by(self.altered, recorded, simulated))


UNKNOWN_PAST: Final = Past(is_known=False)


class Pasts:
    """The past of each conversation, in a stream of turns that has each one's oldest first."""

    def __init__(self) -> None:
        self._by_conversation: dict[str, Past] = {}

    def of(self, turn: TurnRecord) -> Past:
        name = turn.opened.conversation
        return UNKNOWN_PAST if name is None else self._by_conversation.get(name, Past())

    def add(self, recorded: TurnRecord, simulated: TurnRecord) -> None:
        if (name := recorded.opened.conversation) is not None:
            self._by_conversation[name] = self.of(recorded).after(recorded, simulated)


def ended_alike(recorded: TurnRecord, simulated: TurnRecord) -> bool:
    """Whether later turns cannot tell the two apart. An unknown effect makes the order matter."""
    return recorded is simulated or all(
        (a.tags, a.outcome, a.reason, a.effect) == (b.tags, b.outcome, b.reason, b.effect)
        and a.effect != "unknown"
        and a.outcome != "lost"
        and not (a.may_run_elsewhere or b.may_run_elsewhere)
        for a, b in zip(recorded.calls, simulated.calls, strict=True)
    )


class RecordedChecks:
    """What a turn's record says of its guards. Every simulation of the turn shares one."""

    def __init__(
        self, record: TurnRecord, past: Past, *, add_guards: bool, takes_key: Container[int] | None
    ) -> None:
        """With `add_guards`, a turn from before the guards existed is simulated with them.

        `takes_key` has the calls that are given an idempotency key, if not those that were.
        """
        self.record, self.past = record, past
        self._add_guards = add_guards
        self._takes_key = takes_key
        self._predicted: dict[int, CallChecked] | None = None
        self._answers: dict[int, list[CallChecked]] = {}
        """By call: the answer to each question. It is asked again after each wait."""
        for event in record.events:
            if type(event) is CallChecked:
                self._answers.setdefault(event.position, [_SILENCE])[-1] = event
            elif type(event) is KeysReleased or type(event) is ApprovalDecided:
                self._answers.setdefault(event.position, [_SILENCE]).append(_SILENCE)

    @property
    def is_quiet(self) -> bool:
        """Whether no guard spoke in the record, and no write is on hold as the turn opens."""
        return not (self._answers or self._takes_key or self.past.simulated.holds)

    def answers(self, position: int) -> list[CallChecked]:
        """Empty if the scheduler never came to ask about the call."""
        call, answers = self.record.calls[position], self._answers.get(position, [_SILENCE])
        was_asked_last = call.started or call.reason in GUARD_REASONS or answers[-1] != _SILENCE
        return answers if was_asked_last else answers[:-1]

    def predicted(self, position: int) -> CallChecked:
        """What the memory of the recorded turns alone says about the call."""
        if self._predicted is None:
            self._predicted = {}
            _TurnMemory(self.past.recorded, self.record).follow(self.record, self._predicted)
        return self._predicted.get(position, _SILENCE)

    def silence_counts(self) -> bool:
        """Whether a call that ran with no hold on record was really let through by the guards."""
        record = self.record
        return record.policy is not None and not (self._add_guards and predates_guards(record))

    def takes_key(self, position: int) -> bool:
        if self._takes_key is not None:
            return position in self._takes_key
        return any(answer.idempotency_key for answer in self._answers.get(position, ()))


class Checks:
    """The guards of one simulation. Tell it of each input before the engine is fed it."""

    def __init__(self, recorded: RecordedChecks, turn: TurnRecord, *, waits: bool = True) -> None:
        """Without `waits`, the keys that other turns held for a while are free at once."""
        self._recorded, self._turn, self._waits = recorded, turn, waits
        self._is_quiet = recorded.is_quiet
        self._memory: _TurnMemory | None = None
        self._unheard: list[CallFinished] = []
        """The endings that the memory is yet to be told of. Most turns never need it."""
        self._now: int | None = 0
        self._waits_over: dict[int, int] = {}

    def note(self, event: Event) -> None:
        self._now = event.at
        if type(event) is CallFinished:
            self._unheard.append(event)
            self._is_quiet &= event.effect != "unknown"
        elif type(event) is KeysReleased or type(event) is ApprovalDecided:
            self._waits_over[event.position] = self._waits_over.get(event.position, 0) + 1

    def __call__(self, position: int) -> CallChecked | None:
        call = self._turn.calls[position]
        if self._is_quiet and not call.tags.requires:
            return None
        now = self._current_memory().check(call, self._now)
        was = self._answer_on_record(call)
        met = tuple(tool for tool in call.tags.requires if self._is_met(tool, position, now, was))
        unconfirmed, key = self._retry(call, now, was)
        held_by, for_good = None, False
        if was and call.tags.touches and (self._waits or was.held_for_good):
            held_by, for_good = was.held_by, was.held_for_good
        if not (met or unconfirmed or held_by or key):
            return None
        return CallChecked(None, position, met, unconfirmed, held_by, for_good, key)

    def _current_memory(self) -> _TurnMemory:
        if self._memory is None:
            self._memory = _TurnMemory(self._recorded.past.simulated, self._recorded.record)
        for finish in self._unheard:
            self._memory.note_end(self._turn.calls[finish.position], finish)
        self._unheard.clear()
        return self._memory

    def _answer_on_record(self, call: CallRecord) -> CallChecked | None:
        if not (answers := self._recorded.answers(call.position)):
            return None
        # The record and the simulation may differ in whether the call first waited for approval.
        was_approved = self._recorded.record.calls[call.position].approval is not None
        index = self._waits_over.get(call.position, 0)
        index += (was_approved and not call.tags.needs_approval) - (
            call.approval is not None and not was_approved
        )
        return answers[min(index, len(answers) - 1) if self._waits else -1]

    def _is_met(self, tool: str, position: int, now: CallChecked, was: CallChecked | None) -> bool:
        recorded = self._recorded
        if was is None or tool not in recorded.record.calls[position].tags.requires:
            return tool in now.met or not recorded.past.is_known
        unchanged = (tool in now.met) == (tool in recorded.predicted(position).met)
        return tool in (was if unchanged else now).met

    def _retry(
        self, call: CallRecord, now: CallChecked, was: CallChecked | None
    ) -> tuple[str | None, str | None]:
        """The unconfirmed attempt that the call repeats, and its idempotency key."""
        recorded, position = self._recorded, call.position
        unconfirmed, key = now.unconfirmed, now.idempotency_key
        if was and (was is not _SILENCE or unconfirmed):
            predicted = recorded.predicted(position)
            if key == predicted.idempotency_key:
                key = was.idempotency_key or key
            policy = self._turn.policy
            enforced = policy and policy.enforces_guards and not call.tags.idempotent
            if unconfirmed == predicted.unconfirmed and (
                was is not _SILENCE or not enforced or recorded.silence_counts()
            ):
                unconfirmed = was.unconfirmed
        if not recorded.takes_key(position):
            return unconfirmed, None
        return unconfirmed, key or f"simulated-{self._turn.id}-{position}"
