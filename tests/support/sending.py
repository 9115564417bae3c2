"""An agent's spans, and the ways to send them to Turnscope's receiver."""

import json
import re
import subprocess
import sys
import time
from contextlib import contextmanager

import grpc
import requests
from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans

from turnscope.tracer.spans import Span
from turnscope.tracer.spans.otlp.encoding import readable_spans

PROTOBUF = {"content-type": "application/x-protobuf"}
MODES = {"charge_card": "write", "send_email": "write"}
_EXPORT = "/opentelemetry.proto.collector.trace.v1.TraceService/Export"


def booking(number, arguments="{}", output="sent"):
    """A trace in the order of its spans' ends: a response, a failed charge, an email, the root."""
    start = 1_800_000_000 * 10**9 + number * 10**9

    def span(n, name, operation, error=None, **attributes):
        named = {f"gen_ai.{key.replace('_', '.')}": value for key, value in attributes.items()}
        return Span(
            f"{number + 1:032x}",
            f"{number * 4 + n + 1:016x}",
            f"{number * 4 + 1:016x}" if n else None,
            name,
            start + n * 10**6,
            start + (n + 1 if n else 9) * 10**6,
            {"gen_ai.operation.name": operation, "session.id": f"s-{number:08x}f3a9c1d7", **named},
            error,
            {"service.name": "shop"},
        )

    calls = [(tool, f"call_{tool}_{number:016d}") for tool in MODES]
    parts = [{"type": "tool_call", "id": id_, "name": tool} for tool, id_ in calls]
    asked = json.dumps([{"role": "assistant", "parts": parts}])
    charge, email = (
        {"tool_name": tool, "tool_call_id": id_, "tool_call_arguments": arguments}
        for tool, id_ in calls
    )
    return [
        span(1, "chat", "chat", output_messages=asked, response_id=f"msg_{number:016d}"),
        span(2, "execute_tool charge_card", "execute_tool", "card declined", **charge),
        span(3, "execute_tool send_email", "execute_tool", tool_call_result=output, **email),
        span(0, "invoke_agent", "invoke_agent"),
    ]


def protobuf(spans):
    return encode_spans(readable_spans(spans)).SerializeToString()


def post(url, body, headers=PROTOBUF, path="/v1/traces"):
    return requests.post(url + path, body, headers=headers, timeout=30)


def call(url, body, metadata=(), compression=None):
    """Gives the name of the gRPC status."""
    with grpc.insecure_channel(url.removeprefix("http://"), compression=compression) as channel:
        try:
            channel.unary_unary(_EXPORT)(body, 30, metadata)
        except grpc.RpcError as error:
            return error.code().name
    return "OK"


@contextmanager
def serving(store):
    """`turnscope serve` in a process of its own. Gives the process and its two URLs."""
    command = [sys.executable, "-m", "turnscope.cli", "serve", "--store", store]
    options = ["--http", "127.0.0.1:0", "--grpc", "127.0.0.1:0"]
    options += (f"--mode={tool}={mode}" for tool, mode in MODES.items())
    with subprocess.Popen(command + options, stdout=subprocess.PIPE, text=True) as process:
        try:
            said = ""
            while "Watch" not in said:
                line = process.stdout.readline()
                assert line, "serve ended before it listened"
                said += line
            yield process, *re.findall(r"http://[\d.]+:\d+", said)
        finally:
            process.kill()


def eventually(condition, seconds=30):
    """For what another process or thread writes to the store, which signals nothing."""
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "the condition was never met"
        time.sleep(0.02)
    return result
