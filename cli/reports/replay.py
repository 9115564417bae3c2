"""`replay`: identical, or the first difference between the replay and the record."""

from collections import Counter
from difflib import unified_diff
from itertools import islice

import msgspec

from ...model import TurnRecord
from ...model.wording import Names, count, listing, short_id, shorten
from ...replay import Divergence, LiveRun, Replay
from ...replay.live import Answer
from ...replay.replayer import ReplayReport
from .page import Page, Styled, dim


def print_replay(
    page: Page, record: TurnRecord, result: Replay, runs: list[LiveRun], next_step: str | None
) -> None:
    names = Names(record)
    if found := result.divergence:
        page.headline(f"Turn {short_id(record.id)} diverged {_where(found)}", "error")
        _print_values(page, found)
        if record.status == "incomplete":
            page.say("The recorder lost some of this turn's events, which may be why.")
        if next_step:
            page.heading("To see the whole turn under today's code")
            page.command(next_step)
    elif result.status == "observed":
        page.headline(f"Turn {short_id(record.id)} was only observed")
        page.say("It was imported with no scheduling decisions, so there is nothing to re-execute.")
    else:
        page.headline(f"Turn {short_id(record.id)} replayed as recorded: identical", "ok")
        decisions = count(sum(len(call.decisions) for call in record.calls), "decision")
        results = ", and the result messages" if record.closed and record.closed.digest else ""
        outcomes = count(len(record.calls), "outcome")
        page.say(f"Compared {decisions}, {outcomes} and their order, the context{results}.")
        if record.emitted:
            page.say(f"Emitted in the order {shorten(' '.join(map(str, record.emitted)), 200)}.")
        if record.closed is None:
            page.say(f"The turn is {record.status}, so the replay ends where the record does.")
    if result.unverifiable:
        page.heading("Unverifiable")
        page.listed(
            result.unverifiable, lambda each: (f"{names[each.position]}: {each.what}",), "w"
        )
    for run in runs:
        page.heading(
            f"Live: {names[run.position]} {'answers as it did' if run.same else 'differs'}"
        )
        if not run.same:
            _print_answers(page, run)


def print_replays(page: Page, reports: list[ReplayReport]) -> None:
    counts = Counter(report.status for report in reports)
    totals = listing([f"{number:,} {status}" for status, number in counts.most_common()])
    page.headline(
        f"Replayed {count(len(reports), 'turn')}: {totals}" if reports else "No turn matches",
        "error" if counts["diverged"] else "ok",
    )
    if counts["observed"]:
        page.say("An observed turn was imported with no decisions: there is nothing to re-execute.")
    if doubtful := sum(bool(report.unverifiable) for report in reports):
        page.say(f"In {count(doubtful, 'turn')}, some of today's code is unverifiable.")
    diverged = [(report.turn_id, report.divergence) for report in reports if report.divergence]
    shown = diverged if page.full else diverged[:10]
    for turn_id, found in shown:
        page.heading(f"{turn_id} diverged {_where(found)}")
        _print_values(page, found)
    if len(shown) < len(diverged):
        page.heading(f"And {len(diverged) - len(shown):,} more, which --full shows.")


def _where(found: Divergence) -> str:
    call = "" if found.position is None else f" of call #{found.position}"
    return f"at step {found.step}, in the {found.aspect}{call}"


def _print_values(page: Page, found: Divergence) -> None:
    page.rows([(dim("recorded"), found.recorded), (dim("replayed"), found.replayed)], "lw")


def _print_answers(page: Page, run: LiveRun) -> None:
    lines = unified_diff(_lines(run.recorded), _lines(run.live), "recorded", "live", lineterm="")
    for line in lines if page.full else islice(lines, 60):
        style = {"-": "red", "+": "green", "@": "dim"}.get(line[:1], "")
        page.say(Styled(line if page.full else line[:400], style))
    if next(lines, None) is not None:
        page.say(dim("--full shows the rest."))


def _lines(answer: Answer) -> list[str]:
    try:
        text = msgspec.json.format(answer.text)
    except msgspec.DecodeError:
        text = answer.text
    return [f"[{answer.outcome}]", *text.splitlines()]
