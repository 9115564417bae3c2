"""Stores that release 0.1.0 wrote, in format 1."""

import zipfile
from pathlib import Path

import duckdb
import pytest

from support.stores import files_in
from turnscope.replay import replay
from turnscope.storage import DamagedTurnError, Store
from turnscope.storage.db import migration


@pytest.fixture
def old(tmp_path):
    """Never make this fixture again: it stands for the stores that users have."""
    with zipfile.ZipFile(Path(__file__).with_name("format-1.zip")) as archive:
        archive.extractall(tmp_path)
    return tmp_path


def version_of(folder):
    with duckdb.connect(folder / "traces.duckdb", read_only=True) as db:
        return db.sql("FROM data.format").fetchall()[0][0]


@pytest.mark.parametrize("read_only", [False, True])
def test_it_opens_and_replays(old, read_only):
    before = files_in(old)
    turns = list(Store(old, read_only=read_only).records())
    assert [(turn.opened.conversation, turn.status) for turn in turns] == [
        ("folded", "complete"),
        ("folded", "complete"),
        ("journal", "complete"),
        ("journal", "lost"),
    ]
    assert [call.outcome for call in turns[0].calls] == ["ok", "error", "skipped"]
    assert [replay(turn).divergence for turn in turns] == [None] * 4
    assert (files_in(old) == before, version_of(old)) == (read_only, 1 if read_only else 2)


def test_the_assistants_text_becomes_messages(old):
    store = Store(old)
    said = [(turn.id, turn.ended.message.text) for turn in store.records() if turn.messages]
    assert [text for _, text in said] == ["Booking it."] * 3
    assert store.sql("SELECT turn_id, text FROM messages WHERE role = 'assistant'")[1] == said


def test_a_migration_that_dies_changes_nothing_and_runs_again(old, monkeypatch):
    def die(*_):
        raise SystemExit

    with monkeypatch.context() as patch:
        patch.setattr(migration, "revise_findings", die)
        with pytest.raises(SystemExit):
            Store(old).fold()
    assert version_of(old) == 1
    assert Store(old).count() == 4


def test_a_turn_that_cannot_be_read_is_kept_as_it_was(old):
    with duckdb.connect(old / "traces.duckdb") as db:
        db.execute("UPDATE data.logs SET events = 'noise' WHERE seq = 1")
        ((hurt,),) = db.sql("SELECT turn_id FROM data.turns WHERE seq = 1").fetchall()
        calls = db.sql("SELECT turn_id, tool, output FROM calls ORDER BY ALL").fetchall()
    store = Store(old)
    assert set(store.sql("SELECT turn_id, tool, output FROM calls")[1]) > set(calls)
    with pytest.raises(DamagedTurnError):
        store.load(hurt)
