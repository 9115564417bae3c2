"""The store under crashes, damage, full disks, forks and other programs."""

import errno
import os
import re
import shutil
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import duckdb
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from support.stores import files_in, leave_journal, made, record, start_python
from turnscope.model import CallFinished, LateOutcome
from turnscope.replay import replay
from turnscope.storage import (
    Recorder,
    Store,
    StoreBusyError,
    background_fold,
    helper_process,
    recorder,
)
from turnscope.storage.db import database, fold
from turnscope.storage.db.writer import Writer
from turnscope.tracer import Executor, tool
from turnscope.tracer.scripted import reply

posix = pytest.mark.skipif(sys.platform == "win32", reason="needs fork and resource limits")

STUCK_IN_A_WRITE = """
    import os, sys
    from turnscope.tracer import Executor, tool
    from turnscope.tracer.scripted import reply

    @tool(mode="read")
    def look(): return "seen"

    @tool
    def charge():
        if "fork" in sys.argv and os.fork() == 0:
            os.write(1, b"charging\\n")
        elif "fork" not in sys.argv:
            print("charging", flush=True)
        os.read(0, 1)
        os._exit(0)

    Executor([look, charge], store=sys.argv[1]).run_sync(reply([("look", {}), ("charge", {})]))
"""
HOLD_THE_DATABASE = """
    import duckdb, sys
    db = duckdb.connect(sys.argv[1], read_only=sys.argv[2] == "True")
    print("held", flush=True)
    sys.stdin.read()
"""


def logs(store):
    return [turn.events for turn in store.records()]


@pytest.mark.parametrize("how", ["alone", pytest.param("fork", marks=posix)])
def test_a_turn_runs_until_its_process_is_killed_and_then_is_lost(tmp_path, how):
    with start_python(STUCK_IN_A_WRITE, tmp_path, how) as process:
        assert process.stdout.readline() == "charging\n"
        store = Store(tmp_path)
        (running,) = store.turns()
        assert (running.status, running.outcomes) == ("running", ("ok", None))
        assert store.status().recorders == (process.pid,)
        version = store.version()
        assert store.version() == version
        process.kill()
        process.wait()
        assert store.version() != version
        (lost,) = store.turns()
    assert (lost.status, lost.outcomes) == ("lost", ("ok", "lost"))
    assert "unknown_effect" in lost.findings
    turn = store.load(lost.turn_id)
    assert (turn.calls[0].output, replay(turn).divergence) == ("seen", None)
    assert not list(tmp_path.glob("journals/*"))


def test_a_turn_read_after_every_event_ends_as_if_read_once(tmp_path):
    turn, writer = made("R W!", conversation="c"), Recorder(tmp_path)
    log = writer.open_turn(turn.id)
    for count, event in enumerate(turn.events, 1):
        log.write([event])
        reader = Store(tmp_path, read_only=count % 2 == 0)
        assert reader.load(turn.id).events == turn.events[:count]
    writer.close()
    assert Store(tmp_path).sql("SELECT count(*) FROM calls")[1] == [(2,)]


def test_following_a_turn_writes_each_long_output_once(tmp_path):
    turn, writer = made("R " * 8), Recorder(tmp_path)
    log, store = writer.open_turn(turn.id), Store(tmp_path)
    for event in turn.events:
        finished = isinstance(event, CallFinished)
        log.write([replace(event, output=str(event.position) * 500_000) if finished else event])
        if finished:
            assert store.load(turn.id).calls[event.position].output[-1] == str(event.position)
    writer.close()
    assert store.sql("SELECT count(*), sum(length(output)) FROM calls")[1] == [(8, 4_000_000)]
    assert store.sql("SELECT max(rowid) < 4100 FROM data.calls")[1] == [(True,)]


def test_an_outcome_written_after_close_still_lands(tmp_path):
    turn, writer = made("W"), Recorder(tmp_path)
    log = record(writer, turn)
    writer.close()
    writer.close()
    log.write([LateOutcome(9, CallFinished(9, 0, "ok", "late"))])
    writer.close()
    loaded = Store(tmp_path).load(turn.id)
    assert (loaded.status, loaded.calls[0].late.output) == ("complete", "late")


