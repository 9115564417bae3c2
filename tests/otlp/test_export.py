import io
import json
import os
import re
import shutil
import socket
import threading
from pathlib import Path

import duckdb
import pytest
from msgspec.structs import replace

from support.importing import asks, result, run_import, user
from support.otlp import Answer, Receiver
from support.stage import Stage, response, started
from support.turns import executed
from turnscope.integrations.backends import export as exporting
from turnscope.integrations.backends.backlog import export_backlog
from turnscope.integrations.backends.honeycomb import EU, honeycomb
from turnscope.integrations.backends.jaeger import local_jaeger
from turnscope.integrations.bundle import BundleError, is_bundle, read_bundle, write_bundle
from turnscope.model import CallFinished
from turnscope.replay import replay
from turnscope.storage import Store
from turnscope.tracer.spans import spans_of, turns_from_spans
from turnscope.tracer.spans.otlp import encoding
from turnscope.tracer.spans.otlp.destination import Destination, DestinationError

PLANS = ("R R W", "W! W", "W X W R")
SPANS = 12


@pytest.fixture(scope="module")
def _original(tmp_path_factory):
    store = Store.create(tmp_path_factory.mktemp("original"))
    store.add(executed(plan).events for plan in PLANS)
    return store.folder


@pytest.fixture
def store(_original, tmp_path):
    return Store(shutil.copytree(_original, tmp_path / "store"))


@pytest.fixture
def send(cli, store):
    def run(receiver, *options):
        where = ("--endpoint", receiver.url, "--protocol", receiver.protocol)
        return cli("export", "--store", store.folder, *where, "--json", *options)

    return run


@pytest.fixture
def small_batches(monkeypatch):
    monkeypatch.setattr(encoding, "BATCH_BYTES", 2500)


def assert_each_span_came_once(receiver):
    assert len(receiver.span_ids()) == len(set(receiver.span_ids())) == SPANS


def test_the_receiver_gets_exactly_the_stored_turns_spans_once(either, send, store):
    code, report = send(either)
    assert (code, report["accepted"], report["turns"]) == (0, SPANS, 3)
    expected = [span for turn in store.records() for span in spans_of(turn)]
    assert either.spans == [replace(s, resource={"service.name": "turnscope"}) for s in expected]

    code, report = send(either)
    assert (code, report["spans"], report["already_sent"], len(either.headers)) == (0, 0, 3, 1)
    assert send(either, "--again")[1]["accepted"] == SPANS


def test_filters_ids_content_and_service(receiver, send, store):
    assert send(receiver, "--outcome", "failed")[1]["accepted"] == 3
    assert b"declined" not in receiver.bodies[0]
    turn = receiver.spans[0].trace_id
    assert send(receiver, turn[:10], "--content", "--service", "shop")[1]["accepted"] == 3
    assert (receiver.spans[3].error, receiver.spans[3].resource) == (
        "declined",
        {"service.name": "shop"},
    )
    assert send(receiver)[1]["accepted"] == SPANS - 3


def test_turns_sent_with_content_are_not_sent_again_without(receiver, send):
    send(receiver, "--content")
    assert send(receiver)[1]["already_sent"] == 3


def test_a_busy_receiver_is_retried_no_sooner_than_it_asks(either, send, monkeypatch):
    waits = []
    monkeypatch.setattr(exporting.time, "sleep", waits.append)
    either.answers += [Answer(503), Answer(503), Answer(429, retry_after=7)]
    code, report = send(either)
    assert (code, report["retries"], len(either.headers)) == (0, 3, 4)
    assert waits[0] < waits[1] < waits[2] == 7
    assert_each_span_came_once(either)


@pytest.mark.parametrize("status", [401, 500])
def test_a_refusal_stops_the_export_and_the_next_resumes_it(either, send, small_batches, status):
    either.answers += [Answer(), Answer(status)]
    code, report = send(either)
    taken = len(either.span_ids())
    assert (code, report["retries"], len(either.headers)) == (1, 0, 2)
    assert (report["accepted"], report["unsent"]) == (taken, SPANS - taken)
    assert 0 < taken < 4, "the first batch should end inside the first turn"
    assert "as told" in report["problems"][0]
    code, report = send(either)
    assert (code, report["accepted"]) == (0, SPANS - taken)
    assert_each_span_came_once(either)


