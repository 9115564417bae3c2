"""What the turn's screen needs beyond a loaded turn: its replay, and its sub-agents' lanes."""

import re
from bisect import bisect_left
from collections import defaultdict
from functools import cache
from typing import Final

from ...model import TurnRecord
from ...model.findings import Finding, check_turn
from ...model.wording import count
from ...replay import Replay, replay
from ...storage import Store
from ..loaded import LoadedTurn
from ..timeline import Lane, lanes_of

_DEEPEST: Final = 3
_MOST_SUB_TURNS: Final = 24


class ReplayedTurn(LoadedTurn):
    def __init__(self, store: Store, turn_id: str) -> None:
        super().__init__(store, turn_id)
        self.replay = replay(self.record)
        self.lanes = _SubAgents(store, self.loaded_at).nested_in(self.lanes)
        self.finding_steps = _finding_steps(self.replay, self.verdict.findings)
        """The most serious finding that first shows at each step of the replay."""

    def lane_of(self, position: int) -> int:
        own = (at for at, lane in enumerate(self.lanes) if lane.turn is self.record)
        return next((at for at in own if self.lanes[at].position == position), 0)

    def lane_to_start_on(self, search: str) -> int:
        calls = self.record.calls
        named = [call.position for call in calls if re.search(rf"{re.escape(call.id)}\b", search)]
        failed = [call.position for call in calls if call.outcome not in ("ok", "skipped")]
        flagged = [at for found in self.verdict.findings for at in found.positions]
        return self.lane_of([*named, *failed, *flagged, 0][0])


class _SubAgents:
    """Puts the turns that a call ran under its lane. Deeper ones show when a sub-turn is opened."""

    def __init__(self, store: Store, now: int) -> None:
        self._store, self._now = store, now
        self._room = _MOST_SUB_TURNS

    def nested_in(self, lanes: list[Lane]) -> list[Lane]:
        head = lanes[0]
        children: defaultdict[int | None, list[str]] = defaultdict(list)
        for child in self._store.children(head.turn.id) if head.depth < _DEEPEST else ():
            children[child.parent and child.parent.position].append(child.turn_id)
        nested: list[Lane] = []
        for lane in lanes:
            nested.append(lane)
            for shown, turn_id in enumerate(children[lane.position]):
                if not self._room:
                    hidden = len(children[lane.position]) - shown
                    lane.note = f"{count(hidden, 'sub-turn')} not shown"
                    break
                self._room -= 1
                nested += self.nested_in(self._lanes_under(lane, self._store.load(turn_id)))
        return nested

    def _lanes_under(self, lane: Lane, child: TurnRecord) -> list[Lane]:
        opened, parent_opened = child.opened.started_at, lane.turn.opened.started_at
        if opened is None or parent_opened is None:
            offset = lane.extent[0] if lane.extent else lane.offset
        else:
            offset = lane.offset + max(opened - parent_opened, 0)
        return lanes_of(child, check_turn(child), "↳ sub-agent", offset, lane.depth + 1, self._now)


def _finding_steps(replayed: Replay, findings: list[Finding]) -> dict[int, Finding]:
    """A finding that needs other turns, or the turn's end, shows at the last step."""

    @cache
    def rules_at(step: int) -> set[str]:
        return {finding.rule for finding in check_turn(replayed.state_at(step))}

    def first_step(rule: str) -> int:
        return bisect_left(range(len(replayed.events)), True, 1, key=lambda n: rule in rules_at(n))

    return {first_step(finding.rule): finding for finding in reversed(findings)}
