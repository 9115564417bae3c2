"""A real Jaeger on loopback, with its own telemetry off. `.ci/build-jaeger` builds one."""

import json
import os
import subprocess
import time
from contextlib import contextmanager
from typing import NamedTuple

import pytest
import requests

from support.otlp import free_port


class RunningJaeger(NamedTuple):
    ui: str
    endpoints: dict[str, str]
    """By protocol."""

    def search(self, service, tags):
        """The IDs of the traces that the UI's Tags field finds."""
        query = {"service": service, "tags": json.dumps(tags), "limit": 5000, "start": 1}
        answer = requests.get(f"{self.ui}/api/traces", query, timeout=30)
        answer.raise_for_status()
        return {trace["traceID"].zfill(32) for trace in answer.json()["data"]}


@contextmanager
def running_jaeger(folder):
    if not (binary := os.environ.get("JAEGER_BINARY")):
        stop = pytest.fail if os.environ.get("CI") == "true" else pytest.skip
        stop("needs Jaeger: export JAEGER_BINARY=$(.ci/build-jaeger)")
    http, grpc, ui, query = ({"endpoint": f"127.0.0.1:{free_port()}"} for _ in range(4))
    # With no batch processor, a span is stored by the time that it is acknowledged.
    pipeline = {"receivers": ["otlp"], "exporters": ["jaeger_storage_exporter"]}
    settings = {
        "service": {
            "extensions": ["jaeger_storage", "jaeger_query"],
            "pipelines": {"traces": pipeline},
            "telemetry": {"metrics": {"level": "none"}, "logs": {"level": "error"}},
        },
        "extensions": {
            "jaeger_storage": {"backends": {"memory": {"memory": {"max_traces": 100_000}}}},
            "jaeger_query": {"storage": {"traces": "memory"}, "http": ui, "grpc": query},
        },
        "receivers": {"otlp": {"protocols": {"http": http, "grpc": grpc}}},
        "exporters": {"jaeger_storage_exporter": {"trace_storage": "memory"}},
    }
    (path := folder / "jaeger.yaml").write_text(json.dumps(settings))
    urls = [f"http://{each['endpoint']}" for each in (ui, http, grpc)]
    quiet = {"OTEL_TRACES_SAMPLER": "always_off"}
    with subprocess.Popen([binary, "--config", path], env=quiet) as process:
        try:
            for url in urls[:2]:
                _wait_for(url, process)
            yield RunningJaeger(urls[0], {"http": urls[1], "grpc": urls[2]})
        finally:
            process.kill()


def _wait_for(url, process):
    while process.poll() is None:
        try:
            return requests.get(url, timeout=30)
        except requests.ConnectionError:
            time.sleep(0.05)
    pytest.fail(f"Jaeger ended with status {process.returncode}")
