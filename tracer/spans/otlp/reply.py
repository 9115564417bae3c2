"""What a receiver's answer means, in the terms of the OTLP specification."""

from typing import Literal, Self

from msgspec import Struct
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceResponse

Status = Literal["accepted", "busy", "unreachable", "bad_batch", "refused"]
"""`busy` and `unreachable` are worth a retry. After `bad_batch`, other batches may be accepted."""


class Reply(Struct, frozen=True):
    status: Status
    message: str = ""
    rejected: int = 0
    """How many spans of an accepted batch the receiver discarded. They must not be sent again."""
    retry_after: float = 0

    @classmethod
    def accepted(cls, response: ExportTraceServiceResponse) -> Self:
        partial = response.partial_success
        return cls("accepted", partial.error_message, partial.rejected_spans)


class NotAcceptedError(Exception):
    """Carries a failure past the exporter, which would otherwise retry it out of our sight."""

    def __init__(self, reply: Reply) -> None:
        self.reply = reply
