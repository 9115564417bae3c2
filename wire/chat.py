"""OpenAI Chat Completions, and the many servers that speak it loosely."""

from collections.abc import Sequence
from itertools import groupby
from typing import Any, Final, cast

from ..model import CallArrived
from ..model.text import well_formed
from .arguments import ArgumentBuffer, as_text, parsed_or_empty, sendable
from .format import Format, Result
from .reader import PLACEHOLDER_IDS, Draft, Json, Reader, text_of, without

BAD_FINISHES: Final = (
    "length",
    "content_filter",
    "error",
    "abort",  # vLLM and SGLang
    "model_length",  # Mistral
    "insufficient_system_resource",  # DeepSeek
)
_STREAMED_TEXT: Final = ("content", "refusal", "reasoning", "reasoning_content")
_CALL_FIELDS: Final = ("tool_calls", "function_call")
_OWN_FIELDS: Final = frozenset({"id", "index", "type", "function", "custom"})


class ChatReader(Reader):
    format = "openai-chat"

    def __init__(self) -> None:
        super().__init__()
        self._message: Json = {"role": "assistant", "content": None}
        self._pieces: dict[str, list[Any]] = {}
        self._by_index: dict[object, Draft] = {}
        self._by_id: dict[str, Draft] = {}

    def read_whole(self, body: Json) -> None:
        self._terminated = True
        if (choice := self._read_envelope(body)) is None:
            self._break("the response has no choices")
            return
        message: Json = choice["message"]
        self._message |= without(message, "parsed", *_CALL_FIELDS)
        for call in _calls_in(message):
            if self._drafts:
                self._drafts[-1].closed = True
            name, arguments = _name_and_text(call)
            self._open(call, name, ArgumentBuffer(arguments))
        self._read_finish(choice, message)

    def read_event(self, event: Json) -> None:
        # The SDK's stream helper wraps each raw chunk, between events of its own.
        if (choice := self._read_envelope(event.get("chunk", event))) is None:
            return
        delta: Json = choice.get("delta") or {}
        for field, value in delta.items():
            if value is None or field in _CALL_FIELDS:
                continue
            if field in _STREAMED_TEXT or isinstance(value, list):
                self._pieces.setdefault(field, []).append(value)
            else:
                self._message[field] = value or self._message.get(field, value)
        for call in _calls_in(delta):
            self._read_call_delta(call)
        self._read_finish(choice, delta)

    def assistant(self) -> Json:
        message = self._message | {field: _join(pieces) for field, pieces in self._pieces.items()}
        if nodes := [draft.node for draft in self._drafts if not draft.duplicate]:
            message["tool_calls"] = nodes
        return message

    def _may_end_unannounced(self) -> bool:
        return bool(self._drafts) and all(draft.arguments.balanced for draft in self._drafts)

    def _read_envelope(self, body: Json) -> Json | None:
        """The first choice: with `n` above 1 the others are alternatives, not more calls."""
        self._note_identity(body)
        if body.get("error"):
            self._break_with(body["error"])
        for choice in body.get("choices") or ():
            if not choice.get("index"):
                return choice
        return None

    def _read_finish(self, choice: Json, message: Json) -> None:
        if message.get("refusal"):
            self._break("the model refused")
        if reason := text_of(choice.get("finish_reason")):
            self._terminated = True
            self.stop_reason = reason
            for said in (reason, choice.get("native_finish_reason")):
                if said in BAD_FINISHES:
                    self._break(f"the response stopped with {said}")

    def _read_call_delta(self, delta: Json) -> None:
        index, call_id = delta.get("index"), _real_id(delta)
        name, fragment = _name_and_text(delta)
        draft = self._continued(index, call_id)
        if draft is None or _starts_another(draft, index, call_id, name, fragment):
            draft = self._open(delta, name, ArgumentBuffer())
        elif not draft.arrived:
            draft.id, draft.name = call_id or draft.id, draft.name or name
        for key in delta.keys() - _OWN_FIELDS:
            draft.node[key] = delta[key] or draft.node.get(key)
        self._by_index[index] = draft
        if call_id:
            self._by_id[call_id] = draft
        self._extend(draft, fragment)

    def _continued(self, index: object, call_id: str) -> Draft | None:
        """The call that a delta would continue, by its index and ID."""
        if index is None:
            return self._by_id.get(call_id) if call_id else next(reversed(self._drafts), None)
        at_index = self._by_index.get(index)
        if at_index and call_id and at_index.id not in (call_id, *PLACEHOLDER_IDS):
            return self._by_id.get(call_id)  # some servers put every call at index 0
        return at_index

    def _open(self, call: Json, name: str, arguments: ArgumentBuffer) -> Draft:
        legacy = call.get("type") == "legacy"
        kind = "legacy" if legacy else "custom" if _is_custom(call) else "function"
        call_id = None if legacy else text_of(call.get("id"))
        draft = Draft(without(call, *_OWN_FIELDS), call_id, name, arguments, kind)
        self._drafts.append(draft)
        return draft


