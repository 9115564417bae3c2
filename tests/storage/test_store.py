"""Queries, findings, imports, retention and formats."""

import os
import random
import re
import shutil
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta
from pathlib import Path

import duckdb
import pytest
from msgspec.structs import replace

from support.stores import START, files_in, leave_journal, made, record
from support.turns import observed
from turnscope.model import (
    CallArrived,
    CallFinished,
    CallRef,
    HistoryFault,
    ResponseEnded,
    TurnRecord,
    Usage,
)
from turnscope.model.findings import check_conversation
from turnscope.replay import replay
from turnscope.storage import (
    Added,
    AmbiguousIdError,
    NewerStoreError,
    QueryError,
    Recorder,
    Retention,
    Store,
    StoreError,
    StoreNotFoundError,
    TurnFilter,
    TurnNotFoundError,
    export_ledger,
    is_mergeable,
)
from turnscope.storage.db import findings, fold
from turnscope.storage.export_ledger import ExportLedger, Heading
from turnscope.storage.query import queries


def edited(turn, kind, **fields):
    events = [replace(e, **fields) if isinstance(e, kind) else e for e in turn.events]
    return TurnRecord.from_events(events)


PARENT = made("R W", response="msg_a", ids="toolu_a", host="web-1", attributes={"a/b": 7})
TURNS = {
    "parent": PARENT,
    "gather": made("W! W R", "gather", second=60, response="msg_ab", ids="toolu_b"),
    "child": made("W! W", second=120, ids="call_", conversation="c", parent=CallRef(PARENT.id, 1)),
    "long": edited(
        edited(made("R", second=180, ids="call_"), CallFinished, output='"Z\\u00fcrich" ' * 2000),
        ResponseEnded,
        assistant=[{"type": "text", "text": "100% sure " * 2000}],
    ),
    "observed": edited(
        observed("U", [None]), CallArrived, original_id="functions.get:0", arguments=None
    ),
}
TURNS["observed"] = TurnRecord.from_events(
    [
        replace(TURNS["observed"].opened, started_at=START + 240 * 10**6),
        *TURNS["observed"].events[1:],
    ]
)
NAMES = {turn.id: name for name, turn in TURNS.items()}


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    store = Store.create(tmp_path_factory.mktemp("store"))
    store.add(turn.events for turn in reversed(TURNS.values()))
    return store


def names(summaries):
    return " ".join(NAMES[summary.turn_id] for summary in summaries)


def test_turns_come_back_as_they_went_in(store, monkeypatch):
    monkeypatch.setattr(queries, "BATCH_BYTES", 3000)
    assert [turn.events for turn in store.records()] == [turn.events for turn in TURNS.values()]
    with ThreadPoolExecutor(4) as pool:
        assert [t.calls for t in pool.map(store.load, NAMES)] == [t.calls for t in TURNS.values()]


@pytest.mark.parametrize(
    ("conditions", "expected"),
    [
        ({"since": "2027-01-15T08:02", "until": "2027-01-15T09:03+01:00"}, "child"),
        ({"until": datetime.fromtimestamp(START / 1e6 + 1, UTC)}, "parent"),
        ({"tool": "R", "outcome": "failed"}, ""),
        ({"tool": "W", "outcome": "failed"}, "child gather"),
        ({"reason": "prior_write_failed"}, "child"),
        ({"finding": "write_after_failure"}, "gather"),
        ({"finding": "any", "origin": "imported"}, "observed"),
        ({"severity": "warning"}, "observed gather"),
        ({"finding": "a_rule_of_my_own"}, ""),
        ({"model": "model-a", "policy": "gather"}, "gather"),
        ({"conversation": "c"}, "child"),
        ({"host": "web-1", "attributes": {"a/b": 7}}, "parent"),
        ({"attributes": {"a/b": "7"}, "status": "complete"}, "parent"),
        ({"id": "msg_a"}, "gather parent"),
        ({"text": "DECLINED"}, "child gather"),
        ({"text": "olu_b"}, ""),
        ({"text": "TOOLU_B"}, "gather"),
        ({"text": PARENT.id[9:17]}, "child parent"),
        ({"text": "zürich"}, "long"),
        ({"text": "0% s"}, "long"),
        ({"text": '{"N": 2}'}, "gather"),
        ({"text": "out.ut|(\\"}, ""),
        ({"text": "'; DROP TABLE turns; --\ud800"}, ""),
    ],
)
def test_filters(store, conditions, expected):
    assert names(store.turns(TurnFilter(**conditions))) == expected


