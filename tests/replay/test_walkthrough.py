"""Runs the commands and snippets of the debugger's pages, and checks the output that they show."""

import json
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from turnscope.cli import main
from turnscope.cli.demo.booking import DECLINED
from turnscope.storage import Store, TurnFilter

DOCS = Path(__file__).parents[2] / "docs"
VARYING = re.compile(r"\b[0-9a-f]{12,32}\b|[\d.]+ [mµ]?s\b")


def blocks(page):
    return re.findall(r"```(\w+)\n(.*?)```", (DOCS / page).read_text("utf-8"), re.DOTALL)


def steady(text):
    return " ".join(VARYING.sub("_", text).split())


@pytest.fixture
def shell(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)

    def run(line):
        program, *arguments = shlex.split(line)
        if program == "pytest":
            command = [
                sys.executable,
                "-B",
                "-m",
                "pytest",
                "--disable-plugin-autoload",
                *arguments,
            ]
            return subprocess.run(command, capture_output=True, encoding="utf-8").stdout
        expected = 1 if arguments[0] == "explore" and "planned" not in arguments else 0
        assert main(arguments) == expected, capsys.readouterr().err
        sys.modules.pop("agent", None)
        return capsys.readouterr().out

    return run


@pytest.mark.slow
def test_the_pages_do_what_they_say(shell):
    ids = []
    for language, text in blocks("debugging.md"):
        if language == "python":
            Path(text.split()[1]).write_text(text)
            continue
        for step in re.split(r"^\$ ", text, flags=re.MULTILINE)[1:]:
            line, _, shown = step.partition("\n")
            for name, turn_id in zip(("$BAD", "$GOOD"), ids, strict=False):
                line = line.replace(name, turn_id)
            printed = shell(line)
            for passage in shown.split("…"):
                assert steady(passage) in steady(printed), line
            if line.startswith("turnscope ls"):
                ids.append(re.search(r"\b[0-9a-f]{12}\b", printed)[0])

    incidents = Store().records(TurnFilter(finding="write_after_failure"))
    bookings = sorted(turn.opened.conversation for turn in incidents)
    assert bookings == [f"gather/BK-{number:04}" for number in sorted(DECLINED)]
    for language, text in blocks("replay.md"):
        if language == "python":
            exec(text, {})
    _, opening = blocks("replay.md")[0]
    differences, what_if, pinned = map(shell, opening.splitlines()[1:])
    assert "A has a call to refund that B lacks" in differences
    assert "no retry_after_unknown_effect" in what_if
    assert "no effect from the repeat at 3:0" in pinned
    for language, text in blocks("findings.md"):
        if language == "console":
            assert all("write_after_failure" in shell(line) for line in text.splitlines())
    assert json.loads(shell("turnscope replay --all --json"))["diverged"] == 0
