"""Where a fleet's spans end up: a stand-in for Jaeger's v3 API, and the Collector's table."""

import json
from contextlib import contextmanager
from datetime import datetime
from urllib.parse import parse_qsl, urlsplit

from support.otlp import QuietHandler, serve
from turnscope.tracer.spans.otlp.encoding import otlp_json


@contextmanager
def jaeger(spans):
    """Gives its URL. It searches by attribute, like Jaeger 2.19; tests build an older one."""

    def search(query):
        wanted = json.loads(query.get("query.attributes", "{}"))
        start, end = (
            datetime.fromisoformat(query[f"query.{k}"]).timestamp()
            for k in ("startTimeMin", "startTimeMax")
        )
        return {
            span.trace_id
            for span in spans
            if span.resource["service.name"] == query["query.serviceName"]
            and start <= span.start / 1e9 <= end
            and wanted.items() <= span.attributes.items()
        }

    class Handler(QuietHandler):
        def do_GET(self):  # noqa: N802
            url = urlsplit(self.path)
            match url.path.split("/")[1:]:
                case ["api", "v3", "services"]:
                    services = sorted({span.resource["service.name"] for span in spans})
                    self._json(200, {"services": services})
                case ["api", "v3", "traces"]:
                    self._traces(search(dict(parse_qsl(url.query))))
                case ["api", "v3", "traces", trace_id]:
                    self._traces({trace_id})
                case _:
                    self.respond(200, b"<!doctype html><title>Jaeger UI</title>", "text/html")

        def _traces(self, trace_ids):
            if found := [span for span in spans if span.trace_id in trace_ids]:
                self._json(200, {"result": json.loads(otlp_json(found, {}))})
            else:
                self._json(404, {"error": {"httpCode": 404, "message": "No traces found"}})

        def _json(self, status, body):
            self.respond(status, json.dumps(body).encode(), "text/plain")

    server = serve(Handler)
    try:
        yield f"http://127.0.0.1:{server.server_port}"
    finally:
        server.shutdown()
        server.server_close()


_COLUMNS = {
    "Timestamp": "DateTime64(9)",
    "TraceId": "String",
    "SpanId": "String",
    "ParentSpanId": "String",
    "SpanName": "LowCardinality(String)",
    "ServiceName": "LowCardinality(String)",
    "ResourceAttributes": "Map(LowCardinality(String), String)",
    "SpanAttributes": "Map(LowCardinality(String), String)",
    "Duration": "UInt64",
    "StatusCode": "LowCardinality(String)",
    "StatusMessage": "String",
}


def fill_clickhouse(client, spans, table="otel_traces"):
    """As the Collector's exporter does: the columns that matter, every attribute a string."""
    columns = ", ".join(f"{name} {kind}" for name, kind in _COLUMNS.items())
    client.command(f"""
        CREATE OR REPLACE TABLE {table} ({columns}) ENGINE = MergeTree
        PARTITION BY toDate(Timestamp) ORDER BY (ServiceName, SpanName, toDateTime(Timestamp))
    """)
    client.insert(table, [*map(_row, spans)], list(_COLUMNS))


def _row(span):
    return (
        span.start,
        span.trace_id,
        span.span_id,
        span.parent_id or "",
        span.name,
        span.resource["service.name"],
        _strings(span.resource),
        _strings(span.attributes),
        span.end - span.start,
        "Unset" if span.error is None else "Error",
        span.error or "",
    )


def _strings(attributes):
    return {k: v if isinstance(v, str) else json.dumps(v) for k, v in attributes.items()}
