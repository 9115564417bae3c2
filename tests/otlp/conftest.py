import json

import pytest

from support.otlp import Receiver
from turnscope.cli.app import main
from turnscope.storage import Store
from turnscope.tracer.spans.otlp import delivery


@pytest.fixture(autouse=True)
def _short_waits(monkeypatch):
    monkeypatch.setattr(delivery, "FIRST_WAIT", 0.001)
    monkeypatch.setattr(delivery, "LONGEST_WAIT", 0.05)
    monkeypatch.setenv("no_proxy", "127.0.0.1")


@pytest.fixture
def receiver():
    with Receiver() as started:
        yield started


@pytest.fixture(params=["http", "grpc"])
def either(request):
    with Receiver(request.param) as started:
        yield started


@pytest.fixture
def cli(capsys):
    """Runs a command. Gives its exit code, and its JSON or else all that it printed."""

    def run(*arguments):
        capsys.readouterr()
        code = main([*map(str, arguments)])
        out, err = capsys.readouterr()
        return code, json.loads(out) if "--json" in arguments and out else out + err

    return run


@pytest.fixture(scope="session")
def demo(tmp_path_factory):
    """A store with one of each kind of turn that the demo records."""
    folder = tmp_path_factory.mktemp("demo")
    assert main(["demo", "--store", str(folder / "whole")]) == 0
    kinds = {
        (turn.policy, frozenset((c.name, c.outcome, c.reason) for c in turn.calls)): turn.events
        for turn in Store(folder / "whole").records()
    }
    Store.create(folder / "sample").add(kinds.values())
    return folder / "sample"
