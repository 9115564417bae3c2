"""`whatif` and `diff`: two turns side by side."""

from collections.abc import Iterator, Sequence

from ...model import CallFinished, Event, TurnRecord
from ...model.report.narration import narrate, timeline_events
from ...model.report.verdict import verdict_of
from ...model.text import format_duration, format_lower_bound
from ...model.wording import Names, count, listing, short_id, shorten
from ...replay import Assumption, CallDiff, Diff, WhatIf
from ...replay.comparison import CallSummary, TurnSummary
from .page import Cell, Page, coloured, dim
from .verdict import print_finding


def print_what_if(page: Page, result: WhatIf) -> None:
    difference, turn = result.diff, result.simulated
    verdict, names = verdict_of(turn, difference.after.findings), Names(turn)
    page.headline(result.headline, None if difference.same else result.severity or "ok")
    page.say(verdict.headline, 0)
    _print_diff(page, difference, ("recorded", "what-if"), result.latency_is_lower_bound)
    page.heading("Simulated timeline")
    marks = {
        a.position: " (duration assumed)" for a in result.assumptions if "duration" in a.assumed
    }
    for each in result.assumptions:
        if "duration" in each.unknown:
            marks[each.position] = " (or later: duration unknown)"

    def row(event: Event) -> Sequence[Cell]:
        mark = marks.get(event.position, "") if isinstance(event, CallFinished) else ""
        return dim(format_duration(event.at)), narrate(event, turn, names) + mark

    page.listed(timeline_events(turn), row, "rw")
    if result.assumptions:
        page.heading("Not from the record")
        for line in assumption_lines(result.assumptions, names):
            page.say(line)


def print_diff(page: Page, difference: Diff, before: TurnRecord, after: TurnRecord) -> None:
    changed = sum(bool(call.changed) for call in difference.calls)
    if difference.same:
        page.headline("The two turns differ only in their times")
    elif changed:
        page.headline(f"The turns differ in {changed:,} of {count(len(difference.calls), 'call')}")
    else:
        page.headline("The turns have the same calls and results, but went differently")
    sides = zip("AB", (before, after), (difference.before, difference.after), strict=True)
    page.rows(
        [
            (name, short_id(turn.id), verdict_of(turn, side.findings).headline)
            for name, turn, side in sides
        ],
        "llw",
    )
    _print_diff(page, difference, ("A", "B"), lower_bound=False)
    contents = [
        (call, field)
        for call in difference.calls
        for field in ("arguments", "output")
        if field in call.changed
    ]
    rows = [row for call, field in contents for row in _content_rows(call, field, page.width - 10)]
    if rows:
        page.heading("Arguments and outputs that differ")
        page.listed(rows, lambda row: row, "lw")


def _print_diff(page: Page, difference: Diff, sides: tuple[str, str], lower_bound: bool) -> None:
    if difference.calls:
        page.heading("Calls")
        page.listed(difference.calls, _call_row, "lrwww", ("", "#", "tool", *sides))
    if difference.before.findings or difference.after.findings:
        page.heading("Findings")
    for finding in difference.gone:
        page.say(coloured(f"{finding.rule} ({finding.severity}): {sides[0]} only", "ok"))
    for finding in difference.after.findings:
        print_finding(
            page, finding, f": {sides[1]} only" if finding in difference.new else ": in both"
        )
    page.heading("Schedule and cost")
    before = _totals(difference.before, lower_bound=False)
    after = _totals(difference.after, lower_bound)
    page.rows(((dim(label), before[label], after[label]) for label in before), "lww", ("", *sides))
    if difference.before.round_trips or difference.after.round_trips:
        page.say(dim("Latency leaves out deferred calls, and the model's time to send them again."))


def _totals(turn: TurnSummary, lower_bound: bool) -> dict[str, str]:
    cap = f", cap {turn.cap}" if turn.cap else ""
    latency = (format_lower_bound if lower_bound else format_duration)(turn.latency)
    order = " ".join(map(str, turn.emitted[:20])) + (" …" if len(turn.emitted) > 20 else "")
    return {
        "policy": f"{turn.policy}{cap}" if turn.policy else "unknown",
        "results emitted": order,
        "latency": latency,
        "extra model round trips": str(turn.round_trips),
    }


def _call_row(call: CallDiff) -> Sequence[Cell]:
    either = call.before or call.after
    assert either is not None
    mark = (
        "+" if call.before is None else "-" if call.after is None else "*" if call.changed else ""
    )
    sides = (_side(side, call.changed) for side in (call.before, call.after))
    return mark, str(either.position), shorten(either.name, 64), *sides


def _side(call: CallSummary | None, changed: tuple[str, ...]) -> Cell:
    if call is None:
        return dim("not called")
    parts = [" ".join(filter(None, (call.outcome or "unfinished", call.reason)))]
    if "position" in changed:
        parts.append(f"as #{call.position}")
    if "mode" in changed:
        parts.append(call.mode or "mode unknown")
    if call.group is not None and call.outcome != "skipped":
        parts.append(f"group {call.group}")
    return coloured(", ".join(parts), call.outcome)


def _content_rows(call: CallDiff, field: str, width: int) -> list[Sequence[Cell]]:
    """Both values, from just before the first character at which they differ."""
    assert call.before is not None
    old, new = (getattr(side, field) or "(none)" for side in (call.before, call.after))
    start = next(
        (at for at, (a, b) in enumerate(zip(old, new, strict=False)) if a != b),
        min(len(old), len(new)),
    )
    start = 0 if start < width - 20 else start - 20
    return [
        ("", dim(f"#{call.before.position} {shorten(call.before.name, 64)} {field}")),
        *(
            (side, ("…" if start else "") + shorten(text[start:], width))
            for side, text in (("A", old), ("B", new))
        ),
    ]


def assumption_lines(assumptions: list[Assumption], names: Names) -> Iterator[str]:
    alike: dict[str, list[int]] = {}
    for each in assumptions:
        unknown = f"; {listing(each.unknown)} unknown" if each.unknown else ""
        alike.setdefault(each.why + unknown, []).append(each.position)
    for label, positions in alike.items():
        yield f"{names.of(positions)}: {label}"
