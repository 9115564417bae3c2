import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from turnscope.model.labels import call_label, gist

PATCH = "*** Begin Patch\n*** Update File: a.py\n@@\n-x\n+y\n*** Add File: b.py\n+z\n*** End Patch"


@pytest.mark.parametrize(
    ("tool", "arguments", "label"),
    [
        ("Bash", {"description": "Run tests", "command": "pytest -q"}, "Bash pytest -q"),
        ("Bash", {"command": "cd /home/a/app && make"}, "Bash make"),
        ("shell", {"command": ["bash", "-lc", "ls -l"]}, "shell ls -l"),
        ("shell", {"command": ["git", "status"]}, "shell git status"),
        ("refund", {"reason": "late", "order_id": "O-17"}, "refund O-17"),
        ("refund", {"paid": True, "orderId": 17}, "refund 17"),
        ("Grep", {"path": "src", "pattern": "TODO"}, "Grep TODO"),
        ("Edit", {"old": "x", "file_path": "/home/a/app/src/main.py"}, "Edit …/src/main.py"),
        ("Task", {"prompt": "Look at…", "description": "Find the bug"}, "Task Find the bug"),
        ("search", {"origin": "JFK", "destination": "SEA"}, "search JFK SEA"),
        ("apply_patch", PATCH, "apply_patch a.py b.py"),
        ("apply_patch", {"input": PATCH}, "apply_patch a.py b.py"),
        ("Write", '{"file_path": "a.txt", "content": "cut sho', "Write a.txt"),
        ("list_airports", {}, "list_airports"),
        ("withheld", None, "withheld"),
    ],
)
def test_a_call_is_labelled_by_its_telling_argument(tool, arguments, label):
    text = json.dumps(arguments) if isinstance(arguments, dict) else arguments
    assert call_label(tool, text) == label


@pytest.mark.parametrize(
    ("text", "failed", "line"),
    [
        ("Chunk ID: 1\nWall time: 0.5 seconds\nProcess exited with code 0\nOutput:\nhi\n", 0, "hi"),
        ("Chunk ID: 1\nProcess exited with code 3\nOutput:\n", 1, "exit 3"),
        ("Exit code 1\n== session starts ==\nFAILED a.py::t", 1, "exit 1: FAILED a.py::t"),
        ("<tool_use_error>No such tool</tool_use_error>", 1, "No such tool"),
        ("Traceback (most recent call last):\n  File 'a'\nKeyError: 'k'", 1, "KeyError: 'k'"),
        ('{"error": {"code": 402, "message": "declined"}}', 1, "declined"),
        ('{"output": "ok\\n", "metadata": {"exit_code": 0}}', 0, "ok"),
        ('[{"type": "text", "text": "two\\nlines"}]', 0, "two lines"),
        ('[{"type": "image", "source": {"data": "%s"}}]' % ("A" * 9000), 0, "(image)"),
        ("     1\timport os\n     2\timport re", 0, "import os import re"),
        ('{"total": 40}', 0, '{"total": 40}'),
        ("Output: 12 rows", 0, "Output: 12 rows"),
    ],
    ids=range(12),
)  # fmt: skip
def test_a_result_loses_its_wrapper(text, failed, line):
    assert gist(text, failed=failed) == line


JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.text(),
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.dictionaries(st.sampled_from(["command", "id", "error", "type", "x"]), inner)
    ),
    max_leaves=6,
)


@given(JSON.map(json.dumps) | st.text())
@pytest.mark.slow
def test_any_text_gives_one_short_line(text):
    for line in (call_label("t", text), gist(text), gist(text, failed=True)):
        assert len(line) < 230
        assert "\n" not in line
