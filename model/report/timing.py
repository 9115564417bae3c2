"""What a turn's own length leaves out: the time since its last event, and threads that run on."""

from ..events import Stray, StraysChanged
from ..turn import TurnRecord


def running_for(turn: TurnRecord, now: int | None) -> int | None:
    """How long the turn has been open, if it still is. `now` is in microseconds since the epoch."""
    if turn.status != "running" or now is None or turn.opened.started_at is None:
        return None
    return max(now - turn.opened.started_at, turn.duration or 0)


def horizon(turn: TurnRecord, elapsed: int | None = None) -> int:
    """How far a picture of the turn must reach."""
    lates = (call.late.at or 0 for call in turn.calls if call.late)
    return max(elapsed or 0, turn.duration or 0, *lates)


def strays_running(turn: TurnRecord) -> list[Stray]:
    """The conversation's stray writes that had not ended, when this turn last heard."""
    latest = next((e.strays for e in reversed(turn.events) if type(e) is StraysChanged), ())
    return [s for s in latest if s.call.turn_id != turn.id or not turn.calls[s.call.position].late]
