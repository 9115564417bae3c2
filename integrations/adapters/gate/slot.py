"""One call's place in a batch."""

from concurrent.futures import Future

from ....tracer.runtime.open_turn import ActiveCall
from .calls import Absence, ToolCall


class Slot:
    """The batch's lock guards it."""

    __slots__ = (
        "absence",
        "active",
        "call",
        "claimed",
        "decided",
        "ended",
        "inside",
        "is_read",
        "refusal",
        "waiter",
    )

    def __init__(self, call: ToolCall, active: ActiveCall) -> None:
        self.call = call
        self.active: ActiveCall | None = active
        """`None` once the call has ended."""
        self.is_read = active.arrival.tags.mode == "read"
        self.absence = call.absence
        self.ended: Absence | None = None
        """How it ended, as a later part of the run should be told."""
        self.claimed = self.decided = self.inside = False
        self.refusal: str | None = None
        self.waiter: Future[None] | None = None

    @property
    def is_skipped_write(self) -> bool:
        """Whether it is a write that was skipped before the run was paused."""
        return self.absence is not None and self.absence.kind == "skipped" and not self.is_read

    @property
    def lets_writes_pass(self) -> bool:
        return self.ended is not None and (self.is_read or self.ended.kind == "answered")
