"""The verdict on a turn or a conversation, in a few lines."""

from typing import Final

from ..model import Effect, TurnRecord
from ..model.report.verdict import Verdict
from ..model.wording import count, listing, short_id, shorten
from .cells import Line, Text, joined, wrap
from .loaded import LoadedConversation
from .marks import EFFECTS, SEVERITIES, STATUSES, finding_label

_MOST_SUB_TURNS: Final = 10
_MOST_WRITES: Final = 20
_VERBS: Final[dict[Effect, Text]] = {
    "unknown": Text(" may have happened", "error bold"),
    "done": Text(" happened", "bold"),
    "none": Text(" did not", "bold"),
}


def verdict_lines(turn: TurnRecord, verdict: Verdict, width: int, most: int) -> list[Line]:
    """The headline, what became of the writes, and the fix; each in at most `most` rows."""
    lines = _headline(turn, verdict, width, most)
    for label, line in (
        ("Child", sub_turn_line(verdict)),
        ("Writes", _writes(verdict)),
        ("Fix", [Text(verdict.fix)] if verdict.fix else []),
    ):
        if line:
            lines += wrap(line, width, [Text(f"  {label:8}", "muted")], most=most)
    return lines


def conversation_lines(
    loaded: LoadedConversation, width: int, most: int, *, writes: bool = False
) -> list[Line]:
    """The headline, the `writes` if wanted, and the fix; each in at most `most` rows."""
    verdict = loaded.verdict
    mark = SEVERITIES[verdict.severity] if verdict.severity else Text("·", "muted")
    headline = Text(loaded.numbered(verdict.headline), f"{mark.role} bold")
    lines = wrap([headline], width, [mark, Text(" ")], most=most)
    made = [
        [EFFECTS[write.effect or "unknown"], Text(f" {shorten(write.label, 40)}")]
        for write in verdict.writes[:_MOST_WRITES]
    ]
    ledger = joined(
        [*made, [Text(doubt, "muted")] if (doubt := unknown_modes(loaded)) else []], "  "
    )
    for label, line in (
        ("Writes", ledger if writes else []),
        ("Fix", [Text(verdict.fix)] if verdict.fix else []),
    ):
        if line:
            lines += wrap(line, width, [Text(f"  {label:8}", "muted")], most=most)
    return lines


def unknown_modes(loaded: LoadedConversation) -> str:
    """Why the ledger may not be whole; empty if it is."""
    calls = loaded.verdict.unknown_modes
    return f"{count(calls, 'call')} of unknown mode may have written" if calls else ""


def sub_turn_line(verdict: Verdict) -> Line:
    """The sub-agents' turns that have a finding, each with its worst."""
    flagged = [sub for sub in verdict.sub_turns if sub.findings][:_MOST_SUB_TURNS]
    return joined(
        [Text(f"{short_id(sub.turn_id)} "), finding_label(sub.findings[0])] for sub in flagged
    )


def _headline(turn: TurnRecord, verdict: Verdict, width: int, most: int) -> list[Line]:
    if verdict.severity:
        mark = SEVERITIES[verdict.severity]
    else:
        unusual = [call for call in turn.calls if call.outcome != "ok"]
        worst = next((call for call in unusual if call.failed), unusual[0] if unusual else None)
        mark = STATUSES[worst.status if worst else "error" if turn.error else "ok"]
    text = Text(verdict.headline, f"{mark.role if verdict.severity else ''} bold")
    return wrap([text], width, [mark, Text(" ")], most=most)


def _writes(verdict: Verdict) -> Line:
    clauses: list[Line] = []
    for effect, verb in _VERBS.items():
        if names := [write.name for write in verdict.writes if write.effect == effect]:
            alone = effect == "none" and not clauses
            clauses.append([Text(listing(names)), verb.with_text(verb.text + " happen" * alone)])
    return joined(clauses, "; ")
