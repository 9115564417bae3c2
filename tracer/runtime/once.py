"""Runs each write of a response at most once, by keeping a ledger of what became of each.

An approval in a later request rests on the same ledger, which holds the calls that were shown.
"""

import logging
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from typing import Final

import msgspec
from msgspec import structs

from ...model import CallArrived, CallFinished, EarlierRun, Event, TurnRecord
from ...storage import LedgerEntry, LedgerFile, Recorder
from ...wire.arguments import parsed_or_empty
from ...wire.call_ids import is_unique
from ..core.sentences import SENTENCES
from .guards import lock
from .recent import Recent
from .threads import in_thread

MAX_PAUSED_WITHOUT_A_STORE: Final = 10_000
_SECONDS_BETWEEN_TRIES: Final = 0.02

logger: Final = logging.getLogger("turnscope")
_encode: Final = msgspec.json.Encoder(order="sorted").encode


class LedgerInMemory:
    """Stands in for a `LedgerFile` where there is no store, so one executor can still resume."""

    def __init__(self) -> None:
        self._entries: list[LedgerEntry] = []
        self._is_open = False
        self.append = self._entries.append

    def digest(self, text: bytes) -> str:
        return text.decode()

    def try_open(self) -> list[LedgerEntry] | None:
        with lock:
            was_open, self._is_open = self._is_open, True
        return None if was_open else self._entries

    def sync(self) -> None:
        pass

    def close(self) -> None:
        self._is_open = False


Ledger = LedgerFile | LedgerInMemory


class Ledgers:
    """Finds the ledger of each response that one executor runs."""

    def __init__(self, recorder: Recorder | None) -> None:
        self._recorder = recorder
        self._in_memory = Recent[bytes, LedgerInMemory](MAX_PAUSED_WITHOUT_A_STORE)

    def of(self, turn: TurnRecord, first: CallArrived) -> Ledger:
        """A response is known by an ID that is its alone, or else by all that there is to go on."""
        ids = (turn.response_id or "", first.call_id)
        name = _encode(next(filter(is_unique, ids), (turn.opened.conversation, ids, _call(first))))
        return self.named(name)

    def named(self, name: bytes) -> Ledger:
        if self._recorder:
            return self._recorder.ledger(name)
        with lock:
            return self._in_memory.put(name, self._in_memory.get(name) or LedgerInMemory())


class Once:
    """One turn's use of its response's ledger. The executor and the adapters both drive it."""

    def __init__(
        self,
        ledger: Ledger,
        idempotency_keys: dict[int, str | None],
        try_again_in: Callable[[float], object],
    ) -> None:
        """`try_again_in` has `try_again` called in so many seconds."""
        self._ledger = ledger
        self._idempotency_keys = idempotency_keys
        self._try_again_in = try_again_in
        self._earlier: dict[str, LedgerEntry] = {}
        self._admitted: dict[int, LedgerEntry] = {}
        self._waiting: list[CallArrived] | None = None
        """The calls to look up once another turn, which runs the same response, has ended."""
        self._error: OSError | None = None
        self._is_open = False

    def consult(self, calls: Iterable[CallArrived], at: int) -> EarlierRun | None:
        """What the scheduler has to be told before these calls arrive."""
        if self._waiting is not None:
            self._waiting += calls
            return None
        if self._is_open or self._try_open():
            return EarlierRun(at, positions=ran) if (ran := self._recall(calls)) else None
        self._waiting = [*calls]
        return EarlierRun(at, pending=True)

    def try_again(self, at: int) -> EarlierRun | None:
        """What the scheduler has to be told, if it waited for another turn that has now ended."""
        if self._waiting is None or not self._try_open():
            return None
        calls, self._waiting = self._waiting, None
        return EarlierRun(at, positions=self._recall(calls))

    def close(self) -> None:
        if self._is_open:
            self._ledger.close()

    def earlier(self, call: CallArrived) -> LedgerEntry | None:
        return self._earlier.get(self._digest(call)) if self._earlier else None

    def stored_result(self, call: CallArrived) -> CallFinished | None:
        """What an earlier run of this write came to; `None` if the write is to run now."""
        entry = self.earlier(call)
        if entry is None or entry.state == "waiting":
            return None
        finish = entry.finish or CallFinished(
            None, 0, "error", effect="unknown", error=SENTENCES["lost_run"]
        )
        if finish.effect == "unknown" and call.tags.idempotent:
            return None
        if finish.outcome == "ok" and finish.output is None:
            finish = structs.replace(finish, output=SENTENCES["not_stored"], output_type="text")
        return structs.replace(finish, position=call.position)

    def note_shown(self, call: CallArrived) -> None:
        """The turn pauses for this call. An approval will hold for these arguments only."""
        try:
            if not self.earlier(call):
                self._append(LedgerEntry(self._digest(call), "waiting"))
        except OSError as error:
            logger.error("call %a cannot be approved later: %s", call.call_id, error)

    async def admit(self, call: CallArrived, idempotency_key: str | None) -> None:
        """Put it on the disk that the write starts. If this raises `OSError`, it must not."""
        self.note_start(call, idempotency_key)
        await in_thread(self.sync)

    def note_start(self, call: CallArrived, idempotency_key: str | None) -> None:
        entry = LedgerEntry(self._digest(call), "started", idempotency_key)
        self._append(entry)
        self._admitted[call.position] = entry

    def sync(self) -> None:
        self._ledger.sync()

    def note_bookmark(self, position: int, bookmark: tuple[int, ...]) -> None:
        """It is stored with the write's end."""
        if entry := self._admitted.get(position):
            self._admitted[position] = structs.replace(entry, bookmark=bookmark)

    def note_not_started(self, position: int) -> None:
        self._conclude(position, state="waiting")

    def observe(self, stored: Sequence[Event]) -> None:
        """Take the turn's next events, in their redacted form."""
        for event in stored:
            if type(event) is CallFinished:
                self._conclude(event.position, state="ended", finish=event)

    def _try_open(self) -> bool:
        """False while another turn runs the response. If the ledger is unusable, no write runs."""
        try:
            if (entries := self._ledger.try_open()) is None:
                self._try_again_in(_SECONDS_BETWEEN_TRIES)
                return False
            self._earlier = {entry.call: entry for entry in entries}
        except OSError as error:
            self._error = error
        self._is_open = True
        return True

    def _recall(self, calls: Iterable[CallArrived]) -> tuple[int, ...]:
        """The writes that have a stored result. Any that runs again keeps its idempotency key."""
        writes = [call for call in calls if call.tags.mode != "read"]
        for call in writes:
            if call.position in self._idempotency_keys and (entry := self.earlier(call)):
                self._idempotency_keys[call.position] = entry.idempotency_key
        return tuple(call.position for call in writes if self.stored_result(call))

    def _conclude(self, position: int, **changes: object) -> None:
        if entry := self._admitted.pop(position, None):
            with suppress(OSError):  # the write then stands as started, with an unknown effect
                self._append(structs.replace(entry, **changes))

    def _append(self, entry: LedgerEntry) -> None:
        if self._error:
            raise self._error
        self._ledger.append(entry)

    def _digest(self, call: CallArrived) -> str:
        return self._ledger.digest(_encode((call.call_id, _call(call))))


def _call(call: CallArrived) -> object:
    """The same for a streamed response and a whole one, whose JSON is spaced differently."""
    return call.name, parsed_or_empty(call.arguments), call.echo
