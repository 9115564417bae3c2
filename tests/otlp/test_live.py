import asyncio
import os
import subprocess
import sys
import textwrap

import pytest
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import SpanProcessor, TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from opentelemetry.sdk.trace.sampling import ALWAYS_OFF

from support.otlp import Answer, Receiver
from support.stage import Stage, response, started
from support.turns import fates
from turnscope.integrations.backends.backlog import export_backlog
from turnscope.model import TurnRecord
from turnscope.replay import replay
from turnscope.storage import Store
from turnscope.tracer import Executor, Tracing, tool
from turnscope.tracer.scripted import reply
from turnscope.tracer.spans import spans_of, turns_from_spans
from turnscope.tracer.spans.otlp import background
from turnscope.tracer.spans.otlp_emitter import shared_export

SECRET = "hunter2-hunter2"


@pytest.fixture(autouse=True)
def _own_exports():
    yield
    shared_export.cache_clear()


class Application:
    def __init__(self, **options):
        self.provider = TracerProvider(resource=Resource({"service.name": "shop"}), **options)
        self.tracer = self.provider.get_tracer("app")
        self._exporter = InMemorySpanExporter()
        self.provider.add_span_processor(SimpleSpanProcessor(self._exporter))
        self.tracing = Tracing(provider=self.provider)

    @property
    def spans(self):
        return self._exporter.get_finished_spans()

    def tree(self):
        names = {span.context.span_id: span.name for span in self.spans}
        return {(span.name, span.parent and names[span.parent.span_id]) for span in self.spans}


def point_at(monkeypatch, receiver):
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", receiver.url)
    protocol = "grpc" if receiver.protocol == "grpc" else "http/protobuf"
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_PROTOCOL", protocol)


