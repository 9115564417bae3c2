"""The state of one call in a batch."""

from concurrent.futures import Future
from dataclasses import dataclass

from ....tracer.runtime.open_turn import ActiveCall
from .calls import KnownEnd, ToolCall


@dataclass(slots=True, eq=False)
class Slot:
    """Read and change it only with the batch's lock held."""

    call: ToolCall
    active: ActiveCall | None
    """`None` once the call has ended."""
    is_read: bool
    known_end: KnownEnd | None
    ended: KnownEnd | None = None
    """How it ended, for when the run resumes."""
    claimed: bool = False
    decided: bool = False
    running: bool = False
    refusal: str | None = None
    waiter: Future[None] | None = None

    @property
    def is_skipped_write(self) -> bool:
        """Whether it is a write that was skipped before the run was paused."""
        return self.known_end is not None and self.known_end.kind == "skipped" and not self.is_read

    @property
    def lets_writes_pass(self) -> bool:
        return self.ended is not None and (self.is_read or self.ended.kind == "answered")
