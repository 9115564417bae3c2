import gzip
import json
import os
import random
import shutil
import socket
import subprocess
import sys
import threading
from collections import deque
from contextlib import suppress
from itertools import count
from pathlib import Path

import grpc
import pytest
import requests
from google.rpc.status_pb2 import Status

from support.sending import MODES, PROTOBUF, booking, call, eventually, post, protobuf, serving
from support.tui import driving
from support.turns import executed
from turnscope.integrations.backends.export import export
from turnscope.integrations.importers import Importer
from turnscope.integrations.receiver import ListenError, Receiver, inbox, pipeline, service
from turnscope.model.findings import check_turn
from turnscope.replay import App, replay
from turnscope.storage import Store, StoreError, TurnFilter
from turnscope.tracer import Executor, Redaction, tool
from turnscope.tracer.spans import spans_of
from turnscope.tracer.spans.otlp.destination import Destination
from turnscope.tracer.spans.otlp.encoding import otlp_json

JSON = {"content-type": "application/json"}
FREE = "127.0.0.1:0"


@pytest.fixture(autouse=True)
def _no_lingering(monkeypatch):
    monkeypatch.setattr(pipeline, "LINGER_SECONDS", 0.01)
    monkeypatch.setattr(pipeline, "RETRY_SECONDS", 0.01)


def listening(store, **options):
    return Receiver(store, http=FREE, grpc=FREE, modes=MODES, **options)


def outcomes(store):
    return [[call.outcome for call in turn.calls] for turn in Store(store).records()]


def test_every_encoding_becomes_a_turn_with_its_finding(tmp_path):
    zipped = {"content-encoding": "gzip"}
    with listening(tmp_path) as receiver:
        http, over_grpc = receiver.http.url, receiver.grpc.url
        answers = [
            post(http, protobuf(booking(0))),
            post(http, gzip.compress(protobuf(booking(1))), PROTOBUF | zipped),
            post(http, otlp_json(booking(2), {}), JSON),
            post(http, gzip.compress(otlp_json(booking(3), {})), JSON | zipped),
        ]
        assert call(over_grpc, protobuf(booking(4))) == "OK"
        assert call(over_grpc, protobuf(booking(5)), (), grpc.Compression.Gzip) == "OK"
    assert [(a.status_code, a.content) for a in answers] == [(200, b"")] * 2 + [(200, b"{}")] * 2
    assert outcomes(tmp_path) == [["error", "ok"]] * 6
    for turn in Store(tmp_path).records():
        assert "write_after_failure" in [finding.rule for finding in check_turn(turn)]
    assert not list(tmp_path.glob("inbox/*.spans"))


def test_turnscopes_own_spans_replay(tmp_path, demo):
    with listening(tmp_path) as receiver:
        to = Destination.of(receiver.grpc.url, "grpc")
        assert export(Store(demo), to, content=True, again=True).ok
    logs = [{turn.id: turn.events for turn in Store(at).records()} for at in (tmp_path, demo)]
    assert logs[0] == logs[1]


def test_a_call_shows_before_its_root_and_a_restart_completes_its_turn(tmp_path):
    asked, charge, email, root = booking(0)
    own = spans_of(executed("R W"))
    with listening(tmp_path) as receiver:
        post(receiver.http.url, protobuf([charge]))
        eventually(lambda: outcomes(tmp_path) == [["error"]])
        post(receiver.http.url, protobuf(own[:1]))
    with listening(tmp_path) as receiver:
        post(receiver.http.url, protobuf([root, email, charge, asked, *own[1:]]))
    assert sorted(outcomes(tmp_path)) == [["error", "ok"], ["ok", "ok"]]
    assert replay(Store(tmp_path).resolve(own[0].trace_id)).status == "identical"


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(5))
def test_spans_in_any_order_and_twice_give_the_same_turns(tmp_path, seed):
    spans = [span for number in range(3) for span in booking(number)] * 2
    random.Random(seed).shuffle(spans)
    with listening(tmp_path) as receiver:
        for span in spans:
            post(receiver.http.url, protobuf([span]))
            Store(tmp_path).count()  # gives the receiver time to store each state
    assert outcomes(tmp_path) == [["error", "ok"]] * 3


def test_the_inbox_is_redacted_and_gives_the_same_turns_as_the_spans_did(tmp_path):
    secret, store, copy = "hunter2-hunter2", tmp_path / "store", tmp_path / "copy"
    trace = booking(0, json.dumps({"password": secret}), f"signed in with {secret}")
    trace[3].attributes["http.request.header.authorization"] = "Bearer 9fA3kq81LzPw0Xv7"
    with listening(store) as receiver:
        for span in trace:
            post(receiver.http.url, protobuf([span]))
        shutil.copytree(store / "inbox", copy / "inbox")
    shutil.copy(store / "redaction.key", copy)
    (kept,) = (path.read_text() for path in copy.glob("inbox/*.spans"))
    assert ("signed in with" in kept, secret in kept, "9fA3kq" in kept) == (True, False, False)
    with (copy / "inbox" / "000000000001.spans").open("w") as torn:
        torn.write(kept[:50])
    with listening(copy):
        pass
    logs = [[turn.events for turn in Store(at).records()] for at in (store, copy)]
    assert logs[0] == logs[1]
    assert secret not in str(logs)