@pytest.mark.parametrize(
    "bad",
    [{"outcome": "fine"}, {"since": "soon"}, {"finding": "repeated_writes"}, {"until": "2027-13"}],
)
def test_a_filter_that_can_match_nothing_is_refused(bad):
    with pytest.raises(QueryError, match=next(iter(bad.values()))):
        TurnFilter(**bad)


def test_a_back_end_names_the_filters_that_it_cannot_apply():
    wanted = TurnFilter(since="2h", tool="W", host="web-1")
    wanted.refuse_unsupported({"since", "tool", "host"}, "Fleet")
    with pytest.raises(QueryError, match="Fleet cannot filter by tool or host"):
        wanted.refuse_unsupported({"since"}, "Fleet")


def test_sql_can_be_held_to_a_filter(store):
    query = "SELECT response_id FROM turns SEMI JOIN matching USING (turn_id)"
    assert store.sql(query, filter=TurnFilter(policy="gather"))[1] == [("msg_ab",)]


def test_token_usage_is_in_the_turns_view(tmp_path):
    store = Store.create(tmp_path)
    counted = edited(made(), ResponseEnded, usage=Usage(120, 100, 7))
    store.add([counted.events, made(second=1).events])
    query = "SELECT input_tokens, cached_tokens, output_tokens FROM turns ORDER BY started_at"
    assert store.sql(query)[1] == [(120, 100, 7), (None, None, None)]


def test_sorting_and_paging(store):
    assert names(store.turns(limit=2, offset=1)) == "long child"
    assert names(store.turns(limit=2, descending=False)) == "parent gather"
    for sort, first in {"calls": "gather", "findings": "gather", "conversation": "child"}.items():
        assert names(store.turns(sort=sort, limit=1)) == first
    assert names(store.turns(sort="duration")).endswith("observed")
    assert store.count(TurnFilter(tool="W")) == 3


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        pytest.param(PARENT.id, "parent", id="turn ID"),
        pytest.param(PARENT.id[:10], "parent", id="its prefix"),
        (" msg_a\n", "parent"),
        ("toolu_", "gather parent"),
        ("call_0", "long child"),
        ("functions.get:0", "observed"),
        ("400 messages.2: `tool_use` ids were found without results: toolu_b1. Each", "gather"),
        ('{"message": "no response to:\\nfunctions.get:0."}', "observed"),
        ("", ""),
        ("%", ""),
    ],
)
def test_find(store, text, expected):
    assert names(store.find(text)) == expected


def test_an_error_finds_a_turn_by_an_orphans_id_an_item_or_a_messages_position(tmp_path):
    opened, *rest = observed("U", [None]).events
    fault = HistoryFault(None, "orphan_result", "reworded", "toolu_gone", message_index=3)
    item = edited(made(), ResponseEnded, assistant=[{"type": "reasoning", "id": "rs_0a1b2c3d4e"}])
    store = Store.create(tmp_path)
    store.add([[opened, fault, *rest], item.events])
    for text, turn_id in {
        "no call has the ID toolu_gone.": opened.turn_id,
        "400 messages.3.content.0: unexpected block": opened.turn_id,
        "input[3]: Item 'rs_0a1b2c3d4e' was provided without its following item": item.id,
    }.items():
        assert store.resolve(text).id == turn_id
    assert store.find("400 messages.4: unexpected block") == []


def test_resolve_names_the_problem(store):
    assert store.resolve("msg_a").id == PARENT.id
    assert names(store.children(PARENT.id)) == "child"
    with pytest.raises(TurnNotFoundError, match="nothing"):
        store.resolve("nothing")
    with pytest.raises(AmbiguousIdError, match=f"(?s)2 turns.*{TURNS['child'].id}"):
        store.resolve("call_0")


