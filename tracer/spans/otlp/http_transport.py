"""OTLP over HTTP, with protobuf bodies."""

import gzip
from contextlib import suppress
from http.client import BadStatusLine
from typing import Final

import requests
from google.protobuf import json_format
from google.protobuf.message import DecodeError
from google.rpc.status_pb2 import Status as RpcStatus
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceResponse
from urllib3.exceptions import InvalidHeader
from urllib3.util import Retry

from .destination import Destination
from .reply import Reply, Status

_PROTOBUF: Final = "application/x-protobuf"
_STATUSES: Final[dict[int, Status]] = {
    **dict.fromkeys((429, 502, 503, 504), "busy"),
    **dict.fromkeys((400, 413), "bad_batch"),
}


class HttpTransport:
    def __init__(self, destination: Destination) -> None:
        self._destination = destination
        self._session = session = requests.Session()
        session.headers.update({"user-agent": "turnscope", **dict(destination.headers)})
        session.headers["content-type"] = _PROTOBUF
        if destination.gzip:
            session.headers["content-encoding"] = "gzip"
        if certificate := destination.client_certificate:
            session.cert = (certificate, destination.client_key or certificate)

    def send(self, body: bytes) -> Reply:
        destination = self._destination
        try:
            response = self._session.post(
                destination.url,
                gzip.compress(body, 1) if destination.gzip else body,
                timeout=destination.timeout,
                verify=destination.certificate or True,
                allow_redirects=False,  # a redirect would take the key to another host
            )
        except requests.exceptions.SSLError as error:
            return Reply("refused", cause_of(error))
        except OSError as error:
            return Reply("unreachable", cause_of(error))
        if 200 <= response.status_code < 300:
            return _success(response)
        message = f"HTTP {response.status_code} {response.reason}: {_error_text(response)}"
        status = _STATUSES.get(response.status_code, "refused")
        return Reply(status, message.strip(": "), retry_after=_retry_after(response))

    def close(self) -> None:
        self._session.close()


def cause_of(error: BaseException) -> str:
    """The innermost error. Those that requests wraps it in are long, and quote the URL."""
    while inner := error.__cause__ or error.__context__:
        error = inner
    if type(error) is BadStatusLine:
        return "the answer is not HTTP; is that a gRPC port?"
    return str(error) or type(error).__name__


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