@pytest.mark.parametrize("options", [{"record_content": False}, {"secret": "guest"}])
@pytest.mark.slow
def test_what_the_app_keeps_private_stays_out_of_the_inbox(tmp_path, options):
    @tool(record_content=options.get("record_content", True))
    def send_email(guest: str): ...

    app = App.of(
        Executor([send_email], store=None, redaction=Redaction(keys=options.get("secret", ())))
    )
    with listening(tmp_path, app=app) as receiver:
        post(receiver.http.url, protobuf(booking(0, '{"guest": "Ms Private"}')))
        (kept,) = (path.read_text() for path in tmp_path.glob("inbox/*.spans"))
    assert ("send_email" in kept, "Private" in kept) == (True, False)


@pytest.mark.slow
def test_a_bad_request_gets_otlps_error_and_harms_nothing(tmp_path):
    good, zipped = protobuf(booking(0)), PROTOBUF | {"content-encoding": "gzip"}
    huge = bytes(service.MAX_REQUEST_BYTES + 1)
    no_id = {"resourceSpans": [{"scopeSpans": [{"spans": [{"traceId": "", "spanId": ""}]}]}]}
    with listening(tmp_path) as receiver:
        url = receiver.http.url
        for body, headers, status in [
            (good[:-3], PROTOBUF, 400),
            (good, zipped, 400),
            (gzip.compress(good)[:-40], zipped, 400),
            (huge, PROTOBUF, 413),
            (gzip.compress(huge, 1), zipped, 413),
            (good, {"content-type": "text/plain"}, 415),
            (good, PROTOBUF | {"origin": "null"}, 403),
        ]:
            answer = post(url, body, headers)
            assert (answer.status_code, bool(Status.FromString(answer.content).message)) == (
                status,
                True,
            )
        for body in (b"{", b"[]", b"\xff", b'{"spans": []}', b"[" * 10**5, json.dumps(no_id)):
            answer = post(url, body, JSON)
            assert (answer.status_code, answer.json()["code"]) == (400, 3), body[:20]
        assert post(url, good, path="/v1/metrics").status_code == 404
        assert call(receiver.grpc.url, good[:-3]) == "INVALID_ARGUMENT"
        assert call(receiver.grpc.url, huge) == "RESOURCE_EXHAUSTED"
        assert (post(url, b"").status_code, receiver.received) == (200, 0)
        assert post(url, good).status_code == 200
    assert outcomes(tmp_path) == [["error", "ok"]]


def test_a_token_is_required_once_it_is_set_and_is_never_shown(tmp_path):
    body, right = protobuf(booking(0)), {"authorization": "Bearer sesame"}
    with listening(tmp_path, token="sesame") as receiver:
        for wrong in ({}, {"authorization": "Bearer other"}, {"authorization": "sesame"}):
            assert post(receiver.http.url, body, PROTOBUF | wrong).status_code == 401
            assert call(receiver.grpc.url, body, [*wrong.items()]) == "UNAUTHENTICATED"
        assert receiver.received == 0
        assert post(receiver.http.url, body, PROTOBUF | right).status_code == 200
        assert call(receiver.grpc.url, body, [*right.items()]) == "OK"
        assert "sesame" not in receiver.instructions()


def test_any_address_but_loopback_needs_a_token(tmp_path):
    # A receiver binds nothing until it is started.
    for options in ({"http": "0.0.0.0:0"}, {"grpc": "[::]:0"}):
        with pytest.raises(ListenError, match="TURNSCOPE_TOKEN"):
            Receiver(tmp_path, **options)
        assert Receiver(tmp_path, token="sesame", **options).received == 0


def test_what_stops_it_from_starting_is_one_line(tmp_path, cli):
    with socket.create_server(("127.0.0.1", 0)) as other, listening(tmp_path / "taken"):
        used = f"127.0.0.1:{other.getsockname()[1]}"
        for http, over_grpc, store, complaint in [
            (used, FREE, "new", "the port is in use; choose another with --http"),
            (FREE, used, "new", "the port is in use; choose another with --grpc"),
            ("127.0.0.1", FREE, "new", "give HOST:PORT"),
            ("off", "off", "new", "both be off"),
            (FREE, FREE, "taken", "another receiver"),
        ]:
            code, said = cli(
                "serve", "--http", http, "--grpc", over_grpc, "--store", tmp_path / store
            )
            assert (code, complaint in said, said.count("\n")) == (2, True, 1), said
    assert not (tmp_path / "new").exists()


