import json

import pytest

from support.stage import Stage, response
from turnscope.cli import main
from turnscope.cli.demo import booking
from turnscope.storage import Store, TurnFilter


@pytest.fixture(autouse=True)
def _a_short_demo(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(booking, "BOOKINGS", 20)


@pytest.mark.slow
def test_running_it_again_replaces_its_turns_and_spares_the_users_store(monkeypatch, capsys):
    monkeypatch.setenv("TURNSCOPE_STORE", "mine")
    with Stage(held=False).executor(store="mine") as executor:
        executor.run_sync(response("R"))
    assert main(["demo", "--json"]) == 0
    first = json.loads(capsys.readouterr().out)
    assert main(["demo"]) == 0
    demo = Store(first["store"])
    assert (demo.count(), Store("mine").count()) == (first["turns"], 1)
    (incident,) = demo.turns(TurnFilter(finding="write_after_failure"))
    assert incident.conversation == "gather/BK-0017"
    assert f"turnscope show {incident.turn_id[:8]}" in capsys.readouterr().out


def test_it_refuses_a_store_with_other_turns(capsys):
    with Stage(held=False).executor(store="mine") as executor:
        executor.run_sync(response("R"))
    assert main(["demo", "--store", "mine"]) == 2
    assert "not the demo's" in capsys.readouterr().err
    assert Store("mine").count() == 1
