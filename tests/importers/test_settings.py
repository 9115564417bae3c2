"""`[tool.turnscope]` in pyproject.toml."""

import json

import pytest

from support.importing import asks, result, user
from turnscope.cli import main
from turnscope.storage import Store

SETTINGS = """
[tool.turnscope]
modes = { send_email = "write" }
failure-patterns = ["^DECLINED"]

[tool.turnscope.tools.refund]
identity = "order"

[tool.turnscope.tools.send_email]
requires = "charge"
"""
APP = """
import pathlib
pathlib.Path("the-app-ran").touch()
TOOLS = []
"""


@pytest.fixture(autouse=True)
def _in_a_project(tmp_path, monkeypatch):
    (tmp_path / "deep").mkdir()
    monkeypatch.chdir(tmp_path / "deep")
    calls = [
        ("refund", {"order": 7, "why": "late"}, "ok"),
        ("refund", {"order": 7, "why": "it was late"}, "ok"),
        ("charge", {}, "DECLINED by the bank"),
        ("send_email", {}, "sent"),
    ]
    history = [user("go")]
    for n, (name, arguments, output) in enumerate(calls):
        history += [asks(f"c{n}", name=name, **arguments), user(result(f"c{n}", output))]
    (tmp_path / "history.json").write_text(json.dumps(history))


def test_modes_patterns_and_guards_reach_the_findings(tmp_path):
    (tmp_path / "pyproject.toml").write_text(SETTINGS)
    assert main(["import", "../history.json"]) == 0
    rules = {rule for (rule,) in Store().sql("SELECT rule FROM findings")[1]}
    assert rules == {"repeated_write", "unmet_requirement"}
    assert main(["import", "../history.json", "--mode", "send_email=read"]) == 0
    assert Store().resolve("c3").calls[0].tags.mode == "read"


@pytest.mark.parametrize(
    ("line", "named"),
    [
        ("mode = {}", "mode"),
        ('modes = { a = "wrte" }', "wrte"),
        ('failure-patterns = ["("]', "not a regular expression"),
        ("tools = 3", "pyproject.toml"),
        ("app =", "line 2"),
    ],
)
def test_a_bad_setting_is_named(line, named, tmp_path, capsys):
    (tmp_path / "pyproject.toml").write_text(f"[tool.turnscope]\n{line}\n")
    assert main(["import", "../history.json"]) == 2
    assert named in capsys.readouterr().err


def test_the_app_runs_for_an_import_but_not_from_what_is_opened(tmp_path, monkeypatch, capsys):
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "configured_app.py").write_text(APP)
    (tmp_path / "pyproject.toml").write_text('[tool.turnscope]\napp = "configured_app:TOOLS"\n')
    ran = tmp_path / "deep" / "the-app-ran"
    assert main(["import", ".."]) == 2
    assert "pass --app configured_app:TOOLS" in capsys.readouterr().err
    for command in (
        ["import", "../history.json", "--app", ""],
        ["ls"],
        ["show", "c0"],
        ["whatif", "c0", "--app", ""],
    ):
        assert main(command) == 0
    assert not ran.exists()
    assert main(["import", "../history.json"]) == 0
    assert ran.exists()


def test_a_what_if_takes_the_projects_app(tmp_path, capsys):
    assert main(["import", "../history.json"]) == 0
    (tmp_path / "pyproject.toml").write_text('[tool.turnscope]\napp = "absent:TOOLS"\n')
    for command in ("whatif", "replay", "explore", "pin"):
        assert main([command, "c0"]) == 2
        assert "cannot load absent:TOOLS" in capsys.readouterr().err
