"""One row of a timeline, and how it is drawn."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import groupby
from typing import Final

from ...model import CallRecord, TurnRecord
from ...model.findings import Finding
from ...model.labels import call_label, gist
from ...model.report.critical_path import critical_path
from ...model.report.timing import running_for
from ...model.text import format_duration
from ...model.wording import shorten
from ..cells import Line, Text, fit, width_of
from ..marks import SEVERITIES, STATUSES
from .axis import Window

ARRIVAL: Final = Text("›", "muted")  # noqa: RUF001
WAITING: Final = Text("┄", "muted")
RUNNING: Final = "━"
START_UNKNOWN: Final = "╍"
CRITICAL: Final = "█"
STRAY: Final = "░"
TO_COME: Final = Text("─", "faint")
RESPONSE_END: Final = Text("┊", "faint")
INTERRUPT: Final = Text("╏", "warning")
PLAYHEAD: Final = Text("│", "accent")
BARRIER: Final = "╪"
_LABELLED: Final = 2000
"""How much of the arguments a label is chosen from."""
_GUARD_WAITS: Final = {
    "approval": "approval",
    "other_turn": "another turn",
    "requirement_running": "its requirement",
    "earlier_run": "another run",
}
_BLANK: Final = Text(" ")
_BACKDROP: Final = {
    m.text for m in (_BLANK, ARRIVAL, WAITING, TO_COME, RESPONSE_END, INTERRUPT, PLAYHEAD)
}


@dataclass(slots=True)
class Lane:
    """One call of `turn`, or its response if `position` is `None`."""

    turn: TurnRecord
    position: int | None
    label: str
    offset: int = 0
    """When `turn` opened, on the timeline's clock."""
    depth: int = 0
    critical: bool = False
    flag: Line = field(default_factory=Line)
    """Why the lane deserves a look: a finding, or a difference."""
    note: str = ""
    elapsed: int | None = None
    """How long `turn` has been running, if it still is."""

    @property
    def call(self) -> CallRecord | None:
        return None if self.position is None else self.turn.calls[self.position]

    @property
    def extent(self) -> tuple[int, int] | None:
        """When the call ran, or else waited."""
        call, ended = self.call, self.turn.ended
        times = (call.started_at, call.ended_at) if call else (0, ended and ended.at)
        if call and call.started_at is None:
            times = (call.arrival.at, call.ended_at)
        known = [at + self.offset for at in times if at is not None]
        return (known[0], known[-1]) if known else None

    def group_bracket(self) -> Text:
        """Joins the calls of a planner group. A call that must run alone is a barrier."""
        call, policy = self.call, self.turn.policy
        if call is None or call.group is None or policy is None:
            return _BLANK
        calls, at = self.turn.calls, call.position
        above = at > 0 and calls[at - 1].group == call.group
        below = at + 1 < len(calls) and calls[at + 1].group == call.group
        if above or below:
            return Text("│" if above and below else "╰" if above else "╭", "muted")
        may_overlap = policy.overlap == "all" or (policy.overlap == "safe" and call.tags.safe)
        return Text("╶" if may_overlap else BARRIER, "muted")


def lanes_of(
    turn: TurnRecord,
    findings: Sequence[Finding] = (),
    title: str = "response",
    offset: int = 0,
    depth: int = 0,
    now: int | None = None,
) -> list[Lane]:
    """The response's lane, then one for each call. `findings` come worst first."""
    flags: dict[int | None, Line] = {
        at: [SEVERITIES[found.severity]] for found in reversed(findings) for at in found.positions
    }
    critical = {leg.position for leg in critical_path(turn)}
    labels = [(None, title), *((call.position, _label(call)) for call in turn.calls)]
    elapsed = running_for(turn, now)
    return [
        Lane(turn, at, label, offset, depth, at in critical, flags.get(at, []), elapsed=elapsed)
        for at, label in labels
    ]


def _label(call: CallRecord) -> str:
    return call_label(call.name, call.arguments and call.arguments[:_LABELLED])


