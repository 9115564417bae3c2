"""The pictures and documents in a result, which Turnscope keeps as Anthropic content blocks."""

from .shapes import Json, text_in


def inline_data(block: Json) -> tuple[str, str] | None:
    """The media type and the base64 data of a picture or a document, if the block holds them."""
    source: Json = block.get("source") or {}
    return (source["media_type"], source["data"]) if source.get("type") == "base64" else None


def text_of_block(block: Json) -> str | None:
    """The text of a text block, or of a document that is plain text."""
    source: Json = block.get("source") or {}
    if source.get("type") in ("text", "content"):
        return text_in(source.get("data") or source.get("content"))
    return block.get("text")


def text_or_note(block: Json) -> str:
    """What stands for a block in a format that has no place for it."""
    what = "an image" if block["type"] == "image" else "a document"
    return text_of_block(block) or f"[{what}, which this API cannot carry in a tool result]"
