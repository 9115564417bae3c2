"""An OTLP receiver on loopback, over HTTP and gRPC, that fails as a test tells it to."""

import gzip
import socket
import threading
from collections import deque
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple

import grpc
from google.rpc.error_details_pb2 import RetryInfo
from google.rpc.status_pb2 import Status
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2 as service

from turnscope.tracer.spans import Span

GRPC_CODES = {
    400: grpc.StatusCode.INVALID_ARGUMENT,
    401: grpc.StatusCode.UNAUTHENTICATED,
    429: grpc.StatusCode.RESOURCE_EXHAUSTED,
    500: grpc.StatusCode.INTERNAL,
    503: grpc.StatusCode.UNAVAILABLE,
}


class Answer(NamedTuple):
    status: int = 200
    retry_after: int | None = None
    rejected: int = 0
    page: bytes | None = None
    """An HTML body, in place of OTLP's."""


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


class QuietHandler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def respond(self, status, body, kind, **headers):
        self.send_response(status)
        for name, value in {"content_type": kind, "content_length": len(body), **headers}.items():
            if value is not None:
                self.send_header(name.replace("_", "-"), str(value))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


def serve(handler, port=0):
    server = ThreadingHTTPServer(("127.0.0.1", port), handler)
    threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
    return server


class Receiver:
    """Gives the `answers` in turn, and then takes everything. `url` is known before it starts."""

    def __init__(self, protocol="http"):
        self.protocol = protocol
        self.port = free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        self.answers = deque()
        self.headers, self.paths, self.bodies = [], [], []
        """The first two are of every request, the last of those that were taken."""
        self.open = threading.Event()
        """While it is clear, requests hang."""
        self.open.set()
        self._arrived = threading.Condition()
        self._stop = lambda: None

    def __enter__(self):
        (self._start_grpc if self.protocol == "grpc" else self._start_http)()
        return self

    def __exit__(self, *_):
        self.open.set()
        self._stop()

    @property
    def spans(self):
        return [span for body in self.bodies for span in decode(body)]

    def span_ids(self):
        return [(span.trace_id, span.span_id) for body in self.bodies for _, span in _each(body)]

    def wait_for(self, count):
        with self._arrived:
            assert self._arrived.wait_for(lambda: len(self.span_ids()) >= count, 60)

    def _receive(self, body, headers):
        self.open.wait()
        self.headers.append({name.lower(): value for name, value in headers})
        answer = self.answers.popleft() if self.answers else Answer()
        response = service.ExportTraceServiceResponse()
        if answer.rejected:
            response.partial_success.rejected_spans = answer.rejected
            response.partial_success.error_message = "too old"
        if answer.status == 200 and not answer.page:
            with self._arrived:
                self.bodies.append(body)
                self._arrived.notify_all()
        return answer, response.SerializeToString()

    def _start_http(self):
        receiver = self

        class Handler(QuietHandler):
            def do_POST(self):
                body = self.rfile.read(int(self.headers["content-length"]))
                if self.headers["content-encoding"] == "gzip":
                    body = gzip.decompress(body)
                receiver.paths.append(self.path)
                answer, reply = receiver._receive(body, self.headers.items())
                if answer.status != 200:
                    reply = Status(message="as told").SerializeToString()
                kind = "text/html" if answer.page else "application/x-protobuf"
                elsewhere = f"{receiver.url}/elsewhere" if answer.status == 307 else None
                self.respond(
                    answer.status,
                    answer.page or reply,
                    kind,
                    retry_after=answer.retry_after,
                    location=elsewhere,
                )

        server = serve(Handler, self.port)
        self._stop = lambda: (server.shutdown(), server.server_close())

    def _start_grpc(self):
        def export(body, context):
            answer, reply = self._receive(body, context.invocation_metadata())
            if answer.retry_after is not None:
                status = Status()
                status.details.add().Pack(RetryInfo(retry_delay={"seconds": answer.retry_after}))
                details = ("grpc-status-details-bin", status.SerializeToString())
                context.set_trailing_metadata([details])
            if answer.status != 200:
                context.abort(GRPC_CODES[answer.status], "as told")
            return reply

        name = service.DESCRIPTOR.services_by_name["TraceService"].full_name
        methods = {"Export": grpc.unary_unary_rpc_method_handler(export)}
        handlers = [grpc.method_handlers_generic_handler(name, methods)]
        server = grpc.server(ThreadPoolExecutor(2), handlers)
        server.add_insecure_port(f"127.0.0.1:{self.port}")
        server.start()
        self._stop = lambda: server.stop(0).wait()


def decode(body):
    return [
        Span(
            span.trace_id.hex(),
            span.span_id.hex(),
            span.parent_span_id.hex() or None,
            span.name,
            span.start_time_unix_nano,
            span.end_time_unix_nano,
            _plain(span.attributes),
            span.status.message if span.status.code == 2 else None,
            _plain(resource.attributes),
        )
        for resource, span in _each(body)
    ]


def _each(body):
    for group in service.ExportTraceServiceRequest.FromString(body).resource_spans:
        for scope in group.scope_spans:
            yield from ((group.resource, span) for span in scope.spans)


def _plain(pairs):
    return {pair.key: getattr(pair.value, pair.value.WhichOneof("value")) for pair in pairs}
