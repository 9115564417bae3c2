"""How a handler ended, put into the event that the scheduler and the record take."""

import inspect
import traceback
from collections.abc import Iterator
from typing import Any, cast

from msgspec import Struct

from ...model import CallFinished, ContextChange, Effect, OutputType
from ...model.text import well_formed
from ..tools.context import ContextModifier, snapshot
from ..tools.outputs import render_output
from ..tools.tool import AnyTool, ToolError


class HandlerEnd(Struct):
    """What a handler returned or raised."""

    value: Any = None
    error: BaseException | None = None
    rendered: tuple[str, OutputType] | None = None
    """The output as the model gets it, if that was worked out in the handler's thread."""

    @property
    def output(self) -> Any:
        return self.value.output if isinstance(self.value, ContextModifier) else self.value


def consumed(value: Any) -> HandlerEnd:
    """Call it in the handler's thread: a generator does its work only as it is read."""
    if inspect.isawaitable(value):
        return HandlerEnd(value)
    if isinstance(value, Iterator):
        value = list(cast("Iterator[object]", value))
    ending = HandlerEnd(value)
    ending.rendered = render_output(ending.output)
    return ending


def finish_of(ending: HandlerEnd, tool: AnyTool, at: int, position: int) -> CallFinished:
    if (error := ending.error) is not None:
        return _raised(error, "none" if isinstance(error, ToolError) else "unknown", at, position)
    try:
        output = ending.output
        text, output_type = ending.rendered or render_output(output)
        if tool.is_failure(output):
            return CallFinished(at, position, "error", text, output_type, "none", text)
        if output is ending.value:
            return CallFinished(at, position, "ok", text, output_type)
        change = ContextChange(snapshot(ending.value.change.set), ending.value.change.delete)
        return CallFinished(at, position, "ok", text, output_type, change=change)
    except Exception as error:
        return _raised(
            error, "unknown", at, position, "The tool ran, but its output was unusable. "
        )


def timeout_message(seconds: float) -> str:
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
