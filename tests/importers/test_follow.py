"""Files that change between imports, or while one follows them."""

import gzip
import json
import signal
import subprocess
import sys
from datetime import timedelta

import pytest

from support.importing import (
    FIXTURES,
    as_lines,
    asks,
    outcomes_of,
    records_in,
    result,
    run_import,
    user,
    with_calls,
)
from support.stores import start_python
from turnscope.integrations.importers import Follower, Importer
from turnscope.storage import Retention, Store, StoreBusyError

READER = """
    import duckdb, sys
    db = duckdb.connect(sys.argv[1], read_only=True)
    print("open", flush=True)
    sys.stdin.read()
"""
TRANSCRIPT = (FIXTURES / "claude-code.jsonl").read_bytes()


def test_only_files_that_have_changed_are_read_again(tmp_path):
    (folder := tmp_path / "logs").mkdir()
    (folder / "session.jsonl").write_bytes(TRANSCRIPT)
    (folder / "notes.txt").write_text("not JSON")
    (history := folder / "history.json").write_text(json.dumps([user("go"), asks("a")]))
    first, _ = run_import(store := tmp_path / "store", folder)
    again, _ = run_import(store, folder)
    assert (again.unchanged_files, again.unchanged, again.calls) == (2, first.added, first.calls)
    assert (again.files, again.skipped_files, again.unknown_modes) == (
        first.files,
        1,
        first.unknown_modes,
    )

    history.write_text(json.dumps([user("go"), asks("a"), user(result("a"))]))
    grown, _ = run_import(store, folder)
    assert (grown.unchanged_files, grown.updated) == (1, 1)
    assert run_import(store, folder, modes={"Bash": "write"})[0].updated == 1
    Store(store).prune(Retention(max_age=timedelta(microseconds=1)))
    assert run_import(store, folder, modes={"Bash": "write"})[0].added == first.added


def test_an_unchanged_file_of_spans_is_read_with_the_rest_of_its_trace(tmp_path):
    (folder := tmp_path / "spans").mkdir()
    for number, request in enumerate(records_in("otlp.jsonl")):
        (folder / f"{number}.json").write_text(json.dumps(request))
        _, turns = run_import(tmp_path / "store", folder)
    assert outcomes_of(turns) == [["error", "ok"]]
    report, _ = run_import(tmp_path / "store", folder)
    assert (report.unchanged_files, report.unchanged) == (number + 1, 1)


@pytest.mark.parametrize(
    "name", ["claude-code.jsonl", pytest.param("codex.jsonl", marks=pytest.mark.slow)]
)
def test_a_followed_transcript_ends_like_one_imported_whole(name, tmp_path):
    content, path = (FIXTURES / name).read_bytes(), tmp_path / "logs" / name
    path.parent.mkdir()
    follower = Follower(Importer(store := Store.create(tmp_path / "followed")), [path.parent])
    states = set()
    with path.open("wb", buffering=0) as file:
        for start in range(0, len(content), 450):  # in the middle of lines
            file.write(content[start : start + 450])
            assert follower.look().problems == []
            states |= {call.status for turn in store.records() for call in turn.calls}
    follower.finish()
    assert "running" in states
    assert "lost" not in states
    _, whole = run_import(tmp_path / "whole", path)
    assert [turn.events for turn in store.records()] == [turn.events for turn in whole]
    assert run_import(store.folder, path)[0].unchanged_files == 1


@pytest.mark.parametrize("save", [lambda text: text, gzip.compress], ids=["pretty", "gzipped"])
def test_a_file_that_is_written_anew_is_read_from_its_start(save, tmp_path):
    history, path = [user("go"), asks("a"), user(result("a")), asks("b", n=2)], tmp_path / "history"
    follower = Follower(Importer(store := Store.create(tmp_path / "store")), [path])
    for length in (2, 4):
        path.write_bytes(save(json.dumps(history[:length], indent=2).encode()))
        assert follower.look().added == length // 2
    assert follower.finish().problems == []
    assert outcomes_of(store.records()) == [["ok"], ["lost"]]


@pytest.mark.slow
@pytest.mark.parametrize("ending", ["closed", signal.SIGINT])
def test_a_pipe_shows_as_it_is_written(ending, tmp_path):
    command = [sys.executable, "-m", "turnscope.cli", "import", "--follow", "--store", tmp_path]
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen(command, **pipes) as process:
        process.stdin.write(as_lines([user("go"), asks("a")]))
        process.stdin.flush()
        assert any(b"1 new turn" in line for line in process.stderr)
        assert outcomes_of(with_calls(Store(tmp_path).records())) == [[None]]
        process.stdin.close() if ending == "closed" else process.send_signal(ending)
        assert b"1 turn with 1 call" in process.stdout.read()
        assert process.wait() == 0
    assert outcomes_of(Store(tmp_path).records()) == [["lost"]]


@pytest.mark.slow
def test_what_a_busy_store_does_not_take_is_stored_at_the_next_look(tmp_path):
    run_import(folder := tmp_path / "store", [asks("a")])
    (path := tmp_path / "session.jsonl").write_bytes(TRANSCRIPT)
    follower = Follower(Importer(Store(folder)), [path])
    with start_python(READER, folder / "traces.duckdb") as reader:
        assert reader.stdout.readline() == "open\n"
        with pytest.raises(StoreBusyError):
            follower.look()
    assert follower.look().added == 2
