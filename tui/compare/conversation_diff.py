"""Two conversations side by side: the writes that differ, and then all their calls in step."""

from typing import Final

from textual.app import ComposeResult

from ...model.wording import count, listing, shorten
from ...replay.alignment import ConversationDiff, PlacedCall, diff_conversations
from ..cells import Line, Text, cell, fit, wrap
from ..loaded import LoadedConversation
from ..marks import MODES, STATUSES
from ..widgets import Page, Panel, Rows, View

_MOST_WRITES: Final = 50
_MOST_ARGUMENTS: Final = 8


def open_conversation_diff(over: View, a: LoadedConversation, b: LoadedConversation) -> None:
    over.fetch(
        "diff",
        lambda: diff_conversations(a.conversation.all_turns, b.conversation.all_turns),
        lambda diff: over.open(ConversationDiffScreen(diff)),
    )


class ConversationDiffScreen(View):
    AUTO_FOCUS = "#calls"

    def __init__(self, diff: ConversationDiff) -> None:
        super().__init__("Diff")
        self._diff = diff
        self._rows = Rows(self._row, self._header, name="calls", title="Calls")
        self._rows.border_subtitle = "≠ differs  ~ only its output differs"

    def body(self) -> ComposeResult:
        yield Panel(self._draw_summary, name="summary")
        if self._diff.writes:
            yield Page(self._draw_writes, name="writes", title="Writes that differ")
        yield self._rows

    def on_mount(self) -> None:
        calls = self._diff.calls
        first = [
            side for write in self._diff.writes[:1] for side in (write.before, write.after) if side
        ]
        self._rows.redraw(len(calls))
        rows = (at for at, pair in enumerate(calls) if pair.before in first or pair.after in first)
        self._rows.place_cursor(next(rows, 0))

    def _draw_summary(self, width: int) -> list[Line]:
        diff = self._diff
        lines = wrap(
            [Text(diff.headline, "warning bold" if diff.writes else "bold")], width, most=2
        )
        for name, side in (("A", diff.before), ("B", diff.after)):
            totals = f"  {count(side.calls, 'call')}, {count(side.writes, 'write')}"
            found = Text(f"  {listing(side.findings)}", "warning")
            about = [Text(shorten(side.conversation or "one turn", 40)), Text(totals, "muted")]
            lines.append([Text(f"{name}  ", "muted"), *about, found])
        return lines

    def _draw_writes(self, width: int) -> list[Line]:
        lines: list[Line] = []
        for write in self._diff.writes[:_MOST_WRITES]:
            lines += wrap([Text(write.sentence)], width, [Text("≠ ", "accent bold")])
            for each in write.arguments[:_MOST_ARGUMENTS]:
                before, after = (shorten(x or "(absent)", 200) for x in (each.before, each.after))
                change = [Text(before), Text(" → ", "muted"), Text(after)]
                lines += wrap([Text(f"{each.path} ", "primary"), *change], width, [Text("    ")])
        if (hidden := len(self._diff.writes) - _MOST_WRITES) > 0:
            lines.append([Text(f"and {hidden:,} more", "muted")])
        return lines

    def _header(self, width: int) -> Line:
        return [*cell("A", (width - 3) // 2 + 3, "muted bold"), Text("B", "muted bold")]

    def _row(self, index: int, width: int) -> Line:
        pair, half = self._diff.calls[index], (width - 3) // 2
        sign = "~" if pair.changed == ("output",) else "≠" if pair.changed else " "
        before, after = (fit(_side(side, sign == "≠"), half) for side in (pair.before, pair.after))
        return [*before, Text(f" {sign} ", "accent bold"), *after]


def _side(placed: PlacedCall | None, differs: bool) -> Line:
    if placed is None:
        return [Text("not called", "muted italic")]
    call = placed.call
    marks = [STATUSES[call.outcome or "running"], Text(" "), MODES[call.mode]]
    return [*marks, Text(f" {placed.label}", "" if differs else "muted")]
