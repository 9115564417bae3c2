"""OTLP over gRPC: the standard exporter, with a stub that reads the receiver's answers."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from typing import Any, Final

import grpc
from google.rpc.error_details_pb2 import RetryInfo
from google.rpc.status_pb2 import Status as RpcStatus
from opentelemetry.exporter.otlp.proto.grpc.exporter import OTLPExporterMixin
from opentelemetry.exporter.otlp.proto.grpc.trace_exporter import OTLPSpanExporter
from opentelemetry.proto.collector.trace.v1.trace_service_pb2_grpc import TraceServiceStub
from opentelemetry.sdk.trace import ReadableSpan
from opentelemetry.sdk.trace.export import SpanExportResult

from .destination import Destination
from .reply import NotAcceptedError, Reply, Status

_STATUSES: Final[dict[str, Status]] = {
    **dict.fromkeys(("UNAVAILABLE", "DEADLINE_EXCEEDED"), "unreachable"),
    **dict.fromkeys(("CANCELLED", "ABORTED", "OUT_OF_RANGE", "DATA_LOSS"), "busy"),
    **dict.fromkeys(("INVALID_ARGUMENT", "RESOURCE_EXHAUSTED"), "bad_batch"),
}
# A channel of its own, so that a new one does not inherit the last one's wait to reconnect.
_OPTIONS: Final = (("grpc.use_local_subchannel_pool", 1),)


class GrpcTransport:
    def __init__(self, destination: Destination) -> None:
        self._destination = destination
        self._exporter: _Exporter | None = None

    def send(self, spans: Sequence[ReadableSpan]) -> Reply:
        self._exporter = exporter = self._exporter or _Exporter(self._destination)
        try:
            exporter.export(spans)
        except NotAcceptedError as error:
            if error.reply.status == "unreachable":
                self.close()
            return error.reply
        return exporter.reply

    def close(self) -> None:
        if self._exporter:
            self._exporter.shutdown()  # pyright: ignore[reportUnknownMemberType]
            self._exporter = None


class _Exporter(OTLPSpanExporter):
    """Only the base class of the exporter takes a stub, and only a stub sees partial success."""

    reply: Reply

    def __init__(self, to: Destination) -> None:
        def stub(channel: grpc.Channel) -> Any:
            return SimpleNamespace(Export=partial(self._call, TraceServiceStub(channel), to))

        files = (to.certificate, to.client_key, to.client_certificate)
        keys = (Path(file).read_bytes() if file else None for file in files)
        base: Any = OTLPExporterMixin
        base.__init__(
            self,
            stub,
            SpanExportResult,
            endpoint=to.url,
            insecure=to.url.startswith("http:"),
            credentials=grpc.ssl_channel_credentials(*keys),
            timeout=to.timeout,
            compression=grpc.Compression.Gzip if to.gzip else grpc.Compression.NoCompression,
            channel_options=_OPTIONS,
        )

    def _call(self, service: Any, to: Destination, **call: Any) -> None:
        # The exporter adds the environment's headers, even if they are another endpoint's.
        try:
            self.reply = Reply.accepted(service.Export(**call | {"metadata": to.headers}))
        except grpc.RpcError as error:
            raise NotAcceptedError(_failure(error)) from None


def _failure(error: Any) -> Reply:
    code: str = error.code().name
    message = f"gRPC {code}: {(error.details() or '')[:300]}".strip(": ")
    status, delay = _STATUSES.get(code, "refused"), _retry_delay(error)
    # `RESOURCE_EXHAUSTED` also means a message too large, so only a delay makes it worth a retry.
    if delay is not None and (code == "RESOURCE_EXHAUSTED" or status == "unreachable"):
        status = "busy"
    return Reply(status, message, retry_after=delay or 0)


def _retry_delay(error: Any) -> float | None:
    details = dict[str, bytes](error.trailing_metadata() or ()).get("grpc-status-details-bin", b"")
    info = RetryInfo()
    if any(detail.Unpack(info) for detail in RpcStatus.FromString(details).details):
        return info.retry_delay.ToTimedelta().total_seconds()
    return None