def test_one_bad_batch_does_not_hold_up_the_rest(either, send, small_batches):
    either.answers += [Answer(400)]
    code, report = send(either)
    assert (code, report["retries"]) == (1, 0)
    assert 0 < report["unsent"] < 4
    assert send(either)[0] == 0
    assert_each_span_came_once(either)


def test_partial_success_fails_and_is_never_retried(either, send):
    either.answers += [Answer(rejected=5)]
    code, report = send(either)
    assert (code, report["accepted"], report["rejected"], report["unsent"]) == (1, SPANS - 5, 5, 0)
    assert report["problems"] == ["too old"]
    send(either)
    assert len(either.headers) == 1


def test_status_tells_of_rejected_spans_until_they_go_again(receiver, send, cli, store):
    receiver.answers += [Answer(rejected=2)]
    send(receiver)
    assert "0 not sent; it rejected 2 spans" in cli("status", "--store", store.folder)[1]
    send(receiver, "--again")
    assert "3 turns sent, 0 not sent\n" in cli("status", "--store", store.folder)[1]


@pytest.mark.slow
def test_a_turn_that_an_import_updates_is_sent_again(receiver, send, store):
    send(receiver)
    asked, answered = [asks("a")], [asks("a"), user(result("a"))]
    for history, modes in [(asked, {}), (answered, {}), (answered, {"charge_card": "write"})]:
        run_import(store.folder, history, modes=modes)
        assert [backlog.unsent for backlog in export_backlog(store)] == [1]
        assert [send(receiver)[1]["turns"] for _ in range(2)] == [1, 0]


def test_content_that_comes_later_goes_only_where_content_goes(receiver, send, store):
    turn = executed("R W")
    store.add(turns_from_spans(spans_of(turn)))
    send(receiver)
    send(receiver, "--content")
    store.add([turn.events])
    assert [send(receiver, *options)[1]["turns"] for options in ([], ["--content"])] == [0, 1]


def test_standard_output_gets_spans_by_default(cli, store):
    assert "resourceSpans" in cli("export", "--store", store.folder, "-o", "-")[1]


@pytest.mark.parametrize("protocol", ["http", "grpc"])
def test_a_lasting_outage_is_reported(protocol, send):
    receiver = Receiver(protocol)
    code, report = send(receiver, "--retry-for", "0")
    assert (code, report["accepted"], report["unsent"]) == (1, 0, SPANS)
    assert "refused" in report["problems"][0]


@pytest.mark.parametrize("protocol", ["http", "grpc"])
def test_an_export_outlasts_a_short_outage(protocol, store):
    receiver = Receiver(protocol)

    def start_on_second_retry(report, waiting):
        if waiting and report.retries == 2:
            receiver.__enter__()

    destination = Destination.of(receiver.url, protocol)
    try:
        report = exporting.export(store, destination, watch=start_on_second_retry)
    finally:
        receiver.__exit__()
    assert (report.ok, report.retries) == (True, 2)
    assert_each_span_came_once(receiver)


def test_a_hang_up_during_the_tls_handshake_is_retried(store):
    def hang_up():
        with listener.accept()[0] as connection:
            connection.recv(4096)

    def stop_at_the_retry(report, waiting):
        raise InterruptedError(waiting)

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=hang_up, daemon=True).start()
        destination = Destination.of(f"https://127.0.0.1:{listener.getsockname()[1]}")
        with pytest.raises(InterruptedError, match=r"EOF.*trying again"):
            exporting.export(store, destination, watch=stop_at_the_retry)


def test_the_exporter_adds_no_other_endpoints_key_and_logs_nothing(
    either, send, monkeypatch, caplog
):
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", Receiver().url)
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_HEADERS", "x-key=of-another")
    either.answers += [Answer(503)]
    assert send(either)[0] == 0
    assert "OTel-OTLP-Exporter-Python" in either.headers[0]["user-agent"]
    assert ("x-key" in either.headers[0], caplog.text) == (False, "")


def test_grpc_out_of_resources_with_no_delay_is_not_retried(send):
    with Receiver("grpc") as receiver:
        receiver.answers += [Answer(429)]
        code, report = send(receiver)
    assert (code, report["retries"]) == (1, 0)


@pytest.mark.parametrize("answer", [Answer(page=b"<!doctype html>"), Answer(307)])
def test_a_web_page_or_a_redirect_is_no_acceptance(receiver, send, answer):
    receiver.answers += [answer]
    code, report = send(receiver)
    assert (code, report["accepted"], receiver.paths) == (1, 0, ["/v1/traces"])


