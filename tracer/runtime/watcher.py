"""Applies the rules to live turns, and remembers enough of each conversation to do so."""

import asyncio
import inspect
import logging
import threading
from collections import deque
from collections.abc import Awaitable, Callable, Generator, Hashable, Iterable
from contextlib import contextmanager
from itertools import islice
from typing import Any, Final

from msgspec import structs

from ...model import TurnRecord
from ...model.conversation import Conversation
from ...model.events import RulesChecked
from ...model.findings import (
    Finding,
    Rule,
    TurnFacts,
    check_across_turns,
    check_turn,
    facts_of,
    worst_first,
)
from ...model.rulebook import Rulebook

TURNS_LOOKED_BACK: Final = 200
"""How many earlier turns of its conversation a live turn is checked against."""

_MOST_TURNS: Final = 20_000
_CHARACTERS_KEPT: Final = 4 * 2**20
_CHARACTERS_KEPT_FOR_RULES: Final = 64 * 2**20
_CHARACTERS_AN_EVENT: Final = 1000
"""More than an event takes, as each object that is kept also slows the garbage collector."""

_log: Final = logging.getLogger("turnscope")


class LiveFinding(Finding, frozen=True, gc=False):
    """A finding that also says where it is, for whoever is told of it."""

    turn_id: str
    conversation: str | None


OnFinding = Callable[[LiveFinding], object]


class _Kept:
    """An ended turn. Its facts are worked out when first needed, and outlast its record."""

    __slots__ = ("facts", "record", "size", "turn_id")

    def __init__(self, record: TurnRecord) -> None:
        self.turn_id = record.id
        self.record: TurnRecord | None = record
        self.facts: TurnFacts | None = None
        self.size = _size_of(record)

    def get_facts(self) -> TurnFacts | None:
        if self.facts is None and (record := self.record):
            self.facts = facts_of(record)
        return self.facts


class Watcher:
    """One for each executor or adapter. Any thread may use it.

    Until someone asks for findings it works nothing out, and only holds on to the latest turns.
    """

    def __init__(
        self,
        rules: Iterable[Rule] = (),
        silence: Iterable[str] = (),
        on_finding: OnFinding | None = None,
    ) -> None:
        if not (on_finding is None or callable(on_finding)):
            raise TypeError(f"on_finding takes a function of the finding, not {on_finding!r}")
        self._rulebook = Rulebook(rules, silence, self._report)
        self.on_finding = on_finding
        self._asked = on_finding is not None
        self._room = _CHARACTERS_KEPT_FOR_RULES if self._rulebook.spans_turns else _CHARACTERS_KEPT
        self._lock = threading.Lock()
        self._conversations: dict[Hashable, deque[_Kept]] = {}
        self._order: deque[Hashable] = deque()
        """The conversation of each kept turn, oldest first."""
        self._whole: deque[_Kept] = deque()
        """The kept turns that still have their record, oldest first."""
        self._reported: set[str] = set()
        self._tasks: set[asyncio.Task[None]] = set()

    def check_own_rules(self, key: Hashable, turn: TurnRecord, at: int) -> RulesChecked | None:
        """For a turn about to close: the event to record, if there is anything to record."""
        if not self._rulebook:
            return None
        earlier = self._before(key, turn) if self._rulebook.spans_turns else ()
        records = [record for kept in earlier if (record := kept.record)]
        conversation = Conversation(turn.opened.conversation, [*records, turn])
        event = self._rulebook.check(conversation, [turn])[turn.id]
        return structs.replace(event, at=at) if event.findings or event.silenced else None

    def findings(self, key: Hashable, turn: TurnRecord) -> list[LiveFinding]:
        self._asked = True
        earlier = [facts for kept in self._before(key, turn) if (facts := kept.get_facts())]
        across = check_across_turns([*earlier, facts_of(turn)]).get(turn.id, ())
        where: dict[str, Any] = {"turn_id": turn.id, "conversation": turn.opened.conversation}
        return [
            LiveFinding(**structs.asdict(finding), **where)
            for finding in worst_first([*check_turn(turn), *across])
        ]

    def keep(self, key: Hashable, turn: TurnRecord) -> None:
        """Remember a turn that has closed, and forget the oldest as needed."""
        kept = _Kept(turn)
        with self._lock:
            self._conversations.setdefault(key, deque()).append(kept)
            self._order.append(key)
            self._whole.append(kept)
            self._room -= kept.size
            while self._room < 0:
                oldest = self._whole.popleft()
                if self._asked:
                    oldest.get_facts()
                oldest.record = None
                self._room += oldest.size
            while len(self._order) > (_MOST_TURNS if self._asked else len(self._whole)):
                turns = self._conversations[oldest_key := self._order.popleft()]
                turns.popleft()
                if not turns:
                    del self._conversations[oldest_key]

    def announce(self, findings: Iterable[LiveFinding]) -> asyncio.Task[None] | None:
        """Give each finding to `on_finding`. What an async one returns is awaited in a task."""
        pending: list[Awaitable[object]] = []
        for finding in findings:
            with _logging_errors():
                if self.on_finding and inspect.isawaitable(result := self.on_finding(finding)):
                    pending.append(result)
        if not pending:
            return None
        try:
            loop = asyncio.get_running_loop()
        except RuntimeError:  # a framework that runs its tools in threads
            return asyncio.run(_await_each(pending))
        task = loop.create_task(_await_each(pending))
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return task

    def _before(self, key: Hashable, turn: TurnRecord) -> list[_Kept]:
        """The conversation's turns that ended before this one, oldest first."""
        with self._lock:
            latest_first = reversed(self._conversations.get(key, ()))
            if turn.closed:
                next((kept for kept in latest_first if kept.turn_id == turn.id), None)
            return [*islice(latest_first, TURNS_LOOKED_BACK)][::-1]

    def _report(self, rule: Rule, error: Exception, _: str) -> None:
        if rule.name not in self._reported:
            self._reported.add(rule.name)
            _log.error("The rule %s raised. This is logged only once.", rule.name, exc_info=error)


@contextmanager
def _logging_errors() -> Generator[None]:
    try:
        yield
    except Exception:
        _log.exception("on_finding raised")


async def _await_each(pending: Iterable[Awaitable[object]]) -> None:
    for result in pending:
        with _logging_errors():
            await result


def _size_of(turn: TurnRecord) -> int:
    size = _CHARACTERS_AN_EVENT * len(turn.events)
    for call in turn.calls:
        size += len(call.arguments or "") + len(call.output or "")
    for message in turn.messages:
        size += len(message.text)
    return size
