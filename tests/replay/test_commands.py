"""The debugger's commands, on a real store."""

import json
import shlex
import shutil
import sys
from types import SimpleNamespace

import duckdb
import pytest
from msgspec.structs import replace

from support.turns import executed, observed, opened
from turnscope.cli import main
from turnscope.model import CallArrived, CallFinished, CallRef, ResponseStarted
from turnscope.storage import Store

NASTY = "[bold red]x[/] \x1b[2J\x07"
AGENT = """
from turnscope.tracer import Executor, tool
def look(**_): return "changed"
def act(**_): raise SystemExit("a write ran")
tools = [tool(look, name="R", mode="read"), tool(act, name="W")]
"""


def nasty(event):
    if isinstance(event, CallArrived):
        return replace(event, name=NASTY, arguments=NASTY, call_id=f"{NASTY}{event.position}")
    if isinstance(event, ResponseStarted):
        return replace(event, model=NASTY)
    return replace(event, output=NASTY, error=NASTY) if isinstance(event, CallFinished) else event


def quoted_id(event):
    call_id = "toolu_01AbCdEfGhIjKlMnOpQrStUv"
    named = isinstance(event, CallArrived) and event.position == 2
    return replace(event, call_id=call_id) if named else event


@pytest.fixture(scope="module")
def turns(tmp_path_factory):
    records = {
        "bad": executed("W X! W", "gather", [2, 0, 1], edit=quoted_id),
        "good": executed("W X W", "gather"),
        "mixed": executed("R W"),
        "nasty": executed("W! W", "gather", edit=nasty),
        "empty": executed(""),
        "large": executed("R W " * 40),
        "observed": observed("U W", [(None, None), None]),
        "unclosed": opened("W W").record,
    }
    store = Store.create(tmp_path_factory.mktemp("a store"))
    store.add(record.events for record in records.values())
    return SimpleNamespace(folder=store.folder, **{name: r.id for name, r in records.items()})


