import importlib.util
import os
import re
from datetime import timedelta
from pathlib import Path

import pytest

from support.otlp import Receiver
from support.otlp_backends import fill_clickhouse, jaeger
from turnscope.integrations.backends.clickhouse import ClickHouse
from turnscope.integrations.backends.export import export
from turnscope.replay import replay
from turnscope.storage import Store, TurnFilter
from turnscope.storage.query.filters import as_datetime
from turnscope.tracer.spans.otlp.destination import Destination

MEMORY = "chdb://memory"


@pytest.fixture(scope="module")
def spans(demo):
    """The demo's, as they come off the wire."""
    with Receiver() as receiver:
        assert export(Store(demo), Destination.of(receiver.url), content=True).ok
    return receiver.spans


@pytest.fixture(scope="module")
def incident(demo):
    return next(Store(demo).records(TurnFilter(finding="write_after_failure")))


@pytest.fixture(scope="module")
def clickhouse(spans):
    if importlib.util.find_spec("chdb") is None:
        stop = pytest.fail if os.environ.get("CI") == "true" else pytest.skip
        stop("needs chdb: pip install --group chdb")
    import clickhouse_connect

    client = clickhouse_connect.get_client(interface="chdb")
    fill_clickhouse(client, spans + spans[::3])  # a collector's retries repeat rows
    yield client
    client.close()


@pytest.fixture
def pull(cli, tmp_path):
    return lambda *arguments: cli("pull", *arguments, "--store", tmp_path)


@pytest.mark.parametrize("kind", ["trace", "response", "call"])
def test_any_id_pulls_its_turn_from_jaeger(spans, incident, pull, tmp_path, kind):
    ids = {
        "trace": incident.trace_id,
        "response": incident.response_id,
        "call": incident.calls[1].id,
    }
    with jaeger(spans) as url:
        code, said = pull(ids[kind], "--jaeger", url)
    assert (code, f"turnscope show {incident.id[:12]}" in said) == (0, True)
    assert [turn.events for turn in Store(tmp_path).records()] == [incident.events]


def test_pulling_again_completes_a_turn_whose_spans_were_on_their_way(
    spans, incident, pull, tmp_path
):
    with jaeger([span for span in spans if span.name != "turn"]) as url:
        assert "Spans are missing from 1 turn" in pull(incident.id, "--jaeger", url)[1]
    assert Store(tmp_path).load(incident.id).status == "incomplete"
    with jaeger(spans) as url:
        assert pull(incident.id, "--jaeger", url, "--json")[1]["replaced"] == 1
    assert replay(Store(tmp_path).load(incident.id)).status == "identical"


def test_what_jaeger_cannot_answer_is_named(spans, incident, pull):
    with jaeger(spans) as url:
        for arguments, complaint in [
            (("f" * 32, "--jaeger", url), "no spans of a turn"),
            ((incident.response_id, "--jaeger", url, "--until", "1d"), "no spans of a turn"),
            ((incident.id, "--jaeger", f"{url}/wrong"), "address of Jaeger's UI"),
            ((incident.id, "--jaeger", Receiver().url), "cannot reach"),
            ((incident.id, "--jaeger", url, "--tool", "x"), "only --since and --until"),
            ((incident.id,), "name one back end"),
        ]:
            code, said = pull(*arguments)
            assert (code, complaint in said) == (2, True), said


def test_the_demo_replays_after_a_trip_through_clickhouse(clickhouse, demo, pull, cli, tmp_path):
    assert pull("--clickhouse", MEMORY)[0] == 0
    assert cli("replay", "--all", "--store", tmp_path) == cli("replay", "--all", "--store", demo)
    assert {t.id: t.events for t in Store(tmp_path).records()} == {
        t.id: t.events for t in Store(demo).records()
    }


def test_the_server_chooses_the_turns_that_the_store_would(clickhouse, demo, incident):
    store, backend = Store(demo), ClickHouse(clickhouse)
    start = as_datetime(incident.opened.started_at)
    label = next(turn.opened.attributes for turn in store.records() if turn.opened.attributes)
    selective = [
        TurnFilter(since=start + timedelta(microseconds=incident.duration + 1)),
        TurnFilter(until=start + timedelta(microseconds=1)),
        TurnFilter(tool="charge_card", outcome="failed"),
        TurnFilter(reason="prior_write_failed", policy="planned"),
        TurnFilter(finding="write_after_failure", tool="send_confirmation", outcome="ok"),
        TurnFilter(conversation=incident.opened.conversation, host=incident.opened.host),
        TurnFilter(
            model=incident.response.model, origin="executed", status="complete", tool="charge_card"
        ),
        TurnFilter(attributes=label),
        TurnFilter(text="DECLINED"),
        TurnFilter(id=incident.response_id[:-2]),
        TurnFilter(id=incident.calls[0].id),
    ]
    for wanted in selective:
        expected = [turn.turn_id for turn in store.turns(wanted)]
        assert 0 < len(expected) < store.count(), wanted
        assert {turn.turn_id for turn in backend.find(wanted)} == set(expected), wanted
    for hostile in ("' OR 1=1 --", "\\", "{table:Identifier}", "%(x)s"):
        assert backend.find(TurnFilter(tool=hostile, attributes={hostile: hostile})) == []


def test_a_limit_takes_the_newest_and_says_so(clickhouse, demo, pull, monkeypatch):
    monkeypatch.setenv("TURNSCOPE_CLICKHOUSE", MEMORY)
    report = pull("--limit", 2, "--json")[1]
    assert report["more"]
    assert set(report["turns"]) == {turn.turn_id for turn in Store(demo).turns(limit=2)}


def test_a_table_may_be_named_with_its_database(clickhouse, spans, incident, pull):
    clickhouse.command("CREATE DATABASE IF NOT EXISTS elsewhere")
    fill_clickhouse(clickhouse, spans, "elsewhere.spans")
    report = pull(incident.id, "--clickhouse", MEMORY, "--table", "elsewhere.spans", "--json")[1]
    assert report["turns"] == [incident.id]


def test_what_clickhouse_cannot_answer_is_named(clickhouse, pull):
    dead = Receiver().url.replace("//", "//user:hunter2@")
    for arguments, complaint in [
        (("--clickhouse", MEMORY, "--table", "nothing"), "cannot read nothing"),
        (("--clickhouse", MEMORY, "--finding", "repeated_write"), "spans several turns"),
        (("--clickhouse", "127.0.0.1"), "URL must be like"),
        (("--clickhouse", dead), "cannot connect"),
    ]:
        code, said = pull(*arguments)
        assert (code, complaint in said, "hunter2" in said) == (2, True, False), said


def test_the_documented_queries_find_something(clickhouse):
    page = (Path(__file__).parents[2] / "docs" / "fleet.md").read_text(encoding="utf-8")
    queries = re.findall(r"```sql\n(.*?)```", page, re.DOTALL)
    assert queries
    assert all(clickhouse.query(query).result_rows for query in queries)
