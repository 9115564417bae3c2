"""A turn's verdict in a few lines."""

from typing import Final

from ..model import TurnRecord
from ..model.verdict import EFFECTS, Verdict
from .cells import Line, Span, joined, wrap
from .marks import SEVERITIES, STATUSES, status_of

_LISTED: Final = 12
_EFFECT_ROLES: Final = {"done": "bold", "none": "muted", "unknown": "error bold"}


def _headline(turn: TurnRecord, verdict: Verdict, width: int) -> list[Line]:
    if verdict.severity:
        mark = SEVERITIES[verdict.severity]
    else:
        worst = next((call for call in turn.calls if call.outcome != "ok"), None)
        mark = STATUSES[status_of(worst) if worst else "error" if turn.error else "ok"]
    text = Span(verdict.headline, f"{mark.role if verdict.severity else ''} bold")
    return wrap([text], width, [mark, Span(" ")], most=2)


def verdict_lines(turn: TurnRecord, verdict: Verdict, width: int, most: int) -> list[Line]:
    """The headline, what became of the writes, and the fix; each in at most `most` rows."""
    lines = _headline(turn, verdict, width)
    writes = joined(
        [Span(f"{write.name} "), Span(EFFECTS[write.effect], _EFFECT_ROLES[write.effect])]
        for write in verdict.writes[:_LISTED]
    )
    if len(verdict.writes) > _LISTED:
        writes = [Span(f"{len(verdict.writes):,} in all: ", "muted"), *writes, Span(" …", "muted")]
    if writes:
        lines += wrap(writes, width, [Span("  Writes  ", "muted")], most=2)
    if verdict.fix:
        lines += wrap([Span(verdict.fix)], width, [Span("  Fix     ", "muted")], most=most)
    return lines
