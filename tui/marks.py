"""One glyph for each status, so that colour is never the only sign of it."""

from collections import Counter
from collections.abc import Sequence
from typing import Final

from ..model import Effect, Mode
from ..model.findings import RULES, Severity
from .cells import Line, Text, those_that_fit

STATUSES: Final = {
    "ok": Text("✓", "ok"),
    "error": Text("✗", "error"),
    "timeout": Text("◔", "error"),
    "cancelled": Text("⊘", "warning"),
    "skipped": Text("○", "warning"),
    "lost": Text("?", "error"),
    "running": Text("●", "primary"),
    "waiting": Text("◌", "muted"),
    "pending": Text("…", "primary"),
}
SEVERITIES: Final = {
    "error": Text("◆", "error"),
    "warning": Text("▲", "warning"),
    "info": Text("◇", "muted"),
}
MODES: Final[dict[Mode | None, Text]] = {
    "read": Text("R", "muted"),
    "write": Text("W", "primary"),
    "exclusive": Text("X", "accent"),
    None: Text("-", "muted"),
}
EFFECTS: Final[dict[Effect, Text]] = {
    "done": Text("✓", "ok"),
    "unknown": Text("?", "error bold"),
    "none": Text("✗", "muted"),
}


def status_label(status: str) -> Text:
    mark = STATUSES[status]
    return mark.with_text(f"{mark.text} {status}")


def finding_label(rule: str, prefix: str = "", severity: Severity | None = None) -> Text:
    """A rule of the user's own has a severity only if it is given."""
    mark = SEVERITIES[severity or (RULES[rule].severity if rule in RULES else "info")]
    return mark.with_text(f"{mark.text} {prefix}{rule}")


def outcome_strip(statuses: Sequence[str], width: int) -> Line:
    """A glyph a call; if they do not fit, a count of each status, the rarest first."""
    if len(statuses) <= width:
        return [STATUSES[status] for status in statuses]
    counts = sorted(Counter(statuses).items(), key=lambda item: (item[0] == "ok", item[1]))
    parts = ([STATUSES[status].with_text(f"{STATUSES[status].text}{n}")] for status, n in counts)
    return those_that_fit(parts, width, " ")


def meter(share: float, width: int, role: str) -> Line:
    """A bar and its percentage. Only none is shown as none, and only all as all."""
    room = max(width - 5, 1)
    filled = max(round(share * room), share > 0)
    percent = "<1%" if 0 < share < 0.005 else ">99%" if 0.995 <= share < 1 else f"{share:.0%}"
    return [Text("━" * filled, role), Text("─" * (room - filled), "faint"), Text(f"{percent:>5}")]
