import json
import re
import runpy
import shlex
import sys
from pathlib import Path
from xml.etree import ElementTree as ET

import pytest

from support.talks import read, turn, write
from turnscope.cli import main
from turnscope.storage import Store

PAGE = Path(__file__).parents[2] / "docs" / "check.md"
POLL = read("poll", "pending")
RULES = """
from turnscope.model.findings import rule
print("noise")

@rule("error")
def polled(turn):
    yield from ((call, "polled <\\x1b\\ufffe>") for call in turn.calls if call.name == "poll")
"""


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [*sys.path])

    def run(line, code=0):
        status = main(shlex.split(line))
        out, err = capsys.readouterr()
        assert status == code, out + err
        return json.loads(out) if "--json" in line else " ".join((out + err).split())

    return run


def stored(folder=".turnscope", **lengths):
    """For each model, conversations in which it polls so many times."""
    Store.create(folder).add(
        turn(POLL, conversation=f"{model}{number}", model=model).events
        for model, polls in lengths.items()
        for number, times in enumerate(polls)
        for _ in range(times)
    )


def test_the_migration_walkthrough(run):
    codes = []
    for language, text in re.findall(r"```(\w+)\n(.*?)```", PAGE.read_text("utf-8"), re.DOTALL):
        if language == "python":
            Path(text.split()[1]).write_text(text)
            continue
        for step in re.split(r"^\$ ", text, flags=re.MULTILINE)[1:]:
            line, _, shown = step.partition("\n")
            program, _, arguments = line.partition(" ")
            if program == "python":
                runpy.run_path(arguments)
                continue
            codes.append(int(shown.startswith("Failed")))
            printed = run(arguments, codes[-1])
            for passage in shown.split("…"):
                assert " ".join(passage.split()) in printed
    assert codes == [0, 1, 0, 1, 1]
    failed = ET.parse("check.xml").findall("./testsuite/testcase[failure]")
    assert [case.get("name") for case in failed] == ["refund_above_total", "loop"]


def test_only_errors_fail_by_default(run):
    stored(m=[3])
    assert "loop warning 1 of 1 (100%) 1" in run("check")
    run("check --severity warning", 1)
    run("check --severity warning --silence loop:poll")
    run("check --severity warning --silence loop:other", 1)
    Store().add([turn(write("pay", "late", "timeout"), conversation=None).events])
    assert run("check --json", 1)["rules"][0]["rule"] == "unknown_effect"


def test_a_longer_loop_is_worse_and_a_rarer_one_is_not(run):
    stored(old=[3, 1], longer=[14, 1], rarer=[3, 1, 1, 1], same=[3, 1])
    compare = "check --severity warning --baseline model=old --model"
    assert "1 → 12" in run(f"{compare} longer", 1)
    assert "1 of 2 (50%) → 1 of 4 (25%)" in run(f"{compare} rarer")
    run(f"{compare} same")
    run("check --severity warning --baseline model=rarer --model old --tolerance 24", 1)
    run("check --severity warning --baseline model=rarer --model old --tolerance 25")


def test_another_store_as_the_baseline(run):
    stored("kept", m=[1])
    stored(m=[3])
    run("check --severity warning --baseline store=kept", 1)


def test_saved_findings_show_in_other_commands_until_the_next_save(run):
    stored(m=[1])
    Path("rules.py").write_text(RULES)
    assert not run("check --rules rules.py --junit out/check.xml --json", 1)["passed"]
    assert "polled <\\x1b" in ET.parse("out/check.xml").find(".//failure").text
    run("check")
    run("check --rules rules.py --save", 1)
    run("check", 1)
    assert "polled" in run("ls --finding polled")
    assert run("show m0 --json")["worst"]["finding"]["rule"] == "polled"
    run("check --save")
    assert run("ls --finding any --json") == []


def test_a_rule_that_raises_is_never_a_pass(run):
    stored(m=[1])
    Path("rules.py").write_text(RULES.replace("call.name", "call.nome"))
    said = run("check --rules rules.py --junit check.xml", 2)
    assert "The rule polled raised in line 7 of rules.py: AttributeError" in said
    assert ET.parse("check.xml").find(".//testcase[error]").get("name") == "polled"


def test_what_cannot_be_checked_exits_with_2(run):
    stored(m=[1])
    Path("empty.py").touch()
    for arguments, cause in {
        "--model other": "matches the filters",
        "--baseline deploy=v1": "matches the baseline",
        "--baseline model=m": "share 1 turn",
        "--baseline old": "KEY=VALUE",
        "--tolerance 5": "goes with --baseline",
        "--silence lop": "did you mean loop?",
        "--rules none.py": "FileNotFoundError",
        "--rules empty.py": "defines no rules",
        "--junit .": "cannot write",
    }.items():
        assert cause in run(f"check {arguments}", 2)
