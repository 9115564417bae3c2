import json

import duckdb
import pytest

from support.stores import leave_journal, made
from turnscope.cli import main
from turnscope.storage import Recorder, Store


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    old = made("R", started_at=10**6, response="msg_\x1b[2J", attributes={"plan": "a=b"})
    Store.create(tmp_path).add([old.events, made("W! W", "gather", started_at=4 * 10**15).events])
    monkeypatch.setenv("TURNSCOPE_STORE", str(tmp_path))

    def run(*arguments, code=0):
        assert main(arguments) == code
        out, err = capsys.readouterr()
        return json.loads(out) if "--json" in arguments else out + err

    return run


def test_ls(run):
    header, new, old = run("ls").splitlines()
    assert header.index("RESPONSE") == new.index("msg_1") == old.index("msg_\\x1b[2J")
    assert "1 error, 1 ok" in new
    assert "write_after_failure" in new
    assert "1 of 2 turns" in run("ls", "-n", "1")
    assert [turn["tools"] for turn in run("ls", "--policy", "gather", "--json")] == [["W", "W"]]
    (turn,) = run("ls", "--attribute", "plan=a=b", "--until", "1h", "--json")
    assert turn["started_at"] == "1970-01-01T00:00:01Z"


def test_sql(run):
    query = "SELECT count(*) AS n, 1.5 AS n FROM calls"
    assert run("sql", query, "--json") == [{"n": 3, "n_1": 1.5}]
    assert "\x1b" not in run("sql", "FROM turns")


def test_status_tells_a_whole_record_from_a_damaged_one(run, tmp_path):
    assert "did not run" in run("status")
    journal = leave_journal(tmp_path, made().events)
    journal.write_bytes(journal.read_bytes() + b"noise\n")
    assert "may have run" in run("status", code=1)
    assert run("status", "--json", code=1)["contents"]["turns"] == 3


def test_prune(run):
    assert run("prune", "--older-than", "30d", "--max-size", "1GB", "--json")["turns"] == 1
    assert "after 1970-01-01 00:00:01 UTC" in run("status")


def test_prune_fails_if_running_turns_keep_the_store_too_large(run, tmp_path):
    recorder, turn = Recorder(tmp_path), made(context={"notes": list(range(0, 10**12, 1_999_993))})
    log = recorder.open_turn(turn.id)
    log.write(turn.events[:2])
    assert "Running turns" in run("prune", "--max-size", "1MB", code=1)
    recorder.close()


def test_a_missing_store_points_to_the_demos(run, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("TURNSCOPE_STORE")
    assert "try `turnscope demo`" in run("ls", code=2)
    Store.create(".turnscope-demo")
    assert "use --store .turnscope-demo" in run("ls", code=2)


@pytest.mark.parametrize(
    "edit",
    [
        """UPDATE data.logs SET events = replace(events, '"start"', '"begin"')""",
        """UPDATE data.logs SET events = replace(events, '"emit"', '"emit')""",
        "UPDATE data.logs SET events = '[]'",
        "UPDATE data.logs SET events = NULL",
        "UPDATE data.logs SET assistant = '{'",
        "DELETE FROM data.logs",
        "DELETE FROM data.calls",
    ],
)
@pytest.mark.slow
def test_a_log_that_cannot_be_read_has_diverged(run, tmp_path, edit):
    hurt = run("ls", "--json")[-1]["turn_id"]
    with duckdb.connect(tmp_path / "traces.duckdb") as db:
        db.execute(f"{edit} WHERE seq = 1")
    assert f"{hurt} diverged" in run("replay", hurt, code=1)
    assert run("replay", hurt, "--json", code=1)["status"] == "diverged"
    every = run("replay", "--all", "--json", code=1)
    assert (every["diverged"], every["identical"]) == (1, 1)
    for command in (["show", hurt], ["whatif", "--all", "--policy", "serial"]):
        (line,) = run(*command, code=2).splitlines()
        assert hurt in line


def test_a_whole_copy_mends_a_log_that_cannot_be_read(tmp_path):
    store, turn = Store.create(tmp_path), made()
    store.add([turn.events])
    with duckdb.connect(tmp_path / "traces.duckdb") as db:
        db.execute("UPDATE data.logs SET events = 'noise'")
    assert store.add([turn.events]).replaced == 1
    assert store.load(turn.id).events == turn.events


def test_bad_input_gets_one_line_and_changes_nothing(run, tmp_path):
    for *arguments, cause in [
        ("ls", "--store", str(tmp_path / "none"), "no store"),
        ("ls", "--since", "soon", "cannot read the time"),
        ("ls", "--attribute", "plan", "KEY=VALUE"),
        ("ls", "--limit=-1", "negative"),
        ("sql", "FROM nowhere", "nowhere"),
        ("sql", "DROP VIEW turns", "only reads"),
        ("prune", "--older-than"),
        ("prune", "--older-than", "30", "cannot read the duration"),
        ("prune", "--older-than", "1s", "--max-size", "100kB", "at least 1 MB"),
        ("prune", "--max-size", "500", "cannot read the size"),
        ("prune", "--max-size", "1,5GB", "cannot read the size"),
    ]:
        (line,) = run(*arguments, code=2).splitlines()
        assert cause in line
    assert len(run("ls", "--json")) == 2
