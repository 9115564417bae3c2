"""The `modes=` that every adapter takes, for tools that carry no Turnscope options themselves."""

from collections.abc import Callable, Mapping
from typing import Any, Final, cast

from msgspec import structs

from ....model import Mode, Tags
from ....tracer.tools.tool import AnyTool, Tool, ToolOptions
from ....wire import Json

Modes = Mapping[str, Mode | Callable[[dict[str, Any]], Mode] | ToolOptions]
"""By tool name: a mode, a function of the dict of arguments, or a dict of `tool` options."""

_LEFT_TO_THE_FRAMEWORK: Final = ("timeout", "on_interrupt", "name", "description", "schema")


def check_modes(modes: object) -> None:
    example = 'as in modes={"find_seats": "read"}'
    if not (modes is None or isinstance(modes, Mapping)):
        raise TypeError(f"modes must be a dict, {example}, not a {type(modes).__name__}")
    for name in cast("Mapping[object, object]", modes or {}):
        if not isinstance(name, str):
            raise TypeError(f"modes takes the names of tools, {example}, not {name!r}")


def options_for(name: str, modes: Modes | None) -> ToolOptions:
    given: Any = (modes or {}).get(name, {})
    return cast(ToolOptions, given) if isinstance(given, dict) else {"mode": given}


def stand_in(name: str, modes: Modes | None, schema: Json | None = None) -> AnyTool:
    """A tool that has the options of a framework's tool, and is never called."""
    options = options_for(name, modes)
    for option in _LEFT_TO_THE_FRAMEWORK:
        if option in options:
            raise TypeError(f"modes[{name!r}] cannot set `{option}`: the framework runs the tool")
    return Tool(_any_arguments, **(options | {"name": name, "schema": schema or {}}))


def tags_in_doubt(tool: AnyTool) -> Tags:
    """For arguments that cannot be read. Each guard that the tool may have applies."""
    needs_approval = bool(tool.options.get("needs_approval"))
    return structs.replace(
        tool.doubtful_tags, requires=tool.requires, needs_approval=needs_approval
    )


def _any_arguments(**arguments: Any) -> None: ...


UNTAGGED: Final = stand_in("", None)
