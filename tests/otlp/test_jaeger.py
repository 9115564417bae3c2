"""Export, search and pull against Jaeger itself."""

import asyncio
import re
from pathlib import Path

import pytest

from support.jaeger import running_jaeger
from support.stage import Stage, response
from support.turns import executed
from turnscope.integrations.backends.export import export
from turnscope.replay import replay
from turnscope.storage import Store, TurnFilter
from turnscope.tracer import Executor, Policy, Tracing, tool
from turnscope.tracer.scripted import reply
from turnscope.tracer.spans import spans_of
from turnscope.tracer.spans.otlp.destination import Destination
from turnscope.tracer.spans.otlp_emitter import shared_export

pytestmark = pytest.mark.slow
both_protocols = pytest.mark.parametrize("protocol", ["http", "grpc"])


@pytest.fixture
def jaeger(tmp_path):
    with running_jaeger(tmp_path) as running:
        yield running
    shared_export.cache_clear()


@pytest.fixture(scope="module")
def whole_demo(demo):
    return Store(demo.parent / "whole")


def logs_in(store):
    return {turn.id: turn.events for turn in store.records()}


@both_protocols
@pytest.mark.parametrize("options", [(), ("--content",)])
def test_the_demo_goes_to_jaeger_and_back(jaeger, whole_demo, cli, tmp_path, protocol, options):
    where = ("--endpoint", jaeger.endpoints[protocol], "--protocol", protocol)
    assert cli("export", "--store", whole_demo.folder, *where, "--again", *options)[0] == 0
    copy = tmp_path / "copy"
    traces = {turn.trace_id for turn in whole_demo.records()}
    assert cli("pull", *traces, "--jaeger", jaeger.ui, "--store", copy)[0] == 0
    statuses = [replay(turn).status for turn in Store(copy).records()]
    assert statuses == ["identical"] * whole_demo.count()
    assert (logs_in(Store(copy)) == logs_in(whole_demo)) == bool(options)


@both_protocols
async def test_live_spans_reach_jaeger(jaeger, monkeypatch, cli, tmp_path, protocol):
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", jaeger.endpoints[protocol])
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_PROTOCOL", protocol.replace("http", "http/protobuf"))
    live, copy = tmp_path / "live", tmp_path / "copy"
    async with Stage(held=False).executor(store=live, tracing=Tracing(content=True)) as executor:
        turn = await executor.run(response("R W! W"))
    assert cli("pull", turn.id, "--jaeger", jaeger.ui, "--store", copy)[0] == 0
    assert logs_in(Store(copy)) == logs_in(Store(live))


def test_each_documented_search_finds_exactly_its_traces(jaeger, whole_demo, tmp_path):
    @tool(mode="read")
    async def look():
        return "found"

    @tool(timeout=0.001)
    async def refund():
        await asyncio.Event().wait()

    store = Store.create(tmp_path / "store")
    store.merge(whole_demo.folder)
    with Executor([look, refund], store=store.folder, policy=Policy(max_concurrency=1)) as executor:
        executor.run_sync(reply([("look", {}), ("look", {}), ("refund", {})]))
        executor.run_sync(reply([("refund", {})]))
    assert export(store, Destination.of(jaeger.endpoints["http"])).ok
    spans = [span for turn in store.records() for span in spans_of(turn)]
    page = (Path(__file__).parents[2] / "docs" / "jaeger.md").read_text(encoding="utf-8")
    searches = re.findall(r"^\| .* \| `(.*=.*)` \|$", page, re.MULTILINE)
    assert len(searches) >= 5
    for search in searches:
        search = search.replace("msg_01…", spans[0].attributes["gen_ai.response.id"])
        tags = dict(pair.split("=") for pair in search.split())
        expected = {span.trace_id for span in spans if tags.items() <= span.attributes.items()}
        assert expected, search
        assert jaeger.search("turnscope", tags) == expected, search


def test_each_kind_of_id_finds_the_oldest_of_a_thousand_traces(jaeger, whole_demo, cli, tmp_path):
    turn = next(whole_demo.records(TurnFilter(finding="write_after_failure")))
    later = Store.create(tmp_path / "later")
    later.add(executed("R").events for _ in range(1000))
    for store in (whole_demo, later):
        assert export(store, Destination.of(jaeger.endpoints["grpc"], "grpc"), again=True).ok
    assert len(jaeger.search("turnscope", {})) > 1000
    for identifier in (turn.trace_id, turn.id, turn.response_id, turn.calls[1].id):
        report = cli("pull", identifier, "--jaeger", jaeger.ui, "--store", tmp_path, "--json")[1]
        assert (report["turns"], report["incomplete"]) == ([turn.id], [])
    conversation = turn.opened.conversation
    report = cli("pull", conversation, "--jaeger", jaeger.ui, "--store", tmp_path, "--json")[1]
    assert len(report["turns"]) == whole_demo.count(TurnFilter(conversation=conversation))
    code, said = cli("pull", "msg_unknown", "--jaeger", jaeger.ui, "--store", tmp_path)
    assert (code, "no spans" in said) == (2, True)