def test_batches_are_bounded_in_bytes(send, store):
    def large(event):
        return replace(event, output="x " * 90_000) if isinstance(event, CallFinished) else event

    store.add([executed("R " * 30, edit=large).events])
    with Receiver("grpc") as receiver:
        assert send(receiver, "--content")[0] == 0
    sizes = [*map(len, receiver.bodies)]
    assert sum(sizes) > 4 * 2**20
    assert max(sizes) <= encoding.BATCH_BYTES


async def test_a_running_turn_is_left_for_later(receiver, send, store):
    stage = Stage()
    with stage.executor(store=store.folder) as executor:
        task = await started(executor.turn(response("W")))
        assert send(receiver)[1]["running"] == 1
        await stage.finish(0)
        await task
    assert send(receiver)[1]["accepted"] == 2


def test_a_torn_ledger_costs_only_its_last_line(receiver, send, store, small_batches):
    send(receiver)
    (ledger,) = (store.folder / "exports").glob("*.sent")
    ledger.write_bytes(ledger.read_bytes()[:-5])
    assert 0 < send(receiver)[1]["accepted"] < 4
    assert send(receiver)[1]["spans"] == 0


def test_the_report_in_words_holds_no_credential(receiver, cli, store):
    receiver.answers += [Answer(401)]
    url = receiver.url.replace("//", "//user:hunter2@")
    code, said = cli("export", "--store", store.folder, "--endpoint", url)
    assert code == 1
    assert said.splitlines() == [
        f"{receiver.url}/v1/traces accepted 0 of the 12 spans of 3 turns.",
        "HTTP 401 Unauthorized: as told",
        "The same command will send the 12 spans left.",
    ]


def test_honeycomb_gets_its_key_and_each_key_has_its_own_ledger(receiver, send, store, monkeypatch):
    assert send(receiver, "--honeycomb")[0] == 2
    for key in ("key-of-staging", "key-of-production"):
        monkeypatch.setenv("HONEYCOMB_API_KEY", key)
        assert send(receiver, "--honeycomb")[1]["accepted"] == SPANS
        assert receiver.headers[-1]["x-honeycomb-team"] == key
    assert not any(b"key-of" in path.read_bytes() for path in store.folder.glob("exports/*"))
    assert honeycomb().url == "https://api.honeycomb.io/v1/traces"
    assert honeycomb(EU).url == "https://api.eu1.honeycomb.io/v1/traces"


@pytest.mark.parametrize(
    ("variables", "given", "url", "protocol"),
    [
        ({"ENDPOINT": "http://a.test/otlp/"}, None, "http://a.test/otlp/v1/traces", "http"),
        (
            {"TRACES_ENDPOINT": "http://a.test/in", "ENDPOINT": "x"},
            None,
            "http://a.test/in",
            "http",
        ),
        ({"ENDPOINT": "http://a.test:4317"}, None, "http://a.test:4317", "grpc"),
        ({"ENDPOINT": "a.test:443", "PROTOCOL": "grpc"}, None, "https://a.test:443", "grpc"),
        ({"ENDPOINT": "a.test:4317", "INSECURE": "true"}, None, "http://a.test:4317", "grpc"),
        ({}, "a.test:4318", "http://a.test:4318/v1/traces", "http"),
        ({}, "https://a.test/in", "https://a.test/in", "http"),
    ],
)
def test_where_spans_go(monkeypatch, variables, given, url, protocol):
    for name, value in variables.items():
        monkeypatch.setenv(f"OTEL_EXPORTER_OTLP_{name}", value)
    destination = Destination.of(given)
    assert (destination.url, destination.protocol) == (url, protocol)


def test_one_endpoints_key_never_goes_to_another(monkeypatch):
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", "https://a.test")
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_HEADERS", "X-Key=a%20b")
    assert (
        Destination.of().headers == Destination.of("https://a.test").headers == (("x-key", "a b"),)
    )
    assert Destination.of("https://b.test").headers == local_jaeger().headers == ()
    assert Destination.of("http://a.test").headers == ()
    with pytest.raises(DestinationError):
        Destination.of(headers={"x-key": "a\r\nx-other: b"})


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ((), "name where to export"),
        (("--endpoint", "ftp://127.0.0.1"), "must be a URL"),
        (("--format", "bundle"), "needs -o"),
        (("-o", "turns.txt"), "give --format"),
        (("-o", "turns.json", "--again"), "either"),
        (("-o", "nowhere/turns.json"), "cannot write"),
        (("-o", "store/traces.duckdb", "--format", "bundle"), "store's own"),
        (("no-such-id", "-o", "turns.json"), "no turn"),
    ],
)
def test_bad_usage_is_named(cli, store, monkeypatch, options, complaint):
    monkeypatch.chdir(store.folder.parent)
    code, said = cli("export", "--store", store.folder, *options)
    assert code == 2
    assert complaint in said
    assert [path.name for path in store.folder.parent.iterdir()] == ["store"]


