"""The examples, and what a user meets before any run."""

import importlib
import json
import runpy
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from turnscope.integrations.adapters.langchain import TurnscopeMiddleware
from turnscope.storage import Store

EXAMPLES = Path(__file__).parents[2] / "examples"
PACKAGES = {
    "langchain": "langchain",
    "pydantic_ai": "pydantic_ai",
    "openai_agents": "agents",
    "mcp": "mcp",
}


@pytest.mark.parametrize("adapter", PACKAGES)
def test_the_example_sends_no_email(adapter, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    with ThreadPoolExecutor() as thread:  # some frameworks leave an event loop set on theirs
        thread.submit(runpy.run_path, str(EXAMPLES / f"{adapter}_booking.py")).result()
    seats, charge, email, *retries = capsys.readouterr().out.splitlines()
    assert seats == "12A, 14C"
    assert "The card was declined." in charge
    assert json.loads(email)["reason"] == "prior_write_failed"
    reasons, turns = ([], 1) if adapter == "mcp" else (["requirement_not_met"], 3)
    assert [json.loads(retry)["reason"] for retry in retries] == reasons
    assert Store(tmp_path / ".turnscope").count() == turns


@pytest.mark.parametrize(("adapter", "package"), PACKAGES.items())
def test_an_adapter_without_its_framework_names_the_extra(adapter, package, monkeypatch):
    module = f"turnscope.integrations.adapters.{adapter}"
    for name in list(sys.modules):
        if name.startswith((module, f"{package}.")):
            monkeypatch.delitem(sys.modules, name)
    monkeypatch.setitem(sys.modules, package, None)
    with pytest.raises(ImportError, match=rf"turnscope\[{adapter.replace('_', '-')}\]"):
        importlib.import_module(module)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"modes": {"find": "reed"}}, "not 'reed'"),
        ({"modes": {"find": {"timeout": 5}}}, "cannot set `timeout`"),
        ({"modes": {"find": True}}, "mode must be"),
        ({"policy": "careful"}, "unknown policy"),
        ({"patience": 0}, "patience must be"),
        ({"patience": None}, "patience must be"),
        ({"modes": ["find"]}, "modes must be a dict"),
        ({"modes": {len: "read"}}, "modes takes the names of tools"),
    ],
)
def test_bad_options_are_refused_at_once(options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        TurnscopeMiddleware(store=None, **options)
