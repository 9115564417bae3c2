"""A handler's return value as text or content blocks for the model."""

import base64
from typing import Any, NamedTuple, cast

from pydantic_core import to_json

from ...model import OutputType
from ...model.text import well_formed
from ...wire import Json


class Image(NamedTuple):
    """A picture to return from a handler, alone or in a list with strings and other pictures."""

    data: bytes
    media_type: str = "image/png"


def render_output(value: Any) -> tuple[str, OutputType]:
    """Raises `ValueError` for a value with no JSON form, such as a cycle."""
    if isinstance(value, str):
        return well_formed(str.__str__(value)), "text"
    if blocks := _content_blocks(value):
        return to_json(blocks).decode(), "blocks"
    return to_json(value, inf_nan_mode="strings", fallback=str).decode(), "json"


def _content_blocks(value: Any) -> list[Json] | None:
    """The value as blocks, if it holds a picture and otherwise only text."""
    blocks: list[Json] = []
    for part in cast("list[Any]", value) if isinstance(value, list) else [value]:
        if (block := _content_block(part)) is None:
            return None
        blocks.append(block)
    if not any(block["type"] == "image" for block in blocks):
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
        case _:
            return None


def _inline_image(media_type: str, data: str) -> Json:
    return {"type": "image", "source": {"type": "base64", "media_type": media_type, "data": data}}