def test_otlp_json_is_as_the_specification_says(cli, store):
    code, said = cli("export", "--store", store.folder, "--format", "otlp-json", "-o", "-")
    (group,) = json.loads(said)["resourceSpans"]
    spans = group["scopeSpans"][0]["spans"]
    assert (code, len(spans)) == (0, SPANS)
    for span in spans:
        assert re.fullmatch("[0-9a-f]{32}/[0-9a-f]{16}", f"{span['traceId']}/{span['spanId']}")
        assert (span["kind"], span["startTimeUnixNano"].isdigit()) == (1, True)
    assert {"key": "turnscope.call.position", "value": {"intValue": "0"}} in spans[0]["attributes"]


def test_parquet_has_a_row_for_each_chosen_call(cli, store, tmp_path):
    path = tmp_path / "calls.parquet"
    assert (
        cli("export", "--store", store.folder, "-o", path, "--tool", "X", "--json")[1]["rows"] == 4
    )
    assert duckdb.read_parquet(str(path)).shape[0] == 4


@pytest.mark.parametrize(
    ("name", "options"), [("a.json", ()), ("a.json", ("--content",)), ("a.bundle", ())]
)
@pytest.mark.slow
def test_the_demo_replays_after_export_and_import(cli, demo, tmp_path, name, options):
    path, copy = tmp_path / name, tmp_path / "copy"
    assert cli("export", "--store", demo, "-o", path, *options)[0] == 0
    assert cli("import", path, "--store", copy)[0] == 0
    assert cli("replay", "--all", "--store", copy) == cli("replay", "--all", "--store", demo)
    decisions = "FROM decisions ORDER BY ALL"
    assert Store(copy).sql(decisions) == Store(demo).sql(decisions)
    logs = [{turn.id: turn.events for turn in Store(folder).records()} for folder in (copy, demo)]
    assert (logs[0] == logs[1]) == (name == "a.bundle" or bool(options))


def test_spans_of_format_1_still_replay(cli, tmp_path):
    assert cli("import", Path(__file__).with_name("format-1.jsonl"), "--store", tmp_path)[0] == 0
    assert {replay(turn).status for turn in Store(tmp_path).records()} == {"identical"}


def bundled(turns):
    file = io.BytesIO()
    write_bundle(turns, file)
    return file.getvalue()


def test_a_bundle_survives_editors_and_concatenation():
    turns = [*map(executed, PLANS)]
    saved = b"\xef\xbb\xbf\n" + (bundled(turns[:1]) + bundled(turns[1:])).replace(
        b"\n", b"\r\n\r\n"
    )
    assert is_bundle(saved[:64])
    assert [*read_bundle(io.BytesIO(saved))] == [turn.events for turn in turns]


@pytest.mark.parametrize(
    ("damage", "complaint"),
    [
        (lambda lines: lines[:-1], "cut short"),
        (lambda lines: [lines[0], *lines[2:]], "lines are missing"),
        (lambda lines: [lines[0], lines[1][:40]], "line 2 of the bundle is damaged"),
        (lambda lines: [b'{"turnscope_bundle":99}'], "upgrade"),
        (lambda lines: [b"{", b'  "turnscope_bundle": 1', b"}"], "pretty-printed"),
    ],
)
def test_a_damaged_bundle_says_how(damage, complaint):
    lines = damage(bundled(map(executed, PLANS)).splitlines())
    with pytest.raises(BundleError, match=complaint):
        list(read_bundle(io.BytesIO(b"\n".join(lines))))


@pytest.mark.skipif(not hasattr(os, "geteuid") or os.geteuid() != 0, reason="needs root")
def test_exporting_as_root_leaves_the_ledger_to_the_stores_owner(receiver, send, store):
    os.chown(store.folder, 1234, 1234)
    send(receiver)
    made = list(store.folder.glob("exports")) + list(store.folder.glob("exports/*"))
    assert [path.stat().st_uid for path in made] == [1234] * 3