def test_threads_and_rotation_lose_nothing_and_spare_an_open_turn(tmp_path, monkeypatch):
    monkeypatch.setattr(recorder, "SEGMENT_BYTES", 20_000)
    monkeypatch.setattr(helper_process, "can_start", lambda: False)
    writer, slow = Recorder(tmp_path), made(second=-1)
    log = writer.open_turn(slow.id)
    log.write(slow.events[:5])
    turns = [made(second=second) for second in range(100)]
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda turn: record(writer, turn, 3), turns))
    assert Store(tmp_path).load(slow.id).status == "running"
    log.write(slow.events[5:])
    writer.close()
    assert logs(Store(tmp_path)) == [turn.events for turn in [slow, *turns]]


def test_executors_that_are_never_closed_share_one_segment(tmp_path):
    for _ in range(20):
        Executor([], store=tmp_path).run_sync(reply())
    assert len(list(tmp_path.glob("journals/*"))) == 1
    Executor([], store=tmp_path).close()
    assert (Store(tmp_path).count(), list(tmp_path.glob("journals/*"))) == (20, [])


def test_only_the_first_of_frequent_with_blocks_folds_and_the_exit_does_the_rest(tmp_path):
    code = """
        import sys, duckdb
        from turnscope.tracer import Executor
        from turnscope.tracer.scripted import reply

        for _ in range(5):
            with Executor([], store=sys.argv[1]) as executor:
                executor.run_sync(reply())
        with duckdb.connect(sys.argv[1] + "/traces.duckdb", read_only=True) as db:
            print(*db.sql("SELECT count(*) FROM turns").fetchall()[0], flush=True)
        sys.stdin.read()
    """
    with start_python(code, tmp_path) as process:
        assert process.stdout.readline() == "1\n"
        assert Store(tmp_path, read_only=True).count() == 5
    with duckdb.connect(tmp_path / "traces.duckdb", read_only=True) as db:
        assert db.sql("SELECT count(*) FROM turns").fetchall() == [(5,)]


@posix
def test_a_deleted_working_directory_fails_no_turn(tmp_path, monkeypatch, caplog):
    monkeypatch.delenv("TURNSCOPE_STORE", raising=False)
    (tmp_path / "gone").mkdir()
    monkeypatch.chdir(tmp_path / "gone")
    (tmp_path / "gone").rmdir()
    with Executor([tool(lambda: 1, name="one")]) as executor:
        assert executor.run_sync(reply([("one", {})])).calls[0].outcome == "ok"
    assert "cannot record into" in caplog.text


def test_a_background_fold_runs_in_another_process(tmp_path, monkeypatch, caplog):
    folded, run = threading.Event(), subprocess.Popen.communicate
    monkeypatch.setattr(background_fold, "FOLD_SECONDS", 0)
    monkeypatch.setattr(subprocess.Popen, "communicate", lambda p: (run(p), folded.set())[0])
    writer = Recorder(tmp_path)
    record(writer, made())
    assert folded.wait(60)
    with duckdb.connect(tmp_path / "traces.duckdb", read_only=True) as db:
        assert db.sql("SELECT count(*) FROM turns").fetchall() == [(1,)]
    writer.close()
    assert caplog.text == ""


@posix
def test_forked_workers_record_and_a_normal_exit_folds(tmp_path):
    code = """
        import os, sys
        from turnscope.tracer import Executor
        from turnscope.tracer.scripted import reply

        executor = Executor([], store=sys.argv[1])
        assert not {"duckdb", "rich", "textual"} & set(sys.modules)
        executor.run_sync(reply(), conversation="before")
        children = []
        for name in "ab":
            if (pid := os.fork()) == 0:
                executor.run_sync(reply(), conversation=name)
                sys.exit() if name == "a" else os._exit(0)
            children.append(pid)
        assert [os.waitpid(pid, 0)[1] for pid in children] == [0, 0]
        executor.run_sync(reply(), conversation="after")
    """
    with start_python(code, tmp_path) as process:
        assert process.wait() == 0
    with duckdb.connect(tmp_path / "traces.duckdb", read_only=True) as db:
        rows = db.sql("SELECT conversation_id, status FROM turns ORDER BY 1").fetchall()
    assert rows == [(name, "complete") for name in ("a", "after", "b", "before")]
    assert not list(tmp_path.glob("journals/*"))


