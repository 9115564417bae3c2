"""What release 0.1.0 wrote. The files in `format_1/` must never be made again by a later one."""

import runpy
from pathlib import Path

import pytest

from support.turns import fates
from turnscope.cli import main
from turnscope.replay import App, Changes, replay, what_if
from turnscope.storage import Store
from turnscope.tracer import tool

FOLDER = Path(__file__).with_name("format_1")
SKIPPED = "skipped prior_write_failed"


@pytest.fixture(scope="module")
def turns(tmp_path_factory):
    folder = tmp_path_factory.mktemp("store")
    assert main(["import", str(FOLDER / "turns.bundle"), "--store", str(folder)]) == 0
    return {turn.opened.conversation: turn for turn in Store(folder).records()}


@pytest.fixture(autouse=True)
def _shop_can_be_imported(monkeypatch):
    monkeypatch.syspath_prepend(FOLDER)


def test_a_bundle_opens_whole(turns):
    assert fates(turns["declined"]) == ["ok", "error", SKIPPED, "ok"]
    assert fates(turns["timed_out"]) == ["ok", "ok", "ok", "timeout", SKIPPED, "ok"]
    assert turns["timed_out"].calls[0].tags.touches == ("order:O-1",)
    assert turns["stray"].calls[0].late.output == "printed"
    assert turns["rejected"].calls[-1].reason == "exclusive_collapsed"


def test_turns_that_an_adapter_paused_with_an_interrupt_replay_as_identical(tmp_path):
    assert main(["import", str(FOLDER / "paused.bundle"), "--store", str(tmp_path)]) == 0
    paused = list(Store(tmp_path).records())
    assert [turn.interrupts[0].paused for turn in paused] == [True, True]
    assert [replay(turn).status for turn in paused] == ["identical"] * 2


@pytest.mark.parametrize("app", [None, "shop:tools"])
@pytest.mark.parametrize("name", ["declined", "gathered", "timed_out", "stray", "rejected"])
def test_its_turns_replay_as_identical(turns, name, app):
    assert turns[name].closed.digest
    result = replay(turns[name], app)
    assert (result.status, result.divergence) == ("identical", None)
    unchanged = what_if(turns[name], Changes(app=app and App.of(app)))
    assert unchanged.simulated.calls == turns[name].calls


@pytest.mark.parametrize("seconds", [0.019, 5])
def test_a_timeout_that_has_changed_since_is_a_divergence(turns, seconds):
    shop = runpy.run_path(FOLDER / "shop.py")
    others = [each for each in shop["tools"] if each.name != "refund"]
    today = [*others, tool(shop["refund"].handler, timeout=seconds)]
    assert replay(turns["timed_out"], today).divergence.position == 3


@pytest.mark.parametrize("name", ["gathered", "timed_out", "rejected"])
def test_a_pinned_test_passes(name):
    names = runpy.run_path(str(FOLDER / f"pinned_{name}.py"))
    (test,) = (value for key, value in names.items() if key.startswith("test_"))
    test()
