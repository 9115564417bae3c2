"""Writes turns to the store in batches, each while the next is being read."""

from collections.abc import Callable, Sequence
from itertools import chain
from typing import Final

from msgspec.structs import replace

from ...model import CallArrived, Event, TurnClosed, TurnOpened
from ...storage import Added, Store
from ...storage.db.copies import SHIELDS
from ...storage.db.fold import BATCH_BYTES
from ...storage.db.write_behind import WriteBehind
from ...storage.db.writer import Superseded
from .modes import Modes
from .observed import ObservedTurn
from .privacy import Privacy
from .reimport.regrouping import Regrouping
from .reimport.similar_histories import tell_apart
from .reimport.stored_turns import stored_copies

# A little under what the store writes in one transaction, so that a batch needs only one.
_BATCH_BYTES: Final = BATCH_BYTES * 9 // 10
_BYTES_AN_EVENT: Final = 90


class Batches:
    def __init__(
        self, store: Store, modes: Modes, privacy: Privacy, on_turn: Callable[[str, bool], None]
    ) -> None:
        self._store, self._modes, self._privacy, self._on_turn = store, modes, privacy, on_turn
        self._turns: list[ObservedTurn] = []
        self._logs: list[Sequence[Event]] = []
        self._size = 0
        self._writer = WriteBehind()
        self._calls: dict[str, int] = {}
        """The number of calls, by turn ID. A log of requests holds one turn many times."""

    def add_turn(self, turn: ObservedTurn) -> None:
        self._turns.append(turn)
        self._size += 4 * _BYTES_AN_EVENT + sum(2 * _BYTES_AN_EVENT + c.size for c in turn.calls)

    def add_log(self, log: Sequence[Event]) -> None:
        self._logs.append(log)
        for event in log:
            text = getattr(event, "output", None) or getattr(event, "arguments", None) or ""
            self._size += _BYTES_AN_EVENT + len(text)
        if isinstance(opened := log[0], TurnOpened):
            complete = not (isinstance(last := log[-1], TurnClosed) and last.incomplete)
            self._count(opened.turn_id, sum(type(e) is CallArrived for e in log), complete)

    def write_if_full(self) -> None:
        if self._size > _BATCH_BYTES:
            self._writer.start_helper()
            self._hand_over()

    def flush(self) -> None:
        """Everything is in the store when this returns."""
        self._hand_over()
        self._writer.finish()

    def totals(self) -> tuple[Added, int]:
        """How many turns and calls were written. Each counts once, however often it was read."""
        written = self._writer.written
        known = len(self._calls) - written.added
        replaced = min(written.replaced, known)
        turns = replace(written, replaced=replaced, unchanged=known - replaced)
        return turns, sum(self._calls.values())

    def _hand_over(self) -> None:
        turns, logs = self._turns, self._logs
        self._turns, self._logs, self._size = [], [], 0
        self._writer.wait()  # the last batch may hold earlier copies of these turns
        turns, superseded = self._settle(turns)
        all_logs = chain(logs, map(self._log_of, turns))
        redaction = self._privacy.redaction
        for write in self._store.stage(all_logs, redaction=redaction, superseded=superseded):
            self._writer.submit(write)

    def _settle(self, turns: list[ObservedTurn]) -> tuple[list[ObservedTurn], Superseded]:
        """The turns to write, with what the store knows of them, and the fragments they replace."""
        tell_apart([turn for turn in turns if turn.lineage], self._store, self._privacy)
        earlier = stored_copies(self._store, turns)
        regrouping = Regrouping(turns, earlier)
        regrouping.keep_stored_ids()
        wanted, superseded = regrouping.join_fragments(self._store, self._privacy)
        for turn in wanted:
            self._modes.apply_to(turn, earlier.get(turn.id))
        for turn in turns:
            self._count(turn.id, len(turn.calls))
        return wanted, superseded

    def _count(self, turn_id: str, calls: int, complete: bool = True) -> None:
        self._on_turn(turn_id, complete)
        self._calls[turn_id] = max(calls, self._calls.get(turn_id, 0))

    def _log_of(self, turn: ObservedTurn) -> Sequence[Event]:
        if turn.attributes.keys().isdisjoint(SHIELDS):
            return turn.events()  # the store redacts all else
        return self._privacy.log_of(turn, turn.attributes)
