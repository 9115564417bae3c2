"""The executor without I/O: inputs go to the scheduler, and everything goes on the record."""

from ...model import Decision, Input, TurnOpened, TurnRecord
from .scheduler import Scheduler


class Engine:
    """One turn. A live turn feeds it what happens; replay feeds it what was recorded."""

    __slots__ = ("_scheduler", "record")

    def __init__(self, opened: TurnOpened) -> None:
        if opened.policy is None:
            raise ValueError("a turn that was only observed has no policy to run under")
        self.record = TurnRecord(opened)
        self._scheduler = Scheduler(opened.policy)

    @property
    def done(self) -> bool:
        return self._scheduler.done

    def feed(self, event: Input) -> list[Decision]:
        """Raises `ValueError` on an input that cannot happen, such as an idle call finishing."""
        decisions = self._scheduler.feed(event)
        apply = self.record.apply
        apply(event)
        for decision in decisions:
            apply(decision)
        return decisions
