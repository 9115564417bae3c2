"""`show`: the verdict first, then the evidence."""

from collections.abc import Sequence
from typing import Final

from ...model import CallRecord, TurnRecord
from ...model.findings import Finding
from ...model.report.critical_path import describe_path
from ...model.report.narration import narrate, timeline_events
from ...model.report.timing import horizon
from ...model.report.verdict import Verdict, particulars, took
from ...model.text import format_duration
from ...model.wording import Names, count, listing, short_id, shorten, unknown_modes_note
from .page import Cell, Page, Styled, coloured, dim

_MOST_CONTENTS: Final = 12


def print_verdict(page: Page, turn: TurnRecord, verdict: Verdict, next_steps: list[str]) -> None:
    names = Names(turn)
    page.headline(verdict.headline, verdict.severity)
    if verdict.writes or verdict.unknown_modes:
        page.heading("Writes")
    if verdict.writes:
        page.listed(
            verdict.writes,
            lambda w: (coloured(w.effect_words, w.effect), f"{w.name} {w.note}"),
            "lw",
        )
    if verdict.unknown_modes:
        page.say(unknown_modes_note(verdict.unknown_modes))
    if verdict.sub_turns:
        page.heading("Sub-agents")
        page.listed(
            verdict.sub_turns,
            lambda sub: (
                names[sub.position],
                short_id(sub.turn_id),
                coloured(listing(sub.findings) or "no findings", sub.severity or "ok"),
            ),
            "wlw",
        )
    if verdict.fix:
        page.heading("Fix to try")
        page.say(verdict.fix)
    elif next_steps:
        page.heading("Look next at")
    for command in next_steps:
        page.command(command)
    if verdict.findings:
        page.heading("Findings")
        for finding in verdict.findings:
            print_finding(page, finding)
    if said := [message for message in turn.messages if page.full or message.role != "system"]:
        page.heading("Messages")
        page.listed(
            said,
            lambda m: (dim(m.role), shorten(m.text, len(m.text) + 1 if page.full else 240)),
            "lw",
        )
    if turn.calls:
        page.heading("Calls")
        bar_width = min(max(page.width - 64, 4), 48)
        length = horizon(turn, verdict.running_for)
        page.listed(
            turn.calls,
            lambda call: _call_row(call, verdict.running_for, length, bar_width),
            "rwlrllr",
            ("#", "tool", "mode", "group", "outcome", "", "took"),
        )
    if events := timeline_events(turn):
        page.heading("Timeline")
        page.listed(events, lambda e: (dim(_time(e.at)), narrate(e, turn, names)), "rw")
    if verdict.critical_path:
        page.heading("Critical path")
        page.say(describe_path(verdict.critical_path, names))
    if turn.calls:
        page.heading("Arguments and results")
        shown = turn.calls if page.full else turn.calls[:_MOST_CONTENTS]
        for call in shown:
            _print_contents(page, call)
        if len(shown) < len(turn.calls):
            page.say(dim(f"--full shows {count(len(turn.calls) - len(shown), 'more call')}."))
    page.heading("Turn")
    page.rows(((dim(label), fact) for label, fact in particulars(turn, verdict).items()), "lw")


def print_finding(page: Page, finding: Finding, note: str = "") -> None:
    page.say(coloured(f"{finding.rule} ({finding.severity}){note}", finding.severity))
    page.say(finding.message, 4)


def _call_row(call: CallRecord, elapsed: int | None, length: int, bar_width: int) -> Sequence[Cell]:
    outcome = coloured(call.status)
    return (
        str(call.position),
        shorten(call.name, 64),
        call.tags.mode or "unknown",
        "" if call.group is None else str(call.group),
        outcome,
        Styled(_bar(call, length, bar_width), outcome.style),
        took(call, elapsed),
    )


def _bar(call: CallRecord, length: int, width: int) -> str:
    """Dots while the call waits, blocks while it runs, and shades while it is a stray write."""
    if not length or (call.started and call.started_at is None):
        return ""
    end = length if call.ended_at is None else call.ended_at
    start = end if call.started_at is None else call.started_at
    arrival = start if call.arrival.at is None else call.arrival.at
    arrived, started, ended = (round(width * at / length) for at in (arrival, start, end))
    if not call.started:
        return " " * arrived + "·" * (ended - arrived)
    started = min(started, width - 1)
    bar = (" " * arrived + "·" * width)[:started] + "█" * max(ended - started, 1)
    return bar.ljust(round(width * (call.late.at or 0) / length), "░") if call.late else bar


def _print_contents(page: Page, call: CallRecord) -> None:
    page.say(f"#{call.position} {shorten(call.name, 64)}  {shorten(call.id, 80)}")
    parts = {
        "in": "(not recorded)" if call.arguments is None else call.arguments,
        "out": call.output,
        "error": call.error if call.error != call.output else None,
        "trace": call.finish.traceback if page.full and call.finish else None,
    }
    rows: list[Sequence[Cell]] = []
    for label, text in parts.items():
        if text:
            lines = text.splitlines() if page.full else [shorten(text, max(page.width - 11, 20))]
            rows += [(dim(f"{'' if at else label:5}"), line) for at, line in enumerate(lines)]
    page.rows(rows, "ll", indent=4)


def _time(microseconds: int | None) -> str:
    return "" if microseconds is None else format_duration(microseconds)
