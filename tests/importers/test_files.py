import gzip
import io
import json

import pytest

from support.importing import FIXTURES, as_lines, asks, outcomes_of, records_in, run_import
from turnscope.integrations.bundle import write_bundle
from turnscope.integrations.importers import documents
from turnscope.model import CallArrived

TRANSCRIPT = (FIXTURES / "claude-code.jsonl").read_bytes()


def documents_in(path):
    return records_in(path) if path.suffix == ".jsonl" else [json.loads(path.read_bytes())]


def copies_of(path):
    plain, values = path.read_bytes(), documents_in(path)
    pretty = "\n".join(json.dumps(value, indent=2) for value in values).encode()
    return [
        b"\xef\xbb\xbf" + plain,
        plain.replace(b"\n", b"\r\n"),
        b"\n" + plain.replace(b"\n", b"\n\n"),
        plain.decode().encode("utf-16"),
        gzip.compress(plain),
        gzip.compress(b"\xef\xbb\xbf" + pretty.replace(b"\n", b"\r\n")),
        pretty,
        b"".join(b"\xef\xbb\xbf%s\n" % json.dumps(value, indent=2).encode() for value in values),
        as_lines(values).replace(b"\n", b""),
        json.dumps(values if len(values) > 1 else values[0], indent=0).encode(),
    ]


@pytest.mark.parametrize("path", sorted(FIXTURES.iterdir()), ids=lambda path: path.name)
def test_a_file_gives_the_same_documents_however_it_was_saved(path):
    for copy in copies_of(path):
        read = [*documents.InputFile(io.BytesIO(copy), len(copy), lambda count: None).documents()]
        assert [d.value for d in read] in (documents_in(path), [documents_in(path)])


@pytest.mark.parametrize("name", ["fixtures", pytest.param("libraries", marks=pytest.mark.slow)])
def test_copies_of_every_form_add_nothing(name, tmp_path):
    paths = sorted((folder := FIXTURES.with_name(name)).iterdir())
    first, _ = run_import(tmp_path, folder)
    again, _ = run_import(tmp_path, *(copy for path in paths for copy in copies_of(path)))
    assert sum(first.files.values()) == len(paths)
    assert (again.added, again.updated, again.problems) == (0, 0, [])
    assert sum(again.files.values()) == len(paths) * len(copies_of(paths[0]))


@pytest.mark.parametrize("number", [1, 2, 7, 11])
@pytest.mark.parametrize(
    "bad", [b'{"type":"user","message":{"cont', b'{"type":', b"oops", b'{"a":"\xff"}', b"42"]
)
@pytest.mark.slow
def test_a_bad_line_is_reported_by_number_and_the_rest_is_kept(bad, number, tmp_path):
    lines = TRANSCRIPT.splitlines()
    lines.insert(number - 1, bad)
    report, turns = run_import(tmp_path, b"\n".join(lines))
    assert [(problem.line, problem.severity) for problem in report.problems] == [
        (number, "warning")
    ]
    assert outcomes_of(turns) == [["ok", "ok"], ["skipped"]]


def test_a_broken_pretty_printed_record_costs_only_itself(tmp_path):
    records = records_in("claude-code.jsonl")
    pretty = "\n".join(json.dumps(record, indent=1) for record in records)
    line = pretty[: pretty.index('"progress"')].count("\n") + 1
    report, turns = run_import(tmp_path, pretty.replace('"progress"', "progress").encode())
    assert [problem.line for problem in report.problems] == [line]
    assert len(turns) == 2


def test_half_an_emoji_and_nan_do_not_cost_a_line(tmp_path):
    odd = TRANSCRIPT.replace(b'"3 passed"', b'"3 passed \\ud83d","cost":NaN')
    report, [turn, _] = run_import(tmp_path, odd)
    assert (report.problems, turn.calls[1].output) == ([], "3 passed \ufffd")


def test_a_cut_gzip_is_an_error_and_what_came_before_is_kept(tmp_path):
    padding = as_lines({"type": "progress", "n": n} for n in range(9000))
    report, turns = run_import(tmp_path, gzip.compress(TRANSCRIPT + padding)[:-20])
    assert report.failed
    assert len(turns) == 2


@pytest.mark.parametrize("start", [b'{"messages":[', b'{\n "messages": [\n'])
def test_too_large_a_document_is_refused_before_it_is_read(start, tmp_path, monkeypatch):
    monkeypatch.setattr(documents, "MAX_DOCUMENT", 4 * 2**20)
    path, read = tmp_path / "huge.json", []
    path.write_bytes(start + b" " * 5 * 2**20)
    report, _ = run_import(tmp_path / "store", path, on_read=read.append)
    [problem] = report.problems
    assert (problem.file, problem.severity) == (str(path), "error")
    assert "512 MiB" in problem.message
    assert sum(read) <= 2**20


def test_too_long_a_line_is_left_out(tmp_path, monkeypatch):
    monkeypatch.setattr(documents, "MAX_DOCUMENT", 1000)
    report, turns = run_import(tmp_path, TRANSCRIPT.replace(b'"data":{}', b'"data":' + b"1" * 2000))
    assert [(p.line, "512 MiB" in p.message) for p in report.problems] == [(7, True)]
    assert len(turns) == 2


def test_bundles_and_stores_are_told_by_content(tmp_path):
    _, turns = run_import(tmp_path / "folder" / "theirs", TRANSCRIPT)
    write_bundle(turns, bundle := io.BytesIO())
    sources = gzip.compress(bundle.getvalue()), tmp_path / "folder"
    for kind, source in zip(("bundle", "store"), sources, strict=True):
        report, copies = run_import(tmp_path / "folder" / f"from-{kind}", source)
        assert (list(report.files), report.problems) == ([kind], [])
        assert [turn.events for turn in copies] == [turn.events for turn in turns]


def test_a_turn_that_makes_no_sense_costs_only_the_rest_of_its_bundle(tmp_path):
    _, turns = run_import(tmp_path / "theirs", TRANSCRIPT)
    first, second = turns
    second.events[:] = [event for event in second.events if type(event) is not CallArrived]
    write_bundle(turns, bundle := io.BytesIO())
    report, kept = run_import(tmp_path / "ours", bundle.getvalue(), [asks("call_0")])
    [problem] = report.problems
    assert report.failed
    assert problem.message.startswith("line 3 of the bundle is damaged")
    assert (len(kept), kept[0].events) == (2, first.events)


@pytest.mark.parametrize("first", [0, 1])
@pytest.mark.parametrize("logged", ["INFO: 200 OK", "2027-01-04 12:00:00 up", "[main] ready:"])
def test_a_log_line_among_pretty_documents_costs_only_itself(logged, first, tmp_path):
    pretty = [json.dumps(record, indent=4) for record in records_in("claude-code.jsonl")]
    lines = "".join(f"{logged}\n{document}\n" for document in pretty).splitlines()[first:]
    report, turns = run_import(tmp_path / "mixed", "\n".join(lines).encode())
    _, clean = run_import(tmp_path / "clean", TRANSCRIPT)
    assert [turn.events for turn in turns] == [turn.events for turn in clean]
    numbers = [number for number, line in enumerate(lines, 1) if line == logged]
    assert [problem.line for problem in report.problems] == numbers[:20]
