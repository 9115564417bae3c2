"""The texts that belong to a call: what went in, what came out, and what the model was told."""

from collections.abc import Callable, Iterator
from typing import Final

import msgspec

from ...model import CallRecord, TurnRecord
from ...model.effects import effect_in_words
from ...model.report.narration import narrate
from ...model.text import format_duration
from ...model.wording import Names, listing, shorten
from ...tracer.core.results import result_messages, result_of
from ...wire import FORMATS
from ...wire.stored import assistant_messages
from ..cells import Line, Text, joined, labelled, wrap
from ..document import Document
from ..marks import MODES, status_label

Values = dict[str, str | Callable[[], str]]
"""Texts by title. A function stands for one that is built only when it is shown."""

_PREVIEW_CHARACTERS: Final = 3000
_PREVIEW_ROWS: Final = 10
_INDENT: Final = 11


def result_text(turn: TurnRecord, call: CallRecord) -> str | None:
    """The text that the model got, if that is known."""
    if _can_rebuild(turn, call):
        return result_of(turn, call).text
    return call.output if turn.policy else call.output or call.error


def _can_rebuild(turn: TurnRecord, call: CallRecord) -> bool:
    """A result cannot be rebuilt for an observed turn, or from spans without content."""
    return turn.policy is not None and call.arguments is not None


def call_values(turn: TurnRecord, call: CallRecord) -> Values:
    values: Values = {**_texts(call)}
    if call.decisions:
        values["Decisions"] = lambda: "\n".join(_decisions(turn, call))
    wire = turn.response.format
    if wire and _can_rebuild(turn, call) and call.position in turn.emitted:
        values["Result"] = lambda: _json(FORMATS[wire].results([result_of(turn, call)]))
    return values or {"Arguments": "Nothing was recorded for this call."}


def response_values(turn: TurnRecord) -> Values:
    values: Values = {}
    if said := turn.ended and turn.ended.message:
        values["Text"] = said.text
    if turn.request:
        values["Request"] = "\n\n".join(f"[{each.role}]\n{each.text}" for each in turn.request)
    wire, ended = turn.response.format, turn.ended
    if wire and ended and turn.policy and all(_can_rebuild(turn, call) for call in turn.calls):
        values["Assistant"] = lambda: _json(assistant_messages(turn))
        if turn.closed:
            values["Results"] = lambda: _json(result_messages(turn))
    return values | {"Context": lambda: _json(turn.context)}


def call_lines(turn: TurnRecord, call: CallRecord, width: int) -> list[Line]:
    """All about a call, with only the start of each long value."""
    tags, finish = call.tags, call.finish
    lines = wrap([Text(f"{call.name}  ", "bold"), *joined([span] for span in _facts(call))], width)

    def add(label: str, value: Line) -> None:
        lines.extend(labelled(label, value, width, _INDENT))

    def add_text(label: str, text: str) -> None:
        for at, row in enumerate(_preview(text, width - _INDENT, label)):
            lines.append([Text(f"{'' if at else label:{_INDENT}}", "muted"), *row])

    texts = _texts(call)
    traceback = texts.pop("Traceback", None)
    for label, text in texts.items():
        add_text(label, text)
    if finish and finish.clip:
        add("", [Text(f"Only the start of {finish.clip.size:,} bytes was stored.", "warning")])
    if finish and finish.change:
        change = {"set": finish.change.set, "delete": finish.change.delete}
        add_text("Context", _json({verb: keys for verb, keys in change.items() if keys}))
    if tags.mode != "read" and call.outcome:
        add("Effect", [Text(effect_in_words(turn, call))])
    for at, sentence in enumerate(_decisions(turn, call)[-_PREVIEW_ROWS:]):
        add("" if at else "Decisions", [Text(sentence)])
    if call.position in turn.emitted and (result := result_text(turn, call)) is not None:
        if result in (call.output, call.error):
            source = "output" if call.output else "error"
            add("Model got", [Text(f"the {source}, as it is", "muted")])
        else:
            add_text("Model got", result)
    mode = MODES[tags.mode].with_text(tags.mode or "unknown")
    add("Mode", joined([[mode], *([Text(option)] for option in _options(turn, call))]))
    original = call.arrival.original_id
    add("ID", [Text(call.id), Text(f"  (sent as {original})" if original else "", "muted")])
    if key := call.checked and call.checked.idempotency_key:
        add("Key", [Text(key), Text("  (for idempotency)", "muted")])
    if traceback:
        add_text("Traceback", traceback)
    return lines


def _facts(call: CallRecord) -> Iterator[Text]:
    yield status_label(call.status)
    if call.reason:
        yield Text(call.reason, "warning")
    if call.duration is not None:
        yield Text(f"took {format_duration(call.duration)}")
    if call.queue_time:
        yield Text(f"waited {format_duration(call.queue_time)}", "muted")


def _options(turn: TurnRecord, call: CallRecord) -> Iterator[str]:
    tags = call.tags
    if tags.safe:
        yield "safe to overlap"
    if tags.aborts_siblings:
        yield "aborts siblings"
    if turn.policy:
        yield "cancelled on interrupt" if tags.on_interrupt == "cancel" else "finishes on interrupt"
    if tags.idempotent and tags.writes:
        yield "idempotent"
    if tags.requires:
        yield f"requires {listing(tags.requires)}"
    if tags.needs_approval:
        yield "needs approval"
    if tags.touches:
        yield f"touches {listing([shorten(key, 80) for key in tags.touches])}"
    if call.group is not None:
        yield f"group {call.group}"


def _texts(call: CallRecord) -> dict[str, str]:
    texts = {
        "Error": call.error,
        "Arguments": call.arguments,
        "Output": call.output,
        "Traceback": call.finish and call.finish.traceback,
    }
    return {title: text for title, text in texts.items() if text}


def _decisions(turn: TurnRecord, call: CallRecord) -> list[str]:
    names = Names(turn)
    subject = names[call.position]
    return [
        f"{format_duration(decision.at)}: "
        + narrate(decision, turn, names).removeprefix(f"{subject}'s ").removeprefix(f"{subject} ")
        for decision in call.decisions
    ]


def _preview(text: str, width: int, label: str) -> list[Line]:
    document = Document(text[:_PREVIEW_CHARACTERS], width, indent=len(text) > 2 * width)
    role = "error" if label == "Error" else ""
    rows = [document.row(at, role) for at in range(min(len(document), _PREVIEW_ROWS))]
    if len(document) > _PREVIEW_ROWS or len(text) > _PREVIEW_CHARACTERS:
        rows.append([Text(f"… {len(text):,} characters; enter shows all", "muted italic")])
    return rows


def _json(value: object) -> str:
    return msgspec.json.encode(value).decode()
