"""A stand-in for the vendors' APIs. Like them, it refuses a history with a misplaced result."""

import json
from typing import Any

import httpx2

from turnscope.tracer.scripted import ScriptedCall, reply, stream

Json = dict[str, Any]
FORMATS = {
    "/v1/messages": "anthropic",
    "/v1/chat/completions": "openai-chat",
    "/v1/responses": "openai-responses",
}


class MockVendor:
    """A handler for `httpx2.MockTransport` that gives these turns, and then says "Done."."""

    def __init__(self, *turns: list[ScriptedCall]) -> None:
        self._turns = iter(turns)

    def __call__(self, request: httpx2.Request) -> httpx2.Response:
        body, wire = json.loads(request.content), FORMATS[request.url.path]
        if problem := pairing_problem(body.get("messages") or body["input"]):
            error = {"type": "invalid_request_error", "message": problem}
            return httpx2.Response(400, json={"type": "error", "error": error})
        calls = next(self._turns, [])
        response = reply(calls, wire, text=None if calls else "Done.")
        if not body.get("stream"):
            return httpx2.Response(200, json=response)
        text = "".join(map(as_server_sent_event, stream(response)))
        return httpx2.Response(200, text=text, headers={"content-type": "text/event-stream"})


def as_server_sent_event(event: Json) -> str:
    name = f"event: {event['type']}\n" if "type" in event else ""
    return f"{name}data: {json.dumps(event)}\n\n"


def pairing_problem(history: list[Json]) -> str | None:
    """Each call needs one result, and nothing else may come between the two."""
    unanswered: set[str] = set()
    answering = False
    for message in [*history, {"role": "user", "content": "the end"}]:
        for part in parts_of(message):
            kind = part.get("type")
            if kind in ("tool_result", "function_call_output") or part.get("role") == "tool":
                call_id = part.get("tool_use_id") or part.get("tool_call_id") or part["call_id"]
                if call_id not in unanswered:
                    return f"the result for {call_id} has no call before it"
                unanswered.remove(call_id)
                answering = True
            elif unanswered and (answering or message.get("role") == "user"):
                return f"no result right after the calls {sorted(unanswered)}"
            elif kind in ("tool_use", "function", "function_call"):
                unanswered.add(part.get("call_id") or part["id"])
                answering = False
    return None


def parts_of(message: Json) -> list[Json]:
    content = message.get("content")
    return message.get("tool_calls") or (content if isinstance(content, list) else [message])
