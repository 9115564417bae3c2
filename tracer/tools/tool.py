"""Declaring a tool: its handler, and the options that say how its calls may be scheduled."""

import inspect
import logging
import os
from collections.abc import Callable, Collection, Iterable
from functools import cached_property, partial, update_wrapper
from types import MethodType
from typing import (
    Any,
    Final,
    Generic,
    ParamSpec,
    TypedDict,
    TypeVar,
    Unpack,
    cast,
    get_args,
    overload,
)

import msgspec
from pydantic_core import to_jsonable_python
from xxhash import xxh3_128_hexdigest

from ...model import Mode, Tags
from ...model.tags import OnInterrupt
from ...model.text import well_formed
from ...wire import Json
from .parameters import Parameters, secret_keys_in

P = ParamSpec("P")
R = TypeVar("R")
T = TypeVar("T")

logger = logging.getLogger("turnscope")

_FUNCTIONS_OF_ARGUMENTS: Final = (
    "mode",
    "concurrency_safe",
    "touches",
    "identity",
    "idempotent",
    "needs_approval",
)
_LONGEST_IDENTITY: Final = 200


class ToolError(Exception):
    """Raise it from a handler to say that the call failed cleanly and changed nothing."""


class ToolOptions(TypedDict, total=False):
    """A function among these takes the arguments that it names, or else one dict of them all."""

    name: str
    description: str
    mode: Mode | Callable[..., Mode]
    concurrency_safe: bool | Callable[..., bool]
    touches: Callable[..., Iterable[object] | os.PathLike[str] | None]
    identity: Callable[..., object]
    idempotent: bool | Callable[..., bool]
    requires: str | Collection[str]
    needs_approval: bool | Callable[..., bool]
    on_interrupt: OnInterrupt
    aborts_siblings: bool
    failed: Callable[[Any], object]
    timeout: float | None
    schema: Json
    """Shown to the model in place of the signature's, which still validates."""
    record_content: bool


class Tool(Generic[P, R]):
    """A handler with its options. Calling it calls the handler."""

    def __init__(self, handler: Callable[P, R], **options: Unpack[ToolOptions]) -> None:
        _check(handler, options)
        update_wrapper(self, handler, updated=())
        self.handler = handler
        self.options = options
        self.name: str = options.get("name") or _named(handler).__name__
        self.description = options.get("description") or inspect.getdoc(_named(handler)) or ""
        self.mode: Mode | Callable[..., Mode] = options.get("mode", "write")
        self.failed = options.get("failed")
        self.record_content = options.get("record_content", True)
        self.is_async = is_async(handler)
        required = options.get("requires") or ()
        self.requires = (required,) if isinstance(required, str) else tuple(required)

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        return self.handler(*args, **kwargs)

    def __get__(self, instance: object, owner: type) -> "Tool[..., R]":
        """On a method, the tool is bound like the method."""
        if instance is None or not inspect.isfunction(self.handler):
            return self
        return Tool(MethodType(self.handler, instance), **self.options)

    def __repr__(self) -> str:
        return f"<tool {self.name}>"

    @cached_property
    def parameters(self) -> Parameters:
        """Built at first use, so that annotations may name what is defined further down."""
        try:
            return Parameters(self.handler)
        except Exception as error:
            raise TypeError(f"tool {self.name} has no usable signature: {error}") from error

    @property
    def schema(self) -> Json:
        return self.options.get("schema") or self.parameters.schema

    @cached_property
    def secret_keys(self) -> frozenset[str]:
        """The arguments that the signature, or the schema given in its place, types as secret."""
        return self.parameters.secret_keys.union(secret_keys_in(self.schema))

    @property
    def doubtful_tags(self) -> Tags:
        """For a call with unusable arguments: unsafe, and a write unless declared otherwise."""
        return Tags("write" if callable(self.mode) else self.mode)

    def is_failure(self, output: object) -> bool:
        """Servers and histories give data as JSON text, so `failed` may be written for either."""
        if self.failed is None:
            return False
        try:
            return bool(self.failed(output))
        except Exception:
            if not (isinstance(output, str) and output.lstrip().startswith(("{", "["))):
                raise
            return bool(self.failed(msgspec.json.decode(output)))

    def tags(self, arguments: Json) -> Tags:
        return self._constant_tags or self.tags_for(arguments)

    @cached_property
    def _constant_tags(self) -> Tags | None:
        varies = any(callable(self.options.get(option)) for option in _FUNCTIONS_OF_ARGUMENTS)
        return None if varies else self.tags_for({})

    def tags_for(self, arguments: Json) -> Tags:
        options = self.options
        mode: Mode = "write"
        try:
            mode = self._judge(self.mode, arguments)
            if mode not in get_args(Mode):
                raise ValueError(f"{mode!r} is not a mode")
            safe = self._judge(options.get("concurrency_safe", mode == "read"), arguments)
            touches = _keys(self._judge(options.get("touches"), arguments))
        except Exception as error:
            logger.warning("%s counts as an unsafe write: %s", self.name, type(error).__name__)
            mode, safe, touches = "exclusive" if mode == "exclusive" else "write", False, ()
        return Tags(
            mode,
            bool(safe) and mode != "exclusive",
            options.get("on_interrupt") or Tags.of(mode).on_interrupt,
            touches,
            bool(options.get("aborts_siblings")),
            self._guard("identity", arguments, identity_text, None, None),
            mode != "read"
            and self._guard("idempotent", arguments, bool, bool(self.parameters.key_names), False),
            self.requires,
            self._guard("needs_approval", arguments, bool, False, True),
        )

    def _guard(
        self, option: str, arguments: Json, convert: Callable[[Any], T], default: T, in_doubt: T
    ) -> T:
        """A guard's option for these arguments. If its function raises, the safe side is taken."""
        if (given := self.options.get(option)) is None:
            return default
        try:
            return convert(self._judge(given, arguments))
        except Exception as error:
            logger.warning("`%s` of %s raised %s", option, self.name, type(error).__name__)
            return in_doubt

    def _judge(self, option: Any, arguments: Json) -> Any:
        if not callable(option):
            return option
        if option not in self._callers:
            self._callers[option] = _caller(option, self.parameters.names)
        return self._callers[option](arguments)

    @cached_property
    def _callers(self) -> dict[object, Callable[[Json], Any]]:
        return {}


