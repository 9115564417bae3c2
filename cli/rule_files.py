"""Loads a user's own rules from a Python file or module."""

import sys
from contextlib import redirect_stdout
from importlib import import_module
from pathlib import Path
from types import ModuleType

from ..model.findings import RULES, Rule
from ..model.findings.definition import rules_in
from ..model.rulebook import RuleError


def load_rules(source: str) -> list[Rule]:
    """Every rule that the file or module defines or imports. This runs its code."""
    is_file = source.endswith(".py") or Path(source).is_file()
    folders = [Path.cwd(), Path(source).absolute().parent] if is_file else [Path.cwd()]
    # As `python` would have it, so that the rules can import the user's other modules.
    sys.path += (folder for folder in map(str, folders) if folder not in sys.path)
    try:
        with redirect_stdout(sys.stderr):  # standard output may be for JSON
            module = _run(source) if is_file else import_module(source)
    except (Exception, SystemExit) as error:
        why = f"{type(error).__name__}: {error}"
        raise RuleError(f"cannot load the rules in {source}: {why}") from error
    if rules := [rule for rule in rules_in(module) if rule is not RULES.get(rule.name)]:
        return rules
    raise RuleError(f"{source} defines no rules; decorate a function with @rule(...)")


def _run(path: str) -> ModuleType:
    module = ModuleType(f"turnscope_rules_{Path(path).stem}")
    module.__file__ = path
    sys.modules[module.__name__] = module  # dataclasses look their module up
    exec(compile(Path(path).read_bytes(), path, "exec"), vars(module))
    return module