class Track:
    """The cells of one lane under the axis."""

    def __init__(self, lane: Lane, window: Window, width: int, tail: int) -> None:
        """The last `tail` cells lie past the window's end, to give notes some room."""
        self._lane, self._window, self._scale = lane, window, width - tail
        self._cells = [_BLANK] * width
        self._bar_ends: list[int] = []

    def draw(self, state: TurnRecord, now: int | None) -> Line:
        """`state` is the lane's turn as far as a replay has got, `now` its playhead."""
        lane, turn = self._lane, self._lane.turn
        if state.ended and state.response.streamed:
            self._put(state.ended.at, RESPONSE_END)
        for interrupt in state.interrupts:
            self._put(interrupt.at, INTERRUPT)
        if state is not turn and lane.call:
            self._fill(lane.call.started_at, lane.call.ended_at or turn.duration or 0, TO_COME)
        if now is not None:
            self._put(now - lane.offset, PLAYHEAD)
        self._bar_ends.clear()
        until = (lane.elapsed or turn.duration or 0) if now is None else now - lane.offset
        if lane.position is None:
            note = self._response(state, until)
        else:
            arrived = lane.position < len(state.calls)
            note = self._call(state.calls[lane.position], until) if arrived else None
        return self._with_note(Text(lane.note, "muted italic") if lane.note else note)

    def _response(self, state: TurnRecord, until: int) -> Text | None:
        ended = state.ended
        if state.response.streamed and (end := ended.at if ended else until) is not None:
            self._fill(0, end, Text(CRITICAL if self._lane.critical else RUNNING, "accent"))
        elif ended:
            self._put(ended.at, Text("╹", "accent"))
        if ended and ended.error:
            return Text(f"✗ broke: {shorten(ended.error, 80)}", "error")
        if ended and state.policy and not state.response.streamed:
            return Text("arrived whole", "muted")
        return None

    def _call(self, call: CallRecord, until: int) -> Text | None:
        status = STATUSES[call.status]
        end = until if call.ended_at is None else call.ended_at
        untimed = call.started_at is None and (call.started or call.arrival.at is None)
        if untimed:
            if call.ended_at is not None:
                self._fill(call.arrival.at, call.ended_at, status.with_text(START_UNKNOWN))
                self._put(call.ended_at, status)
            return _remark(call) or Text("not timed" if call.ended_at is None else "", "muted")
        waited = end if call.started_at is None else call.started_at
        self._fill(call.arrival.at, waited, WAITING)
        self._put(call.arrival.at, ARRIVAL)
        bar = CRITICAL if self._lane.critical else RUNNING
        self._fill(call.started_at, end, Text(bar, status.role))
        if call.outcome and (recorded := self._lane.call) and recorded.late:
            ran_until = call.late.at if call.late else until
            self._fill(end, ran_until or end, Text(STRAY, status.role))
        if call.outcome and not call.started:
            self._put(end, status)
        return _remark(call)

    def _put(self, at: int | None, mark: Text) -> None:
        if at is not None:
            self._fill(at, at, mark)

    def _fill(self, start: int | None, end: int, mark: Text) -> None:
        if start is None:
            return
        first, last = (
            self._window.column(at + self._lane.offset, self._scale) for at in (start, end)
        )
        last = max(last, first + 1)  # however short, it shows
        self._bar_ends += (first, last)
        first, last = max(first, 0), min(last, len(self._cells))
        if first < last:
            self._cells[first:last] = [mark] * (last - first)

    def _with_note(self, note: Text | None) -> Line:
        """The note goes after the bar if there is room, else before it, else on it."""
        cells, width = self._cells, len(self._cells)
        first, last = min(self._bar_ends, default=0), max(self._bar_ends, default=-1)
        if self._bar_ends and (last <= 0 or first >= width):
            arrow = [Text("◂" if last <= 0 else "▸", "muted")]
            return [*arrow, *_runs(cells[1:])] if last <= 0 else [*_runs(cells[:-1]), *arrow]
        if note is None or not note.text:
            return _runs(cells)
        needed = width_of([note])
        solid = next((x for x, mark in enumerate(cells) if mark.text not in _BACKDROP), width)
        # It may cover the wait, which is the least telling part, or the middle of a long bar.
        after, before, within = width - last - 1, solid - 3, min(last, width) - solid - 6
        size = min(needed, max(after, before, within))
        if size < min(needed, 8):
            return _runs(cells)
        if after >= size:
            return _runs(cells[: last + 1]) + fit([note], size) + _runs(cells[last + 1 + size :])
        start = next((x - size - 2 for x in (min(first, solid), solid) if x - 3 >= size), solid + 2)
        role = f"{cells[start].role} reverse" if cells[start].text == CRITICAL else note.role
        padded = [Text(" ", role), *fit([Text(note.text, role)], size), Text(" ", role)]
        return _runs(cells[:start]) + padded + _runs(cells[start + size + 2 :])


def _remark(call: CallRecord) -> Text | None:
    role = STATUSES[call.status].role
    if call.late:
        return Text(f"ran on, ended {call.late.outcome} at {format_duration(call.late.at)}", role)
    if call.reason:
        return Text(call.reason, role)
    if call.error:
        return Text(gist(call.error, failed=True), role)
    if call.reused:
        return Text("stored result; did not run again", "muted")
    guard = next(filter(None, (_GUARD_WAITS.get(d.rule or "") for d in call.decisions[::-1])), None)
    if call.state == "waiting" and call.decisions:
        rule = call.decisions[-1].rule
        return Text(f"waits for {guard}" if rule in _GUARD_WAITS else f"waits: {rule}", "muted")
    if call.outcome not in ("ok", None):
        return Text(call.status, role)
    return Text(f"waited for {guard}", "muted") if guard else None


def _runs(cells: list[Text]) -> Line:
    return [mark.with_text(mark.text * len([*run])) for mark, run in groupby(cells)]
