"""The panes under the timeline, and the verdict above it."""

from collections.abc import Iterator
from typing import Final

import msgspec

from ...model import CallRecord, TurnRecord
from ...model.report.critical_path import describe_path
from ...model.report.narration import why
from ...model.report.timing import strays_running
from ...model.report.verdict import particulars
from ...model.text import format_duration
from ...model.wording import Names, count, shorten
from ...replay import Divergence
from ..cells import Line, Text, cell, heading, labelled, wrap
from ..loaded import LoadedTurn
from ..marks import STATUSES, finding_label
from ..verdict import sub_turn_line
from .player import Player
from .values import result_text

_LISTED: Final = 10
_LATEST: Final = 4
_STRAY: Final = Text("a stray write: its thread still runs", "warning")


def divergence_lines(divergence: Divergence, width: int) -> list[Line]:
    title = f"≠ The replay diverges at step {divergence.step + 1} ({divergence.aspect})"
    return [
        [Text(title, "error bold", f"seek({divergence.step + 1})")],
        *wrap([Text(divergence.recorded)], width, [Text("  Recorded  ", "muted")], most=2),
        *wrap([Text(divergence.replayed)], width, [Text("  Replayed  ", "muted")], most=2),
    ]


def turn_lines(loaded: LoadedTurn, width: int) -> list[Line]:
    turn, verdict = loaded.record, loaded.verdict
    lines: list[Line] = []
    for found in verdict.findings:
        lines += [
            [finding_label(found.rule, severity=found.severity)],
            *wrap([Text(found.message)], width, [Text("  ")]),
        ]
        lines += [*wrap([Text(found.fix, "muted")], width, [Text("  ")]), []]
    if nested := sub_turn_line(verdict):
        lines += [*labelled("Sub-agents", nested, width, 15), []]
    lines = lines or [[Text("✓ No findings", "ok")], []]
    facts = particulars(turn, verdict)
    if verdict.critical_path:
        facts["critical path"] = describe_path(verdict.critical_path, Names(turn))
    for label, fact in facts.items():
        lines += labelled(label.capitalize(), [Text(fact)], width, 15)
    return lines


def scheduler_lines(player: Player, elapsed: int | None, width: int) -> list[Line]:
    """Who runs, who waits and why, the context, and the results so far."""
    state, names = player.state, player.names
    calls: dict[str, list[CallRecord]] = {"running": [], "waiting": [], "done": []}
    for call in state.calls:
        calls[call.state].append(call)
    emitted, now = set(state.emitted), elapsed if player.at_end else player.now

    def running(call: CallRecord) -> str:
        if call.stopped_by:
            return f"being cancelled: {why(call.stopped_by, names)}"
        start = call.started_at
        return "" if now is None or start is None else f"for {format_duration(now - start)}"

    def waiting(call: CallRecord) -> str:
        return why(call.decisions[-1], names) if call.decisions else "just arrived"

    def done(call: CallRecord) -> str:
        held = call.position not in emitted and call.outcome != "lost"
        ending = " ".join(filter(None, (call.outcome, call.reason)))
        return f"{ending} · not handed out yet" if held else ending

    def entry(call: CallRecord, note: str) -> Line:
        return [STATUSES[call.status], Text(f" {names[call.position]}  "), Text(note, "muted")]

    def section(title: str, entries: list[Line], total: int, most: int = 1) -> Iterator[Line]:
        if total > len(entries):
            entries.append([Text(f"and {total - len(entries):,} more", "muted")])
        for at, line in enumerate(entries or [[Text("none", "faint")]]):
            yield from wrap(line, width, cell("" if at else title, 9, "primary bold"), most=most)

    strays = [
        [STATUSES["running"], Text(f" {names.anywhere(stray.call)}  "), _STRAY]
        for stray in strays_running(state)
    ]
    lines: list[Line] = []
    for (title, found), note in zip(calls.items(), (running, waiting, done), strict=True):
        listed = found[-_LATEST:] if note is done else found[:_LISTED]
        extra = strays if note is running else []
        entries = [*extra, *(entry(call, note(call)) for call in listed)]
        lines += section(title.capitalize(), entries, len(found) + len(extra), 2)
    context = [
        [Text(f"{key} ", "accent"), Text(shorten(msgspec.json.encode(value).decode(), 200))]
        for key, value in [*state.context.items()][:_LISTED]
    ]
    latest = [state.calls[position] for position in state.emitted[-_LATEST:]]
    results = [entry(call, shorten(result_text(state, call) or "", 200)) for call in latest]
    lines += section("Context", context, len(state.context))
    return [*lines, *section("Results", results, len(state.emitted))]


def response_lines(turn: TurnRecord, width: int) -> list[Line]:
    """What the call pane shows for the response's lane."""
    response, ended = turn.response, turn.ended
    usage = turn.usage
    counts = (usage.input_tokens, usage.cached_tokens, usage.output_tokens) if usage else ()
    tokens = (
        f"{n:,} {kind}" for n, kind in zip(counts, ("in", "cached", "out"), strict=False) if n
    )
    facts = {
        "Said": ended and ended.message and shorten(ended.message.text, 600),
        "ID": response.response_id,
        "Model": response.model,
        "Format": response.format
        and f"{response.format}, {'streamed' if response.streamed else 'whole'}",
        "Asked for": count(len(turn.calls), "call"),
        "Ended": f"at {format_duration(ended.at)}" if ended and ended.at is not None else None,
        "Model took": format_duration(ended.latency) if ended and ended.latency else None,
        "Tokens": ", ".join(tokens),
        "Stop reason": ended and ended.stop_reason,
        "Error": turn.error,
    }
    rows = (labelled(label, [Text(fact)], width) for label, fact in facts.items() if fact)
    return [heading("The response"), *(line for lines in rows for line in lines)]
