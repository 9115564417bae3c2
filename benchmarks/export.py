"""Export over OTLP, beside the OpenTelemetry SDK making and exporting one span a call."""

import asyncio
import json
import multiprocessing
import os
import tempfile
import time
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer
from unittest import mock

from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor

from turnscope.integrations.backends.export import export
from turnscope.storage import Store
from turnscope.tracer import Executor, Tracing, tool
from turnscope.tracer.scripted import reply
from turnscope.tracer.spans.otlp.destination import Destination

from .harness import Row, best_of, real_texts

REPEATS = 3
CASES = [(8, 200, 8000), (1, 200, 3000), (1000, 200, 8000), (8, 20_000, 2000)]
"""Calls in a turn, bytes in an output, and calls in all."""


def measure():
    with _receiver() as (url, received):
        for width, size, calls in CASES:
            yield from _compare(url, received, width, size, calls)


def _compare(url, received, width, size, calls):
    texts = real_texts(size, 200)
    turns = [[("look", {"n": n + k}) for k in range(width)] for n in range(0, calls, width)]
    replies = [*map(reply, turns)]
    case = f"{width} a turn, {size:,} B"

    async def look(n: int):
        await asyncio.sleep(0)
        return texts[n % len(texts)]

    def cost(job, spans):
        before = received.value
        seconds = best_of(REPEATS, job, time.process_time)
        assert received.value - before == REPEATS * spans, "spans were lost"
        return seconds / calls * 1e6

    def run_all(**options):
        async def turns_in_order():
            for response in replies:
                await executor.run(response)

        with Executor([tool(look, mode="read")], **options) as executor:
            asyncio.run(turns_in_order())

    sdk = "SDK", cost(lambda: asyncio.run(_with_sdk(url, look, turns)), calls)
    with tempfile.TemporaryDirectory() as folder:
        run_all(store=folder, tracing=None)
        store, destination = Store(folder), Destination.of(url)
        stored = cost(
            lambda: export(store, destination, content=True, again=True), calls + len(turns)
        )
    yield Row(f"Export stored turns with content, {case}", stored, "µs a call", 1.2, sdk)

    with mock.patch.dict(os.environ, OTEL_EXPORTER_OTLP_ENDPOINT=url):
        live = cost(lambda: run_all(store=None, tracing=Tracing(content=True)), calls + len(turns))
    yield Row(f"Schedule, run, redact and export live, {case}", live, "µs a call", None, sdk)


async def _with_sdk(url, handler, turns):
    """`gather`, and a span with the standard attributes. The queue is made to hold them all."""
    provider = TracerProvider()
    exporter = OTLPSpanExporter(f"{url}/v1/traces")
    provider.add_span_processor(BatchSpanProcessor(exporter, max_queue_size=10**6))
    tracer = provider.get_tracer("benchmark")

    async def call(name, arguments):
        attributes = {
            "gen_ai.operation.name": "execute_tool",
            "gen_ai.tool.name": name,
            "gen_ai.tool.call.id": f"call_{arguments['n']}",
            "gen_ai.tool.call.arguments": json.dumps(arguments),
        }
        with tracer.start_as_current_span(f"execute_tool {name}", attributes=attributes) as span:
            span.set_attribute("gen_ai.tool.call.result", await handler(**arguments))

    for calls in turns:
        await asyncio.gather(*(call(*each) for each in calls))
    provider.shutdown()


@contextmanager
def _receiver():
    """In a process of its own, so that its work is not counted. Gives its URL and its count."""
    processes = multiprocessing.get_context("spawn")
    ports, received = processes.SimpleQueue(), processes.Value("q", 0)
    process = processes.Process(target=_receive, args=[ports, received], daemon=True)
    process.start()
    try:
        yield f"http://127.0.0.1:{ports.get()}", received
    finally:
        process.terminate()


def _receive(ports, received):
    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["content-length"]))
            groups = ExportTraceServiceRequest.FromString(body).resource_spans
            received.value += sum(len(scope.spans) for g in groups for scope in g.scope_spans)
            self.send_response(200)
            self.end_headers()

        def log_message(self, *_):
            pass

    server = HTTPServer(("127.0.0.1", 0), Handler)
    ports.put(server.server_port)
    server.serve_forever()
