"""Keeps a response one stored turn, however few of its spans an earlier import had.

Until its model's span comes, a response is several fragments: one for each burst of tools.
"""

from collections import Counter
from collections.abc import Container, Iterable, Mapping, Sequence

from ....model import CallRef, TurnRecord
from ....storage import Store
from ..observed import ObservedCall, ObservedTurn
from ..privacy import Privacy, keep_shields
from .stored_turns import StoredCopy, ToolSpan


class Regrouping:
    """Relates turns from spans to the stored ones that hold the same tool spans."""

    def __init__(self, turns: Sequence[ObservedTurn], earlier: Mapping[str, StoredCopy]) -> None:
        self._earlier = earlier
        self._holders: dict[ToolSpan, list[str]] = {}
        for turn_id, stored in earlier.items():
            for run in stored.runs:
                self._holders.setdefault(run, []).append(turn_id)
        self._turns = [(turn, _runs(turn) if self._holders else []) for turn in turns]
        # Under a coarse clock two spans can look alike, and then neither proves anything.
        for run, count in Counter(run for _, runs in self._turns for run in runs).items():
            if count > 1:
                self._holders.pop(run, None)
        self._claimed = {turn.id for turn in turns}

    def keep_stored_ids(self) -> None:
        """A turn is named after its first span, and a grown file may bring an earlier one."""
        renamed: dict[str, str] = {}
        for turn, runs in self._turns:
            unclaimed = (id_ for id_ in self._related(runs) if id_ not in self._claimed)
            if turn.id not in self._earlier and (old := next(unclaimed, None)):
                self._claimed.add(old)
                renamed[turn.id], turn.id = old, old
        for turn, _ in self._turns:
            if turn.parent and turn.parent.turn_id in renamed:
                turn.parent = CallRef(renamed[turn.parent.turn_id], turn.parent.position)

    def join_fragments(
        self, store: Store, privacy: Privacy
    ) -> tuple[list[ObservedTurn], dict[str, list[str]]]:
        """The turns to write, and the stored fragments that they replace."""
        wanted: list[ObservedTurn] = []
        superseded: dict[str, list[str]] = {}
        left_out: set[str] = set()
        for turn, runs in self._turns:
            whole = self._stored_whole(turn, runs)
            fragments = [] if whole else [*map(store.load, self._stored_fragments(turn, runs))]
            if whole or not all(map(privacy.has_patterns_of, fragments)):
                left_out.add(turn.id)
                turn.id = whole or turn.id
                continue
            if turn.parent and turn.parent.turn_id in left_out:
                turn.parent = None
            for fragment in fragments:
                _inherit(turn, fragment)
                if fragment.id != turn.id:
                    superseded.setdefault(turn.id, []).append(fragment.id)
            wanted.append(turn)
        return wanted, superseded

    def _stored_whole(self, turn: ObservedTurn, runs: list[ToolSpan]) -> str | None:
        """The stored turn of which this is a fragment."""
        for turn_id in self._related(runs):
            stored = self._earlier[turn_id]
            if _is_part(runs, len(turn.calls), stored.runs, stored.call_count):
                return turn_id
        return None

    def _stored_fragments(self, turn: ObservedTurn, runs: list[ToolSpan]) -> list[str]:
        """The stored turns that are fragments of this one. One of them may have its ID."""
        return [
            turn_id
            for turn_id in self._related(runs)
            if (stored := self._earlier[turn_id]).only_tools
            and (turn_id == turn.id or turn_id not in self._claimed)
            and _is_part(stored.runs, stored.call_count, runs, len(turn.calls))
        ]

    def _related(self, runs: list[ToolSpan]) -> Iterable[str]:
        return dict.fromkeys(turn_id for run in runs for turn_id in self._holders.get(run, ()))


def _inherit(turn: ObservedTurn, fragment: TurnRecord) -> None:
    """Takes over what an earlier import was told: modes, failures and what to keep out."""
    keep_shields(turn, fragment.opened.attributes)
    calls = {(call.name, call.started_at): call for call in turn.calls}
    for was in fragment.calls:
        call = calls[was.name, (fragment.opened.started_at or 0) + (was.started_at or 0)]
        call.tags = was.tags
        if was.failed and call.result:
            call.result.failed, call.result.effect = True, was.effect


def _is_part(
    runs: Sequence[ToolSpan], calls: int, whole: Container[ToolSpan], whole_calls: int
) -> bool:
    return 0 < len(runs) == calls < whole_calls and all(run in whole for run in runs)


def _runs(turn: ObservedTurn) -> list[ToolSpan]:
    if turn.trace is None:
        return []
    return [
        (turn.trace.trace_id, call.name, call.started_at, _duration(call, call.started_at))
        for call in turn.calls
        if call.started_at is not None
    ]


def _duration(call: ObservedCall, started_at: int) -> int | None:
    ended_at = call.result and call.result.at
    return None if ended_at is None else ended_at - started_at
