"""OTLP over gRPC."""

from collections.abc import AsyncGenerator
from contextlib import asynccontextmanager
from functools import partial
from typing import Any, Final

import grpc

from ..importers.spans.protobuf import logs_from_protobuf, spans_from_protobuf
from .address import Address, ListenError
from .service import MAX_REQUEST_BYTES, Decoder, ExportService, Refusal, RefusedError

_SERVICES: Final = {
    "opentelemetry.proto.collector.trace.v1.TraceService": spans_from_protobuf,
    "opentelemetry.proto.collector.logs.v1.LogsService": logs_from_protobuf,
}
_OPTIONS: Final = (
    ("grpc.max_receive_message_length", MAX_REQUEST_BYTES),
    ("grpc.so_reuseport", 0),  # or two receivers would silently share a port
    ("grpc.http2.bdp_probe", 0),  # or it would buffer whole requests that are still in line
)
_CODES: Final = {code.value[0]: code for code in grpc.StatusCode}


@asynccontextmanager
async def serving_grpc(service: ExportService, address: Address) -> AsyncGenerator[None]:
    # On the wire a unary call is a stream of one message. As a stream, it is read only on demand.
    library: Any = grpc
    handlers = [
        library.method_handlers_generic_handler(
            name,
            {"Export": library.stream_unary_rpc_method_handler(partial(_handle, service, how))},
        )
        for name, how in _SERVICES.items()
    ]
    server = library.aio.server(handlers=handlers, options=_OPTIONS)
    try:
        server.add_insecure_port(str(address))
    except RuntimeError:
        raise ListenError(f"cannot listen on {address}; choose another with --grpc") from None
    await server.start()
    try:
        yield
    finally:
        await server.stop(1)


async def _handle(service: ExportService, decode: Decoder, _messages: Any, call: Any) -> bytes:
    try:
        service.authenticate(dict(call.invocation_metadata()).get("authorization", ""))
        await service.export(partial(_read, call), decode)
    except RefusedError as error:
        await call.abort(_CODES[error.refusal.grpc_code], str(error))
    return b""


async def _read(call: Any) -> bytes:
    if not isinstance(body := await call.read(), bytes):
        raise RefusedError(Refusal.MALFORMED, "the call holds no request that can be read")
    return body
