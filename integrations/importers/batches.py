"""Writes turns to the store in batches, each while the next is being read."""

from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import chain
from typing import Final

from ...model import Event
from ...storage import Added, Store
from ...storage.fold import BATCH_BYTES
from .lookalikes import tell_apart
from .observed import ObservedTurn

# A little under what the store writes in one transaction, so that a batch needs only one.
_BATCH_BYTES: Final = BATCH_BYTES * 9 // 10
_BYTES_AN_EVENT: Final = 90


class Batches:
    def __init__(self, store: Store, key: bytes) -> None:
        self._store, self._key = store, key
        self._turns: list[ObservedTurn] = []
        self._logs: list[Sequence[Event]] = []
        self._size = 0
        self._writer = ThreadPoolExecutor(1, "turnscope-import")
        self._writing: Future[Added] | None = None
        self._written = Added()

    def add_turn(self, turn: ObservedTurn) -> None:
        self._turns.append(turn)
        self._size += 4 * _BYTES_AN_EVENT + sum(2 * _BYTES_AN_EVENT + c.size for c in turn.calls)

    def add_log(self, log: Sequence[Event]) -> None:
        self._logs.append(log)
        for event in log:
            text = getattr(event, "output", None) or getattr(event, "arguments", None) or ""
            self._size += _BYTES_AN_EVENT + len(text)

    def write_if_full(self) -> None:
        if self._size > _BATCH_BYTES:
            self._hand_over()

    def flush(self) -> Added:
        """Everything is in the store when this returns. The counts are since the last flush."""
        self._hand_over()
        self._wait()
        written, self._written = self._written, Added()
        return written

    def _hand_over(self) -> None:
        self._wait()
        if self._size:
            self._writing = self._writer.submit(self._write, self._turns, self._logs)
            self._turns, self._logs, self._size = [], [], 0

    def _wait(self) -> None:
        writing, self._writing = self._writing, None
        if writing:
            self._written += writing.result()

    def _write(self, turns: list[ObservedTurn], logs: list[Sequence[Event]]) -> Added:
        tell_apart([turn for turn in turns if turn.lineage], self._store, self._key)
        return self._store.add(chain(logs, map(ObservedTurn.events, turns)))
