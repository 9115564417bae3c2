import json
import shutil
import subprocess
import sys

import pytest

from support.importing import FIXTURES, findings_of
from turnscope.cli import main
from turnscope.storage import Store

APP = """
from turnscope.tracer import tool

@tool(failed=lambda output: "declined" in output)
def charge_card(cents: int): ...

@tool(mode=lambda to: "write" if "@" in to else "read")
def send_email(to: str): ...

TOOLS = [charge_card, send_email]
"""


@pytest.fixture(autouse=True)
def _in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_an_imported_incident_can_be_shown_and_simulated(capsys):
    modes = ["--mode", "charge_card=write", "--mode", "send_email=write"]
    assert main(["import", str(FIXTURES / "anthropic.json"), *modes]) == 0
    assert "1 turn with 2 calls" in capsys.readouterr().out
    assert main(["show", "toolu_1"]) == 0
    assert "send_email ran although charge_card failed" in capsys.readouterr().out
    assert main(["whatif", "toolu_1", "--json"]) == 0
    assert "prior_write_failed" in capsys.readouterr().out


def test_an_app_gives_modes_and_finds_failures_that_have_no_flag(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "imported_booking.py").write_text(APP)
    files = [str(FIXTURES / name) for name in ("chat.json", "claude-code.jsonl")]
    assert main(["import", *files, "--app", "imported_booking:TOOLS", "--mode", "Bash=read"]) == 0
    store = Store()
    assert list(findings_of(store.resolve("call_0"))) == ["write_after_failure"]
    assert [call.tags.mode for call in store.resolve("toolu_a").calls] == ["read", "read"]
    assert store.resolve("toolu_c").calls[0].reason == "denied"


def test_a_misspelt_mode_is_named_and_an_apps_prints_stay_out_of_the_report(tmp_path, capsys):
    (tmp_path / "talkative_booking.py").write_text(f"print('starting'){APP}")
    options = ["--app", "talkative_booking:TOOLS", "--mode", "chrage=write", "--json"]
    assert main(["import", str(FIXTURES / "chat.json"), *options]) == 0
    assert json.loads(capsys.readouterr().out)["unused_modes"] == ["chrage"]


@pytest.mark.parametrize("dash", [[], ["-"]])
@pytest.mark.slow
def test_standard_input_is_read(dash):
    command = [sys.executable, "-m", "turnscope.cli", "import", *dash, "--json"]
    given = (FIXTURES / "codex.jsonl").read_bytes()
    report = json.loads(
        subprocess.run(command, input=given, capture_output=True, check=True).stdout
    )
    assert (report["added"], report["calls"], report["files"]) == (2, 3, {"codex": 1})


@pytest.mark.parametrize(
    "content", [b"", b"# Notes\n\nOne.\n", b'{"a": 1}', b"[1, 2]", bytes(range(256)), b'{\n"a": ']
)
def test_a_file_of_no_known_kind_gets_one_line_and_the_others_are_kept(content, tmp_path, capsys):
    (tmp_path / "odd").write_bytes(content)
    assert main(["import", "odd", str(FIXTURES / "chat.json")]) == 2
    [line] = capsys.readouterr().err.splitlines()
    assert line.startswith("turnscope: odd: is ")
    assert Store().count() == 1


def test_a_folder_is_searched_and_its_other_files_are_passed_over(tmp_path, capsys):
    (tmp_path / "notes.txt").write_text("not JSON")
    assert main(["import", "."]) == 2
    assert "no file of a known kind" in capsys.readouterr().err
    (tmp_path / "deep").mkdir()
    shutil.copy(FIXTURES / "chat.json", tmp_path / "deep" / "no-extension")
    assert main(["import", ".", "--json"]) == 0
    report = json.loads(capsys.readouterr().out)
    assert (report["files"], report["skipped_files"]) == ({"history": 1}, 1)


def test_a_cut_history_in_a_folder_is_named(tmp_path, capsys):
    (tmp_path / "cut.json").write_bytes(b'{\n "messages": [\n  {"role": "us')
    shutil.copy(FIXTURES / "chat.json", tmp_path)
    assert main(["import", "."]) == 2
    [line] = capsys.readouterr().err.splitlines()
    assert "cut.json" in line
    assert "line 3: not valid JSON" in line


def test_a_bad_line_is_a_warning(tmp_path, capsys):
    (tmp_path / "live").write_bytes((FIXTURES / "codex.jsonl").read_bytes() + b'{"timest')
    assert main(["import", "live"]) == 0
    assert capsys.readouterr().err.startswith("turnscope: live, line 11: not valid JSON")


@pytest.mark.parametrize(
    ("arguments", "named"),
    [(["absent"], "absent"), ([".", "--mode", "x=wrte"], "wrte"), ([".", "--nope"], "--nope")],
)
def test_bad_usage_is_named_and_makes_no_store(arguments, named, tmp_path, capsys):
    assert main(["import", *arguments]) == 2
    assert named in capsys.readouterr().err
    assert list(tmp_path.iterdir()) == []