def run_program(body, **variables):
    prelude = """
        import sys
        from turnscope.tracer import Executor, tool
        from turnscope.tracer.scripted import reply

        @tool(mode="read")
        async def look():
            return "found"
    """
    code = textwrap.dedent(prelude) + textwrap.dedent(body)
    done = subprocess.run(
        [sys.executable, "-c", code], env=os.environ | variables, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return done


async def test_the_turn_nests_under_the_current_span_and_handlers_under_their_calls():
    app = Application()

    @tool(mode="read")
    async def fetch():
        with app.tracer.start_as_current_span("GET"):
            await asyncio.sleep(0)

    @tool(mode="read")
    def query():
        app.tracer.start_span("SELECT").end()

    with app.tracer.start_as_current_span("request"):
        executor = Executor([fetch, query], store=None, tracing=app.tracing)
        await executor.run(reply([("fetch", {}), ("query", {})]))
        app.tracer.start_span("afterwards").end()
    assert app.tree() == {
        ("request", None),
        ("turn", "request"),
        ("execute_tool fetch", "turn"),
        ("execute_tool query", "turn"),
        ("GET", "execute_tool fetch"),
        ("SELECT", "execute_tool query"),
        ("afterwards", "request"),
    }


async def test_a_later_export_repeats_the_live_spans_and_the_store_knows_the_trace(tmp_path):
    app = Application()
    with (
        app.tracer.start_as_current_span("request") as request,
        Stage(held=False).executor(store=tmp_path, tracing=app.tracing) as executor,
    ):
        await executor.run(response("R R W! W"), attributes={"customer": "acme"})
    stored = Store(tmp_path).resolve(f"{request.context.trace_id:032x}")
    live = {
        f"{span.context.span_id:016x}": (
            f"{span.parent.span_id:016x}",
            (span.name, span.start_time, span.end_time, span.status.description),
            dict(span.attributes),
        )
        for span in app.spans[:-1]
    }
    later = spans_of(stored)
    assert live == {
        span.span_id: (
            span.parent_id,
            (span.name, span.start, span.end, span.error),
            span.attributes,
        )
        for span in later
    }
    assert later[0].resource["service.name"] == "shop"
    assert turns_from_spans(spans_of(stored, content=True)) == [stored.events]
    assert replay(stored).status == "identical"


async def test_a_calls_span_ends_while_its_turn_still_runs():
    app, stage = Application(), Stage()
    task = await started(stage.executor(tracing=app.tracing).turn(response("R W")))
    await stage.finish(0)
    assert [span.name for span in app.spans] == ["execute_tool R"]
    await stage.finish(1)
    await task


@pytest.mark.parametrize("traced", [True, False])
async def test_sub_agents_nest_under_their_calls_at_any_depth(tmp_path, traced):
    @tool
    async def delegate(depth: int):
        if depth:
            await executor.run(reply([("delegate", {"depth": depth - 1})]))

    tracing = Application().tracing if traced else Tracing()
    with Executor([delegate], store=tmp_path, tracing=tracing) as executor:
        await executor.run(reply([("delegate", {"depth": 2})]))
    top, middle, bottom = map(spans_of, Store(tmp_path).records())
    assert len({span.trace_id for span in top + middle + bottom}) == 1
    assert (middle[1].parent_id, bottom[1].parent_id) == (top[0].span_id, middle[0].span_id)


async def test_content_is_opt_in_and_redacted_even_with_no_store(monkeypatch):
    @tool
    async def log_in(user: str, password: str):
        raise ValueError(f"{user} cannot use {password}")

    async def exported():
        app = Application()
        executor = Executor([log_in], store=None, tracing=app.tracing)
        await executor.run(reply([("log_in", {"user": "someone", "password": SECRET})]))
        return "".join(span.to_json() for span in app.spans)

    assert "someone" not in await exported()
    monkeypatch.setenv("OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT", "SPAN_ONLY")
    assert "someone cannot use [REDACTED:" in await exported()
    assert SECRET not in await exported()


async def test_a_provider_that_samples_nothing_or_raises_does_not_touch_the_turn(caplog):
    class Faulty(SpanProcessor):
        def on_end(self, span):
            raise RuntimeError("the processor is broken")

    silent, broken = Application(sampler=ALWAYS_OFF), Application()
    broken.provider.add_span_processor(Faulty())
    for app in (silent, broken):
        turn = await Stage(held=False).executor(tracing=app.tracing).run(response("W R"))
        assert fates(turn) == ["ok", "ok"]
    assert not silent.spans
    assert "the processor is broken" in caplog.text


async def test_the_variables_alone_export_exactly_the_turns_spans(either, monkeypatch, tmp_path):
    point_at(monkeypatch, either)
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_HEADERS", "x-team=blue")
    monkeypatch.setenv("OTEL_SERVICE_NAME", "shop")
    async with Stage(held=False).executor(store=tmp_path) as executor:
        turn = await executor.run(response("R W! W"))
    store = Store(tmp_path)
    assert either.spans == spans_of(store.load(turn.id))
    assert either.spans[0].resource["service.name"] == "shop"
    assert either.headers[0]["x-team"] == "blue"
    assert [(backlog.sent, backlog.unsent) for backlog in export_backlog(store)] == [(1, 0)]


@pytest.mark.slow
def test_a_burst_of_50_000_calls_loses_none(receiver):
    run_program(
        """
        import asyncio

        async def burst(executor):
            for _ in range(50):
                await executor.run(reply([("look", {})] * 1000))

        asyncio.run(burst(Executor([look], store=None)))
        """,
        OTEL_EXPORTER_OTLP_ENDPOINT=receiver.url,
    )
    assert len(receiver.span_ids()) == len(set(receiver.span_ids())) == 50_050


@pytest.mark.parametrize("protocol", ["http", "grpc"])
async def test_spans_wait_out_an_outage(protocol, monkeypatch, caplog):
    receiver = Receiver(protocol)
    point_at(monkeypatch, receiver)
    async with Stage(held=False).executor() as executor:
        turn = await executor.run(response("R W"))
    assert "will be retried" in caplog.text
    receiver.answers += [Answer(503), Answer(429, retry_after=0)]
    with receiver:
        receiver.wait_for(3)
        (log,) = turns_from_spans(receiver.spans)
    assert (log[0].turn_id, replay(TurnRecord.from_events(log)).status) == (turn.id, "identical")


async def test_turns_go_on_while_the_collector_hangs(receiver, monkeypatch):
    point_at(monkeypatch, receiver)
    monkeypatch.setattr(background, "SECONDS_TO_CLOSE", 0.01)
    receiver.open.clear()
    for _ in range(3):
        async with Stage(held=False).executor() as executor:
            assert fates(await executor.run(response("W"))) == ["ok"]
    assert not receiver.bodies
    receiver.open.set()
    receiver.wait_for(6)


async def test_export_sends_just_what_live_export_had_to_drop(
    receiver, monkeypatch, tmp_path, cli, caplog
):
    point_at(monkeypatch, receiver)
    receiver.answers += [Answer(), Answer(401)]
    for room in (10**6, 10**6, 0):
        monkeypatch.setattr(background, "MAX_WAITING_BYTES", room)
        async with Stage(held=False).executor(store=tmp_path) as executor:
            await executor.run(response("R"))
    assert "HTTP 401" in caplog.text
    assert "new ones are dropped" in caplog.text
    assert "1 turn sent, 2 not sent" in cli("status", "--store", tmp_path)[1]
    assert cli("export", "--store", tmp_path)[0] == 0
    assert len(receiver.span_ids()) == len(set(receiver.span_ids())) == 6


@pytest.mark.parametrize(
    ("variables", "options"),
    [
        ({"OTEL_SDK_DISABLED": "true"}, {}),
        ({"OTEL_TRACES_EXPORTER": "none"}, {}),
        ({}, {"tracing": None}),
    ],
)
async def test_export_can_be_off_with_an_endpoint_set(receiver, monkeypatch, variables, options):
    point_at(monkeypatch, receiver)
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    async with Stage(held=False).executor(**options) as executor:
        assert fates(await executor.run(response("R"))) == ["ok"]
    assert not receiver.headers


@pytest.mark.parametrize(
    ("name", "value"),
    [("TIMEOUT", "10s"), ("TIMEOUT", "-1"), ("PROTOCOL", "HTTP/PROTOBUF"), ("PROTOCOL", "pigeon")],
)
async def test_a_bad_setting_warns_and_spans_still_go(receiver, monkeypatch, caplog, name, value):
    point_at(monkeypatch, receiver)
    monkeypatch.setenv(f"OTEL_EXPORTER_OTLP_{name}", value)
    async with Stage(held=False).executor() as executor:
        await executor.run(response("R"))
    assert (len(receiver.spans), repr(value) in caplog.text) == (2, True)


@pytest.mark.slow
@pytest.mark.timeout(30)
def test_exit_does_not_wait_out_a_long_timeout(either):
    either.open.clear()
    done = run_program(
        'Executor([look], store=None).run_sync(reply([("look", {})]))',
        OTEL_EXPORTER_OTLP_ENDPOINT=either.url,
        OTEL_EXPORTER_OTLP_PROTOCOL="grpc" if either.protocol == "grpc" else "http/protobuf",
        OTEL_EXPORTER_OTLP_TIMEOUT="10000",
    )
    assert "2 spans were still unsent at exit" in done.stderr


def test_nothing_is_loaded_until_a_global_provider_is_set():
    run_program("""
        executor = Executor([look], store=None)
        assert executor.run_sync(reply([("look", {})])).record.opened.trace is None
        heavy = ("opentelemetry", "grpc", "requests", "turnscope.tracer.spans")
        assert not [name for name in sys.modules if name.startswith(heavy)]

        from opentelemetry import trace
        from opentelemetry.sdk.trace import TracerProvider

        assert executor.run_sync(reply([("look", {})])).record.opened.trace is None
        trace.set_tracer_provider(TracerProvider())
        assert executor.run_sync(reply([("look", {})])).record.opened.trace.span_id
    """)


def test_exit_says_what_a_dead_collector_never_got():
    program = 'Executor([look], store=None).run_sync(reply([("look", {})]))'
    done = run_program(program, OTEL_EXPORTER_OTLP_ENDPOINT=Receiver().url)
    assert "2 spans were still unsent at exit" in done.stderr


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_forked_child_sends_its_own_spans_and_not_its_parents(receiver):
    run_program(
        """
        import os

        executor = Executor([look], store=None)
        executor.run_sync(reply([("look", {})]))
        if os.fork():
            assert os.wait()[1] == 0
        else:
            executor.run_sync(reply([("look", {})] * 2))
        """,
        OTEL_EXPORTER_OTLP_ENDPOINT=receiver.url,
    )
    assert len(receiver.span_ids()) == len(set(receiver.span_ids())) == 5
