"""`ls` and `show` on whole conversations."""

import json
import shlex

import pytest
from rich.cells import cell_len

from support.talks import read, turn, write
from turnscope.cli import main
from turnscope.model import Tags
from turnscope.storage import Store

FAILURE = "Exit code 1\n==== test session starts ====\nFAILED test_a.py::test_total"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    def ticket(*calls, **said):
        return turn(*calls, conversation="ticket-1", **said)

    turns = [
        ticket(read("get_order", "\x9b\u202e", order_id="O-17"), user="I am 4711. 退款 " * 20),
        ticket(write("refund", "no answer", "timeout", order_id="O-17")),
        ticket(write("refund", order_id="O-17"), says="Once more."),
        turn(write("Bash", FAILURE, "error", command="pytest -q"), conversation="coding"),
        *(turn(read("get", n=n), conversation="long") for n in range(100)),
        *(turn(write("pay"), conversation="long") for _ in range(2)),
        *(turn(read("get", n=n), conversation="long") for n in range(100)),
    ]
    store = Store.create(tmp_path_factory.mktemp("store"))
    store.add(each.events for each in turns)
    return store.folder


@pytest.fixture
def run(folder, monkeypatch, capsys):
    monkeypatch.setenv("TURNSCOPE_STORE", str(folder))
    monkeypatch.setenv("COLUMNS", "80")

    def run(line):
        assert main(shlex.split(line)) == 0
        return capsys.readouterr().out

    return run


def test_lists_say_what_was_done_before_any_id_within_80_columns(run):
    turns = run("ls --conversation ticket-1").splitlines()
    assert turns[1].split()[2:5] == ["refund", "O-17", "retry_after_unknown_effect"]
    conversations = run("ls --conversations").splitlines()
    assert "Bash pytest -q" in conversations[2]
    assert conversations[3].index("I am 4711") < conversations[3].index("ticket-1")
    assert max(map(cell_len, turns + conversations)) <= 80


def test_ls_takes_a_severity_and_falls_back_to_text(run):
    def listed(arguments):
        return [each["conversation_id"] for each in json.loads(run(f"ls -c --json {arguments}"))]

    assert listed("--severity error") == ["ticket-1"]
    assert listed("--severity warning") == ["long", "ticket-1"]
    assert listed("'am 4711'") == ["ticket-1"]
    turn_id = json.loads(run("ls pytest --json"))[0]["turn_id"]
    assert listed(turn_id[:12]) == ["coding"]


def test_show_tells_a_conversation(run):
    said = " ".join(run("show ticket-1").split())
    assert said.startswith("refund ran again with no check")
    assert "Writes: 1 unknown, 1 happened" in said
    assert "assistant Once more. ok refund O-17 → done finding retry_after" in said
    assert "Bash pytest -q → exit 1: FAILED test_a.py::test_total" in run("show coding")
    assert "| unknown | refund O-17 |" in run("show ticket-1 --markdown")


def test_a_long_story_keeps_its_worst_finding_in_view(run):
    said = run("show long")
    assert "finding  repeated_write" in said
    assert "get 50 " not in said
    assert "get 50 " in run("show long --full")


def test_json_escapes_what_could_drive_a_terminal(run):
    printed = run("show ticket-1 --json")
    first = json.loads(printed)["turn_ids"][0]
    printed += (of_turn := run(f"show {first} --json"))
    assert not {"\x9b", "\u202e"} & set(printed)
    assert json.loads(of_turn)["calls"][0]["output"] == "\x9b\u202e"


def test_show_says_where_a_value_came_from(run):
    first = json.loads(run("show ticket-1 --json"))["turn_ids"][0]
    assert "order_id = O-17 Nothing before holds it" in " ".join(
        run(f"show {first} --origins").split()
    )


def test_a_sub_agent_does_not_make_the_storys_other_rows_wrap(tmp_path, run):
    outer = turn(write("agent", "word " * 50))
    Store.create(tmp_path).add([outer.events, turn(read("get"), says="Hi", under=outer).events])
    story = run(f"show c --store {tmp_path}").split("Story\n")[1].split("\n\n")[0]
    assert len(story.splitlines()) == 3


def test_the_ledger_says_how_to_settle_calls_of_unknown_mode(tmp_path, run):
    Store.create(tmp_path).add([turn(read("Bash", "", "ok", Tags(mode=None))).events])
    assert "1 call of unknown mode may have written. Import" in run(f"show c --store {tmp_path}")
