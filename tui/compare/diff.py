"""Two turns on one time axis, with what differs marked."""

from collections.abc import Iterable, Sequence
from typing import Final, Self

from textual.app import ComposeResult

from ...model import TurnRecord
from ...model.text import format_duration, format_lower_bound
from ...model.wording import count, listing, shorten
from ...replay import Assumption, CallDiff, Diff, WhatIf, diff
from ...replay.comparison import CallSummary
from ..cells import Line, Text, heading, joined, labelled, wrap
from ..loaded import LoadedTurn
from ..marks import finding_label, status_label
from ..timeline import Lane, Timeline, lanes_of
from ..widgets import Page, Panel, View

_STACKED: Final = 8
"""Turns with more calls than this are shown call by call, not one above the other."""
_LISTED: Final = 100
_DIFFERS: Final = Text("≠", "accent bold")


class Comparison:
    def __init__(
        self,
        turns: tuple[TurnRecord, TurnRecord],
        titles: tuple[str, str],
        diff: Diff,
        assumptions: Sequence[Assumption] = (),
    ) -> None:
        self.diff, self._turns, self._assumptions = diff, turns, assumptions
        before, after = (lanes_of(turn, title=t) for turn, t in zip(turns, titles, strict=True))
        for assumption in assumptions:
            if "duration" in assumption.unknown:
                after[assumption.position + 1].note = "assumed; duration unknown"
            elif "duration" in assumption.assumed:
                after[assumption.position + 1].note = "duration assumed"
        paired = [before[0], after[0]]
        stacked = len(diff.calls) <= _STACKED
        for pair in diff.calls:
            for lanes, call, title in ((before, pair.before, ""), (after, pair.after, titles[1])):
                if call:
                    lane = lanes[call.position + 1]
                    lane.flag = [_DIFFERS] if _differences(pair) else []
                    if title and pair.before and not stacked:
                        lane.label = f"↳ {title}"
                    paired.append(lane)
        self.lanes: list[Lane] = before + after if stacked else paired

    @classmethod
    def of_what_if(cls, result: WhatIf) -> Self:
        before, after = result.recorded.policy, result.simulated.policy
        titles = (
            f"recorded: {before.name}" if before else "observed",
            f"what if: {after and after.name}",
        )
        return cls((result.recorded, result.simulated), titles, result.diff, result.assumptions)

    def summary(self, width: int) -> list[Line]:
        diff, arrow = self.diff, Text(" → ", "muted")
        gone = [[Text(f"✓ no {finding.rule}", "ok bold")] for finding in diff.gone]
        new = [[finding_label(finding.rule, "new ", finding.severity)] for finding in diff.new]
        kept = [[finding_label(f.rule, "still ")] for f in diff.after.findings if f not in diff.new]
        findings = joined([*new, *gone, *kept], "  ") or [Text("none in either", "muted")]
        at_least = any("duration" in assumption.unknown for assumption in self._assumptions)
        after = (format_lower_bound if at_least else format_duration)(diff.after.latency)
        cost = [Text(format_duration(diff.before.latency)), arrow, Text(after, "bold")]
        if trips := diff.after.round_trips - diff.before.round_trips:
            more = count(abs(trips), f"{'more' if trips > 0 else 'fewer'} model round trip")
            cost.append(Text(f", and {more}", "warning" if trips > 0 else "ok"))
        return [*labelled("Findings", findings, width, 10), *labelled("Latency", cost, width, 10)]

    def details(self, width: int) -> list[Line]:
        lines: list[Line] = []
        changed = [pair for pair in self.diff.calls if _differences(pair)]
        changed.sort(key=lambda pair: _differences(pair) == ["group"])
        for pair in changed[:_LISTED]:
            if call := pair.before or pair.after:
                name = Text(f"#{call.position} {shorten(call.name, 40)}  ", "bold")
                lines += wrap([name, *joined(_changes(pair))], width, [_DIFFERS, Text(" ")])
        if len(changed) > _LISTED:
            lines.append([Text(f"  and {len(changed) - _LISTED:,} more", "muted")])
        if not changed:
            lines.append([Text("Every call ends the same way in both.", "muted")])
        for finding in self.diff.new:
            lines += wrap([Text(finding.message)], width, [finding_label(finding.rule), Text("  ")])
        reasons: dict[str, list[str]] = {}
        for assumption in self._assumptions:
            call = self._turns[1].calls[assumption.position]
            reasons.setdefault(assumption.why, []).append(f"#{call.position} {call.name}")
        lines += [[], heading("Assumed")] if reasons else []
        for why, calls in reasons.items():
            lines += wrap([Text(listing(calls)), Text(f": {why}", "muted")], width, [Text("~ ")])
        return lines


def _differences(pair: CallDiff) -> list[str]:
    """The changed fields worth showing. A new outcome accounts for a new reason and output."""
    grouped = all(call and call.group is not None for call in (pair.before, pair.after))
    fields = [field for field in pair.changed if grouped or field != "group"]
    if {"outcome", "reason"}.isdisjoint(fields):
        return fields
    return ["outcome", *(field for field in fields if field not in ("outcome", "reason", "output"))]


def _changes(pair: CallDiff) -> Iterable[Line]:
    before, after = pair.before, pair.after
    if before is None or after is None:
        yield [Text(f"only in {'A' if before else 'B'}")]
        return
    for field in _differences(pair):
        label = Text("" if field == "outcome" else f"{field} ", "muted")
        yield [label, _value(before, field), Text(" → ", "muted"), _value(after, field)]


def _value(call: CallSummary, field: str) -> Text:
    if field == "outcome":
        label = status_label(call.outcome or "running")
        return label.with_text(f"{label.text} ({call.reason})") if call.reason else label
    value = getattr(call, field)
    return Text("unknown" if value is None else shorten(str(value), 100))


class DiffScreen(View):
    AUTO_FOCUS = "Timeline"

    def __init__(self, breadcrumb: str, comparison: Comparison | None = None) -> None:
        super().__init__(breadcrumb)
        self._shown = comparison
        self._summary = Panel(lambda w: self._shown.summary(w) if self._shown else [])
        self._summary.id = "summary"
        self.timeline = Timeline()
        self._details = Page(lambda w: self._shown.details(w) if self._shown else [])
        self._details.id, self._details.border_title = "differences", "Differences"

    def body(self) -> ComposeResult:
        yield self._summary
        yield self.timeline
        yield self._details

    def on_mount(self) -> None:
        if self._shown:
            self.show(self._shown)

    def show(self, comparison: Comparison) -> None:
        self._shown = comparison
        self._summary.redraw()
        first_time = not self.timeline.lanes
        self.timeline.show(comparison.lanes)
        if first_time:
            self.timeline.place_cursor(1)
        self._details.redraw()


def open_diff(over: View, first: LoadedTurn, second: LoadedTurn) -> None:
    def compare() -> Comparison:
        turns = (first.record, second.record)
        titles = (f"A {shorten(first.name, 14)}", f"B {shorten(second.name, 14)}")
        return Comparison(
            turns, titles, diff(*turns, (first.verdict.findings, second.verdict.findings))
        )

    over.fetch("diff", compare, lambda comparison: over.open(DiffScreen("Diff", comparison)))