def test_the_public_tables(store):
    query = "SELECT {} FROM {} WHERE turn_id = ? ORDER BY ALL"
    child = [TURNS["child"].id]
    columns = "position, call_id, tool, mode, group_index, outcome, reason, arguments, output"
    assert store.sql(query.format(columns, "calls"), child)[1] == [
        (0, "call_0", "W", "write", 0, "error", None, '{"n": 0}', None),
        (1, "call_1", "W", "write", 1, "skipped", "prior_write_failed", '{"n": 1}', None),
    ]
    decisions = store.sql(query.format("position, decision, reason, blockers", "decisions"), child)
    assert (1, "skip", "prior_write_failed", [0]) in decisions[1]
    assert store.sql(query.format("policy, origin, started_at, trace_id", "turns"), child)[1] == [
        ("planned", "executed", datetime(2027, 1, 15, 8, 2, tzinfo=UTC), PARENT.id)
    ]


def test_the_documented_queries_run_and_the_columns_are_all_documented(store):
    page = (Path(__file__).parents[2] / "docs" / "store.md").read_text(encoding="utf-8")
    examples = re.findall(r"```sql\n(.*?)```", page, re.DOTALL)
    assert len(examples) == 10
    assert all(store.sql(query)[0] for query in examples)
    _, columns = store.sql(
        "SELECT column_name FROM information_schema.columns WHERE table_schema = 'main'"
    )
    assert len(columns) > 40
    assert [name for (name,) in columns if f"`{name}`" not in page] == []


@pytest.mark.parametrize(
    "statement",
    [
        "DELETE FROM data.turns",
        "SELECT 1; DELETE FROM data.turns",
        "WITH t AS (SELECT 1) DELETE FROM data.turns",
        "COPY (SELECT 1) TO '{folder}/out.csv'",
        "EXPLAIN ANALYZE COPY (SELECT 1) TO '{folder}/traces.duckdb.wal'",
        "FROM read_text('{folder}/.gitignore')",
        "SELEC 1",
        "",
    ],
)
def test_sql_changes_nothing(store, statement):
    before = files_in(store.folder)
    with pytest.raises(QueryError) as raised:
        store.sql(statement.format(folder=store.folder))
    assert "\n" not in str(raised.value)
    assert files_in(store.folder) == before


def test_parquet_has_a_row_for_each_call(store, tmp_path):
    path = tmp_path / "it's.parquet"
    assert store.export_parquet(path, TurnFilter(policy="gather")) == 3
    query = "SELECT response_id, outcome, findings[-1] FROM read_parquet(?) WHERE position = 0"
    with duckdb.connect() as db:
        rows = db.execute(query, [str(path)]).fetchall()
    assert rows == [("msg_ab", "error", "write_after_failure")]


@pytest.mark.parametrize("seed", range(3))
def test_findings_across_turns_do_not_depend_on_the_order_of_storing(tmp_path, seed):
    chance, store = random.Random(seed), Store.create(tmp_path)
    plans = ["R", "W", "R W", "X W", "X R R", "W! W", "R X S"]
    talks = [
        [made(chance.choice(plans), second=n, conversation=name) for n in range(6)]
        for name in "abcd"
    ]
    shuffled = chance.sample([turn.events for talk in talks for turn in talk], 24)
    store.add(shuffled[:8])
    store.add(shuffled[8:16])
    leave_journal(tmp_path, *shuffled[16:])
    expected = sorted(
        (turn.id, finding.rule, finding.message)
        for talk in talks
        for turn, found in zip(talk, check_conversation(talk), strict=True)
        for finding in found
    )
    assert {"repeated_write", "never_reemitted"} <= {rule for _, rule, _ in expected}
    for reader in (Store(tmp_path, read_only=True), store):
        assert reader.sql("SELECT turn_id, rule, message FROM findings ORDER BY ALL")[1] == expected


