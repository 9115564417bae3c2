"""`turnscope serve` under a sender that never waits: its rate and its delay."""

import json
import random
import re
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager

import requests
from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans

from turnscope.storage import Store, TurnFilter
from turnscope.tracer.spans import Span
from turnscope.tracer.spans.otlp.encoding import readable_spans

from .harness import Row, real_texts

SPANS_A_REQUEST = 512
"""The SDK's default."""
CASES = [(200, 20_000), (5000, 5000)]
"""Bytes in an output, and traces. A trace has a root, a model's span and two calls."""


def measure():
    for size, traces in CASES:
        texts = real_texts(size, 500)
        spans = [span for number in range(traces) for span in _trace(number, texts)]
        bodies = [
            _request(spans[start : start + SPANS_A_REQUEST])
            for start in range(0, len(spans), SPANS_A_REQUEST)
        ]
        with tempfile.TemporaryDirectory() as folder, _serving(folder) as send:
            store = Store(folder)
            idle = []
            for number in range(traces, traces + 5):
                trace = _trace(number, texts)
                send(_request(trace))
                idle.append(_seconds_until_stored(store, trace))
            start = time.perf_counter()
            for body in bodies:
                send(body)
            delay = _seconds_until_stored(store, spans)
            rate = len(spans) / (time.perf_counter() - start)
            assert store.sql("SELECT count(*) FROM calls")[1] == [(2 * (traces + 5),)]
        case = f"{size:,} B outputs"
        yield Row(f"Receive and store, {case}", rate, "spans/s", 10_000, at_least=True)
        yield Row(f"From the answer to the store, idle, {case}", max(idle) * 1000, "ms", 2000)
        yield Row(f"From the answer to the store, overloaded, {case}", delay * 1000, "ms", 2000)


def _trace(number, texts):
    start, trace_id = time.time_ns(), random.randbytes(16).hex()
    root = random.randbytes(8).hex()

    def span(name, operation, attributes):
        own = random.randbytes(8).hex() if attributes else root
        attributes = {"gen_ai.operation.name": operation, **attributes}
        parent = None if own == root else root
        return Span(trace_id, own, parent, name, start, start + 10**6, attributes)

    calls = [
        {"type": "tool_call", "id": f"call_{random.randbytes(12).hex()}", "name": "read"}
        | {"arguments": {"path": f"src/module_{number}_{n}.py"}}
        for n in range(2)
    ]
    response = {
        "gen_ai.response.id": f"msg_{trace_id}",
        "gen_ai.usage.input_tokens": 1200,
        "gen_ai.output.messages": json.dumps([{"role": "assistant", "parts": calls}]),
    }
    results = (
        {
            "gen_ai.tool.name": "read",
            "gen_ai.tool.call.id": call["id"],
            "gen_ai.tool.call.arguments": json.dumps(call["arguments"]),
            "gen_ai.tool.call.result": random.choice(texts),
        }
        for call in calls
    )
    tools = (span("execute_tool read", "execute_tool", result) for result in results)
    return [span("chat", "chat", response), *tools, span("invoke_agent", "invoke_agent", {})]


def _request(spans):
    return encode_spans(readable_spans(spans)).SerializeToString()


def _seconds_until_stored(store, spans):
    start = time.perf_counter()
    while not store.count(TurnFilter(id=spans[-1].trace_id)):
        time.sleep(0.05)
    return time.perf_counter() - start


@contextmanager
def _serving(folder):
    command = [sys.executable, "-m", "turnscope.cli", "serve", "--store", folder]
    command += ["--http", "127.0.0.1:0", "--grpc", "off"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        url = next(filter(None, (re.search(r"http://\S+", line) for line in process.stdout)))[0]
        session = requests.Session()
        session.headers["content-type"] = "application/x-protobuf"

        def send(body):
            while (answer := session.post(f"{url}/v1/traces", body)).status_code == 503:
                time.sleep(int(answer.headers["retry-after"]))
            answer.raise_for_status()

        try:
            yield send
        finally:
            process.terminate()
            process.communicate()