@pytest.mark.parametrize(("owner", "step"), [(Writer, "mark_lost"), (Path, "unlink")])
def test_a_fold_that_dies_doubles_nothing(tmp_path, monkeypatch, owner, step):
    turns = [made(second=second) for second in range(2)]
    path = leave_journal(tmp_path, *(turn.events for turn in turns))
    copy = path.read_bytes()
    with database.writing(Store(tmp_path)._layout):
        pass
    with monkeypatch.context() as patch:
        patch.setattr(fold, "BATCH_BYTES", 700)
        patch.setattr(owner, step, lambda *_: sys.exit())
        with pytest.raises(SystemExit):
            Store(tmp_path).fold()
    assert logs(Store(tmp_path)) == [turn.events for turn in turns]
    path.write_bytes(copy)
    assert logs(Store(tmp_path)) == [turn.events for turn in turns]


def test_a_torn_last_line_is_no_damage(tmp_path):
    turn = made()
    path = leave_journal(tmp_path, turn.events)
    path.write_bytes(path.read_bytes()[:-9])
    store = Store(tmp_path)
    assert logs(store) == [turn.events[:-1]]
    assert store.status().healthy


@pytest.mark.parametrize("goes_on", [False, True])
def test_a_running_turn_whose_stored_log_is_damaged_stops_no_fold(tmp_path, goes_on):
    writer, hurt, whole = Recorder(tmp_path), made(), made(second=1)
    log = writer.open_turn(hurt.id)
    log.write(hurt.events[:4])
    Store(tmp_path).fold()
    with duckdb.connect(tmp_path / "traces.duckdb") as db:
        db.execute("UPDATE data.logs SET events = 'noise'")
    log.write(hurt.events[4:] if goes_on else [])
    record(writer, whole)
    del log
    writer.close()
    assert [turn.status for turn in Store(tmp_path).turns()] == ["complete", "lost"]


PIECES = st.sampled_from(
    [b"", b"\n", b"\xff", b"null", b"-1", b"7", b"9" * 10, b"9" * 400, b"[]", b'"x"', b'"\\ud800"']
)


@settings(max_examples=10, derandomize=True, deadline=None)
@given(st.lists(st.tuples(st.integers(0, 5000), PIECES), min_size=1, max_size=3))
def test_no_damage_to_one_turns_lines_harms_another(tmp_path_factory, edits):
    folder = tmp_path_factory.mktemp("fuzzed")
    hurt, whole = made("R W! W", conversation="c"), made(second=1)
    path = leave_journal(folder, hurt.events, whole.events)
    lines = path.read_bytes().splitlines(keepends=True)
    split = 1 + len(hurt.events)
    parts = re.split(rb"([\[\],\n])", b"".join(lines[:split]))
    values = [index for index in range(0, len(parts), 2) if parts[index]]
    for place, piece in edits:
        parts[values[place % len(values)]] = piece
    path.write_bytes(b"".join([*parts, *lines[split:]]))
    store = Store(folder)
    assert whole.events in logs(store)
    assert all(replay(turn).status for turn in store.records())


def test_a_journal_whose_line_ends_became_carriage_returns_is_not_taken_for_torn(tmp_path):
    path = leave_journal(tmp_path, made().events)
    path.write_bytes(path.read_bytes().replace(b"\n", b"\r"))
    assert Store(tmp_path).status().damaged


def test_a_damaged_journal_is_set_aside_and_the_rest_opens(tmp_path):
    hurt, whole = made(), made(second=1)
    path = leave_journal(tmp_path, hurt.events, whole.events)
    lines = path.read_bytes().splitlines(keepends=True)
    lines[6] = b"\x00\xff" * 20 + b"\n"
    path.write_bytes(b"".join(lines))
    (path.parent / "0-0-0.journal").write_bytes(b"not a journal\n")
    store = Store(tmp_path)
    assert [turn.status for turn in store.records()] == ["incomplete", "complete"]
    assert store.load(hurt.id).events[:-1] == hurt.events[:5]
    status = store.status()
    assert [Path(name).name for name in status.damaged] == ["0-0-0.journal", path.name]
    assert Path(status.damaged[1]).read_bytes() == b"".join(lines)
    assert not status.healthy


@pytest.mark.parametrize("read_only", [False, True])
def test_recording_goes_on_while_another_program_holds_the_database(
    tmp_path, monkeypatch, read_only
):
    monkeypatch.setattr(database, "FOREIGN_SECONDS", 0)
    store = Store.create(tmp_path)
    store.add([made().events])
    with start_python(HOLD_THE_DATABASE, tmp_path / "traces.duckdb", read_only) as holder:
        assert holder.stdout.readline() == "held\n"
        writer = Recorder(tmp_path)
        assert not record(writer, made()).failed
        writer.close()
        assert store.status().unfolded_journals == 1
        if read_only:
            assert store.count() == 2
        else:
            with pytest.raises(StoreBusyError, match=f"PID {holder.pid}"):
                store.count()
    assert store.count() == 2


