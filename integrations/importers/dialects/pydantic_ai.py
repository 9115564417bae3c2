"""pydantic-ai's messages, as `all_messages_json` writes them."""

from collections.abc import Iterator
from datetime import timedelta
from typing import Final

import msgspec

from ....model import Usage
from ....wire import Json
from ....wire.shapes import text_in, text_of, token_count
from ..documents import object_in, objects
from ..observed import time_of
from . import chat_messages as chat

_STATUS: Final[dict[object, chat.Status]] = {
    "success": "success",
    "failed": "error",
    "retried": "error",
    "denied": "denied",
    "interrupted": "cancelled",
    "skipped": "skipped",
}


def is_message(message: Json) -> bool:
    return message.get("kind") in ("request", "response") and "parts" in message


def convert(message: Json) -> list[Json] | None:
    if not is_message(message):
        return None
    parts = objects(message["parts"])
    if message["kind"] == "request":
        return list(_request(message, parts))
    text = "".join(text_of(p.get("content")) for p in parts if p.get("part_kind") == "text")
    calls = [
        chat.call(part.get("tool_call_id"), part.get("tool_name"), part.get("args"))
        for part in parts
        if part.get("part_kind") == "tool-call"
    ]
    return [chat.response(text, calls, _details(message))]


def _request(message: Json, parts: list[Json]) -> Iterator[Json]:
    # Every request repeats the instructions. Those with results would put them amid a turn.
    if not any(part.get("tool_name") for part in parts):
        yield from chat.said("system", text_of(message.get("instructions")))
    for part in parts:
        kind, content = part.get("part_kind"), part.get("content")
        if kind in ("tool-return", "retry-prompt") and part.get("tool_name"):
            status = (
                "error" if kind == "retry-prompt" else _STATUS.get(part.get("outcome"), "success")
            )
            yield chat.result(
                part.get("tool_call_id"), content, status, time_of(part.get("timestamp"))
            )
        elif kind == "user-prompt":
            yield from chat.said("user", text_in(content))
        elif kind in ("system-prompt", "retry-prompt", "retry-feedback"):
            yield from chat.said("system", text_in(content))


def _details(message: Json) -> chat.Details:
    counts = object_in(message.get("usage"))
    usage = Usage(
        token_count(counts, "input_tokens", "request_tokens"),
        token_count(counts, "cache_read_tokens"),
        token_count(counts, "output_tokens", "response_tokens"),
        token_count(counts, "cache_write_tokens"),
    )
    took = msgspec.convert(message.get("duration"), timedelta | None, strict=False)
    return chat.Details(
        time_of(message.get("timestamp")),
        text_of(message.get("provider_response_id")) or None,
        text_of(message.get("model_name")) or None,
        text_of(message.get("finish_reason")) or None,
        usage if usage.input_tokens or usage.output_tokens else None,  # it writes 0 for unknown
        took // timedelta(microseconds=1) if took else None,
    )
