"""Runs one call's handler in a task of its own, and catches whatever the handler raises."""

import asyncio
import inspect
from collections.abc import Awaitable, Callable, Iterator
from functools import partial
from typing import Any, Final, Literal, Protocol

from ...model import CallFinished
from ...model.text import LONG
from ...wire import Json
from ..core.sentences import SENTENCES
from ..tools.outputs import render_output
from ..tools.tool import ToolError
from .open_turn import ActiveCall, current_call
from .outcomes import HandlerEnd, finish_of, timeout_message
from .recording import time_spent
from .threads import ThreadedCall, in_thread

SECONDS_TO_CLEAN_UP: Final = 2.0
"""How long a cancelled handler may go on before it is cancelled again."""
_NEGLIGIBLE_SECONDS: Final = 0.001


class Host(Protocol):
    """What a running handler needs of the event loop's side of its turn."""

    def note_exit(self, error: KeyboardInterrupt | SystemExit) -> None: ...
    async def journaled(self) -> None: ...
    def call_finished(self, run: "HandlerRun", finish: CallFinished) -> None: ...
    def thread_abandoned(self, call: ActiveCall) -> Callable[[HandlerEnd], None]: ...


class HandlerRun:
    __slots__ = (
        "_admit",
        "_arguments",
        "_host",
        "_inside",
        "_stopped",
        "_timeout",
        "_timer",
        "began",
        "call",
        "ending",
        "task",
    )
    task: asyncio.Task[None]

    def __init__(
        self,
        host: Host,
        call: ActiveCall,
        arguments: Json,
        timeout: float | None,
        admit: Callable[[], Awaitable[None]] | None,
    ) -> None:
        """`admit` is awaited first, outside the timeout. If it fails, the handler does not run."""
        self._admit = admit
        self.call = call
        self.ending: HandlerEnd | None = None
        """`None` if the handler was stopped."""
        self._host = host
        self._arguments = arguments
        self._timeout = timeout
        self._timer: asyncio.TimerHandle | None = None
        self._stopped: Literal["cancelled", "timeout"] | None = None
        self.began = self._inside = False

    async def run(self) -> None:
        if self.call.arrival.tags.mode != "read" and self.call.turn.journal_is_behind:
            await self._host.journaled()
        if self._admit and not self._stopped:
            try:
                await self._admit()
            except OSError as error:
                self.ending = HandlerEnd(error=ToolError(f"{SENTENCES['not_admitted']} {error}"))
        if not (self._stopped or self.ending):
            current_call.set(self.call)
            self._inside = True
            if self._timeout is not None:
                self._stop_in(self._timeout)
            try:
                self.ending = await self._run_handler()
            except BaseException as error:
                self._raised(error)
            self._inside = False
            if self._timer:
                self._timer.cancel()
            ending = self.ending
            if ending and type(text := ending.value) is str and len(text) > LONG:
                ending.rendered = ending.rendered or await in_thread(partial(render_output, text))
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
        effect = "unknown" if self.began else "none"
        if self._stopped != "timeout" or self._timeout is None:
            return CallFinished(at, position, "cancelled", effect=effect)
        error = timeout_message(self._timeout)
        return CallFinished(
            at, position, "timeout", effect=effect, error=error, time_limit=self._timeout
        )

    def _stop_in(self, seconds: float) -> None:
        if self._timer:
            self._timer.cancel()
        self._timer = self.task.get_loop().call_later(seconds, self._time_out, time_spent.seconds)

    def _time_out(self, recording_before: float) -> None:
        """The handler gets back any time for which recording kept the event loop from it."""
        if (owed := time_spent.seconds - recording_before) > _NEGLIGIBLE_SECONDS:
            self._stop_in(owed)
        else:
            self.stop("timeout")

    def _raised(self, error: BaseException) -> None:
        if isinstance(error, KeyboardInterrupt | SystemExit):
            self._host.note_exit(error)
        elif isinstance(error, ToolError) or not self._stopped:
            self.ending = HandlerEnd(error=error)

    async def _run_handler(self) -> HandlerEnd:
        tool = self.call.tool
        if tool.is_async:
            self.began = True
            ending = HandlerEnd(await tool.handler(**self._arguments))
        else:
            ending = await self._run_in_thread(partial(tool.handler, **self._arguments))
        if type(ending.value) is str:
            return ending
        # Behind a decorator, a handler can return a coroutine or a generator that has yet to run.
        while inspect.isawaitable(ending.value):
            ending = HandlerEnd(await ending.value)
        if isinstance(ending.value, Iterator):
            return await self._run_in_thread(partial(iter, ending.output))
        return ending

    async def _run_in_thread(self, function: Callable[[], Any]) -> HandlerEnd:
        thread = ThreadedCall(function)
        try:
            return await in_thread(thread)
        except asyncio.CancelledError:
            thread.abandon(partial(self._host.thread_abandoned, self.call))
            if thread.ending is None:
                raise
            return thread.ending
        finally:
            self.began |= thread.began
