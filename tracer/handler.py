"""Running one call's handler, and saying how it ended. Nothing that it raises gets past here."""

import asyncio
import inspect
import math
import traceback
from collections.abc import Callable
from contextvars import ContextVar
from functools import partial
from typing import Any, Final, Literal, Protocol

from anyio import CancelScope

from ..model import CallArrived, CallFinished, ContextChange, Effect, TurnRecord
from ..model.text import well_formed
from .context import ContextModifier, snapshot
from .outputs import render_output
from .threads import Ending, ThreadedCall, in_thread
from .tools import AnyTool, ToolError
from .wire import Json


class Host(Protocol):
    """What a running call needs of its turn."""

    @property
    def turn_id(self) -> str: ...
    @property
    def record(self) -> TurnRecord: ...
    def now(self) -> int: ...
    def interrupt(self, *, force: bool = False) -> None: ...
    def is_interrupted(self) -> bool: ...
    def note_ctrl_c(self) -> None: ...
    def call_finished(self, run: "HandlerRun", finish: CallFinished) -> None: ...
    def thread_abandoned(self, run: "HandlerRun") -> Callable[[Ending], None]: ...


current_run: Final = ContextVar["HandlerRun | None"]("turnscope_call", default=None)
"""Set inside a handler, so that a turn run from there knows its parent."""


class HandlerRun:
    __slots__ = (
        "_arguments",
        "_began",
        "_cancelled",
        "_scope",
        "_timeout",
        "call",
        "change",
        "children",
        "host",
        "output",
        "tool",
    )

    def __init__(
        self, host: Host, call: CallArrived, tool: AnyTool, arguments: Json, timeout: float | None
    ) -> None:
        self.host = host
        self.call = call
        self.tool = tool
        self.output: Any = None
        self.change: ContextChange | None = None
        self.children: list[Host] = []
        """The turns that the handler is running."""
        self._arguments = arguments
        self._timeout = timeout
        self._scope: CancelScope | None = None
        self._began = self._cancelled = False

    def cancel(self) -> None:
        self._cancelled = True
        if self._scope:
            self._scope.cancel()

    async def run(self) -> None:
        current_run.set(self)
        ending = None if self._cancelled else await self._run_in_scope()
        self.host.call_finished(self, self.conclude(ending))

    async def _run_in_scope(self) -> Ending | None:
        """How the handler ended; `None` if it was stopped."""
        timeout = self._timeout
        deadline = math.inf if timeout is None else asyncio.get_running_loop().time() + timeout
        self._scope = scope = CancelScope(deadline=deadline)
        try:
            with scope:
                if self.tool.is_async:
                    self._began = True
                    return Ending(await self.tool.handler(**self._arguments))
                return await self._run_in_thread()
        except KeyboardInterrupt:
            self.host.note_ctrl_c()
            self._cancelled = True
        except BaseException as error:
            if isinstance(error, asyncio.CancelledError) and self._loop_is_shutting_down():
                self.host.interrupt(force=True)
                self._cancelled = True
            elif not scope.cancel_called or isinstance(error, ToolError):
                return Ending(error=error)
        return None

    def _loop_is_shutting_down(self) -> bool:
        """`asyncio.run` cancels every task as it exits, as it does on a second Ctrl-C."""
        task = asyncio.current_task()
        return task is not None and task.cancelling() > 0 and self.host.is_interrupted()

    async def _run_in_thread(self) -> Ending:
        thread = ThreadedCall(partial(self.tool.handler, **self._arguments))
        try:
            ending = await in_thread(thread)
        except asyncio.CancelledError:
            thread.give_up(partial(self.host.thread_abandoned, self))
            if (ending := thread.ending) is None:
                raise
        finally:
            self._began = thread.began
        # A plain decorator around an async function returns a coroutine that has yet to run.
        return Ending(await ending.value) if inspect.isawaitable(ending.value) else ending

    def conclude(self, ending: Ending | None) -> CallFinished:
        if ending is None:
            effect = "unknown" if self._began else "none"
            if self._cancelled or self._scope is None:
                return self._failure("cancelled", effect, None)
            return self._failure("timeout", effect, f"Timed out after {self._timeout:g} s.")
        if ending.error is not None:
            return self._raised(ending.error, "none" if _is_clean(ending.error) else "unknown")
        try:
            return self._returned(ending.value)
        except BaseException as error:
            return self._raised(error, "unknown", "The tool ran, but its output was unusable. ")

    def _returned(self, value: Any) -> CallFinished:
        modifier = value if isinstance(value, ContextModifier) else None
        self.output = output = modifier.output if modifier else value
        text, output_type = render_output(output)
        at, position = self.host.now(), self.call.position
        if self.tool.failed and self.tool.failed(output):
            return CallFinished(at, position, "error", text, output_type, "none", text)
        if modifier is None:
            return CallFinished(at, position, "ok", text, output_type)
        recorded = ContextChange(snapshot(modifier.change.set), modifier.change.delete)
        self.change = modifier.change
        return CallFinished(at, position, "ok", text, output_type, change=recorded)

    def _raised(self, error: BaseException, effect: Effect, preface: str = "") -> CallFinished:
        trace = well_formed("".join(traceback.format_exception(error)))
        return self._failure("error", effect, preface + describe_exception(error), trace)

    def _failure(
        self,
        outcome: Literal["error", "timeout", "cancelled"],
        effect: Effect,
        error: str | None,
        trace: str | None = None,
    ) -> CallFinished:
        at, position = self.host.now(), self.call.position
        return CallFinished(at, position, outcome, effect=effect, error=error, traceback=trace)


def _is_clean(error: BaseException) -> bool:
    return isinstance(error, ToolError)


def describe_exception(error: BaseException) -> str:
    try:
        message = well_formed(str(error))
    except Exception:
        message = ""
    if message and _is_clean(error):
        return message
    return f"{type(error).__name__}: {message}".removesuffix(": ")
