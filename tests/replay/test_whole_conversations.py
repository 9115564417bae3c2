"""`diff`, `replay`, `whatif` and `pin` on conversations, as a user runs them."""

import asyncio
import json
import runpy
from collections import defaultdict
from itertools import combinations

import pytest

from support.recordings import shared_file
from support.shop import CHARGE, DECLINED, EMAIL, LOOK_UP, REFUND, Shop, user
from support.talks import read, turn, write
from turnscope.cli import main
from turnscope.model import Tags
from turnscope.replay import Changes, PinError, diff_conversations, pin, rerun_conversation
from turnscope.storage import Store
from turnscope.tracer.scripted import reply

NASTY = "[bold red]x[/] \x1b[2J\x07"
REWORDED = ("refund", {"order": "O-17", "reason": "asked again"})
TALKS = {
    "good": ({}, [], [[LOOK_UP], [REFUND], [EMAIL]]),
    "twice": ({}, [], [[LOOK_UP], [REFUND], [REFUND], [EMAIL]]),
    "reworded": ({}, [], [[REFUND], [REWORDED]]),
    "retried": ({"policy": "gather"}, [OSError("timed out")], [[REFUND], [REFUND], [EMAIL]]),
    "declined": ({}, [], [[DECLINED], [EMAIL]]),
    "failed": ({}, [], [[DECLINED, EMAIL]]),
    "paid": ({"email": {"requires": "charge"}}, [], [[CHARGE], [EMAIL]]),
    "nasty": ({}, [], [[("refund", {"order": NASTY})]] * 2),
}


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    async def record(name, options, trouble, responses):
        executor, history = Shop(*trouble).executor(**options), [user("My name is Private.")]
        for calls in responses:
            done = await executor.run(reply(calls), conversation=name, history=history)
            history += done.messages
            logs.append(done.record.events)

    logs = []
    for name, talk in TALKS.items():
        asyncio.run(record(name, *talk))
    imported = [write("refund", "timed out", "timeout", Tags(None), order="O-17")]
    imported += [write("refund", "done", "ok", Tags(None), order="O-17")]
    logs += [turn(call, conversation="imported").events for call in imported]
    store = Store.create(tmp_path_factory.mktemp("store"))
    store.add(logs)
    return store


@pytest.fixture
def run(store, capsys, monkeypatch):
    def run(*words, status=0):
        assert main([*map(str, words), "--store", str(store.folder)]) == status
        out, error = capsys.readouterr()
        assert "\x1b" not in out
        return json.loads(out) if "--json" in words else " ".join((out + error).split())

    monkeypatch.setenv("COLUMNS", "80")
    return run


@pytest.fixture
def app(monkeypatch):
    def use(**options):
        monkeypatch.setattr(runpy, "app", Shop().executor(**options), raising=False)
        return "runpy:app"

    return use


def passes(path):
    (test,) = (v for name, v in runpy.run_path(str(path)).items() if name.startswith("test_"))
    try:
        test()
    except AssertionError:
        return False
    return True


def writes(ours, theirs):
    sides = ([turn(call) for call in calls] for calls in (ours, theirs))
    return [each.sentence for each in diff_conversations(*sides).writes]


BOOK, CANCEL = write("book", seat="1A", bags=[1]), write("cancel", trip="T")


@pytest.mark.parametrize(
    ("ours", "theirs", "found"),
    [
        ([read("look", q=1), BOOK, CANCEL], [CANCEL, read("look", q=2), BOOK], []),
        ([write("book", "full", "error", seat="9Z"), BOOK], [BOOK], []),
        ([write("book", "R-1", bags=[1], seat="1A")], [BOOK], []),
        (
            [BOOK, BOOK, CANCEL],
            [BOOK],
            ["A has a call to book that B lacks", "A has a call to cancel that B lacks"],
        ),
        ([CANCEL], [BOOK, CANCEL], ["B has a call to book that A lacks"]),
        ([write("book", seat="1A", bags=[2])], [BOOK], ["book differs in bags"]),
        (
            [
                write("book", "full", "error", seat="1A", bags=[1]),
                write("book", seat="2B", bags=[1]),
            ],
            [BOOK],
            ["book differs in seat"],
        ),
        (
            [write("book", "?", "timeout", seat="1A", bags=[1])],
            [BOOK],
            ["book may have happened in A, and happened in B"],
        ),
    ],
)
def test_the_writes_that_differ(ours, theirs, found):
    assert writes(ours, theirs) == found


