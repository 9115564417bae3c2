"""Helpers for the loose JSON that vendors, their SDKs and logs give."""

import base64
import os
from collections.abc import Callable, Iterator, Mapping
from typing import Any, Final, cast

from ..model.text import well_formed

Json = dict[str, Any]
MALFORMED: Final = (AttributeError, LookupError, TypeError, ValueError, RecursionError)
"""What a reader raises on a shape that it did not expect."""


def as_sent(value: object) -> Json | None:
    """A dict or an SDK object as the JSON that the server sent; `None` for anything else."""
    if isinstance(value, dict):
        return cast(Json, value)
    if dump := getattr(value, "model_dump", None):
        return dump(mode="json", by_alias=True, exclude_unset=True, warnings=False)
    return dict(cast("Mapping[str, Any]", value)) if isinstance(value, Mapping) else None


def text_of(value: object) -> str:
    if type(value) is str and value.isascii():
        return value
    return "" if value is None else well_formed(str(value))


def blocks_in(content: Any) -> list[Json]:
    """A message's content as a list of blocks. A bare string is one text block."""
    if isinstance(content, str):
        return [{"type": "text", "text": content}] if content else []
    if not isinstance(content, list):
        return [content] if content.__class__ is dict else []
    blocks: list[Json] = []
    for part in cast("list[Any]", content):
        blocks += (part,) if part.__class__ is dict else blocks_in(part)
    return blocks


def text_in(content: object, between: str = "\n") -> str:
    if isinstance(content, str):
        return text_of(content)
    return between.join(text_of(block["text"]) for block in blocks_in(content) if block.get("text"))


def without(node: Json, *keys: str) -> Json:
    rest = dict(node)
    for key in keys:
        rest.pop(key, None)
    return rest


def without_bytes(value: Any, wrap: Callable[[str], object] = str) -> Any:
    """A copy in which base64 stands for the bytes that some SDKs give."""
    if isinstance(value, dict):
        return {key: without_bytes(item, wrap) for key, item in cast(Json, value).items()}
    if isinstance(value, list):
        return [without_bytes(item, wrap) for item in cast("list[Any]", value)]
    return wrap(base64.b64encode(value).decode()) if isinstance(value, bytes) else value


def token_count(usage: Json, *keys: str) -> int | None:
    """The sum of the counts under these keys, or `None` if there is no count under any."""
    counts = [n for key in keys if type(n := usage.get(key)) is int and 0 <= n < 2**40]
    return sum(counts) if counts else None


def fragments(text: str, size: int) -> Iterator[str]:
    return (text[start : start + size] for start in range(0, len(text), size))


def random_id(prefix: str) -> str:
    return prefix + os.urandom(12).hex()


def describe_error(error: object) -> str:
    if not isinstance(error, dict):
        return str(error)
    fields = cast(Json, error)
    parts = (fields.get("code") or fields.get("type"), fields.get("message"))
    return ": ".join(str(part) for part in parts if part) or str(fields)
