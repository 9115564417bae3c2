"""OTLP over HTTP, with protobuf or JSON bodies."""

import socket
from collections.abc import AsyncGenerator
from contextlib import asynccontextmanager
from functools import partial
from typing import Any, Final

import msgspec
from aiohttp import web
from google.rpc.status_pb2 import Status

from ...tracer.spans import Span
from ..importers.spans.otlp import (
    BadSpansError,
    spans_from_otlp,
)
from ..importers.spans.protobuf import logs_from_protobuf, spans_from_protobuf
from .service import (
    MAX_REQUEST_BYTES,
    RETRY_AFTER_SECONDS,
    Decoder,
    ExportService,
    Refusal,
    RefusedError,
)

_JSON: Final = "application/json"
_PROTOBUF: Final = "application/x-protobuf"
_PATHS: Final[dict[str, tuple[Decoder, str]]] = {
    "/v1/traces": (spans_from_protobuf, "resourceSpans"),
    "/v1/logs": (logs_from_protobuf, "resourceLogs"),
}
"""For each path, the decoder of its protobuf and the field of its JSON."""
_HEADERS: Final = {
    Refusal.RETRY_LATER: {"Retry-After": str(RETRY_AFTER_SECONDS)},
    Refusal.UNAUTHENTICATED: {"WWW-Authenticate": "Bearer"},
}


@asynccontextmanager
async def serving_http(service: ExportService, listener: socket.socket) -> AsyncGenerator[None]:
    app = web.Application(client_max_size=MAX_REQUEST_BYTES)
    app.router.add_route("*", "/{path:.*}", partial(_handle, service))
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=1)
    await runner.setup()
    try:
        await web.SockSite(runner, listener).start()
        yield
    finally:
        await runner.cleanup()


async def _handle(service: ExportService, request: web.Request) -> web.Response:
    is_json = request.content_type == _JSON
    kind = _JSON if is_json else _PROTOBUF
    try:
        # A browser sends this header with every POST, and no page can remove it.
        if "Origin" in request.headers:
            raise RefusedError(Refusal.FROM_A_WEB_PAGE, "requests from web pages are refused")
        service.authenticate(request.headers.get("Authorization", ""))
        await service.export(partial(_read, request), _decoder_for(request))
    except RefusedError as error:
        refusal = error.refusal
        status: dict[str, Any] = {"code": refusal.grpc_code, "message": str(error)}
        body = msgspec.json.encode(status) if is_json else Status(**status).SerializeToString()
        headers = _HEADERS.get(refusal)
        return web.Response(
            status=refusal.http_status, body=body, content_type=kind, headers=headers
        )
    return web.Response(body=b"{}" if is_json else b"", content_type=kind)


def _decoder_for(request: web.Request) -> Decoder:
    if request.method != "POST" or request.path not in _PATHS:
        raise RefusedError(Refusal.UNKNOWN_PATH, f"POST to {' or '.join(_PATHS)}")
    if request.content_type not in (_JSON, _PROTOBUF):
        raise RefusedError(Refusal.UNKNOWN_MEDIA_TYPE, f"send {_PROTOBUF} or {_JSON}")
    from_protobuf, field = _PATHS[request.path]
    return partial(_from_json, field) if request.content_type == _JSON else from_protobuf


def _from_json(field: str, body: bytes) -> list[Span]:
    try:
        document = msgspec.json.decode(body, type=dict[str, Any])
    except (ValueError, RecursionError) as error:
        raise BadSpansError(f"not valid OTLP JSON: {error}") from None
    if document and field not in document:
        raise BadSpansError(f"not valid OTLP JSON: it has no {field}")
    return spans_from_otlp(document)


async def _read(request: web.Request) -> bytes:
    try:
        return await request.read()
    except web.HTTPRequestEntityTooLarge:
        limit = f"a request may have {MAX_REQUEST_BYTES >> 20} MiB once it is decompressed"
        raise RefusedError(Refusal.TOO_LARGE, limit) from None
    except (web.RequestPayloadError, ConnectionError):
        cause = "the body is cut short, or not compressed as its header says"
        raise RefusedError(Refusal.MALFORMED, cause) from None
