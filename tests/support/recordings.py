"""Real responses and traces from public repositories, which are kept beside the project."""

import json
import os
from pathlib import Path

import pytest

RECORDINGS = Path(__file__).parents[3] / "shared" / "recordings"


def recorded_cases(folder):
    """Parameters `(path, expected)` for each file that the folder's expected.json describes."""
    index = RECORDINGS / folder / "expected.json"
    if not index.exists():
        if os.environ.get("CI") == "true":
            raise FileNotFoundError(f"CI needs the recordings in {RECORDINGS}")
        return [pytest.param(None, None, marks=pytest.mark.skip(reason="no recordings here"))]
    cases = json.loads(index.read_text(encoding="utf-8"))
    return [pytest.param(index.parent / name, case, id=name) for name, case in cases.items()]


def shared_file(name):
    """The path of a file that is kept beside the project. Without it, the test is skipped."""
    path = RECORDINGS.parent / name
    if not path.exists() and os.environ.get("CI") != "true":
        pytest.skip(f"{name} is not here")
    return path
