"""The messages of OpenTelemetry's GenAI conventions: a role, and typed parts."""

from ....wire import Json
from ....wire.shapes import text_of
from ..documents import objects
from . import chat_messages as chat


def convert(message: Json) -> list[Json] | None:
    parts = objects(message.get("parts"))
    if not (parts and all("type" in part for part in parts)):
        return None
    texts: list[str] = []
    calls: list[Json] = []
    results: list[Json] = []
    for part in parts:
        kind = part["type"]
        if kind == "text":
            texts.append(text_of(part.get("content")))
        elif kind == "tool_call":
            calls.append(chat.call(part.get("id"), part.get("name"), part.get("arguments")))
        elif kind == "tool_call_response":
            content = part.get("response", part.get("result"))
            results.append(chat.result(part.get("id"), content, None))
    role = message.get("role", "assistant")
    if calls or role in ("assistant", "model"):
        return [chat.response("".join(texts), calls), *results]
    return [*results, *chat.said(role, "\n".join(texts))]
