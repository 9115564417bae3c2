"""Sends one batch, with the retries that the OTLP specification asks for."""

import random
import time
from collections.abc import Callable, Sequence
from typing import Final, Protocol

from opentelemetry.sdk.trace import ReadableSpan

from .destination import Destination
from .reply import Reply

FIRST_WAIT: Final = 1.0
LONGEST_WAIT: Final = 30.0


class Transport(Protocol):
    def send(self, spans: Sequence[ReadableSpan]) -> Reply: ...
    def close(self) -> None: ...


def transport_for(destination: Destination) -> Transport:
    """It connects at its first send. Only the library for its protocol is loaded."""
    if destination.protocol == "grpc":
        from .grpc_transport import GrpcTransport

        return GrpcTransport(destination)
    from .http_transport import HttpTransport

    return HttpTransport(destination)


def deliver(
    transport: Transport,
    spans: Sequence[ReadableSpan],
    patience: float,
    wait: Callable[[Reply, float], None],
) -> Reply:
    """Send until the answer is final, or `patience` seconds would pass. `wait` sleeps between."""
    deadline = time.monotonic() + patience
    backoff = FIRST_WAIT
    while (reply := transport.send(spans)).status in ("busy", "unreachable"):
        seconds = max(reply.retry_after, backoff * random.uniform(0.8, 1.2))
        if time.monotonic() + seconds > deadline:
            break
        wait(reply, seconds)
        backoff = min(backoff * 2, LONGEST_WAIT)
    return reply
