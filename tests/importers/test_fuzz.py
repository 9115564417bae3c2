"""Whatever is done to a good file, it gives valid turns or named problems, never a crash."""

import io
import json
import os

import msgspec
from hypothesis import given, settings
from hypothesis import strategies as st

from support.importing import FIXTURES, as_lines, records_in
from turnscope.integrations.importers.documents import READ_ERRORS, InputFile, UnreadableError
from turnscope.integrations.importers.observed import digest
from turnscope.integrations.importers.reimport.fingerprints import fingerprints_of
from turnscope.integrations.importers.routing import DocumentRouter
from turnscope.integrations.importers.sources.sink import Sink
from turnscope.integrations.importers.spans.pool import SpanPool, SpanSink
from turnscope.model import Event, TurnRecord
from turnscope.model.report.verdict import verdict_of
from turnscope.replay import what_if
from turnscope.storage import TurnRedactor

EXAMPLES = int(os.environ.get("FUZZ_EXAMPLES", "200"))
PATHS = sorted([*FIXTURES.iterdir(), *FIXTURES.with_name("libraries").iterdir()])
ODD_VALUES = st.sampled_from(
    [
        *(None, True, 0, -1, 2**63, 10**30, 1e300, float("nan"), "", "null", "\ud83d", "{", "\x00"),
        *([], {}, [[]], [{}], [None], {"type": []}, "0001-01-01T00:00:00+23:59", "9" * 5000),
        *("9999-12-31T23:59:59Z", "2027-01-02T09:00:00Z", "shell_call", "computer_call"),
    ]
)


def places_in(value):
    keys = value if isinstance(value, dict) else range(len(value))
    for key in keys:
        yield value, key
        if isinstance(value[key], dict | list):
            yield from places_in(value[key])


@st.composite
def reshaped_files(draw):
    path = draw(st.sampled_from(PATHS))
    values = records_in(path) if path.suffix == ".jsonl" else [json.loads(path.read_bytes())]
    for _ in range(draw(st.integers(1, 4))):
        places = list(places_in(values)) or [([None], 0)]
        somewhere = st.integers(0, len(places) - 1).map(places.__getitem__)
        holder, key = draw(somewhere)
        if draw(st.integers(0, 4)) == 0:
            del holder[key]
        else:
            borrowed = somewhere.map(lambda place: place[0][place[1]])
            holder[key] = json.loads(json.dumps(draw(ODD_VALUES | borrowed)))
    return as_lines(values)


@st.composite
def damaged_files(draw):
    content = draw(st.sampled_from(PATHS)).read_bytes()
    start = draw(st.integers(0, len(content)))
    return (
        content[:start] + draw(st.binary(max_size=6)) + content[start + draw(st.integers(0, 300)) :]
    )


def read(content):
    turns = []

    def take_history(history):
        for turn, fingerprint in zip(history.turns, fingerprints_of(history, b"key"), strict=True):
            turn.id = digest(fingerprint)
            turns.append(turn)

    def ignore(*_): ...

    pool = SpanPool(SpanSink(turns.append, ignore, ignore))
    reader = DocumentRouter(Sink(turns.append, take_history, ignore), pool.add)
    try:
        for document in InputFile(io.BytesIO(content), None, lambda count: None).documents():
            reader.read(document)
    except (UnreadableError, *READ_ERRORS):
        pass
    reader.flush(growing=False)
    pool.close()
    return turns


@settings(max_examples=EXAMPLES)
@given(reshaped_files() | damaged_files())
def test_every_turn_from_a_damaged_file_is_valid(content):
    turns = read(content)
    for turn in turns:
        _, encoded = TurnRedactor().encode(turn.events())
        record = TurnRecord.from_events(msgspec.json.decode(encoded, type=list[Event]))
        assert len(record.id) == 32
        assert all(0 <= (event.at or 0) < 2**63 for event in record.events)
        assert all((call.duration or 0) >= 0 for call in record.calls)
        assert verdict_of(record).headline
        assert len(what_if(record).simulated.calls) == len(record.calls)
    assert [turn.id for turn in read(content)] == [turn.id for turn in turns]
