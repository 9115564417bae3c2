"""Gets the verdict on each call of a turn that needs approval. Only `True` approves."""

import asyncio
import inspect
from collections.abc import Awaitable, Callable, Mapping
from contextvars import Context
from functools import partial

from msgspec import structs

from ...model import ApprovalDecided, CallArrived
from ...model.text import well_formed
from ..tools.tool import ToolError, is_async
from .open_turn import OpenTurn
from .outcomes import describe_exception
from .threads import in_thread

Approver = Callable[[int], Awaitable[object]]
"""The program's approver, applied to the turn's call at a position."""


class Approvals:
    def __init__(
        self, turn: OpenTurn, approver: Approver | None, given: Mapping[str, object]
    ) -> None:
        """`given` holds the answers, by call ID, to what an earlier run of the response asked."""
        self._turn = turn
        self._approver = approver
        self.has_approver = approver is not None
        self._given = given
        self._asking: asyncio.Task[None] | None = None

    def ask(self, call: CallArrived, variables: Context, *, was_shown: bool) -> None:
        """The verdict comes as an input on a later pass of the loop."""
        loop, position = asyncio.get_running_loop(), call.position
        answer = self._given.get(call.call_id)
        if call.call_id in self._given and (was_shown or answer is not True):
            loop.call_soon(self._submit, verdict_on(position, answer))
        elif self._approver:
            asking = self._ask_approver(self._approver, position)
            self._asking = loop.create_task(asking, context=variables)
            self._asking.add_done_callback(self._stop_turn_if_cancelled)
        else:
            loop.call_soon(self._submit, ApprovalDecided(None, position, "deferred"))

    def stop_asking(self) -> None:
        """Calls are admitted in order, so a skip is of the call in question, or of a later one."""
        asking, self._asking = self._asking, None
        if asking:
            asking.cancel()

    async def _ask_approver(self, approver: Approver, position: int) -> None:
        try:
            answer = await approver(position)
        except Exception as error:
            answer = error
        if self._asking is asyncio.current_task():
            self._asking = None
            self._submit(verdict_on(position, answer))

    def _stop_turn_if_cancelled(self, task: asyncio.Task[None]) -> None:
        if task is self._asking:
            self._turn.interrupt()

    def _submit(self, verdict: ApprovalDecided) -> None:
        turn, at = self._turn, self._turn.now()
        turn.catch_up(at)
        if turn.record.calls[verdict.position].state == "waiting":
            turn.submit(structs.replace(verdict, at=at))


async def call_approver(approver: Callable[..., object], call: object) -> object:
    """A plain function runs in a thread, as it may well wait for a person."""
    answer = approver(call) if is_async(approver) else await in_thread(partial(approver, call))
    return await answer if inspect.isawaitable(answer) else answer


def verdict_on(position: int, answer: object) -> ApprovalDecided:
    """`answer` is what an approver returned or raised, or a value of `approvals`."""
    if answer is True:
        return ApprovalDecided(None, position, "approved")
    message = None
    if isinstance(answer, ToolError):
        message = well_formed(str(answer)) or None
    elif isinstance(answer, BaseException):
        message = f"Not run: the approver raised {describe_exception(answer)}"
    return ApprovalDecided(None, position, "denied", message)