def test_calls_of_unknown_mode_are_not_said_to_be_the_same_writes():
    ours, theirs = ([turn(write("book", "", "ok", Tags(None), seat=seat))] for seat in "AB")
    assert "whether any is a write is unknown" in diff_conversations(ours, theirs).headline


def test_diff_leads_with_the_first_write_that_differs(run, store):
    assert run("diff", "twice", "good").startswith(
        "The first write that differs: A has a call to refund that B lacks"
    )
    assert run("diff", "good", "good", "--json")["same"]
    (found,) = run("diff", "nasty", "reworded", "--json")["writes"][:1]
    assert found["arguments"][0] == {
        "path": "order",
        "before": json.dumps(NASTY),
        "after": '"O-17"',
    }
    assert "[bold red]" in run("diff", store.conversation("nasty").turns[0].id, "good")


def test_replay_takes_a_conversation(run, app):
    assert "Replayed 4 turns: 4 identical" in run("replay", "twice")
    assert "2 identical" in run("replay", "paid", "--app", app(email={"requires": "charge"}))
    assert "1 diverged" in run("replay", "paid", "--app", app(), status=1)
    only_emails = ("--all", "--conversation", "paid", "--tool", "email", "--json")
    assert run("replay", *only_emails, "--app", app(email={"requires": "charge"}))["identical"] == 1


def test_a_what_if_says_where_the_model_would_have_seen_something_else(run):
    result = run("whatif", "retried", "--policy", "planned", "--json")
    assert [result["departure"][field] for field in ("turn", "position", "simulated")] == [
        2, 0, "skipped unconfirmed_retry"
    ]  # fmt: skip
    assert result["headline"].endswith("that the model sent the same calls after turn 2)")
    assert "exact up to turn 2" in run("whatif", "retried", "--policy", "planned")
    assert run("whatif", "retried", "--json")["departure"] is None
    run("whatif", "nasty", "--fail", "refund")


def test_the_guards_remember_the_simulated_turns(run):
    _, second = run("whatif", "paid", "--fail", "1:0", "--json")["turns"]
    assert second["calls"][0]["after"]["reason"] == "requirement_not_met"


def test_a_filtered_backtest_still_knows_the_turns_that_it_leaves_out(run):
    result = run("whatif", "--all", "--tool", "email", "--requires", "email=refund", "--json")
    assert (result["turns"], len(result["changed"])) == (6, 2)  # those that had no refund


@pytest.mark.parametrize("picked", [("--fail", "0"), ("--fail", "9:0"), ("--order", "0")])
def test_a_call_of_a_conversation_is_picked_with_its_turn(run, picked):
    assert "turn" in run("whatif", "paid", *picked, status=2)


def test_explore_says_that_it_takes_no_conversation(run):
    assert "'paid' is a conversation" in run("explore", "paid", status=2)


def test_a_what_if_credits_the_change_and_not_the_policy(run, store):
    printed = run("whatif", store.conversation("failed").turns[0].id, "--succeed", "charge")
    assert printed.startswith("If charge had succeeded, the turn would have gone differently")


