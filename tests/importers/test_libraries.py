"""What real frameworks and instrumentation wrote while a mock model booked a seat.

In each run the model asks for a charge, which is declined, and an email, which goes out. The files
in libraries/ were trimmed of tool definitions and stack traces.
"""

import gzip
import json
import random
from pathlib import Path

import pytest
from google.protobuf.json_format import ParseDict
from opentelemetry.proto.logs.v1.logs_pb2 import LogsData
from opentelemetry.proto.trace.v1.trace_pb2 import TracesData

from support.importing import findings_of, outcomes_of, run_import, said_in, with_calls
from turnscope.integrations.importers import Importer
from turnscope.integrations.importers.spans.otlp import spans_from_otlp
from turnscope.storage import Store

LIBRARIES = Path(__file__).parent / "libraries"
WRITES = {"charge_card": "write", "send_email": "write"}


def files(pattern):
    return pytest.mark.parametrize("path", sorted(LIBRARIES.glob(pattern)), ids=lambda p: p.name)


def documents_in(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def assert_the_booking(turns):
    [turn] = with_calls(turns)
    assert [(call.name, call.outcome) for call in turn.calls] == [
        ("charge_card", "error"),
        ("send_email", "ok"),
    ]
    assert (json.loads(turn.calls[0].arguments), turn.calls[1].output) == ({"cents": 900}, "sent")
    assert "write_after_failure" in findings_of(turn)
    assert len({turn.opened.conversation for turn in turns}) == 1
    said = [text for role, text in said_in(turns) if role != "system"]
    assert said in (["Book it.", "On it.", "Booked."], ["Book it.", "Booked."])


@files("*.spans.jsonl")
def test_spans_show_the_email_after_the_failed_charge(path, tmp_path):
    report, turns = run_import(tmp_path, path, modes=WRITES)
    assert_the_booking(turns)
    assert [(t.usage.input_tokens, t.usage.output_tokens) for t in turns] == [(50, 7)] * 2
    assert turns[1].ended.latency is not None
    assert report.problems == []


@files("*.messages.json")
def test_saved_messages_show_it_too(path, tmp_path):
    report, turns = run_import(tmp_path, path, modes=WRITES)
    assert_the_booking(turns)
    assert "invalid_history" not in findings_of(turns[0])
    assert (report.problems, report.unused_modes) == ([], [])
    if path.name.startswith(("langchain", "pydantic")):
        assert (turns[0].usage.cached_tokens, turns[0].response.model) == (20, "gpt-4o")


@files("*.logs.jsonl")
@pytest.mark.parametrize("order", [1, -1])
def test_log_records_give_their_spans_content_whichever_comes_first(path, order, tmp_path):
    _, turns = run_import(tmp_path, *(documents_in(path) * 2)[::order])
    assert [call.output for call in turns[0].calls] == ["card declined", "sent"]
    assert [text for _, text in said_in(turns)] == ["Be brief.", "Book it.", "On it.", "Booked."]
    assert len({turn.opened.conversation for turn in turns}) == 1


def test_protobuf_gives_the_same_turns_as_json(tmp_path):
    paths = [LIBRARIES / "strands-span-events.spans.jsonl", *LIBRARIES.glob("*.logs.jsonl")]
    documents = [document for path in paths for document in documents_in(path)]
    bare = [
        ParseDict(document, LogsData() if "resourceLogs" in document else TracesData())
        for document in documents
    ]
    bare = [message.SerializeToString() for message in bare]
    framed = b"".join(len(request).to_bytes(4) + request for request in bare)
    _, expected = run_import(tmp_path / "json", *documents)
    for name, sources in {"bare": bare, "framed": [gzip.compress(framed)]}.items():
        report, turns = run_import(tmp_path / name, *sources)
        assert report.problems == []
        assert [turn.events for turn in turns] == [turn.events for turn in expected]
    assert "cut short" in run_import(tmp_path / "json", framed[:-9])[0].problems[0].message


@pytest.mark.parametrize(
    "name", [pytest.param("langchain-openllmetry", marks=pytest.mark.slow), "vercel-7"]
)
@pytest.mark.parametrize("seed", [None, pytest.param(1, marks=pytest.mark.slow)])
def test_spans_flushed_one_by_one_end_as_if_imported_together(name, seed, tmp_path):
    spans = spans_from_otlp(*documents_in(LIBRARIES / f"{name}.spans.jsonl"))
    if seed:
        spans = random.Random(seed).sample(spans * 2, 2 * len(spans))
    importer = Importer(store := Store.create(tmp_path), modes=WRITES)
    seen = []
    for span in spans:
        importer.add_spans([span])
        importer.flush()
        seen += outcomes_of(with_calls(store.records()))
    assert seed or seen.index([None, None]) < seen.index(["error", None]) < seen.index(
        ["error", "ok"]
    )
    assert_the_booking(turns := list(store.records()))
    assert len(turns) == 2
    for part in (spans[:2], spans[2:4]):  # as after a restart, which has lost the other spans
        (importer := Importer(store)).add_spans(part)
        importer.flush()
    assert [turn.events for turn in store.records()] == [turn.events for turn in turns]


@pytest.mark.parametrize(
    "name", ["vercel-7", pytest.param("openai-agents-openinference", marks=pytest.mark.slow)]
)
@pytest.mark.parametrize(
    "order",
    [
        (0, 1, 2),
        *(pytest.param(o, marks=pytest.mark.slow) for o in [(2, 1, 0), (1, 0, 2), (2, 0, 1)]),
    ],
)
def test_a_trace_that_is_split_over_imports_doubles_no_call(name, order, tmp_path):
    spans = spans_from_otlp(*documents_in(LIBRARIES / f"{name}.spans.jsonl"))
    parts = [spans[:1], spans[1:2], spans[2:]]
    for part in (*(parts[at] for at in order), spans):
        (importer := Importer(store := Store.create(tmp_path), modes=WRITES)).add_spans(part)
        importer.finish()
        names = [call.name for turn in store.records() for call in turn.calls]
        assert len(names) == len(set(names))
        if part is parts[order[-1]]:
            assert outcomes_of(with_calls(store.records())) == [["error", "ok"]]
    assert_the_booking(list(store.records()))
