"""What the receiver does with one export request, whichever protocol it came by."""

import asyncio
import hmac
from collections.abc import Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from enum import Enum
from typing import Final

from ...tracer.spans import Span
from ..importers.spans.otlp import BadSpansError
from .pipeline import OverloadedError, Pipeline

MAX_REQUEST_BYTES: Final = 20 * 2**20
"""Once decompressed. The OpenTelemetry Collector has the same limit over HTTP."""
REQUESTS_AT_ONCE: Final = 8
SECONDS_IN_LINE: Final = 3.0
SECONDS_TO_READ: Final = 20.0
RETRY_AFTER_SECONDS: Final = 1

Decoder = Callable[[bytes], list[Span]]


class Refusal(Enum):
    """Each reason to refuse a request, with its HTTP status and its gRPC code."""

    MALFORMED = 400, 3
    UNAUTHENTICATED = 401, 16
    FROM_A_WEB_PAGE = 403, 7
    UNKNOWN_PATH = 404, 12
    TOO_LARGE = 413, 8
    UNKNOWN_MEDIA_TYPE = 415, 3
    RETRY_LATER = 503, 14

    def __init__(self, http_status: int, grpc_code: int) -> None:
        self.http_status, self.grpc_code = http_status, grpc_code


class RefusedError(Exception):
    def __init__(self, refusal: Refusal, message: str) -> None:
        super().__init__(message)
        self.refusal = refusal


class ExportService:
    def __init__(self, pipeline: Pipeline, token: str | None) -> None:
        self._pipeline, self._token = pipeline, token
        self._places = asyncio.Semaphore(REQUESTS_AT_ONCE)
        # Decoded spans take several times their request's memory, so only one is decoded at a time.
        self._worker = ThreadPoolExecutor(1, "turnscope-receive")

    def authenticate(self, authorization: str) -> None:
        scheme, _, given = authorization.encode(errors="replace").partition(b" ")
        if self._token and not (
            scheme.lower() == b"bearer" and hmac.compare_digest(given.strip(), self._token.encode())
        ):
            raise RefusedError(Refusal.UNAUTHENTICATED, "send `Authorization: Bearer TOKEN`")

    async def export(self, read_body: Callable[[], Awaitable[bytes]], decode: Decoder) -> None:
        """The body is read only once the request has a place, which bounds the memory in use."""
        try:
            await asyncio.wait_for(self._places.acquire(), SECONDS_IN_LINE)
        except TimeoutError:
            raise RefusedError(Refusal.RETRY_LATER, "too many requests at once") from None
        try:
            body = await asyncio.wait_for(read_body(), SECONDS_TO_READ)
            await asyncio.wrap_future(self._worker.submit(self._accept, body, decode))
        except TimeoutError:
            raise RefusedError(Refusal.RETRY_LATER, "the request's body came too slowly") from None
        except OverloadedError as error:
            raise RefusedError(Refusal.RETRY_LATER, str(error)) from None
        except BadSpansError as error:
            raise RefusedError(Refusal.MALFORMED, str(error)) from None
        finally:
            self._places.release()

    def close(self) -> None:
        self._worker.shutdown(cancel_futures=True)

    def _accept(self, body: bytes, decode: Decoder) -> None:
        if spans := decode(body):
            self._pipeline.accept(spans)
