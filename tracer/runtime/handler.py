"""Runs one call's handler in a task of its own, and catches whatever the handler raises."""

import asyncio
import inspect
from collections.abc import Callable
from functools import partial
from typing import Final, Literal, Protocol

from ...model import CallFinished
from ...wire import Json
from ..tools.tool import ToolError
from .open_turn import ActiveCall, current_call
from .outcomes import HandlerEnd, finish_of, timeout_message
from .threads import ThreadedCall, in_thread

SECONDS_TO_CLEAN_UP: Final = 2.0
"""How long a cancelled handler may go on before it is cancelled again."""


class Host(Protocol):
    """What a running handler needs of the event loop's side of its turn."""

    def note_ctrl_c(self) -> None: ...
    def call_finished(self, run: "HandlerRun", finish: CallFinished) -> None: ...
    def thread_abandoned(self, call: ActiveCall) -> Callable[[HandlerEnd], None]: ...


class HandlerRun:
    __slots__ = (
        "_arguments",
        "_began",
        "_host",
        "_inside",
        "_stopped",
        "_timeout",
        "_timer",
        "call",
        "ending",
        "task",
    )
    task: asyncio.Task[None]

    def __init__(
        self, host: Host, call: ActiveCall, arguments: Json, timeout: float | None
    ) -> None:
        self.call = call
        self.ending: HandlerEnd | None = None
        """`None` if the handler was stopped."""
        self._host = host
        self._arguments = arguments
        self._timeout = timeout
        self._timer: asyncio.TimerHandle | None = None
        self._stopped: Literal["cancelled", "timeout"] | None = None
        self._began = self._inside = False

    async def run(self) -> None:
        if not self._stopped:
            current_call.set(self.call)
            tool = self.call.tool
            self._inside = True
            if self._timeout is not None:
                self._stop_in(self._timeout)
            try:
                if tool.is_async:
                    self._began = True
                    self.ending = HandlerEnd(await tool.handler(**self._arguments))
                else:
                    self.ending = await self._run_in_thread()
            except BaseException as error:
                self._raised(error)
            self._inside = False
            if self._timer:
                self._timer.cancel()
        self._host.call_finished(self, self.finish())

    def stop(self, outcome: Literal["cancelled", "timeout"] = "cancelled") -> None:
        self._stopped = self._stopped or outcome
        if self._inside:
            self.task.cancel(self._stopped)
            self._stop_in(SECONDS_TO_CLEAN_UP)

    def finish(self) -> CallFinished:
        call = self.call
        at, position = call.turn.now(), call.arrival.position
        if self.ending is not None:
            return finish_of(self.ending, call.tool, at, position)
        effect = "unknown" if self._began else "none"
        if self._stopped != "timeout" or self._timeout is None:
            return CallFinished(at, position, "cancelled", effect=effect)
        error = timeout_message(self._timeout)
        return CallFinished(
            at, position, "timeout", effect=effect, error=error, time_limit=self._timeout
        )

    def _stop_in(self, seconds: float) -> None:
        if self._timer:
            self._timer.cancel()
        self._timer = self.task.get_loop().call_later(seconds, self.stop, "timeout")

    def _raised(self, error: BaseException) -> None:
        if isinstance(error, KeyboardInterrupt):
            self._host.note_ctrl_c()
        elif isinstance(error, ToolError) or not self._stopped:
            self.ending = HandlerEnd(error=error)

    async def _run_in_thread(self) -> HandlerEnd:
        thread = ThreadedCall(partial(self.call.tool.handler, **self._arguments))
        try:
            ending = await in_thread(thread)
        except asyncio.CancelledError:
            thread.abandon(partial(self._host.thread_abandoned, self.call))
            if (ending := thread.ending) is None:
                raise
        finally:
            self._began = thread.began
        # A plain decorator around an async function returns a coroutine that has yet to run.
        return HandlerEnd(await ending.value) if inspect.isawaitable(ending.value) else ending
