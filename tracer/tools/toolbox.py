"""The tools of one executor: finds a call's tool, and describes them all to a model."""

import re
from collections.abc import Callable, Hashable, Iterable, Mapping
from contextlib import suppress
from copy import deepcopy
from typing import Any, Final, cast

from msgspec import Struct
from msgspec.structs import replace

from ...model import CallArrived, Defect, Tags, WireFormat
from ...model.text import well_formed
from ...wire import Json, WireCall, format_named
from ...wire.arguments import is_blank, parsed_or_empty
from .parameters import InvalidArgumentsError
from .tool import AnyTool, Tool, identity_text

MAX_NAME_LENGTH: Final = 64
MAX_CALLS: Final = 10_000
_UNKNOWN: Final = Tags()


class Prepared(Struct):
    """A call ready for the scheduler. Without a defect, it has a tool and valid arguments."""

    arrival: CallArrived
    tool: AnyTool | None
    arguments: Json


class Toolbox:
    def __init__(self, tools: Iterable[Callable[..., Any]]) -> None:
        by_name: dict[str, AnyTool] = {}
        for given in tools:
            tool = cast(AnyTool, given) if isinstance(given, Tool) else Tool(given)
            if by_name.setdefault(tool.name, tool) is not tool:
                raise ValueError(f"two tools are named {tool.name}")
            # A namespace or a toolset, before the dot, is sent apart from the name.
            if (length := len(tool.name.rpartition(".")[2])) > MAX_NAME_LENGTH:
                raise ValueError(
                    f"the name {tool.name} has {length} characters, but vendors take at most "
                    f"{MAX_NAME_LENGTH}; pass a shorter `name=`"
                )
            _ = tool.parameters  # a bad signature fails now, not in the middle of a turn
        self.tools: Mapping[str, AnyTool] = by_name
        self.required = frozenset(name for tool in by_name.values() for name in tool.requires)
        if missing := self.required - by_name.keys():
            raise ValueError(f"`requires` names {min(missing)!r}, but there is no such tool")
        # The vendor can ask for approval of a computer call, whatever its tool declares.
        self.may_need_approval = "computer_call" in by_name or any(
            tool.options.get("needs_approval") for tool in by_name.values()
        )

    def prepare(self, call: WireCall, position: int, at: int | None) -> Prepared:
        """Validate a call's arguments and resolve its tags. No handler runs."""
        tool = self._route(call) if call.routes else self.tools.get(call.name)
        defect: Defect | None = call.defect
        error, arguments = call.error, {}
        if defect != "truncated" and position >= MAX_CALLS:
            defect, error = "too_many_calls", f"A turn runs at most {MAX_CALLS:,} calls."
        elif defect != "truncated" and tool is None:
            defect, error = "unknown_tool", f"There is no tool named {call.name}."
        elif defect is None and tool is not None:
            try:
                raw = "{}" if is_blank(call.arguments) else call.arguments
                arguments = tool.parameters.validate(raw)
            except InvalidArgumentsError as invalid:
                defect, error = "invalid_arguments", well_formed(str(invalid))
        tags = _UNKNOWN if tool is None else tool.doubtful_tags if defect else tool.tags(arguments)
        if call.needs_approval:
            tags = replace(tags, needs_approval=True)
        arrival = CallArrived(
            at,
            position,
            call.id,
            call.name,
            call.arguments,
            tags,
            call.kind,
            defect,
            error,
            call.original_id,
            call.echo,
        )
        return Prepared(arrival, tool, arguments)

    def identify(self, call: CallArrived) -> Hashable:
        """Equal for calls that are the same write, even if one spells a default or a number out."""
        if call.tags.identity is not None:
            return call.name, call.tags.identity
        arguments = parsed_or_empty(call.arguments)
        if tool := self.tools.get(call.name):
            with suppress(ValueError):
                return call.name, identity_text(tool.parameters.validate(call.arguments or "{}"))
        return call.name, identity_text(arguments)

    def request(self, wire: WireFormat, only: Iterable[str] | None, serial_writes: bool) -> Json:
        vendor = format_named(wire)
        names = list(self.tools if only is None else only)
        if unknown := [name for name in names if name not in self.tools]:
            raise ValueError(f"there is no tool named {unknown[0]}")
        if unfit := [name for name in names if not re.fullmatch(r"[\w-]+", name, re.ASCII)]:
            raise ValueError(f"vendors take letters, digits, _ and - in a name, not {unfit[0]!r}")
        exposed = [self.tools[name] for name in names]
        one_call = serial_writes and any(tool.mode != "read" for tool in exposed)
        offered = [(tool.name, tool.description, deepcopy(tool.schema)) for tool in exposed]
        return vendor.request(offered, one_call=one_call)

    def _route(self, call: WireCall) -> AnyTool | None:
        return next((self.tools[name] for name in call.routes if name in self.tools), None)
