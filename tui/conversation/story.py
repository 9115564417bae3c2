"""How the entries of a story are drawn, in the story itself and in the ledger of writes."""

from collections.abc import Iterator
from itertools import islice
from typing import Final

from ...model.conversation import ConversationCall
from ...model.report.story import Broke, Called, Entry, Found, Said
from ...model.text import format_duration, printable
from ...model.wording import shorten
from ..cells import Line, Text, cell, fit, highlighted, row_starts, spread, wrap
from ..loaded import LoadedConversation
from ..marks import EFFECTS, MODES, SEVERITIES, STATUSES

_SPEAKERS: Final = {
    "system": Text("system ", "muted"),
    "user": Text("user   ", "primary bold"),
    "assistant": Text("model  ", "accent"),
}
_MESSAGE_STYLES: Final = {"system": "muted", "user": "bold", "assistant": ""}
_MESSAGE_ROWS: Final = {"system": 1, "user": 4, "assistant": 3}
_PROBLEM_ROWS: Final = 3
_INDENT: Final = 7
"""The width of a speaker, or of the marks before a call."""
_DEEPEST_DRAWN: Final = 6
_TIMED_FROM: Final = 84
"""The width from which calls show how long they took."""
_TOOK: Final = 8
_MOST_ARGUMENTS: Final = 6


class StoryLayout:
    """Heights are found without drawing, so that only the entries on the screen are ever drawn."""

    def __init__(self, loaded: LoadedConversation) -> None:
        self._loaded, self._story = loaded, loaded.story
        self._digits = len(str(len(loaded.numbers)))
        self.needle = ""
        """Text to highlight."""

    def heights(self, width: int) -> Iterator[int]:
        for at, entry in enumerate(self._story):
            rows = 1
            if type(entry) is not Called or entry.status != "ok":
                room = self._room(entry, width)
                pieces, most = self._body(entry, room)
                text = "".join(text for text, _ in pieces)
                if len(text) > room or not (text.isascii() and text.isprintable()):
                    rows = len([*islice(row_starts(printable(text), room), most)])
            yield rows + self._opens_a_part(at)

    def lines(self, at: int, width: int) -> list[Line]:
        entry = self._story[at]
        room = self._room(entry, width)
        pieces, most = self._body(entry, room)
        body = highlighted([Text(*piece) for piece in pieces], self.needle)
        rows = [fit(body, room)] if most == 1 else wrap(body, room, most=most)
        if type(entry) is Called and entry.duration and width >= _TIMED_FROM:
            took = cell(format_duration(entry.duration), _TOOK, "muted", right=True)
            rows[0] = spread(rows[0], took, room + _TOOK + 1)
        nesting = Text("│ " * min(entry.depth, _DEEPEST_DRAWN), "faint")
        first = [*cell(self._number(at), self._digits, "muted", right=True), Text(" "), nesting]
        later = [Text(" " * (self._digits + 1)), nesting, Text(" " * _INDENT)]
        lines = [[*first, *_marks(entry), *rows[0]], *([*later, *row] for row in rows[1:])]
        return [[], *lines] if self._opens_a_part(at) else lines

    def _room(self, entry: Entry, width: int) -> int:
        took = _TOOK + 1 if type(entry) is Called and width >= _TIMED_FROM else 0
        nesting = 2 * min(entry.depth, _DEEPEST_DRAWN)
        return max(width - self._digits - 1 - nesting - _INDENT - took, 10)

    def _body(self, entry: Entry, room: int) -> tuple[list[tuple[str, str]], int]:
        """Pieces of text with their roles, and the most rows that they may take."""
        match entry:
            case Said(role=role):
                most = _MESSAGE_ROWS[role]
                return [(shorten(entry.text, room * most), _MESSAGE_STYLES[role])], most
            case Called():
                fine = entry.status == "ok"
                most = 1 if fine else _PROBLEM_ROWS
                label = shorten(
                    entry.label, max(room * 3 // 5, room * most - len(entry.result) - 3)
                )
                tool = label[: len(entry.tool)]
                result = f" → {entry.result}" if entry.result else ""
                role = "muted" if fine else STATUSES[entry.status].role
                return [(tool, "bold"), (label[len(tool) :], ""), (result, role)], most
            case Found(finding=finding):
                role, message = SEVERITIES[finding.severity].role, finding.message[:2000]
                said = f": {self._loaded.numbered(message)}"
                return [(finding.rule, f"{role} bold"), (said, role)], _PROBLEM_ROWS
            case Broke():
                return [(f"The response broke: {entry.error}", "error")], _PROBLEM_ROWS

    def _opens_a_part(self, at: int) -> bool:
        """A blank row sets off each time that the user speaks again."""
        entry = self._story[at]
        if not (at and type(entry) is Said and entry.role == "user" and not entry.depth):
            return False
        before = self._story[at - 1]
        return type(before) is not Said or before.role == "assistant"

    def _number(self, at: int) -> str:
        """A turn's number stands where its response starts."""
        turn_id = self._story[at].turn_id
        earlier = (self._story[n] for n in range(at - 1, self._loaded.entry_of(turn_id) - 1, -1))
        starts = not _is_request(self._story[at]) and all(map(_is_request, earlier))
        return str(self._loaded.numbers.get(turn_id, "")) if starts else ""


def _is_request(entry: Entry) -> bool:
    return type(entry) is Said and entry.role != "assistant"


def _marks(entry: Entry) -> Line:
    match entry:
        case Said():
            return [_SPEAKERS[entry.role]]
        case Called():
            return [Text("   "), STATUSES[entry.status], Text(" "), MODES[entry.mode], Text(" ")]
        case Found():
            return [Text("     "), SEVERITIES[entry.finding.severity], Text(" ")]
        case Broke():
            return [Text("     "), STATUSES["error"], Text(" ")]


def ledger_row(loaded: LoadedConversation, write: Called, words_width: int) -> Line:
    mark, digits = EFFECTS[write.effect or "unknown"], len(str(len(loaded.numbers)))
    done = write.effect == "done" or not write.result
    return [
        *cell(str(loaded.numbers.get(write.turn_id, "↳")), digits, "muted", right=True),
        mark.with_text(f" {mark.text} {write.effect_words:{words_width}}  "),
        Text(write.label),
        Text(f" {other_arguments(loaded, write)}" if done else f" → {write.result}", "muted"),
    ]


def other_arguments(loaded: LoadedConversation, call: Called) -> str:
    """The plain arguments that its label leaves out, as `cents=5900`."""
    turn = loaded.conversation.turn(call.turn_id)
    arguments = ConversationCall(turn, turn.calls[call.position]).arguments
    given = (
        (k, shorten(str(v), 40)) for k, v in arguments.items() if isinstance(v, str | int | float)
    )
    # A label may hold only the start of a long command, or the end of a long path.
    shown = call.label.removeprefix(call.tool).strip(" …")
    rest = (
        f"{k}={v}"
        for k, v in given
        if v not in shown and not (shown and shown in str(arguments[k]))
    )
    return " ".join(islice(rest, _MOST_ARGUMENTS))
