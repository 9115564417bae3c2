"""The executor without I/O: inputs go to the scheduler, and everything goes on the record."""

from collections.abc import Callable

from msgspec import structs

from ...model import CallChecked, Decision, Input, TurnOpened, TurnRecord
from .scheduler import Scheduler

Check = Callable[[int], CallChecked | None]
"""Says what other turns mean for the call at a position, which is about to start."""


class Engine:
    """One turn. A live turn feeds it what happens; replay feeds it what was recorded."""

    __slots__ = ("_scheduler", "check", "record")

    def __init__(self, opened: TurnOpened, check: Check | None = None) -> None:
        if opened.policy is None:
            raise ValueError("a turn that was only observed has no policy to run under")
        self.record = TurnRecord(opened)
        self.check = check
        self._scheduler = Scheduler(opened.policy)

    @property
    def done(self) -> bool:
        return self._scheduler.done

    def feed(self, event: Input) -> list[Decision]:
        """Raises `ValueError` on an input that cannot happen, such as an idle call finishing."""
        scheduler, apply = self._scheduler, self.record.apply
        decisions = scheduler.feed(event)
        apply(event)
        for decision in decisions:
            apply(decision)
        while scheduler.asking is not None:
            if checked := self.check and self.check(scheduler.asking):
                apply(structs.replace(checked, at=event.at))
            for decision in scheduler.answer(checked):
                apply(decision)
                decisions.append(decision)
        return decisions
