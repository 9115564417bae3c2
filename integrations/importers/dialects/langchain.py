"""LangChain's messages, as `messages_to_dict`, `dumps`, `model_dump` and `toJSON` write them."""

from typing import Final

from ....model import Usage
from ....wire import Json
from ....wire.shapes import text_in, text_of, token_count
from ..documents import object_in, objects
from . import chat_messages as chat

_ROLES: Final = {"human": "user", "ai": "assistant", "system": "system", "tool": "tool"}


def fields_of(message: Json) -> tuple[str, Json] | None:
    """The message's role and its fields, if it is one of LangChain's."""
    match message:
        case {"lc": _, "id": [*_, str(kind)], "kwargs": dict()} if "Message" in kind:
            fields = message["kwargs"]
        case {"type": str(kind), "data": {"content": _}}:
            fields = message["data"]
        case {"type": str(kind), "content": _} if "role" not in message and _is_flat(message):
            fields = message
        case _:
            return None
    role = _ROLES.get(kind.removesuffix("Chunk").removesuffix("Message").lower())
    return (role, fields) if role else None


def convert(message: Json) -> list[Json] | None:
    if "role" in message or (found := fields_of(message)) is None:
        return None
    role, fields = found
    content = fields.get("content")
    if role == "tool":
        status = fields.get("status")
        flag = status if status in ("success", "error") else None
        return [chat.result(fields.get("tool_call_id"), content, flag)]
    if role != "assistant":
        return chat.said(role, text_in(content))
    parsed = [*objects(fields.get("tool_calls")), *objects(fields.get("invalid_tool_calls"))]
    calls = [chat.call(call.get("id"), call.get("name"), call.get("args")) for call in parsed]
    raw = objects(object_in(fields.get("additional_kwargs")).get("tool_calls"))
    return [chat.response(text_in(content, ""), calls or raw, _details(fields))]


def _is_flat(message: Json) -> bool:
    """Many logs have records with a `type` of `system` or `tool`, and some `content`."""
    own = "additional_kwargs" in message or "tool_call_id" in message
    return own or message["type"] in ("human", "ai")


def _details(fields: Json) -> chat.Details:
    metadata = object_in(fields.get("response_metadata"))
    details = chat.Details(
        response_id=text_of(metadata.get("id")) or None,
        model=text_of(metadata.get("model_name") or metadata.get("model")) or None,
        stop_reason=text_of(metadata.get("finish_reason") or metadata.get("stop_reason")) or None,
    )
    if usage := object_in(fields.get("usage_metadata")):
        cache = object_in(usage.get("input_token_details"))
        details.usage = Usage(
            token_count(usage, "input_tokens"),
            token_count(cache, "cache_read"),
            token_count(usage, "output_tokens"),
            token_count(cache, "cache_creation"),
        )
    return details