@pytest.fixture
def run(turns, capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")

    def run(*arguments, code=0, store=turns.folder):
        assert main([*arguments, "--store", str(store)]) == code
        out, err = capsys.readouterr()
        return json.loads(out) if "--json" in arguments else out or err

    return run


def test_show_opens_with_the_verdict_and_finds_an_id_inside_an_api_error(run):
    error = "400 messages.2: `tool_use` ids were found without `tool_result` blocks: {}. Each must"
    printed = run("show", error.format("toolu_01AbCdEfGhIjKlMnOpQrStUv"))
    assert printed.startswith("W #2 started 3 ms before X failed\n")
    assert "did not happen  X failed: declined" in printed


def test_pin_lists_every_call_as_it_cannot_be_run_again_for_more(run, turns, tmp_path):
    printed = run("pin", turns.large, "-o", str(tmp_path / "test_large.py"))
    assert sum(line.split() in (["R", "ok"], ["W", "ok"]) for line in printed.splitlines()) == 80
    assert "--full" not in printed


def test_show_as_json_and_markdown(run, turns):
    report = run("show", turns.bad, "--json")
    assert [write["effect"] for write in report["writes"]] == ["done", "none", "done"]
    assert report["findings"][0]["rule"] == "write_after_failure"
    assert report["calls"][1]["decisions"][0]["rule"] == "unchecked"
    assert run("show", turns.bad, "--markdown").startswith("## W #2 started 3 ms before X failed")


def test_a_long_turn_is_cut_short_unless_it_is_asked_for_in_full(run, turns):
    assert "W #41 succeeds" not in run("show", turns.large)
    assert "W #41 succeeds" in run("show", turns.large, "--full")


@pytest.mark.parametrize("kind", ["nasty", "empty", "observed", "unclosed"])
@pytest.mark.slow
def test_every_kind_of_turn_prints_as_text_within_80_columns(run, turns, kind):
    turn = getattr(turns, kind)
    reachable = int(kind != "empty")
    printed = "".join(
        [
            run("show", turn, "--full"),
            run("replay", turn),
            run("whatif", turn, "--policy", "serial"),
            run("explore", turn, code=reachable),
            run("diff", turn, turns.bad),
        ]
    )
    assert "\x1b" not in printed
    assert ("[bold red]x[/]" in printed) == (kind == "nasty")
    assert all(len(line) <= 80 for line in printed.splitlines() if "turnscope " not in line)


def test_replay_all_counts_observed_turns_apart(run):
    assert "Replayed 8 turns: 7 identical and 1 observed" in run("replay", "--all")


@pytest.mark.parametrize(
    ("edit", "aspect"),
    [
        ("UPDATE data.decisions SET reason = 'cap' WHERE reason = 'alone'", "decision"),
        ("DELETE FROM data.decisions WHERE decision = 'wait'", "decision"),
        ("""UPDATE data.logs SET events = replace(events, '"alone"', '"safe"')""", "decision"),
        ("UPDATE data.calls SET output = 'forged'", "results"),
    ],
)
def test_an_altered_store_diverges(run, turns, tmp_path, edit, aspect):
    store = shutil.copytree(turns.folder, tmp_path / "copy")
    with duckdb.connect(store / "traces.duckdb") as db:
        db.execute(edit)
    report = run("replay", turns.mixed, "--json", code=1, store=store)
    assert (report["status"], report["divergence"]["aspect"]) == ("diverged", aspect)
    assert f"{turns.mixed} diverged" in run("replay", "--all", code=1, store=store)


def test_a_live_read_is_diffed_and_a_write_is_refused(run, turns, tmp_path, monkeypatch):
    (tmp_path / "live_agent.py").write_text(AGENT)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", sys.path.copy())
    replay = ("replay", turns.mixed, "--app", "live_agent:tools")
    assert "identical" in run(*replay)
    assert "  -output 0\n  +changed\n" in run(*replay, "--live", "R", code=1)
    assert "never repeats" in run(*replay, "--live", "W", code=2)


def test_whatif_labels_what_it_does_not_know(run, turns):
    report = run("whatif", turns.unclosed, "--policy", "gather", "--succeed", "0", "--json")
    assert [call["after"]["duration"] for call in report["calls"]] == [None, None]
    assert report["latency_is_lower_bound"]


def test_a_what_if_marks_invented_durations_and_says_what_is_left(run, turns):
    printed = run("whatif", turns.bad, "--order", "1,0,2")
    assert "W #2 succeeds after 3 ms (duration assumed)" in printed
    printed = " ".join(run("whatif", turns.bad, "--succeed", "X").split())
    assert "no write_after_failure, but still overlapping_writes" in printed


def test_explore_gives_no_all_clear_for_calls_with_no_result(run, turns):
    printed = run("explore", turns.unclosed, code=1)
    assert "Assumed to succeed, as the process died: W #0 and W #1." in printed
    assert run("explore", turns.unclosed, "--succeed", "W", "--json")["unfinished"] == []


@pytest.mark.skipif(sys.platform == "win32", reason="the command is quoted for another shell")
def test_show_leads_to_an_incident_in_a_nested_sub_agent(run, tmp_path, capsys):
    top, middle, bottom = executed("R W"), executed("R"), executed("W! W", "gather")
    for child, parent in ((middle, CallRef(top.id, 1)), (bottom, CallRef(middle.id, 0))):
        child.events[0] = replace(child.opened, parent=parent)
    store = tmp_path / "on call"
    Store.create(store).add(turn.events for turn in (top, middle, bottom))
    report = run("show", top.id, "--json", store=store)
    assert report["headline"] == "Both calls succeeded; a sub-agent of W has write_after_failure"
    assert [sub["turn_id"] for sub in report["sub_turns"]] == [bottom.id, middle.id]
    for form in ([], ["--markdown"]):
        lines = run("show", top.id, *form, store=store).splitlines()
        assert any(bottom.id[:12] in line and "write_after_failure" in line for line in lines)
        commands = [shlex.split(line)[1:] for line in lines if " turnscope " in line]
        assert {main(command) for command in commands} == {0}
        assert "W #1 started 1 ms before W #0 failed" in capsys.readouterr().out


def test_a_backtest_takes_filters(run, turns):
    report = run(
        "whatif",
        "--all",
        "--switch",
        "overlap=none",
        "--policy",
        "planned",
        "--tool",
        "X",
        "--json",
    )
    assert (report["turns"], report["prevented"]) == (2, [turns.bad])
    assert (report["changed"], report["extra_round_trips"]) == ([turns.good], 1)


@pytest.mark.skipif(sys.platform == "win32", reason="the command is quoted for another shell")
def test_the_command_that_explore_prints_reruns_the_finding(run, turns, capsys):
    found = run("explore", turns.good, "--mode", "X=write", "--json", code=1)["reachable"][0]
    assert main([*shlex.split(found["command"])[1:], "--json"]) == 0
    assert found["finding"] in json.loads(capsys.readouterr().out)["new"]


def test_stats(run):
    report = run("stats", "--tool", "X", "--json")
    charge = next(tool for tool in report["tools"] if tool["tool"] == "X")
    assert [charge[key] for key in ("calls", "errors", "latency_p50", "latency_p99")] == [
        2,
        1,
        2000,
        3000,
    ]
    (model,) = run("stats", "--recorded-policy", "planned", "--json")["models"]
    assert [model[key] for key in ("turns", "mixed", "several_writes")] == [3, 2, 2]
    assert "\x1b" not in run("stats")
    assert run("stats", "--tool", "nothing") == "0 calls in 0 turns\n"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("show nothing", "no turn"),
        ("replay", "either a turn's ID or --all"),
        ("replay {} --tool W", "filters go with --all"),
        ("replay {} --live R", "--app"),
        ("replay {} --app nowhere:tools", "cannot load nowhere:tools"),
        ("whatif {} --policy quick", "unknown policy"),
        ("whatif {} --mode W", "TOOL=MODE"),
        ("whatif {} --switch overlap=some", "bad value"),
        ("whatif {} --switch speed=1", "no switch speed"),
        ("whatif {} --order first", "takes positions"),
        ("explore {} --budget 0", "at least 1"),
        ("pin {} -o notes.txt", "must end in .py"),
    ],
)
def test_bad_usage_gets_one_line(run, turns, arguments, message):
    printed = run(*arguments.format(turns.bad).split(), code=2)
    assert message in printed
    assert printed.count("\n") == 1
