"""The Vercel AI SDK's model messages, and its UI messages, in which a call holds its result."""

from collections.abc import Iterator
from itertools import groupby
from typing import Any, Final

from ....wire import Json
from ....wire.shapes import text_in, text_of
from ..documents import object_in, objects
from . import chat_messages as chat

_OUTPUT_STATUS: Final[dict[object, chat.Status]] = {
    "text": "success",
    "json": "success",
    "content": "success",
    "error-text": "error",
    "error-json": "error",
    "execution-denied": "denied",
}


def convert(message: Json) -> list[Json] | None:
    if "parts" in message or "toolInvocations" in message:
        return _ui_message(message)
    parts = objects(message.get("content"))
    if not any("toolCallId" in part or "approvalId" in part for part in parts):
        return None
    results = [_result(part) for part in parts if part.get("type") == "tool-result"]
    if message.get("role") != "assistant":
        return results
    calls = [_call(part) for part in parts if part.get("type") == "tool-call"]
    return [chat.response(_text(parts), calls), *results]


def _ui_message(message: Json) -> list[Json] | None:
    parts = objects(message.get("parts"))
    # Gemini's parts have no type, and OpenTelemetry's have their text under `content`.
    if "role" not in message or any(
        "type" not in part or "content" in part or part["type"].startswith("tool_call")
        for part in parts
    ):
        return None
    text = text_in(message.get("content"))
    if message["role"] != "assistant":
        return chat.said(message["role"], _text(parts) or text)
    if not _text(parts):
        parts = [{"type": "text", "text": text}, *parts]
    if not any("toolInvocation" in part for part in parts):
        parts = parts + objects(message.get("toolInvocations"))
    steps = groupby(parts, lambda part: part.get("type") == "step-start")
    return [converted for _, step in steps for converted in _ui_step(list(step))]


def _ui_step(parts: list[Json]) -> Iterator[Json]:
    unwrapped = (object_in(part.get("toolInvocation")) or part for part in parts)
    calls = [part for part in unwrapped if "toolCallId" in part]
    if (text := _text(parts)) or calls:
        yield chat.response(text, [_call(part) for part in calls])
    for part in calls:
        call_id, state = part["toolCallId"], part.get("state")
        if state == "output-available" and not part.get("preliminary"):
            yield chat.result(call_id, part.get("output"), "success")
        elif state == "output-error":
            yield chat.result(call_id, part.get("errorText"), "error")
        elif state == "output-denied":
            yield chat.result(call_id, object_in(part.get("approval")).get("reason"), "denied")
        elif state == "result":
            yield chat.result(call_id, part.get("result"), None)


def _text(parts: list[Json]) -> str:
    return "".join(text_of(part.get("text")) for part in parts if part.get("type") == "text")


def _call(part: Json) -> Json:
    name = part.get("toolName") or text_of(part.get("type")).removeprefix("tool-")
    arguments = part.get("input", part.get("args", part.get("rawInput")))
    return chat.call(part["toolCallId"], name, arguments)


def _result(part: Json) -> Json:
    output: Any = part.get("output", part.get("result"))
    typed = object_in(output)
    if status := _OUTPUT_STATUS.get(text_of(typed.get("type"))):
        return chat.result(part["toolCallId"], typed.get("value", typed.get("reason")), status)
    return chat.result(part["toolCallId"], output, "error" if part.get("isError") else None)