def test_old_turns_of_an_endless_conversation_keep_their_findings(tmp_path, monkeypatch):
    monkeypatch.setattr(findings, "REVISED_TURNS", 2)
    store = Store.create(tmp_path)
    for second in range(0, 8, 2):
        store.add(made("W", second=second + n, conversation="c").events for n in range(2))
    assert store.count(TurnFilter(finding="repeated_write")) == 7


def test_adding_twice_adds_nothing_and_a_grown_log_replaces(tmp_path):
    store, turn, timeless = Store.create(tmp_path), made(), observed("U", [(None, None)])
    assert store.add([turn.events[:6], timeless.events, timeless.events]) == Added(2, 0, 0)
    assert store.load(turn.id).status == "lost"
    assert store.add([turn.events, turn.events[:7], timeless.events]) == Added(0, 1, 1)
    assert store.load(turn.id).events == turn.events
    assert store.turns(TurnFilter(origin="imported"))[0].started_at is None
    with pytest.raises(StoreError, match="not valid"):
        store.add([turn.events[:1] + turn.events[3:]])


def test_adding_redacts_and_the_turn_still_replays(tmp_path):
    store, turn = Store.create(tmp_path), edited(made(), CallFinished, output="password=hunter2")
    store.add([turn.events])
    loaded = store.load(turn.id)
    assert "hunter2" not in loaded.calls[0].output
    assert replay(loaded).status == "identical"


def test_merging_stores_and_journals_adds_nothing_twice(tmp_path):
    source, store = tmp_path / "source", Store.create(tmp_path / "target")
    folded, raw, cut = made(), made(second=1), made(second=2)
    Store.create(source).add([folded.events])
    journal = leave_journal(source, raw.events, cut.events[:6])
    saved = tmp_path / "saved.txt"
    saved.write_bytes(b"\xef\xbb\xbf" + journal.read_bytes().replace(b"\n", b"\r\n\r\n").rstrip())
    alone = shutil.copy(source / "traces.duckdb", tmp_path / "web-1.duckdb")
    before = files_in(source)
    assert all(map(is_mergeable, (source, journal, journal.parent, saved, alone)))
    assert not any(map(is_mergeable, (tmp_path, source / ".gitignore", tmp_path / "none")))
    assert store.merge(saved) == Added(2)
    assert store.merge(alone) == Added(1)
    assert store.merge(source) == Added(unchanged=3)
    assert store.merge(journal.parent) == Added(unchanged=2)
    assert [turn.status for turn in store.records()] == ["complete", "complete", "lost"]
    assert files_in(source) == before


def test_storing_a_turn_does_not_rewrite_earlier_long_outputs(tmp_path):
    store = Store.create(tmp_path)
    for _ in range(3):
        store.add([edited(made("R"), CallFinished, output="x" * 5_000_000).events])
    query = "SELECT count(DISTINCT row_group_id) FROM pragma_storage_info('data.calls')"
    assert store.sql(query)[1][0][0] > 1
    assert store.sql("SELECT count(*) FROM calls")[1] == [(3,)]


def aged(days, size=0):
    turn = made(started_at=int((time.time() - days * 86400) * 1e6))
    return edited(turn, CallFinished, output=random.Random(days).randbytes(size).hex())


def test_pruning_gives_space_back_and_keeps_the_newest_and_the_running(tmp_path):
    store, writer = Store.create(tmp_path), Recorder(tmp_path)
    turns = [aged(days, 50_000) for days in range(30)]
    store.add(turn.events for turn in turns)
    running = aged(99)
    log = writer.open_turn(running.id)
    log.write(running.events[:4])
    by_age = store.prune(Retention(max_age=timedelta(days=19.5)))
    assert by_age.turns == 10
    assert by_age.bytes_after < by_age.bytes_before - 10 * 60_000
    by_size = store.prune(Retention(max_bytes=1_300_000))
    assert 800_000 < (tmp_path / "traces.duckdb").stat().st_size <= 1_300_000
    log.write(running.events[4:])
    writer.close()
    kept = [running, *reversed(turns[: 20 - by_size.turns])]
    assert [turn.events for turn in store.records()] == [turn.events for turn in kept]
    assert store.status().contents.pruned == 10 + by_size.turns