AnyTool = Tool[..., Any]


@overload
def tool(handler: Callable[P, R], /, **options: Unpack[ToolOptions]) -> Tool[P, R]: ...
@overload
def tool(**options: Unpack[ToolOptions]) -> Callable[[Callable[P, R]], Tool[P, R]]: ...
def tool(handler: Any = None, /, **options: Unpack[ToolOptions]) -> Any:
    """Declare a tool, as `@tool` or `@tool(mode="read")`. A tool is a write unless it says so."""

    def declare(handler: Callable[P, R]) -> Tool[P, R]:
        return Tool(handler, **options)

    return declare if handler is None else declare(handler)


def is_async(function: Callable[..., object]) -> bool:
    return any(map(inspect.iscoroutinefunction, (function, type(function).__call__)))


def identity_text(value: object) -> str:
    """Equal for equal values, whatever the order of their keys. A long one is a digest."""
    plain = to_jsonable_python(value, fallback=str, inf_nan_mode="strings", bytes_mode="hex")
    text = msgspec.json.encode(plain, order="sorted")
    return text.decode() if len(text) <= _LONGEST_IDENTITY else xxh3_128_hexdigest(text)


def _named(handler: Any) -> Any:
    return cast(Any, handler).func if isinstance(handler, partial) else handler


def _check(handler: Any, options: ToolOptions) -> None:
    if not callable(handler):
        raise TypeError(f"a tool's handler must be a function, not {handler!r}")
    if inspect.isgeneratorfunction(handler) or inspect.isasyncgenfunction(handler):
        raise TypeError(f"{handler.__name__} is a generator; a handler returns one result")
    if not (options.get("name") or hasattr(_named(handler), "__name__")):
        raise TypeError(f"{handler!r} has no name of its own; pass `name=`")
    if unknown := options.keys() - ToolOptions.__optional_keys__:
        known = ", ".join(ToolOptions.__annotations__)
        raise TypeError(f"unknown tool option {min(unknown)!r}; use one of {known}")
    for option, value in options.items():
        # An async function's coroutine is truthy, and would call every call safe.
        if inspect.iscoroutinefunction(value):
            raise TypeError(f"`{option}` must be a plain function, not an async one")
        if option in ("touches", "identity", "failed") and not (value is None or callable(value)):
            raise TypeError(f"`{option}` must be a function, not {value!r}")
    required: Any = options.get("requires") or ()
    names: Iterable[object] = cast(Any, required) if isinstance(required, Collection) else [None]
    if not all(isinstance(name, str) for name in names):
        raise TypeError(f"`requires` takes a tool's name or a list of names, not {required!r}")
    mode = options.get("mode", "write")
    if not callable(mode) and mode not in get_args(Mode):
        raise ValueError(f"mode must be read, write, exclusive or a function, not {mode!r}")
    if (on_interrupt := options.get("on_interrupt")) not in (None, *get_args(OnInterrupt)):
        raise ValueError(f"on_interrupt must be cancel or block, not {on_interrupt!r}")
    check_timeout(options.get("timeout"))


def check_timeout(timeout: object) -> None:
    if timeout is not None and not (isinstance(timeout, int | float) and timeout > 0):
        raise ValueError(f"timeout must be a positive number of seconds, not {timeout!r}")


def _caller(function: Callable[..., T], declared: frozenset[str]) -> Callable[[Json], T]:
    """Call an option's function with the arguments that it names, or else with the dict."""
    parameters = inspect.signature(function).parameters.values()
    if any(p.kind is p.VAR_KEYWORD for p in parameters):
        return lambda arguments: function(**arguments)
    names = [p.name for p in parameters if p.name in declared or p.default is p.empty]
    if len(names) == 1 and names[0] not in declared:
        return function
    return lambda arguments: function(**{name: arguments[name] for name in names})


def _keys(touched: Any) -> tuple[str, ...]:
    if isinstance(touched, str | os.PathLike):
        touched = [touched]
    return tuple(dict.fromkeys(well_formed(str(key)) for key in touched or ()))