@pytest.mark.parametrize("by", ["conversation", "turn"])
def test_a_double_refund_fails_its_test_until_a_guard_is_in_place(run, store, app, tmp_path, by):
    name = "twice" if by == "conversation" else store.conversation("twice").turns[2].id
    printed = run("pin", name, "--app", app(), "-o", path := tmp_path / "test_it.py")
    assert "refund at 3:0 takes effect again" in printed
    assert "def test_no_repeated_write" in path.read_text()
    assert "Private" not in path.with_suffix(".json").read_text()
    for options, guarded in [
        ({}, False),
        ({"keyed": True}, False),  # after a success, the second call has a new key
        ({"refund": {"needs_approval": True}}, True),
        ({"refund": {"idempotent": True}}, True),
        ({"refund": {"requires": "charge"}}, False),  # it would stop the first refund too
    ]:
        app(**options)
        assert passes(path) == guarded, options


@pytest.mark.parametrize("name", ["retried", "imported"])
def test_a_blind_retry_fails_its_test_under_gather_without_a_key(run, app, tmp_path, name):
    path = tmp_path / "test_it.py"
    assert not run("pin", name, "--app", app(policy="gather"), "-o", path, "--json")["passes_now"]
    assert not passes(path)
    for fixed in ({}, {"policy": "gather", "keyed": True}):
        app(**fixed)
        assert passes(path)


def test_todays_identity_reveals_a_repeat_that_removing_it_does_not_hide(run, app, tmp_path):
    path = tmp_path / "test_it.py"
    run("pin", "reworded", "--app", app(refund={"identity": lambda order: order}), "-o", path)
    app()
    assert not passes(path)


def test_a_missing_requirement_is_pinned_with_the_turns_before_it(run, store, app, tmp_path):
    email, path = store.conversation("declined").turns[1].id, tmp_path / "test_it.py"
    run("pin", email, "--app", app(), "--requires", "email=charge", "-o", path)
    assert not passes(path)
    app(email={"requires": "charge"})
    assert passes(path)


def test_a_good_conversation_is_pinned_as_it_went(run, app, tmp_path):
    run("pin", "good", "--app", app(), "-o", tmp_path)
    assert passes(path := tmp_path / "test_conversation_good.py")
    app(email={"requires": "charge"})
    assert not passes(path)


async def test_a_repeat_within_one_turn_is_pinned_too(app, tmp_path):
    record = (await Shop().executor().run(reply([REFUND, REFUND]))).record
    written = pin(record, tmp_path / "test_it.py", app=app(), fix=Changes())
    assert (written.repeats, written.passes_now) == (["1:1"], False)
    clean = written.fixture.read_bytes()
    written.fixture.write_bytes(b"\xef\xbb\xbf" + clean.replace(b"\n", b"\r\n\r\n"))
    assert rerun_conversation(written.fixture, app(), repeats=["1:1"]) == written.today
    with pytest.raises(PinError, match="has no call 2:0"):
        rerun_conversation(written.fixture, app(), repeats=["2:0"])


@pytest.mark.slow
def test_diff_singles_out_most_failed_runs_of_a_real_agent(tmp_path):
    writes = ["book_reservation", "cancel_reservation", "send_certificate"]
    writes += [f"update_reservation_{what}" for what in ("flights", "baggages", "passengers")]
    modes = [f"--mode={name}=write" for name in writes]
    runs = shared_file("recordings/runs/tau-bench-airline.json")
    assert main(["import", str(runs), *modes, "--store", str(tmp_path)]) == 0
    failed, good = defaultdict(list), defaultdict(list)
    for each in Store(tmp_path).whole_conversations():
        side = good if float(each.attributes["reward"]) else failed
        side[each.attributes["task_id"]].append(each.all_turns)
    pairs = [(run, good[task][0]) for task in good for run in failed[task]]
    good_pairs = [pair for runs in good.values() for pair in combinations(runs, 2)]
    assert [
        (sum(bool(diff_conversations(*pair).writes) for pair in each), len(each))
        for each in (pairs, good_pairs)
    ] == [(57, 60), (6, 82)]