@posix
def test_a_full_disk_fails_no_turn_and_is_reported(tmp_path):
    code = """
        import resource, sys
        from turnscope.tracer import Executor, tool
        from turnscope.tracer.scripted import reply

        executor = Executor([tool(lambda size: "x" * size, name="fill")], store=sys.argv[1])
        resource.setrlimit(resource.RLIMIT_FSIZE, (10_000, resource.RLIM_INFINITY))
        for size in (10, 20_000, 10):
            assert executor.run_sync(reply([("fill", {"size": size})])).calls[0].outcome == "ok"
    """
    with start_python(code, tmp_path) as process:
        assert process.wait() == 0
    store = Store(tmp_path)
    assert [turn.status for turn in store.records()] == ["complete", "incomplete", "complete"]
    status = store.status()
    assert [(f.cause, f.turns) for f in status.failures] == [(os.strerror(errno.EFBIG), 1)]
    assert not status.damaged


def test_a_write_that_failed_is_made_up_for_by_the_next(tmp_path, monkeypatch):
    def no_space(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    turn, writer = made(), Recorder(tmp_path)
    log = writer.open_turn(turn.id)
    log.write(turn.events[:2])
    with monkeypatch.context() as patch:
        patch.setattr(os, "write", no_space)
        log.write(turn.events[2:6])
    log.write(turn.events[6:])
    writer.close()
    assert (log.failed, writer.failures) == (True, 1)
    assert logs(Store(tmp_path)) == [turn.events]


def test_a_folder_that_cannot_be_made_fails_no_turn(tmp_path, caplog):
    (tmp_path / "file").touch()
    with Executor([tool(lambda: 1, name="one")], store=tmp_path / "file" / "store") as executor:
        assert executor.run_sync(reply([("one", {})])).calls[0].outcome == "ok"
    assert "cannot record into" in caplog.text


@posix
def test_a_store_deleted_under_a_recorder_is_made_again(tmp_path):
    writer, turn = Recorder(tmp_path / "store"), made()
    record(writer, made())
    shutil.rmtree(tmp_path / "store")
    record(writer, turn)
    writer.close()
    assert logs(Store(tmp_path / "store")) == [turn.events]


def test_a_copy_of_a_live_store_opens_without_being_changed(tmp_path, monkeypatch):
    live, copy = tmp_path / "live", tmp_path / "it's a copy"
    done, running = made(), made("W", second=1)
    writer = Recorder(live)
    record(writer, done)
    log = writer.open_turn(running.id)
    log.write(running.events[:3])
    Store(live).fold()
    log.write(running.events[3:5])
    shutil.copytree(live, copy, ignore=shutil.ignore_patterns("*.lock"))
    writer.close()
    before = files_in(copy)
    # Permissions do not stop the superuser, whom containers run tests as.
    monkeypatch.setattr(os, "access", lambda *_: False)
    store = Store(copy)
    assert logs(store) == [done.events, running.events[:5]]
    assert store.sql("SELECT outcome FROM calls ORDER BY 1")[1] == [("lost",), ("ok",), ("ok",)]
    assert files_in(copy) == before
    shutil.rmtree(copy / "journals")
    assert [turn.status for turn in store.records()] == ["complete", "lost"]


@posix
def test_a_store_is_private_and_hides_only_itself_from_git(tmp_path):
    (tmp_path / "app.py").touch()
    for folder in (tmp_path, tmp_path / "own"):
        Store.create(folder).add([made().events])
    leave_journal(tmp_path / "own", made().events)
    paths = [tmp_path / "own", *(tmp_path / "own").rglob("[!.]*")]
    assert [path for path in paths if path.stat().st_mode & 0o077] == []
    subprocess.run(["git", "init", "-q"], cwd=tmp_path, check=True)
    assert subprocess.check_output(["git", "status", "-s"], cwd=tmp_path) == b"?? app.py\n"


@pytest.mark.slow
def test_random_kills_lose_and_double_nothing():
    command = [sys.executable, "-m", "benchmarks.stress", "--workers", "3", "--kills", "10"]
    run = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    assert run.returncode == 0, run.stdout + run.stderr
    assert "lost turns" in run.stdout
    assert "results handed out" in run.stdout
