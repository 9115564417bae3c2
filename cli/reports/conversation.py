"""`show CONVERSATION`: the verdict, the ledger of writes, and then the story."""

from collections.abc import Sequence
from typing import Final

from ...model.conversation import Conversation
from ...model.report.conversation_verdict import (
    ConversationVerdict,
    conversation_particulars,
    ledger_totals,
)
from ...model.report.origins import Origin
from ...model.report.story import Broke, Called, Entry, Found, Said
from ...model.wording import short_id, shorten, unknown_modes_note
from .page import Cell, Page, Styled, coloured, dim

_MESSAGE_LINES: Final = {"system": 1, "user": 4, "assistant": 3}
_NESTING: Final = "│ "
_LABELS_WIDTH: Final = 15
"""The room that the first column and the gaps take."""


def print_conversation(
    page: Page,
    conversation: Conversation,
    story: Sequence[Entry],
    verdict: ConversationVerdict,
    next_steps: list[str],
) -> None:
    page.headline(verdict.headline, verdict.severity)
    if verdict.writes or verdict.unknown_modes:
        totals = ledger_totals(verdict.writes)
        page.heading(f"Writes{totals and ': '}{totals}")
        words = max((len(write.effect_words) for write in verdict.writes), default=0)
        ledger_room = max(page.width - words - 4, 20)
        page.listed(verdict.writes, lambda write: _ledger_row(page, write, ledger_room), "lw")
    if verdict.unknown_modes:
        page.say(unknown_modes_note(verdict.unknown_modes))
    if verdict.fix or next_steps:
        page.heading("Fix to try" if verdict.fix else "Look next at")
    if verdict.fix:
        page.say(verdict.fix)
    for command in next_steps:
        page.command(command)
    if verdict.findings:
        page.heading("Findings")
        _print_findings(page, verdict.findings)
    page.heading("Story")
    worst = verdict.worst and story.index(verdict.worst)
    # The first column is as wide in every row as in the most deeply nested one.
    nesting = len(_NESTING) * max((entry.depth for entry in story), default=0)
    room = max(page.width - _LABELS_WIDTH - nesting, 20)
    page.listed(story, lambda entry: _story_row(page, entry, room), "lw", focus=worst)
    page.heading("Conversation")
    facts = conversation_particulars(conversation).items()
    page.rows(((dim(label), fact) for label, fact in facts), "lw")


def print_origins(page: Page, label: str, origins: Sequence[Origin]) -> None:
    page.headline(label)
    for origin in origins:
        meaning = {True: "ok", False: "error", None: "warning"}[origin.given]
        page.say(coloured(f"{origin.argument} = {shorten(origin.value, 100)}", meaning))
        page.say(origin.sentence, 4)
        if source := origin.source:
            page.say(dim(f"turn {short_id(source.turn_id)}: {source.excerpt}"), 4)


def _print_findings(page: Page, findings: Sequence[Found]) -> None:
    """Each rule once, by its first finding. The story shows the others in place."""
    by_rule: dict[str, list[Found]] = {}
    for each in findings:
        by_rule.setdefault(each.finding.rule, []).append(each)
    for first, *others in by_rule.values():
        finding, more = first.finding, f" and {len(others):,} more" if others else ""
        where = f"in turn {short_id(first.turn_id)}{more}"
        page.say(coloured(f"{finding.rule} ({finding.severity}) {where}", finding.severity))
        page.say(finding.message, 4)


def _ledger_row(page: Page, write: Called, room: int) -> Sequence[Cell]:
    return coloured(write.effect_words, write.effect), _call_line(page, write, room)


def _story_row(page: Page, entry: Entry, room: int) -> Sequence[Cell]:
    nesting = _NESTING * entry.depth
    match entry:
        case Said(role=role, text=text):
            width = len(text) + 1 if page.full else room * _MESSAGE_LINES[role] - 10
            style = {"system": "dim", "user": "bold"}.get(role, "")
            return Styled(nesting + role, style or "dim"), Styled(shorten(text, width), style)
        case Called(status=status):
            return coloured(f"{nesting}  {status}", status), _call_line(page, entry, room)
        case Found(finding=finding):
            severity = finding.severity
            line = f"{finding.rule} ({severity}): {finding.message}"
            return coloured(f"{nesting}  finding", severity), coloured(line, severity)
        case Broke():
            return coloured(f"{nesting}  broke", "error"), entry.error


def _call_line(page: Page, call: Called, room: int) -> str:
    """One line for a success. A failure may take two, so that its cause is not cut off."""
    if page.full:
        room = 1000
    label = shorten(call.label, max(room * 2 // 3, room - len(call.result) - 3))
    line = f"{label} → {call.result}" if call.result else label
    return shorten(line, room if call.status == "ok" else 2 * room - 10)