@pytest.mark.parametrize("name", ["max_age", "max_bytes"])
@pytest.mark.parametrize("limit", ["30d", "", True, -1, float("nan"), float("inf")])
def test_a_senseless_retention_is_refused_at_once(name, limit):
    with pytest.raises((TypeError, ValueError), match=r"(takes|must be) .*(not|but is) "):
        Retention(**{name: limit})


def test_the_smallest_size_keeps_the_newest_turns(tmp_path):
    store, turns = Store.create(tmp_path), [aged(days, 10_000) for days in range(60)]
    store.add(turn.events for turn in turns)
    assert store.prune(Retention(max_bytes=10**6)).bytes_after <= 10**6
    assert store.turns(limit=1)[0].turn_id == turns[0].id


def test_the_export_ledger_is_pruned_with_its_turns(tmp_path, monkeypatch):
    store, old, new = Store.create(tmp_path), [aged(9) for _ in range(40)], aged(0)
    store.add(turn.events for turn in [*old, new])
    path = tmp_path / "exports" / "jaeger.sent"
    ledger, whole = ExportLedger(path, Heading("jaeger", False)), [-3, 0, 1]
    for turn in old[1:]:
        ledger.note({turn.id: whole}, rejected=1)
    ledger.note({old[0].id: whole, new.id: whole}, rejected=2)
    fold_first = fold.fold

    def export_during_the_prune(*arguments):
        fold_first(*arguments)
        ledger.note({"unfolded": whole})

    monkeypatch.setattr(fold, "fold", export_during_the_prune)
    monkeypatch.setattr(export_ledger, "_BATCH_BYTES", 100)
    store.prune(Retention(max_age=86400))
    sent = ledger.read(dict.fromkeys([new.id, "unfolded", *(turn.id for turn in old)], ""))
    assert (sent.turns, sent.rejected) == ({new.id, "unfolded"}, 2)
    assert path.stat().st_size < 100
    assert [found.heading for found in ExportLedger.all_in(tmp_path)] == [ledger.heading]


def test_only_age_prunes_the_record_of_writes_that_run_once(tmp_path):
    store, ledger = Store.create(tmp_path), Recorder(tmp_path).ledger(b"response")
    assert ledger.try_open() == []
    ledger.close()
    store.prune(Retention(max_age=3600, max_bytes=10**6))
    (path,) = tmp_path.glob("once/*")
    os.utime(path, (0, 0))
    store.prune(Retention(max_age=3600))
    assert not path.exists()


def test_a_recorder_applies_its_retention(tmp_path):
    writer, new = Recorder(tmp_path, retention=Retention(max_age=86400)), aged(0)
    record(writer, aged(2))
    record(writer, new)
    writer.close()
    assert [turn.turn_id for turn in Store(tmp_path).turns()] == [new.id]


def test_what_is_no_store_is_refused(tmp_path):
    with pytest.raises(StoreNotFoundError, match="no store"):
        Store(tmp_path)
    (tmp_path / "traces.duckdb").write_text("something else")
    with pytest.raises(StoreError, match="not a valid DuckDB"):
        Store(tmp_path).count()


@pytest.mark.parametrize("part", ["schema", "journal"])
def test_a_newer_store_is_refused_and_untouched(tmp_path, part):
    store = Store.create(tmp_path)
    store.add([made().events])
    leave_journal(tmp_path, made().events)
    journal = leave_journal(tmp_path, made().events)
    if part == "journal":
        journal.write_bytes(journal.read_bytes().replace(b'journal":2', b'journal":3'))
    else:
        with duckdb.connect(tmp_path / "traces.duckdb") as db:
            db.execute("UPDATE data.format SET version = 3")
    before = files_in(tmp_path)
    for use in (store.count, store.fold, lambda: store.prune(Retention(max_age=0))):
        with pytest.raises(NewerStoreError, match="upgrade turnscope"):
            use()
    assert files_in(tmp_path) == before


def test_the_storage_version_is_pinned(store):
    _, rows = store.sql("SELECT tags FROM duckdb_databases() WHERE database_name = 'store'")
    assert rows[0][0]["storage_version"].startswith("v1.4")
