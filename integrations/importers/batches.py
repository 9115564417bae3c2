"""Writes turns to the store in batches, each while the next is being read."""

from collections.abc import Callable, Sequence
from itertools import chain
from typing import Final

from msgspec.structs import replace

from ...model import CallArrived, Event, TurnClosed, TurnOpened
from ...storage import Added, Store, StoreBusyError
from ...storage.db.copies import APP_TOOLS, SHIELDS
from ...storage.db.fold import BATCH_BYTES
from ...storage.db.write_behind import WriteBehind
from ...storage.db.writer import Superseded
from .modes import Modes
from .observed import ObservedHistory, ObservedTurn
from .privacy import Privacy
from .reimport.conversations import Conversations
from .reimport.lookups import Lookups
from .reimport.regrouping import Regrouping
from .reimport.seen_files import FileTally
from .reimport.split_traces import SplitTraces
from .reimport.stored_turns import StoredCopy, stored_copies
from .reimport.sub_agents import SubAgents
from .sources import histories
from .spans.matching import UNNAMED_PREFIX

# A little under what the store writes in one transaction, so that a batch needs only one.
_BATCH_BYTES: Final = BATCH_BYTES * 9 // 10
_BYTES_AN_EVENT: Final = 90
_TURNS_REMEMBERED: Final = 200_000


