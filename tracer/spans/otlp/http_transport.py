"""OTLP over HTTP: the standard exporter, with a session that reads the receiver's answers."""

import logging
import ssl
from collections.abc import Sequence
from contextlib import suppress
from http.client import BadStatusLine
from typing import Any, Final

import requests
from google.protobuf import json_format
from google.protobuf.message import DecodeError
from google.rpc.status_pb2 import Status as RpcStatus
from opentelemetry.exporter.otlp.proto.http import Compression, trace_exporter
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceResponse
from opentelemetry.sdk.trace import ReadableSpan
from urllib3.exceptions import InvalidHeader
from urllib3.util import Retry

from .destination import Destination
from .reply import NotAcceptedError, Reply, Status

_EXPORTERS_HEADERS: Final = ("content-type", "content-encoding", "user-agent")
_STATUSES: Final[dict[int, Status]] = {
    **dict.fromkeys((429, 502, 503, 504), "busy"),
    **dict.fromkeys((400, 413), "bad_batch"),
}


# The exporter logs each failure. Ours are reported once, by whoever gets the reply.
logging.getLogger(trace_exporter.__name__).addFilter(
    lambda record: not any(isinstance(part, NotAcceptedError) for part in record.args or ())
)


class HttpTransport:
    def __init__(self, destination: Destination) -> None:
        self._session = _Session(destination)
        self._exporter = trace_exporter.OTLPSpanExporter(
            destination.url,
            timeout=destination.timeout,
            compression=Compression.Gzip if destination.gzip else Compression.NoCompression,
            session=self._session,
        )

    def send(self, spans: Sequence[ReadableSpan]) -> Reply:
        self._session.reply = Reply("bad_batch", "the exporter could not encode the spans")
        self._exporter.export(spans)
        return self._session.reply

    def close(self) -> None:
        self._exporter.shutdown()


class _Session(requests.Session):
    reply: Reply

    def __init__(self, destination: Destination) -> None:
        super().__init__()
        self._destination = destination

    def request(self, *arguments: Any, **options: Any) -> requests.Response:
        # The exporter adds the environment's credentials, even if they are another endpoint's.
        to = self._destination
        headers = {k: v for k, v in options["headers"].items() if k.lower() in _EXPORTERS_HEADERS}
        options |= {"headers": headers | dict(to.headers), "verify": to.certificate or True}
        certificate = to.client_certificate
        self.cert = certificate and (certificate, to.client_key or certificate)
        try:
            response = super().request(*arguments, **options)
        except OSError as error:
            distrusted = isinstance(_innermost(error), ssl.SSLCertVerificationError)
            self.reply = Reply("refused" if distrusted else "unreachable", cause_of(error))
        else:
            self.reply = _success(response) if response.status_code < 300 else _failure(response)
            if self.reply.status == "accepted":
                return response
        raise NotAcceptedError(self.reply)


def cause_of(error: BaseException) -> str:
    """A short reason. The errors that requests wraps it in are long, and quote the URL."""
    error = _innermost(error)
    if type(error) is BadStatusLine:
        return "the answer is not HTTP; is that a gRPC port?"
    return str(error) or type(error).__name__


def _innermost(error: BaseException) -> BaseException:
    while inner := error.__cause__ or error.__context__:
        error = inner
    return error


def _failure(response: requests.Response) -> Reply:
    message = f"HTTP {response.status_code} {response.reason}: {_error_text(response)}"
    status = _STATUSES.get(response.status_code, "refused")
    return Reply(status, message.strip(": "), retry_after=_retry_after(response))


def _success(response: requests.Response) -> Reply:
    answer, kind = ExportTraceServiceResponse(), response.headers.get("content-type", "")
    try:
        if "json" in kind and response.content:
            json_format.Parse(response.content, answer, ignore_unknown_fields=True)
        elif "html" in kind and response.content:
            raise DecodeError
        else:
            answer.ParseFromString(response.content)
    except (DecodeError, json_format.ParseError, UnicodeDecodeError):
        # Jaeger's UI, for one, answers any path with its page.
        return Reply("refused", f"the answer is not OTLP but {kind or 'untyped'}; check the port")
    return Reply.accepted(answer)


def _error_text(response: requests.Response) -> str:
    if "protobuf" in response.headers.get("content-type", ""):
        with suppress(DecodeError):
            return RpcStatus.FromString(response.content).message[:300]
    return " ".join(response.text[:300].split())


def _retry_after(response: requests.Response) -> float:
    try:
        return Retry().parse_retry_after(response.headers.get("retry-after", "0"))
    except InvalidHeader:
        return 0
