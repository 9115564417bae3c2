"""A project's settings: the table `[tool.turnscope]` of its pyproject.toml.

They are data. Reading them runs no code, and only a command that takes `--app` loads their app.
"""

import re
import tomllib
from pathlib import Path
from typing import Any, Final

import msgspec
from msgspec import Struct

from ..model import Mode, TurnscopeError

_FILE: Final = "pyproject.toml"


class SettingsError(TurnscopeError):
    pass


class ToolSettings(Struct, frozen=True, forbid_unknown_fields=True):
    """The options of `tool(...)` that bear on findings, as far as data can give them."""

    mode: Mode | None = None
    failed: str | None = None
    """A regular expression. It replaces the built-in ways of reading a failure from text."""
    identity: str | tuple[str, ...] | None = None
    """The names of the arguments that make two calls the same write."""
    idempotent: bool = False
    requires: str | tuple[str, ...] = ()
    needs_approval: bool = False

    def __post_init__(self) -> None:
        _check_pattern(self.failed or "")


class Settings(Struct, frozen=True, forbid_unknown_fields=True):
    app: str | None = None
    modes: dict[str, Mode] = {}
    failure_patterns: tuple[str, ...] = ()
    """Regular expressions. A result in which one is found is a failure, whatever its tool."""
    tools: dict[str, ToolSettings] = {}

    def __post_init__(self) -> None:
        for pattern in self.failure_patterns:
            _check_pattern(pattern)


def settings_file(start: Path | None = None) -> Path | None:
    """The nearest pyproject.toml, from the working directory upwards."""
    folder = start or Path.cwd()
    return next((at / _FILE for at in (folder, *folder.parents) if (at / _FILE).is_file()), None)


def load_settings(path: Path | None) -> Settings:
    if path is None:
        return Settings()
    try:
        text = path.read_text(encoding="utf-8-sig")
        if "turnscope" not in text:  # a file that is broken elsewhere is not ours to complain of
            return Settings()
        table: dict[str, Any] = tomllib.loads(text).get("tool", {}).get("turnscope", {})
        return msgspec.convert(_with_underscores(table), Settings)
    except (OSError, ValueError, AttributeError) as error:
        cause = str(error).replace("`$", "`tool.turnscope")
        raise SettingsError(f"cannot read the settings in {path}: {cause}") from None


def chosen_app(option: str | None) -> str | None:
    """The app that `--app` names, else the project's. An empty `--app` means none."""
    return load_settings(settings_file()).app if option is None else option or None


def _with_underscores(table: dict[str, Any]) -> dict[str, Any]:
    """Options may be spelled with hyphens, as is usual in that file. Tools' names stay."""
    options = {key.replace("-", "_"): value for key, value in table.items()}
    if "tools" in options:
        options["tools"] = {tool: _with_underscores(own) for tool, own in options["tools"].items()}
    return options


def _check_pattern(pattern: str) -> None:
    try:
        re.compile(pattern)
    except re.error as error:
        raise ValueError(f"{pattern!r} is not a regular expression ({error})") from None
