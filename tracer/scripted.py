"""A scripted model: replies in each vendor's shape, for tests, demos and benchmarks.

executor.run_sync(reply([("find_seats", {"flight": "TS100"})]))
"""

import json
import os
from collections.abc import Iterable, Iterator
from typing import Final

from ..model import WireFormat
from ..wire import Json

ScriptedCall = tuple[str, Json | str] | tuple[str, Json | str, str]
"""A tool's name, its arguments as an object or as raw text, and optionally the call's ID."""

_ID_PREFIXES: Final = {
    "anthropic": ("msg_", "toolu_"),
    "openai-chat": ("chatcmpl-", "call_"),
    "openai-responses": ("resp_", "call_"),
}


def reply(
    calls: Iterable[ScriptedCall] = (),
    format: WireFormat = "anthropic",  # noqa: A002
    *,
    text: str | None = None,
    model: str = "scripted",
    response_id: str | None = None,
) -> Json:
    """A whole response that says `text` and then makes the calls."""
    response_prefix, call_prefix = _ID_PREFIXES[format]
    identified = [
        (given[0] if given else _random_id(call_prefix), name, arguments)
        for name, arguments, *given in calls
    ]
    head = {"id": response_id or _random_id(response_prefix), "model": model}
    return head | _BODIES[format](text, identified)


def stream(whole: Json, *, fragment: int = 16) -> Iterator[Json]:
    """The events in which the vendor would stream a `reply`, so many characters at a time."""
    events = {"chat.completion": _chat_events, "response": _responses_events}
    return events.get(whole.get("object", ""), _anthropic_events)(whole, fragment)


_Calls = list[tuple[str, str, Json | str]]


def _random_id(prefix: str) -> str:
    return prefix + os.urandom(12).hex()


def _raw(arguments: Json | str) -> str:
    return arguments if isinstance(arguments, str) else json.dumps(arguments)


def _fragments(text: str, size: int) -> Iterator[str]:
    return (text[start : start + size] for start in range(0, len(text), size))


def _anthropic_body(text: str | None, calls: _Calls) -> Json:
    content: list[Json] = [{"type": "text", "text": text}] if text else []
    content += [{"type": "tool_use", "id": i, "name": n, "input": a} for i, n, a in calls]
    return {
        "type": "message",
        "role": "assistant",
        "content": content,
        "stop_reason": "tool_use" if calls else "end_turn",
        "usage": {"input_tokens": 0, "output_tokens": 0},
    }


def _anthropic_events(whole: Json, size: int) -> Iterator[Json]:
    yield {"type": "message_start", "message": whole | {"content": [], "stop_reason": None}}
    for index, block in enumerate(whole["content"]):
        if block["type"] == "text":
            emptied, delta, field, text = {"text": ""}, "text_delta", "text", block["text"]
        else:
            emptied, delta, field = Json(input={}), "input_json_delta", "partial_json"
            text = _raw(block["input"])
        yield {"type": "content_block_start", "index": index, "content_block": block | emptied}
        for piece in _fragments(text, size):
            change = {"type": delta, field: piece}
            yield {"type": "content_block_delta", "index": index, "delta": change}
        yield {"type": "content_block_stop", "index": index}
    stop = {"stop_reason": whole["stop_reason"]}
    yield {"type": "message_delta", "delta": stop, "usage": whole["usage"]}
    yield {"type": "message_stop"}


def _chat_body(text: str | None, calls: _Calls) -> Json:
    message: Json = {"role": "assistant", "content": text}
    if calls:
        message["tool_calls"] = [
            {"id": i, "type": "function", "function": {"name": n, "arguments": _raw(a)}}
            for i, n, a in calls
        ]
    choice = {"index": 0, "message": message, "finish_reason": "tool_calls" if calls else "stop"}
    return {"object": "chat.completion", "created": 0, "choices": [choice]}


def _chat_events(whole: Json, size: int) -> Iterator[Json]:
    def chunk(delta: Json, finish_reason: str | None = None) -> Json:
        choice = {"index": 0, "delta": delta, "finish_reason": finish_reason}
        return whole | {"object": "chat.completion.chunk", "choices": [choice]}

    (choice,) = whole["choices"]
    yield chunk({"role": "assistant"})
    for piece in _fragments(choice["message"]["content"] or "", size):
        yield chunk({"content": piece})
    for index, call in enumerate(choice["message"].get("tool_calls", ())):
        opening = call | {"index": index, "function": call["function"] | {"arguments": ""}}
        yield chunk({"tool_calls": [opening]})
        for piece in _fragments(call["function"]["arguments"], size):
            yield chunk({"tool_calls": [{"index": index, "function": {"arguments": piece}}]})
    yield chunk({}, choice["finish_reason"])


def _responses_body(text: str | None, calls: _Calls) -> Json:
    items: list[Json] = []
    if text:
        content: list[Json] = [{"type": "output_text", "text": text, "annotations": []}]
        items.append({"type": "message", "role": "assistant", "content": content})
    items += [
        {"type": "function_call", "call_id": i, "name": n, "arguments": _raw(a)}
        for i, n, a in calls
    ]
    output = [item | {"id": _random_id("item_"), "status": "completed"} for item in items]
    return {"object": "response", "created_at": 0, "status": "completed", "output": output}


def _responses_events(whole: Json, size: int) -> Iterator[Json]:
    yield {"type": "response.created", "response": whole | {"status": "in_progress", "output": []}}
    for index, item in enumerate(whole["output"]):
        place = {"output_index": index, "item_id": item["id"]}
        emptied = Json(arguments="") if "arguments" in item else Json(content=[])
        opening = item | emptied | {"status": "in_progress"}
        yield {"type": "response.output_item.added", **place, "item": opening}
        for piece in _fragments(item.get("arguments", ""), size):
            yield {"type": "response.function_call_arguments.delta", **place, "delta": piece}
        yield {"type": "response.output_item.done", **place, "item": item}
    yield {"type": f"response.{whole['status']}", "response": whole}


_BODIES: Final = {
    "anthropic": _anthropic_body,
    "openai-chat": _chat_body,
    "openai-responses": _responses_body,
}
