"""The docs and the packaging, held to the code."""

import ast
import asyncio
import inspect
import re
import runpy
import tomllib
from graphlib import TopologicalSorter
from importlib.util import resolve_name
from pathlib import Path

import pytest

from turnscope.tracer.scripted import reply

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
SETUPTOOLS = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["tool"]["setuptools"]


def run_snippets(page, **names):
    for snippet in re.findall(r"```python\n(.*?)```", page.read_text("utf-8"), re.DOTALL):
        result = eval(compile(snippet, page, "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT), names)
        if inspect.iscoroutine(result):
            asyncio.run(result)
    return names


def test_the_readmes_example(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    response = reply([("charge_card", {"cents": 1}), ("send_confirmation", {"to": "a"})])
    names = run_snippets(ROOT / "README.md", response=response, history=[])
    assert [call.outcome for call in names["turn"].calls] == ["ok", "skipped"]
    assert len(names["history"]) == 2


@pytest.mark.parametrize("page", ["executor.md", "guards.md", "wire.md"])
def test_snippets_pass_their_own_assertions(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert "executor" in run_snippets(ROOT / "docs" / page)


def test_the_command_reference_is_current():
    reference = runpy.run_path(str(ROOT / "docs/cli_reference.py"))["reference"]
    assert (ROOT / "docs/cli.md").read_text("utf-8") == reference(), "run `make docs`"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", linked.read_text("utf-8").lower(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h).replace(" ", "-") for h in headings]


def module_name(path):
    parts = path.relative_to(ROOT).with_suffix("").parts
    return ".".join(("turnscope", *parts)).removesuffix(".__init__")


def test_the_wheel_lists_every_package():
    found = [
        module_name(init)
        for folder in SETUPTOOLS["package-dir"].values()
        for init in (ROOT / folder).rglob("__init__.py")
    ]
    assert sorted(SETUPTOOLS["packages"]) == sorted(found)


def imported_by(file, modules):
    """The source modules that a file names in any import, also one inside a function."""
    package = module_name(file.parent)
    for node in ast.walk(ast.parse(file.read_text("utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            source = resolve_name("." * node.level + (node.module or ""), package)
            for alias in node.names:
                yield name if (name := f"{source}.{alias.name}") in modules else source


def test_no_modules_import_each_other_in_a_cycle():
    folders = [ROOT / folder for folder in SETUPTOOLS["package-dir"].values()]
    modules = {module_name(file): file for folder in folders for file in folder.rglob("*.py")}
    graph = {name: set(imported_by(file, modules)) for name, file in modules.items()}
    TopologicalSorter(graph).prepare()  # raises a CycleError that lists the cycle's modules
