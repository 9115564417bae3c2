"""The two places where asyncio's cancellation reaches a turn, and becomes an interrupt."""

import asyncio
import sys
from typing import Any

from .open_turn import ActiveCall, OpenTurn, current_call


class Waiter(asyncio.Future[None]):
    """What a task awaits a turn on.

    A cancelled task hears of it only on its next step, by when another write could have started.
    """

    __slots__ = ("turn",)
    turn: OpenTurn

    def cancel(self, msg: Any = None) -> bool:
        self.turn.interrupt()
        return super().cancel(msg)


class HandlerTask(asyncio.Task[None]):
    """Shutting a loop down cancels every task, which must not cut a write short.

    So a cancellation from outside is an interrupt, and the scheduler decides what stops.
    """

    __slots__ = ("call",)
    call: ActiveCall

    def cancel(self, msg: Any = None) -> bool:
        # The handler's own timeouts and task groups run in its context; anyio's give a message.
        if self.done() or msg is not None or current_call.get() is self.call:
            return super().cancel(msg)
        turn = self.call.turn
        turn.interrupt(force=bool(turn.record.interrupts) and _exiting_on_a_further_ctrl_c())
        return True


def _exiting_on_a_further_ctrl_c() -> bool:
    """`asyncio.run` turns a first press into a cancellation, and raises a later one as it is."""
    if not isinstance(error := sys.exception(), KeyboardInterrupt):
        return False
    return not isinstance(error.__context__, asyncio.CancelledError)
