"""One glyph for each status, so that colour is never the only sign of it."""

from collections import Counter
from collections.abc import Sequence
from typing import Final

from ..model import Mode
from ..model.findings import RULES
from .cells import Line, Span, those_that_fit

STATUSES: Final = {
    "ok": Span("✓", "ok"),
    "error": Span("✗", "error"),
    "timeout": Span("◔", "error"),
    "cancelled": Span("⊘", "warning"),
    "skipped": Span("○", "warning"),
    "lost": Span("?", "error"),
    "running": Span("●", "primary"),
    "waiting": Span("◌", "muted"),
    "pending": Span("…", "primary"),
}
SEVERITIES: Final = {
    "error": Span("◆", "error"),
    "warning": Span("▲", "warning"),
    "info": Span("◇", "muted"),
}
MODES: Final[dict[Mode | None, Span]] = {
    "read": Span("R", "muted"),
    "write": Span("W", "primary"),
    "exclusive": Span("X", "accent"),
    None: Span("-", "muted"),
}


def status_label(status: str) -> Span:
    mark = STATUSES[status]
    return mark.saying(f"{mark.text} {status}")


def finding_label(rule: str, prefix: str = "") -> Span:
    mark = SEVERITIES[RULES[rule].severity if rule in RULES else "info"]
    return mark.saying(f"{mark.text} {prefix}{rule}")


def outcome_strip(statuses: Sequence[str], width: int) -> Line:
    """A glyph a call; if they do not fit, a count of each status, the rarest first."""
    if len(statuses) <= width:
        return [STATUSES[status] for status in statuses]
    counts = sorted(Counter(statuses).items(), key=lambda item: (item[0] == "ok", item[1]))
    parts = ([STATUSES[status].saying(f"{STATUSES[status].text}{n}")] for status, n in counts)
    return those_that_fit(parts, width, " ")


def meter(share: float, width: int, role: str) -> Line:
    """A bar and its percentage. Only none is shown as none, and only all as all."""
    room = max(width - 5, 1)
    filled = max(round(share * room), share > 0)
    percent = "<1%" if 0 < share < 0.005 else ">99%" if 0.995 <= share < 1 else f"{share:.0%}"
    return [Span("━" * filled, role), Span("─" * (room - filled), "faint"), Span(f"{percent:>5}")]