def _starts_another(draft: Draft, index: object, call_id: str, name: str, fragment: str) -> bool:
    """Some servers repeat the name in every delta, so a name alone does not start a call."""
    if not name:
        return False
    if draft.name not in ("", name):
        return True
    return draft.arguments.balanced and (bool(fragment.strip()) or (index is None and not call_id))


def _calls_in(message: Json) -> list[Json]:
    if calls := message.get("tool_calls"):
        return calls
    legacy: Json = message.get("function_call") or {}
    return [{"type": "legacy", "index": 0, "function": legacy}] if any(legacy.values()) else []


def _real_id(call: Json) -> str:
    call_id = text_of(call.get("id"))
    return "" if call_id in PLACEHOLDER_IDS else call_id


def _is_custom(call: Json) -> bool:
    return call.get("type") == "custom" or ("custom" in call and not call.get("function"))


def _name_and_text(call: Json) -> tuple[str, str]:
    field, text = ("custom", "input") if _is_custom(call) else ("function", "arguments")
    body: Json = call.get(field) or {}
    return text_of(body.get("name")), as_text(body.get(text))


def _join(pieces: list[Any]) -> str | list[Any]:
    """One field's deltas as the value that a whole response would hold."""
    if all(isinstance(piece, str) for piece in pieces):
        return well_formed("".join(pieces))
    parts: list[Any] = []
    for piece in pieces:
        if isinstance(piece, list):
            parts += cast("list[Any]", piece)
        elif piece:
            parts.append({"type": "text", "text": piece})
    return [whole for _, run in groupby(parts, _text_stream_of) for whole in _join_text(list(run))]


def _text_stream_of(part: Any) -> object:
    match part:
        case {"type": "text" | "reasoning.text"}:
            return part["type"], part.get("index")
        case _:
            return None


def _join_text(run: list[Any]) -> list[Any]:
    """A signature covers the whole of a reasoning text, so its pieces must go back as one."""
    if _text_stream_of(run[0]) is None:
        return run
    fields = {key: value for part in run for key, value in part.items() if value is not None}
    return [fields | {"text": "".join(text_of(part.get("text")) for part in run)}]


def _assistant(skeleton: Json, calls: Sequence[CallArrived]) -> list[Json]:
    message = without(skeleton, "tool_calls")
    for node, call in zip(skeleton.get("tool_calls", ()), calls, strict=True):
        if call.kind == "custom":
            text = parsed_or_empty(call.arguments).get("input", "")
            kind, body = "custom", {"name": call.name, "input": text}
        else:
            kind, body = "function", {"name": call.name, "arguments": sendable(call.arguments)}
        if call.kind == "legacy":
            message["function_call"] = body
        else:
            whole = {"id": call.call_id, "type": kind, kind: body, **node}
            message.setdefault("tool_calls", []).append(whole)
    says_something = calls or any(message.get(key) for key in ("content", "refusal", "audio"))
    return [message] if says_something else []


def _results(results: Sequence[Result]) -> list[Json]:
    return [
        {"role": "function", "name": result.call.name, "content": result.text}
        if result.call.kind == "legacy"
        else {"role": "tool", "tool_call_id": result.call.call_id, "content": result.text}
        for result in results
    ]


def _tool(name: str, description: str, schema: Json) -> Json:
    function = {"name": name, "description": description, "parameters": schema}
    return {"type": "function", "function": function}


CHAT: Final = Format(_assistant, _results, _tool, lambda: {"parallel_tool_calls": False})
