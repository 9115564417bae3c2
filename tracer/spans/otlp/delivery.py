"""What a receiver's answer means, and when to send again, as the OTLP specification has it."""

import random
import time
from collections.abc import Callable
from typing import Final, Literal, Protocol, Self

from msgspec import Struct
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceResponse

from .destination import Destination

FIRST_WAIT: Final = 1.0
LONGEST_WAIT: Final = 30.0

Verdict = Literal["taken", "busy", "unreachable", "bad_batch", "refused"]
"""`busy` and `unreachable` are worth another try. After `bad_batch`, other batches may be taken."""


class Reply(Struct, frozen=True):
    verdict: Verdict
    message: str = ""
    rejected: int = 0
    """How many spans of a batch that was taken were thrown away. They are not to be sent again."""
    retry_after: float = 0

    @classmethod
    def taken(cls, response: ExportTraceServiceResponse) -> Self:
        partial = response.partial_success
        return cls("taken", partial.error_message, partial.rejected_spans)


class Transport(Protocol):
    def send(self, body: bytes) -> Reply: ...
    def close(self) -> None: ...


def transport_for(destination: Destination) -> Transport:
    """It connects at its first send. Only the library for its protocol is loaded."""
    if destination.protocol == "grpc":
        from .over_grpc import GrpcTransport

        return GrpcTransport(destination)
    from .over_http import HttpTransport

    return HttpTransport(destination)


def deliver(
    transport: Transport, body: bytes, patience: float, wait: Callable[[Reply, float], None]
) -> Reply:
    """Send until the answer is final, or `patience` seconds would pass. `wait` sleeps between."""
    deadline = time.monotonic() + patience
    backoff = FIRST_WAIT
    while (reply := transport.send(body)).verdict in ("busy", "unreachable"):
        seconds = max(reply.retry_after, backoff * random.uniform(0.8, 1.2))
        if time.monotonic() + seconds > deadline:
            break
        wait(reply, seconds)
        backoff = min(backoff * 2, LONGEST_WAIT)
    return reply
