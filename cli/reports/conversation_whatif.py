"""`whatif` of a conversation: where it stops being exact, and what would have gone otherwise."""

from collections.abc import Iterator, Sequence

from ...model import CallRecord, TurnRecord
from ...model.effects import effect_in_words
from ...model.findings import without_earlier_counts
from ...model.labels import call_label
from ...model.wording import Names, count, shorten
from ...replay import ConversationWhatIf
from .comparison import assumption_lines
from .page import Cell, Page, coloured, dim


def print_conversation_what_if(page: Page, result: ConversationWhatIf) -> None:
    page.headline(result.headline, None if result.same else result.severity or "ok")
    departure = result.departure
    if departure:
        page.say(f"The simulation is exact up to turn {departure.turn}. {departure.sentence}", 0)
    else:
        turns = count(len(result.turns), "turn")
        page.say(f"In all of its {turns}, the model would have been given the same results.", 0)
    exact_until = departure.turn if departure else len(result.turns)
    if rows := [*_call_rows(result, exact_until)]:
        page.heading("Writes, and calls that end differently")
        page.listed(rows, lambda row: row, "lrwww", ("", "call", "", "recorded", "what-if"))
        page.say(dim("* ends differently   ? assumes that the model would still have sent it"))
    if rows := [*_finding_rows(result)]:
        page.heading("Findings")
        page.listed(rows, lambda row: row, "rw")
    assumed = [
        (dim(f"turn {number}"), line)
        for number, turn in enumerate(result.turns, 1)
        if not turn.diff.same
        for line in assumption_lines(turn.assumptions, Names(turn.simulated))
    ]
    if assumed:
        page.heading("Not from the record")
        page.listed(assumed, lambda row: row, "rw")


def _call_rows(result: ConversationWhatIf, exact_until: int) -> Iterator[Sequence[Cell]]:
    for number, turn in enumerate(result.turns, 1):
        for was, now in zip(turn.recorded.calls, turn.simulated.calls, strict=True):
            if (changed := was.fate != now.fate) or was.tags.writes or now.tags.writes:
                yield (
                    "*" * changed + "?" * (number > exact_until),
                    f"{number}:{was.position}",
                    shorten(call_label(was.name, was.arguments), 60),
                    _ending(turn.recorded, was),
                    _ending(turn.simulated, now),
                )


def _ending(turn: TurnRecord, call: CallRecord) -> Cell:
    in_doubt = call.tags.writes and call.started and call.outcome != "ok"
    effect = f", effect {effect_in_words(turn, call)}" if in_doubt and call.effect != "none" else ""
    return coloured(call.fate + effect, call.outcome)


def _finding_rows(result: ConversationWhatIf) -> Iterator[Sequence[Cell]]:
    turns = result.turns
    gone_ones = without_earlier_counts([t.recorded for t in turns], [t.diff.gone for t in turns])
    left = without_earlier_counts(
        [t.simulated for t in turns], [t.diff.after.findings for t in turns]
    )
    for number, (turn, before, after) in enumerate(zip(turns, gone_ones, left, strict=True), 1):
        difference = turn.diff
        for found in (*before, *after):
            if found.severity != "info":
                gone, new = found in difference.gone, found in difference.new
                where = "recorded only" if gone else "what-if only" if new else "in both"
                rule = coloured(f"{found.rule}: {where}", "ok" if gone else found.severity)
                yield dim(f"turn {number}"), rule
                yield "", dim(found.message)