def test_a_busy_store_makes_senders_retry_and_loses_nothing(tmp_path, monkeypatch):
    def refuse(*_, **__):
        raise StoreError("another program has the database")

    monkeypatch.setattr(pipeline, "MAX_WAITING_SPANS", 4)
    monkeypatch.setattr(pipeline, "SECONDS_FOR_ROOM", 0)
    with listening(tmp_path) as receiver:
        with monkeypatch.context() as busy:
            busy.setattr("turnscope.storage.db.database.attach", refuse)
            numbers = count()
            while (answer := post(receiver.http.url, protobuf(booking(next(numbers))))).ok:
                pass
            assert (answer.status_code, answer.headers["retry-after"]) == (503, "1")
            assert "another program" in eventually(lambda: receiver.problem)
            eventually(lambda: call(receiver.grpc.url, protobuf(booking(0))) == "UNAVAILABLE")
        eventually(lambda: not receiver.problem)
    assert outcomes(tmp_path) == [["error", "ok"]] * (next(numbers) - 1)


def test_a_request_that_breaks_the_importer_holds_up_no_other(tmp_path, monkeypatch, caplog):
    def add_spans(self, spans, add=Importer.add_spans):
        add(self, [span for span in spans if 1 / (int(span.trace_id, 16) - 2)])

    monkeypatch.setattr(Importer, "add_spans", add_spans)
    with listening(tmp_path) as receiver:
        for number in range(3):
            post(receiver.http.url, protobuf(booking(number)))
    assert outcomes(tmp_path) == [["error", "ok"]] * 2
    assert "4 spans could not be read (ZeroDivisionError)" in caplog.text


def test_the_inbox_keeps_only_its_latest_stored_files(tmp_path, monkeypatch):
    monkeypatch.setattr(inbox, "_FILE_BYTES", 0)
    monkeypatch.setattr(inbox, "KEPT_BYTES", 25)
    box = inbox.Inbox(tmp_path)
    for _ in range(5):
        box.append(b"123456789")
        files = box.full_files()
    box.trim(files[:4])
    assert box.full_files() == files[2:]
    os.utime(files[2], (0, 0))
    box.trim(files[2:4])
    assert box.full_files() == files[3:]


@pytest.mark.slow
@pytest.mark.timeout(1200)
def test_kills_under_load_lose_no_acknowledged_span_and_double_no_call(tmp_path):
    """Each request is sent until it is acknowledged, and never after. Try SERVE_KILLS=50."""
    chance, numbers, unsent, own_turns = random.Random(0), count(), deque(), []

    def add_traces():
        own_turns.append(turn := executed("R W! W"))
        spans = [span for _ in range(10) for span in booking(next(numbers))]
        spans += spans_of(turn, content=True)
        chance.shuffle(spans)
        unsent.extend(protobuf(spans[start::4]) for start in range(4))

    def send(http, over_grpc, more):
        with suppress(requests.RequestException):
            while unsent or (more and not add_traces()):
                body = unsent[0]
                if chance.random() < 0.8:
                    post(http, body).raise_for_status()
                elif call(over_grpc, body) != "OK":
                    return
                unsent.popleft()

    for _ in range(int(os.environ.get("SERVE_KILLS", 4))):
        with serving(tmp_path) as (process, *urls):
            threading.Timer(chance.uniform(0.05, 1.5), process.kill).start()
            send(*urls, more=True)
    with serving(tmp_path) as (process, *urls):
        eventually(lambda: send(*urls, more=False) or not unsent, 300)
        process.terminate()
        assert process.wait() == 0
    store, traces = Store(tmp_path), next(numbers)
    print(f"{traces * 4 + len(own_turns) * 4:,} spans were acknowledged")
    foreign = [turn for turn in store.records() if turn.policy is None]
    assert [[call.outcome for call in turn.calls] for turn in foreign] == [["error", "ok"]] * traces
    own = {turn.id: turn.events for turn in store.records(TurnFilter(policy="planned"))}
    assert own == {turn.id: turn.events for turn in own_turns}


@pytest.mark.slow
async def test_an_unchanged_pydantic_ai_agent_shows_in_the_tui(tmp_path):
    agent = Path(__file__).parents[2] / "examples" / "pydantic_ai_otel.py"
    with serving(tmp_path) as (_, http, _):
        async with driving(tmp_path, size=(140, 30), poll_seconds=1) as tui:
            variables = os.environ | {"OTEL_EXPORTER_OTLP_ENDPOINT": http}
            subprocess.run([sys.executable, agent], env=variables, check=True)  # noqa: ASYNC221
            await tui.until(lambda: "write_after_failure" in tui.text)
    assert ["error", "ok"] in outcomes(tmp_path)
