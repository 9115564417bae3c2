"""The example service across a restart, and `once` under random signals."""

import json
import re
import sqlite3
import subprocess
import sys
from contextlib import closing, contextmanager
from pathlib import Path
from urllib.request import ProxyHandler, build_opener

import pytest

from turnscope.replay import replay
from turnscope.storage import Store

ROOT = Path(__file__).parents[2]
pytestmark = [pytest.mark.slow, pytest.mark.skipif(sys.platform == "win32", reason="signals")]


@contextmanager
def service(folder):
    def post(path, body):
        url = f"{address[0]}/tickets/4711/{path}"
        with build_opener(ProxyHandler({})).open(url, json.dumps(body).encode()) as response:
            return json.load(response)

    command = [sys.executable, "-B", ROOT / "examples/support_service.py", "0"]
    with subprocess.Popen(command, cwd=folder, stderr=subprocess.PIPE, text=True) as process:
        try:
            address = next(filter(None, (re.search(r"http:\S+", s) for s in process.stderr)))
            yield post
        finally:
            process.kill()


def test_a_refund_is_approved_after_a_restart_and_each_write_happens_once(tmp_path):
    with service(tmp_path) as post:
        pending = post("messages", {"text": "Please refund order O-17."})["pending"]
    assert [*pending.values()] == [{"order_id": "O-17", "cents": 9900}]
    with service(tmp_path) as post:
        assert post("approvals", {}) == {"pending": pending}
        assert post("approvals", dict.fromkeys(pending, True)) == {"reply": "Done."}
    with closing(sqlite3.connect(tmp_path / "support.db")) as db:
        query = "SELECT (SELECT count(*) FROM notes), (SELECT sum(cents) FROM refunds)"
        assert db.execute(query).fetchone() == (1, 9900)
    turns = list(Store(tmp_path / ".turnscope").records())
    assert {(turn.opened.conversation, replay(turn).status) for turn in turns} == {
        ("ticket-4711", "identical")
    }


@pytest.mark.parametrize(("options", "passes"), [([], True), (["--no-once"], False)])
def test_no_write_runs_twice_or_is_cut_by_sigterm(options, passes):
    command = [sys.executable, "-m", "benchmarks.once_stress", "--responses=150", "--signals=16"]
    run = subprocess.run([*command, *options], cwd=ROOT, capture_output=True, text=True)
    assert (run.returncode == 0, "ran 2 times" in run.stdout) == (passes, not passes), run