class Batches:
    def __init__(
        self, store: Store, modes: Modes, privacy: Privacy, on_turn: Callable[[str, bool], None]
    ) -> None:
        self.files: dict[str | None, FileTally] = {}
        """What has come from each file, by its name."""
        self.live = False
        """Whether to outlast a busy store, to which a helper process would lose its batch."""
        self._store, self._modes, self._privacy, self._on_turn = store, modes, privacy, on_turn
        self._turns: list[ObservedTurn] = []
        self._histories: list[ObservedHistory] = []
        self._logs: list[Sequence[Event]] = []
        self._size = 0
        self._writer = WriteBehind()
        self._lookups = Lookups(store, self._writer.wait)
        self._sub_agents = SubAgents(store)
        self._calls: dict[str, int] = {}
        """The number of calls, by turn ID. A log of requests holds one turn many times."""

    def tally(self, file: str | None) -> FileTally:
        if file not in self.files:
            self.files[file] = FileTally()
        return self.files[file]

    def add_turn(self, turn: ObservedTurn) -> None:
        self._turns.append(turn)
        self._weigh(turn)

    def add_history(self, history: ObservedHistory) -> None:
        self._histories.append(history)
        for turn in history.turns:
            self._weigh(turn)

    def add_log(self, log: Sequence[Event], file: str | None) -> None:
        self._logs.append(log)
        self._lookups.assume_nothing()
        for event in log:
            text = getattr(event, "output", None) or getattr(event, "arguments", None) or ""
            self._size += _BYTES_AN_EVENT + len(text)
        if isinstance(opened := log[0], TurnOpened):
            complete = not (isinstance(last := log[-1], TurnClosed) and last.incomplete)
            self._count(opened.turn_id, sum(type(e) is CallArrived for e in log), file, complete)

    def write_if_full(self) -> None:
        if self._size <= _BATCH_BYTES:
            return
        if not self.live:
            self._writer.start_helper()
            self._hand_over()
            return
        try:
            self._hand_over()
        except StoreBusyError:
            self._size = 0  # the turns are kept, and tried again with the next batch

    def flush(self) -> None:
        """Everything is in the store when this returns. After an error it can be called again."""
        self._hand_over()
        self._writer.wait()
        self._logs += self._sub_agents.stored_without_caller()
        self._hand_over()
        self._writer.finish()
        self._lookups.assume_nothing()  # others may write before the next batch
        if len(self._calls) > _TURNS_REMEMBERED:  # an import that follows its sources never ends
            self._calls.clear()

    def totals(self) -> tuple[Added, int]:
        """How many turns and calls were read. Each counts once, however often it was read."""
        written, tallies = self._writer.written, self.files.values()
        known = max(0, sum(tally.turns for tally in tallies) - written.added)
        replaced = min(written.replaced, known)
        turns = replace(written, replaced=replaced, unchanged=known - replaced)
        return turns, sum(tally.calls for tally in tallies)

    def _weigh(self, turn: ObservedTurn) -> None:
        self._size += (4 + 2 * len(turn.calls)) * _BYTES_AN_EVENT + turn.size

    def _hand_over(self) -> None:
        if not (self._turns or self._histories or self._logs):
            return
        self._place_histories()
        turns, superseded = self._settle(self._turns)
        logs = chain(self._logs, map(self._log_of, turns))
        redaction = self._privacy.redaction
        for write in self._store.stage(logs, redaction=redaction, superseded=superseded):
            self._writer.submit(write)
        self._lookups.note_written(turns)
        self._turns, self._logs, self._size = [], [], 0

    def _place_histories(self) -> None:
        conversations = Conversations(self._lookups, self._privacy.key)
        conversations.place(self._histories)
        self._histories = []
        self._turns += conversations.turns
        self._logs += conversations.amended
        for turn_id, turn in conversations.already_recorded.items():
            self._count(turn_id, len(turn.calls), turn.file)

    def _settle(self, turns: list[ObservedTurn]) -> tuple[list[ObservedTurn], Superseded]:
        """The turns to write, with what the store knows of them, and the parts they replace."""
        earlier = stored_copies(self._lookups, turns)
        turns = SplitTraces(earlier, self._store, self._privacy).joined(turns)
        regrouping = Regrouping(turns, earlier)
        regrouping.keep_stored_ids()
        wanted, superseded = regrouping.join_fragments(self._store, self._privacy)
        replaced = {turn_id for turn in wanted for turn_id in turn.replaces}
        wanted = [turn for turn in wanted if turn.id not in replaced]
        homes = {turn_id: stored.conversation for turn_id, stored in earlier.items()}
        for turn in wanted:
            stored = earlier.get(turn.id)
            _keep_place(turn, stored, homes.setdefault(turn.id, turn.conversation))
            self.tally(turn.file).tools |= self._modes.apply_to(turn, stored)
            if turn.replaces:
                superseded[turn.id] = [*superseded.get(turn.id, ()), *turn.replaces]
        self._sub_agents.link(wanted)
        for turn in turns:
            if turn.id not in replaced:
                self._count(turn.id, len(turn.calls), turn.file)
        return wanted, superseded

    def _count(self, turn_id: str, calls: int, file: str | None, complete: bool = True) -> None:
        self._on_turn(turn_id, complete)
        tally, counted = self.tally(file), self._calls.get(turn_id)
        tally.turns += counted is None
        tally.calls += max(0, calls - (counted or 0))
        tally.ends = [*tally.ends[:1], turn_id]
        self._calls[turn_id] = max(calls, counted or 0)

    def _log_of(self, turn: ObservedTurn) -> Sequence[Event]:
        if turn.attributes.keys().isdisjoint(SHIELDS):
            return turn.events()  # the store redacts all else
        return self._privacy.log_of(turn, turn.attributes)


def _keep_place(turn: ObservedTurn, stored: StoredCopy | None, home: str | None) -> None:
    """A turn stays in the conversation in which it was first seen, unless that had no name."""
    if turn.trace:
        # Its trace's root has the labels and the session, and this import may lack the root.
        turn.attributes = (stored.attributes if stored else {}) | turn.attributes
        turn.attributes.pop(APP_TOOLS, None)
        if home and (turn.conversation or UNNAMED_PREFIX).startswith(UNNAMED_PREFIX):
            turn.conversation = home
    elif home and home != turn.conversation and turn.source != histories.SOURCE:
        # A resumed or forked session repeats the turns of the one that it came from.
        turn.conversation, turn.started_as = home, ()
