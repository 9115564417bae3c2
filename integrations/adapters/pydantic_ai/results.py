"""Reads how a call ended from pydantic-ai's results and exceptions."""

from pydantic import ValidationError
from pydantic_ai import exceptions as errors
from pydantic_ai.messages import ToolReturn, ToolReturnPart
from pydantic_ai.tools import ToolApproved, ToolDenied

from ....tracer.tools.parameters import describe_problems
from ..gate.admission import Gate
from ..gate.calls import SKIPPED, KnownEnd, denied, error_result, failed_before
from ..gate.ticket import Ticket

TIMED_OUT = "Timed out after"
ERROR_RESULTS = (
    errors.ModelRetry,
    errors.ToolRetryError,
    errors.ToolFailed,
    errors.ToolFailedError,
    errors.ToolRetriesExceeded,
    ValidationError,
)


def report_result(ticket: Ticket, result: object) -> None:
    if isinstance(result, ToolDenied):
        ticket.stopped(KnownEnd("failed", result.message))
    else:
        ticket.returned(result.return_value if isinstance(result, ToolReturn) else result)


def failure_of(error: Exception) -> KnownEnd:
    """These errors are clean failures like `ToolError`, unless they report a timeout."""
    said = describe(error)
    if said.startswith(TIMED_OUT):
        return KnownEnd("timeout", said, "unknown")
    return KnownEnd("failed", said, "unknown" if isinstance(error, ValidationError) else "none")


def describe(error: Exception) -> str:
    return describe_problems(error) if isinstance(error, ValidationError) else str(error)


def known_end_of(gate: Gate, name: str, result: object) -> KnownEnd | None:
    """How a call ended, by a result from before a pause or from outside the run."""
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
            return error_result(said, "unknown" if said.startswith(TIMED_OUT) else "none")
        case ToolReturnPart(content=detail):
            return failed_before(detail)
        case errors.ModelRetry() | errors.ToolFailed():
            return failed_before(result, "none")
        case _:
            return failed_before(result)
