"""A handler's return value as text or content blocks for the model."""

import base64
import json
import reprlib
from collections.abc import AsyncIterator, Awaitable, Generator
from typing import Any, Final, NamedTuple, cast

from pydantic_core import to_json

from ...model import OutputType
from ...model.text import well_formed
from ...wire import Json

_IMAGE_TYPES: Final = ("image/png", "image/jpeg", "image/gif", "image/webp")
"""Those that the vendors take."""
_printer: Final = reprlib.Repr()
_printer.maxdict = _printer.maxlist = _printer.maxstring = _printer.maxother = 1000
_printer.maxlevel = 3


class Image(NamedTuple):
    """A picture to return from a handler, alone or in a list with strings and other pictures."""

    data: bytes
    media_type: str = "image/png"


class UnfinishedOutputError(TypeError):
    """A handler returned work that is still to be done, and not its result."""


def render_output(value: Any) -> tuple[str, OutputType]:
    """A handler that returned has done its work, so a value with no JSON form is no failure."""
    if isinstance(value, str):
        return well_formed(str.__str__(value)), "text"
    try:
        if blocks := _content_blocks(value):
            return to_json(blocks).decode(), "blocks"
        return to_json(value, inf_nan_mode="strings", fallback=_as_text).decode(), "json"
    except Exception:
        return _render_with_losses(value)


def _render_with_losses(value: Any) -> tuple[str, OutputType]:
    """For lone surrogates, bytes that are not UTF-8, cycles, and objects that fail to print."""
    try:
        text = json.dumps(value, ensure_ascii=False, allow_nan=False, default=_as_text)
        return well_formed(text), "json"
    except UnfinishedOutputError:
        raise
    except Exception:
        return well_formed(_printer.repr(value)), "text"


def _as_text(value: object) -> str:
    # pydantic runs through a generator itself, so one that gets here has raised on the way.
    kind = type(value)
    if issubclass(kind, AsyncIterator | Awaitable | Generator):
        raise UnfinishedOutputError(f"it returned work that has not been done: {kind.__name__}")
    return value.decode(errors="backslashreplace") if isinstance(value, bytes) else str(value)


def _content_blocks(value: Any) -> list[Json] | None:
    """The value as blocks, if it holds a picture or a document, and otherwise only text."""
    blocks: list[Json] = []
    parts = cast("list[Any]", value) if isinstance(value, list) else [value]
    for part in parts:
        if (block := _content_block(part)) is None:
            return None
        blocks.append(block)
    if all(isinstance(part, str) or "text" in part for part in parts):
        return None
    return [block for block in blocks if block.get("text") != ""]  # Anthropic refuses empty text


def _content_block(part: Any) -> Json | None:
    match part:
        case str(text) | {"type": "text" | "input_text", "text": str(text)}:
            return {"type": "text", "text": well_formed(text)}
        case Image(data, media_type):
            return _inline_image(media_type, base64.b64encode(data).decode())
        case {"type": "image", "source": {"type": "base64", "media_type": kind, "data": str(data)}}:
            return _inline_image(kind, data)
        case (
            {"type": "image", "source": {"type": "url", "url": str(url)}}
            | {"type": "input_image", "image_url": str(url)}
            | {"type": "image_url", "image_url": {"url": str(url)}}
        ):
            header, inline, data = url.partition(";base64,")
            if inline and header.startswith("data:"):
                return _inline_image(header.removeprefix("data:"), data)
            return {"type": "image", "source": {"type": "url", "url": url}}
        case {
            "type": "document",
            "source": {"type": "base64", "media_type": kind, "data": str(data)},
        }:
            return part if kind == "application/pdf" else _as_note(kind, data)
        case {"type": "document", "source": {"type": "text", "data": str()}} | {
            "type": "document",
            "source": {"type": "url" | "content" | "file"},
        }:
            return part
        case _:
            return None


def _as_note(media_type: str, data: str) -> Json:
    """For a file that no vendor takes. If it is text, as an SVG is, the model can still read it."""
    if media_type.startswith("text/") or media_type.endswith(("xml", "json")):
        return {
            "type": "text",
            "text": base64.b64decode(data).decode(errors="replace") or "[empty]",
        }
    return {"type": "text", "text": f"[a file of type {media_type}, which the API does not take]"}


def _inline_image(media_type: str, data: str) -> Json:
    media_type = media_type.partition(";")[0].lower().replace("/jpg", "/jpeg")
    if media_type not in _IMAGE_TYPES:
        return _as_note(media_type, data)
    return {"type": "image", "source": {"type": "base64", "media_type": media_type, "data": data}}
