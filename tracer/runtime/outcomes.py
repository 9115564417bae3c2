"""How a handler ended, put into the event that the scheduler and the record take."""

import traceback
from typing import Any

from msgspec import Struct

from ...model import CallFinished, ContextChange, Effect
from ...model.text import well_formed
from ..tools.context import ContextModifier, snapshot
from ..tools.outputs import render_output
from ..tools.tool import AnyTool, ToolError


class HandlerEnd(Struct):
    """What a handler returned or raised."""

    value: Any = None
    error: BaseException | None = None

    @property
    def output(self) -> Any:
        return self.value.output if isinstance(self.value, ContextModifier) else self.value


def finish_of(ending: HandlerEnd, tool: AnyTool, at: int, position: int) -> CallFinished:
    if (error := ending.error) is not None:
        return _raised(error, "none" if isinstance(error, ToolError) else "unknown", at, position)
    try:
        output = ending.output
        text, output_type = render_output(output)
        if tool.is_failure(output):
            return CallFinished(at, position, "error", text, output_type, "none", text)
        if output is ending.value:
            return CallFinished(at, position, "ok", text, output_type)
        change = ContextChange(snapshot(ending.value.change.set), ending.value.change.delete)
        return CallFinished(at, position, "ok", text, output_type, change=change)
    except BaseException as error:
        return _raised(
            error, "unknown", at, position, "The tool ran, but its output was unusable. "
        )


def timeout_message(seconds: float) -> str:
    """Replay also tells by it whether a recorded timeout is today's."""
    return f"Timed out after {seconds:g} s."


def _raised(
    error: BaseException, effect: Effect, at: int, position: int, preface: str = ""
) -> CallFinished:
    message = preface + describe_exception(error)
    trace = well_formed("".join(traceback.format_exception(error)))
    return CallFinished(at, position, "error", effect=effect, error=message, traceback=trace)


def describe_exception(error: BaseException) -> str:
    try:
        message = well_formed(str(error))
    except Exception:
        message = ""
    if message and isinstance(error, ToolError):
        return message
    return f"{type(error).__name__}: {message}".removesuffix(": ")
