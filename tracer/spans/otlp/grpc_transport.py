"""OTLP over gRPC."""

from pathlib import Path
from typing import Any, Final
from urllib.parse import urlsplit

import grpc
from google.rpc.error_details_pb2 import RetryInfo
from google.rpc.status_pb2 import Status as RpcStatus
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceResponse

from .destination import Destination
from .reply import Reply, Status

_METHOD: Final = "/opentelemetry.proto.collector.trace.v1.TraceService/Export"
_STATUSES: Final[dict[str, Status]] = {
    **dict.fromkeys(("UNAVAILABLE", "DEADLINE_EXCEEDED"), "unreachable"),
    **dict.fromkeys(("CANCELLED", "ABORTED", "OUT_OF_RANGE", "DATA_LOSS"), "busy"),
    **dict.fromkeys(("INVALID_ARGUMENT", "RESOURCE_EXHAUSTED"), "bad_batch"),
}
# A channel of its own, so that a new one does not inherit the last one's wait to reconnect.
_OPTIONS: Final = [("grpc.use_local_subchannel_pool", 1), ("grpc.primary_user_agent", "turnscope")]


class GrpcTransport:
    def __init__(self, destination: Destination) -> None:
        self._destination = destination
        self._channel: Any = None

    def send(self, body: bytes) -> Reply:
        destination = self._destination
        channel: Any = self._channel or _connect(destination)
        self._channel = channel
        export = channel.unary_unary(_METHOD, None, ExportTraceServiceResponse.FromString)
        try:
            return Reply.accepted(export(body, destination.timeout, destination.headers))
        except grpc.RpcError as error:
            reply = _failure(error)
        if reply.status == "unreachable":
            self.close()
        return reply

    def close(self) -> None:
        if self._channel:
            self._channel.close()
            self._channel = None


def _connect(destination: Destination) -> Any:
    url = urlsplit(destination.url)
    compression = grpc.Compression.Gzip if destination.gzip else None
    if url.scheme == "http":
        return grpc.insecure_channel(url.netloc, _OPTIONS, compression)
    files = (destination.certificate, destination.client_key, destination.client_certificate)
    credentials = grpc.ssl_channel_credentials(
        *(Path(f).read_bytes() if f else None for f in files)
    )
    return grpc.secure_channel(url.netloc, credentials, _OPTIONS, compression)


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
