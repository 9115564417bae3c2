"""The state of one call in a batch."""

from concurrent.futures import Future
from dataclasses import dataclass
from typing import Literal

from ....model import ApprovalDecided, CallFinished
from ....model.text import well_formed
from ....tracer.runtime.open_turn import ActiveCall
from .calls import KnownEnd, ToolCall


@dataclass(slots=True, eq=False)
class Slot:
    """Read and change it only with the batch's lock held."""

    call: ToolCall
    active: ActiveCall | None
    """`None` once the call has ended."""
    position: int
    is_read: bool
    needs_approver: bool
    """Whether `modes` asks for approval, for which the framework's own does not stand in."""
    known_end: KnownEnd | None
    ended: KnownEnd | None = None
    """How it ended, for when the run resumes."""
    claimed: bool = False
    approval: Literal["wanted", "asked"] | None = None
    """Set while the scheduler waits for a verdict on the call."""
    decided: bool = False
    released: bool = False
    """Whether its ticket may act on the decision. A write's admission is journaled first."""
    running: bool = False
    refusal: str | None = None
    stored: CallFinished | None = None
    """What an earlier run of this write came to. `refusal` is then its result."""
    waiter: Future[None] | None = None

    def known_verdict(self) -> ApprovalDecided | None:
        """The verdict that the framework has given; `None` if the approver is to be asked."""
        match self.known_end:
            case None if self.needs_approver:
                return None
            case None:
                verdict = "approved" if self.call.approved else "deferred"
                return ApprovalDecided(None, self.position, verdict)
            case KnownEnd("paused" | "skipped"):
                return ApprovalDecided(None, self.position, "deferred")
            case KnownEnd(detail=why):
                return ApprovalDecided(None, self.position, "denied", why and well_formed(why))

    def wake(self) -> None:
        if waiter := self.waiter:
            self.waiter = None
            waiter.set_result(None)
