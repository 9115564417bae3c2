"""All that is worked out about a turn before it is shown. It is loaded in a worker."""

import re
import time
from bisect import bisect_left
from collections import defaultdict
from dataclasses import dataclass
from functools import cache
from typing import Final, Self

from ..model import TurnRecord
from ..model.findings import Finding, check_turn
from ..model.report.verdict import Verdict, stored_verdict
from ..model.wording import count
from ..replay import Replay, replay
from ..storage import Store
from .timeline import Lane, lanes_of

_DEEPEST: Final = 3
_MOST_SUB_TURNS: Final = 24


@dataclass(frozen=True)
class Case:
    record: TurnRecord
    verdict: Verdict
    replay: Replay
    lanes: list[Lane]
    finding_steps: dict[int, Finding]
    """The most serious finding that first shows at each step of the replay."""

    @classmethod
    def load(cls, store: Store, turn_id: str) -> Self:
        record, now = store.load(turn_id), time.time_ns() // 1000
        verdict = stored_verdict(store, record, now)
        replayed = replay(record)
        lanes = _SubAgents(store, now).nested_in(lanes_of(record, verdict.findings, now=now))
        return cls(record, verdict, replayed, lanes, _finding_steps(replayed, verdict.findings))

    @property
    def name(self) -> str:
        return self.record.response_id or self.record.id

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
                    lane.note = (
                        f"{count(len(children[lane.position]) - shown, 'sub-turn')} not shown"
                    )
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
