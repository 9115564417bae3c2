"""What pydantic-ai's results and exceptions say of a call."""

from __future__ import annotations

from pydantic import ValidationError
from pydantic_ai import exceptions as errors
from pydantic_ai.messages import ToolReturn, ToolReturnPart
from pydantic_ai.tools import ToolApproved, ToolDenied

from ....tracer.tools.parameters import describe_problems
from ..gate.calls import SKIPPED, Absence, denied, error_result, failed_before
from ..gate.gate import Gate
from ..gate.ticket import Ticket

_TIMED_OUT = "Timed out after"
ERROR_RESULTS = (
    errors.ModelRetry,
    errors.ToolRetryError,
    errors.ToolFailed,
    errors.ToolFailedError,
    errors.ToolRetriesExceeded,
    ValidationError,
)


def judge(ticket: Ticket, result: object) -> None:
    if isinstance(result, ToolDenied):
        ticket.stopped(Absence("failed", result.message))
    else:
        ticket.returned(result.return_value if isinstance(result, ToolReturn) else result)


def failure_of(error: Exception) -> Absence:
    """A tool raises these on purpose, as it would a `ToolError`, but so does a tool's timeout."""
    said = describe(error)
    if said.startswith(_TIMED_OUT):
        return Absence("timeout", said, "unknown")
    return Absence("failed", said, "unknown" if isinstance(error, ValidationError) else "none")


def describe(error: Exception) -> str:
    return describe_problems(error) if isinstance(error, ValidationError) else str(error)


def absence_of(gate: Gate, name: str, result: object) -> Absence | None:
    """What a result from before a pause, or from outside the run, says of its call."""
    match result:
        case ToolApproved():
            return None
        case ToolDenied(message=detail):
            return denied(detail)
        case ToolReturn(return_value=output) | ToolReturnPart(outcome="success", content=output):
            return gate.returned_before(name, output)
        case ToolReturnPart(outcome="skipped"):
            return SKIPPED
        case ToolReturnPart(outcome="failed" | "retried" | "denied", content=str(said)):
            return error_result(said, "unknown" if said.startswith(_TIMED_OUT) else "none")
        case ToolReturnPart(content=detail):
            return failed_before(detail)
        case errors.ModelRetry() | errors.ToolFailed():
            return failed_before(result, "none")
        case _:
            return failed_before(result)
