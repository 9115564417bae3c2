"""Repairs a message history so that its vendor accepts it."""

from collections.abc import Iterable, Iterator
from itertools import groupby
from typing import Any, NamedTuple, cast

from ..model import CallArrived, WireFormat
from ..model.failure import NO_RESULT
from ..wire import FORMATS, Json, Result, as_sent
from ..wire.anthropic import is_thinking
from ..wire.responses import client_call_of, reply_id_of


class _Pairing:
    """Gives each result to the latest unanswered call with its ID; IDs may be used again."""

    def __init__(self, wire: WireFormat) -> None:
        self._wire: WireFormat = wire
        self._unanswered: dict[str, list[_Round]] = {}

    def open(self, calls: list[CallArrived]) -> "_Round":
        opened = _Round(calls, [])
        for call in calls:
            self._unanswered.setdefault(call.call_id, []).append(opened)
        return opened

    def answer(self, call_id: str, result: Json) -> None:
        """An orphan or a second result finds no call, and is dropped."""
        if rounds := self._unanswered.get(call_id):
            rounds.pop().answers.append((call_id, result))

    def results(self, of: "_Round") -> list[Json]:
        answered = {call_id for call_id, _ in of.answers}
        missing = [
            Result(call, NO_RESULT.text, True) for call in of.calls if call.call_id not in answered
        ]
        fills = FORMATS[self._wire].results(missing) if missing else []
        if fills and self._wire == "anthropic":
            fills = fills[0]["content"]
        return [result for _, result in of.answers] + fills


class _Round(NamedTuple):
    calls: list[CallArrived]
    answers: list[tuple[str, Json]]


def normalize(history: Iterable[object], format: WireFormat | None = None) -> list[Json]:  # noqa: A002
    """A copy of the history in which every call has exactly one result, right after it.

    Adjacent user messages are merged, orphan thinking blocks and orphan results are dropped, and
    a missing result is filled with an error. The format is told from the shape unless it is given.
    """
    messages = [_as_message(message) for message in history]
    wire = format or _format_of(messages)
    pairing = _Pairing(wire)
    # Every result must have been seen before any round is written out.
    plan = list(_PLANNERS[wire](messages, pairing))
    repaired: list[Json] = []
    for step in plan:
        if not isinstance(step, _Round):
            repaired.append(step)
        elif wire != "anthropic":
            repaired += pairing.results(step)
        elif step.calls:
            repaired.append({"role": "user", "content": pairing.results(step)})
    return _merge_adjacent(repaired, "user", wire)


def _as_message(given: object) -> Json:
    message = as_sent(given)
    if message is None or not ("role" in message or "type" in message):
        raise TypeError(f"a history holds messages, as dicts or SDK objects, not {given!r:.80}")
    if not isinstance(content := message.get("content"), list):
        return dict(message)
    return message | {"content": [as_sent(part) or part for part in cast("list[Any]", content)]}


def _format_of(messages: list[Json]) -> WireFormat:
    for message in messages:
        kinds = {part.get("type") for part in _blocks(message)}
        if message.get("role") in ("tool", "function") or "tool_calls" in message:
            return "openai-chat"
        if "role" not in message or kinds & {"input_text", "input_image", "output_text"}:
            return "openai-responses"
        if kinds & {"tool_use", "tool_result", "thinking", "redacted_thinking"}:
            return "anthropic"
    return "openai-chat"


def _blocks(message: Json, text_type: str = "text") -> list[Json]:
    content: str | list[Json] = message.get("content") or []
    return [{"type": text_type, "text": content}] if isinstance(content, str) else content


def _call(call_id: str, name: str, kind: str = "function") -> CallArrived:
    return CallArrived(None, 0, call_id, name, None, kind=kind)


def _plan_anthropic(messages: list[Json], pairing: _Pairing) -> Iterator[Json | _Round]:
    for message in _merge_adjacent(messages, "assistant", "anthropic"):
        blocks = [b for b in _blocks(message) if b.get("type") != "text" or b.get("text")]
        if message["role"] == "assistant":
            # Thinking is an orphan when nothing that it led to is left.
            while blocks and is_thinking(blocks[-1]):
                blocks.pop()
        for block in blocks:
            if block.get("type") == "tool_result":
                pairing.answer(block["tool_use_id"], block)
        if rest := [block for block in blocks if block.get("type") != "tool_result"]:
            yield message if isinstance(message["content"], str) else message | {"content": rest}
        yield pairing.open([_call(b["id"], b["name"]) for b in rest if b.get("type") == "tool_use"])


def _plan_chat(messages: list[Json], pairing: _Pairing) -> Iterator[Json | _Round]:
    for message in messages:
        if message["role"] == "tool":
            pairing.answer(message["tool_call_id"], message)
        elif message["role"] == "function":
            pairing.answer(message["name"], message)
        else:
            yield message
            calls = [_call(call["id"], "") for call in message.get("tool_calls") or ()]
            if name := cast(Json, message.get("function_call") or {}).get("name"):
                calls.append(_call(name, name, "legacy"))
            yield pairing.open(calls)


def _plan_responses(items: list[Json], pairing: _Pairing) -> Iterator[Json | _Round]:
    for from_model, run in groupby(items, _is_from_model):
        if not from_model:
            for item in run:
                if (call_id := reply_id_of(item)) is None:
                    yield item
                else:
                    pairing.answer(call_id, item)
            continue
        output = list(run)
        while output and output[-1].get("type") == "reasoning":
            output.pop()
        yield from output
        yield pairing.open([call for item in output if (call := client_call_of(item))])


def _is_from_model(item: Json) -> bool:
    return item.get("role", "assistant") == "assistant" and reply_id_of(item) is None


def _merge_adjacent(messages: list[Json], role: str, wire: WireFormat) -> list[Json]:
    text_type = "input_text" if wire == "openai-responses" else "text"
    merged: list[Json] = []
    # In Chat, `name` tells participants apart.
    for (speaker, _), run in groupby(messages, lambda m: (m.get("role"), m.get("name"))):
        group = list(run)
        if speaker == role and len(group) > 1:
            content = [block for message in group for block in _blocks(message, text_type)]
            group = [group[0] | {"content": content}]
        merged += group
    return merged


_PLANNERS = {
    "anthropic": _plan_anthropic,
    "openai-chat": _plan_chat,
    "openai-responses": _plan_responses,
}
