"""A handler's signature as a JSON schema and a validator, through pydantic."""

import inspect
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from typing import Any, cast

from pydantic_core import ValidationError, from_json, to_json

from ...wire import Json
from .context import CallId, Context, IdempotencyKey


class InvalidArgumentsError(ValueError):
    pass


class Parameters:
    def __init__(self, handler: Callable[..., Any]) -> None:
        from pydantic import TypeAdapter  # here, as it would double the time to import the tracer

        signature = inspect.signature(handler, eval_str=True)
        # What a partial binds is the program's business: a model neither sees nor replaces it.
        self._bound = frozenset(handler.keywords if isinstance(handler, partial) else ())
        parameters = [p for p in signature.parameters.values() if p.name not in self._bound]
        for parameter in parameters:
            if parameter.kind in (parameter.POSITIONAL_ONLY, parameter.VAR_POSITIONAL):
                raise TypeError(f"a model passes arguments by name, so `{parameter}` gets none")
        self.context_names = [p.name for p in parameters if p.annotation is Context]
        self.call_id_names = [p.name for p in parameters if p.annotation is CallId]
        self.key_names = [p.name for p in parameters if p.annotation is IdempotencyKey]
        injected = self.context_names + self.call_id_names + self.key_names
        from_model = [p for p in parameters if p.name not in injected]
        self.names = frozenset(p.name for p in from_model if p.kind is not p.VAR_KEYWORD)
        adapter = TypeAdapter[Json](cast(Any, _collector(from_model)))
        self._validate: Callable[[str], Json] = adapter.validator.validate_json
        self.schema: Json = adapter.json_schema()
        self.secret_keys = frozenset(secret_keys_in(self.schema))

    def validate(self, raw: str) -> Json:
        """Keyword arguments for the handler. They share nothing with the record."""
        try:
            arguments = self._validate_leniently(raw)
            if self._bound:  # `**kwargs` would let them through
                return {name: arguments[name] for name in arguments if name not in self._bound}
            return arguments
        except ValidationError as error:
            message = describe_problems(error)
        except Exception as error:  # a user's own validator
            message = f"{type(error).__name__}: {error}"
        raise InvalidArgumentsError(f"Invalid arguments. {message}")

    def _validate_leniently(self, raw: str) -> Json:
        """Models often send a list or an object as JSON text, just as they send "2" for 2."""
        try:
            return self._validate(raw)
        except ValidationError as error:
            sent: Json = from_json(raw)
            for name in {str(problem["loc"][0]) for problem in error.errors() if problem["loc"]}:
                if isinstance(text := sent.get(name), str) and text.lstrip().startswith(("[", "{")):
                    with suppress(ValueError):
                        sent[name] = from_json(text, allow_inf_nan=False)
            return self._validate(to_json(sent).decode())


def describe_problems(error: ValidationError) -> str:
    """Which fields are wrong and how, without their values."""
    problems = error.errors(include_url=False, include_input=False)
    return "; ".join(f"{'.'.join(map(str, each['loc']))}: {each['msg']}" for each in problems)


def _collector(parameters: list[inspect.Parameter]) -> Callable[..., Json]:
    """A function with these parameters that returns its arguments.

    Validating a call, not a model, leaves names such as `schema` and `_id` free.
    """

    def arguments(**given: Any) -> Json:
        return given

    named = [p if p.kind is p.VAR_KEYWORD else p.replace(kind=p.KEYWORD_ONLY) for p in parameters]
    arguments.__dict__["__signature__"] = inspect.Signature(named)
    arguments.__annotations__ = {p.name: p.annotation for p in named if p.annotation is not p.empty}
    return arguments


def secret_keys_in(schema: Json) -> Iterator[str]:
    """The fields, at any depth, that are typed `SecretStr` or `SecretBytes`."""
    models = (schema, *schema.get("$defs", {}).values())
    for model in (model for model in models if not isinstance(model, bool)):  # `true` is a schema
        for name, field in model.get("properties", {}).items():
            if _holds_secret(field):
                yield name


def _holds_secret(node: Any) -> bool:
    if isinstance(node, dict):
        fields = cast(Json, node)
        return fields.get("format") == "password" or any(map(_holds_secret, fields.values()))
    return isinstance(node, list) and any(map(_holds_secret, cast("list[Any]", node)))
