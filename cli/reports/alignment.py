"""`diff` of two conversations: the writes that differ, and then all their calls in step."""

from collections.abc import Sequence

from ...model.wording import count, listing, short_id, shorten
from ...replay.alignment import (
    AlignedPair,
    ConversationDiff,
    ConversationSide,
    PlacedCall,
    WriteDifference,
)
from .page import Cell, Page, coloured, dim

_MOST_WRITES = 5
_MOST_ARGUMENTS = 8


def print_conversation_diff(page: Page, difference: ConversationDiff) -> None:
    page.headline(difference.headline, "warning" if difference.writes else None)
    page.rows([("A", *_summary(difference.before)), ("B", *_summary(difference.after))], "lww")
    shown = difference.writes if page.full else difference.writes[:_MOST_WRITES]
    for number, write in enumerate(shown, 1):
        page.heading(f"{number}. {write.sentence}")
        _print_write(page, write)
    if hidden := len(difference.writes) - len(shown):
        page.heading(f"And {count(hidden, 'more write')}, which --full shows.")
    if difference.unknown_modes:
        tools = listing([shorten(name, 64) for name in difference.unknown_modes])
        page.heading("Not counted as writes")
        page.say(f"The mode of {tools} is unknown. Import again with --mode or --app to give it.")
    if difference.calls:
        page.heading("Calls")
        width = max(page.width // 2 - 12, 20)
        header = ("", "turn", "A", "turn", "B")
        page.listed(difference.calls, lambda pair: _row(pair, width), "lrwrw", header)
        page.say(dim("* arguments or outcome differ   ~ only the output   - only A   + only B"))


def _summary(side: ConversationSide) -> tuple[str, str]:
    totals = [count(side.turns, "turn"), count(side.calls, "call"), count(side.writes, "write")]
    findings = f"; {listing(side.findings)}" if side.findings else ""
    return shorten(side.conversation or "(one turn)", 40), ", ".join(totals) + findings


def _print_write(page: Page, write: WriteDifference) -> None:
    width = 10_000 if page.full else 3 * page.width
    for name, side in (("A", write.before), ("B", write.after)):
        if side:
            call = side.call
            page.say(f"{name}: turn {side.turn} ({short_id(side.turn_id)}), {_fate(side)}")
            if call.error:
                page.say(coloured(shorten(call.error, width), "error"), 5)
            if write.kind == "missing":
                page.say(dim(shorten(call.arguments or "(arguments not recorded)", width)), 5)
    shown = write.arguments if page.full else write.arguments[:_MOST_ARGUMENTS]
    if shown:
        rows = (
            (dim(each.path), *(shorten(v or "(absent)", width) for v in (each.before, each.after)))
            for each in shown
        )
        page.rows(rows, "www", ("", "A", "B"))
    if hidden := len(write.arguments) - len(shown):
        page.say(dim(f"And {count(hidden, 'more argument')}, which --full shows."))


def _row(pair: AlignedPair, width: int) -> Sequence[Cell]:
    if pair.before is None or pair.after is None:
        mark = "-" if pair.before else "+"
    else:
        mark = "~" if pair.changed == ("output",) else "*" if pair.changed else ""
    return mark, *_cells(pair.before, width), *_cells(pair.after, width)


def _cells(side: PlacedCall | None, width: int) -> tuple[Cell, Cell]:
    if side is None:
        return "", ""
    text = shorten(side.label, width)
    if side.call.outcome != "ok":
        return dim(str(side.turn)), coloured(f"{text}: {_fate(side)}", side.call.outcome)
    return dim(str(side.turn)), dim(text) if side.call.mode == "read" else text


def _fate(side: PlacedCall) -> str:
    return " ".join(filter(None, (side.call.outcome or "unfinished", side.call.reason)))
