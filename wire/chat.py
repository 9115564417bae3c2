"""OpenAI Chat Completions, and the many servers that speak it loosely."""

import re
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import groupby
from typing import Any, Final, cast

from ..model import CallArrived
from ..model.messages import Usage
from ..model.text import well_formed
from .arguments import ArgumentBuffer, as_text, parsed_or_empty, scripted_text, sendable
from .flaws import SKIP_SIGNATURE, Checkup, Flaw, missing_signature
from .format import CallFields, Format, HistoryResult, Result, ScriptedCalls, name_to_send
from .reader import PLACEHOLDER_IDS, Draft, Reader
from .shapes import Json, blocks_in, fragments, text_in, text_of, token_count, without

_STREAMED_TEXT: Final = ("content", "refusal", "reasoning", "reasoning_content")
_CALL_FIELDS: Final = ("tool_calls", "function_call")
_SAYS: Final = (*_CALL_FIELDS, "refusal", "audio")
_MISTRAL: Final = re.compile(r"(?:open-)?[a-z]+(?:s|x)tral(?:-|$)")
"""Mistral's own names for its models. Other hosts, which take any ID, put a prefix first."""
_OWN_FIELDS: Final = frozenset({"id", "index", "type", "function", "custom"})


class ChatReader(Reader):
    format = "openai-chat"

    def __init__(self, *, streamed: bool = False) -> None:
        super().__init__(streamed=streamed)
        self._message: Json = {"role": "assistant", "content": None}
        self._pieces: dict[str, list[Any]] = {}
        self._by_index: dict[object, Draft] = {}
        self._by_id: dict[str, Draft] = {}

    def read_whole(self, body: Json) -> None:
        if (choice := self._read_envelope(body)) is None:
            self._break("the response has no choices")
            return
        self.read_message(choice["message"])
        self._read_finish(choice, choice["message"])

    def read_message(self, message: Json) -> None:
        self._message |= without(message, "parsed", *_CALL_FIELDS)
        for call in _calls_in(message):
            if self.drafts:
                self.drafts[-1].closed = True
            name, arguments = _name_and_text(call)
            self._open(call, name, ArgumentBuffer(arguments))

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
        if nodes := [draft.node for draft in self.drafts if not draft.duplicate]:
            message["tool_calls"] = nodes
        return message

    def words(self, assistant: Json) -> str:
        return text_in(assistant["content"] or assistant.get("refusal"), "")

    def _tokens(self, usage: Json) -> Usage:
        details: Json = usage.get("prompt_tokens_details") or {}
        given, total = token_count(usage, "prompt_tokens"), token_count(usage, "total_tokens")
        output = token_count(usage, "completion_tokens")
        if given is not None and total:  # some servers count reasoning only in the total
            output = max(output or 0, total - given)
        written = token_count(details, "cache_write_tokens")
        return Usage(given, token_count(details, "cached_tokens"), output, written)

    def _may_end_unannounced(self) -> bool:
        return bool(self.drafts) and all(draft.arguments.balanced for draft in self.drafts)

    def _read_envelope(self, body: Json) -> Json | None:
        """The first choice: with `n` above 1 the others are alternatives, not more calls."""
        self._note_identity(body)
        self._note_usage(body.get("usage"))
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
            self._judge_stop(reason)
            self._judge_stop(text_of(choice.get("native_finish_reason")))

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
            return self._by_id.get(call_id) if call_id else next(reversed(self.drafts), None)
        at_index = self._by_index.get(index)
        if at_index and call_id and at_index.id not in (call_id, *PLACEHOLDER_IDS):
            return self._by_id.get(call_id)  # some servers put every call at index 0
        return at_index

    def _open(self, call: Json, name: str, arguments: ArgumentBuffer) -> Draft:
        legacy = call.get("type") == "legacy"
        kind = "legacy" if legacy else "custom" if _is_custom(call) else "function"
        call_id = None if legacy else text_of(call.get("id"))
        draft = Draft(call, without(call, *_OWN_FIELDS), call_id, name, arguments, kind)
        self.drafts.append(draft)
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


def _answered_id(result: Json) -> str:
    """Some logs keep it in a list."""
    listed: list[Any] = result.get("tool_call_ids") or [None]
    return text_of(result.get("tool_call_id") or listed[0])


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


class Chat(Format):
    reader = ChatReader
    id_prefixes = ("chatcmpl-", "call_")

    def is_response(self, body: Json) -> bool:
        return "choices" in body

    def opens_stream(self, event: Json) -> bool:
        return "choices" in event or "error" in event or event.get("type") == "chunk"

    def owns_message(self, message: Json) -> bool:
        is_result = message.get("role") in ("tool", "function") and "parts" not in message
        return is_result or ("role" in message and any(field in message for field in _CALL_FIELDS))

    def is_entry(self, document: Json) -> bool:
        if isinstance(document.get("role"), str):
            return any(field in document for field in _CALL_FIELDS)
        return any(type(c.get("message")) is dict for c in blocks_in(document.get("choices")))

    def request(self, tools: Sequence[tuple[str, str, Json]], *, one_call: bool) -> Json:
        functions = ({"name": n, "description": d, "parameters": s} for n, d, s in tools)
        offered = [{"type": "function", "function": function} for function in functions]
        return {"tools": offered, **({"parallel_tool_calls": False} if one_call else {})}

    def assistant(self, skeleton: Json, calls: Sequence[CallArrived]) -> list[Json]:
        message = without(skeleton, "tool_calls")
        for node, call in zip(skeleton.get("tool_calls", ()), calls, strict=True):
            if call.kind == "custom":
                text = parsed_or_empty(call.arguments).get("input", "")
                kind, body = "custom", {"name": name_to_send(call), "input": text}
            else:
                kind, body = (
                    "function",
                    {"name": name_to_send(call), "arguments": sendable(call.arguments)},
                )
            if call.kind == "legacy":
                message["function_call"] = body
            else:
                whole = {"id": call.call_id, "type": kind, kind: body, **node}
                message.setdefault("tool_calls", []).append(whole)
        says_something = calls or any(message.get(key) for key in ("content", "refusal", "audio"))
        return [message] if says_something else []

    def result_part(self, result: Result) -> Json:
        if result.call.kind == "legacy":
            return {"role": "function", "name": name_to_send(result.call), "content": result.text}
        return {"role": "tool", "tool_call_id": result.call.call_id, "content": result.text}

    def read_result(self, part: Json) -> HistoryResult | None:
        # The API has no flag for failure, but some logs add one.
        failed = part.get("is_error") is True or part.get("status") in ("error", "failed") or None
        if part.get("role") == "function":
            return HistoryResult("", part.get("content"), failed, text_of(part.get("name")))
        if part.get("role") == "tool":
            return HistoryResult(_answered_id(part), part.get("content"), failed)
        return None

    def call_fields(self, sent: Json) -> CallFields:
        call_id = None if sent.get("type") == "legacy" else (sent, "id")
        if _is_custom(sent):
            return CallFields(call_id, (sent.get("custom") or {}, "name"))
        function: Json = sent.get("function") or {}
        return CallFields(call_id, (function, "name"), (function, "arguments"))

    def result_fields(self, part: Json) -> CallFields:
        return CallFields((part, "tool_call_id"), (part, "name") if "name" in part else None)

    def takes_call_id(self, call_id: str, checkup: Checkup) -> bool | str:
        fits = not _MISTRAL.match(checkup.model) or re.fullmatch("[A-Za-z0-9]{9}", call_id)
        return True if fits else "Mistral"

    def message_flaws(self, message: Json, checkup: Checkup) -> Iterator[Flaw]:
        if message.get("tool_calls") == []:
            drop = partial(message.pop, "tool_calls", None)
            yield Flaw("empty_tool_calls", "has an empty `tool_calls` list", drop)
        is_silent = message.get("content") is None and not any(map(message.get, _SAYS))
        if is_silent and message.get("role") == "assistant":
            yield Flaw("empty_message", "has neither content nor calls", message.clear)

    def response_flaws(
        self, said: list[Json], calls: list[Draft], checkup: Checkup
    ) -> Iterator[Flaw]:
        first = calls[0].sent
        # Routers keep Gemini's signature in fields of their own.
        signed = "signature" in str(without(first, "function")) or "__thought__" in str(calls[0].id)
        if missing_signature(checkup, signed=signed or bool(said[0].get("reasoning_details"))):
            extra = {"google": {"thought_signature": SKIP_SIGNATURE}}
            yield Flaw.of_signature(partial(first.update, extra_content=extra))

    def response(self, said: list[Json], head: Json, stop_reason: str | None) -> Json:
        message = said[0] if said else {"role": "assistant", "content": None}
        choice = {"index": 0, "message": message, "finish_reason": stop_reason}
        return head | {"object": "chat.completion", "created": 0, "choices": [choice]}

    def scripted(self, head: Json, text: str | None, calls: ScriptedCalls) -> Json:
        message: Json = {"role": "assistant", "content": text}
        for call_id, name, arguments in calls:
            function = {"name": name, "arguments": scripted_text(arguments)}
            call = {"id": call_id, "type": "function", "function": function}
            message.setdefault("tool_calls", []).append(call)
        return self.response([message], head, "tool_calls" if calls else "stop")

    def events(self, whole: Json, size: int) -> Iterator[Json]:
        def chunk(delta: Json, finish_reason: str | None = None) -> Json:
            choice = {"index": 0, "delta": delta, "finish_reason": finish_reason}
            return whole | {"object": "chat.completion.chunk", "choices": [choice]}

        (choice,) = whole["choices"]
        yield chunk({"role": "assistant"})
        for piece in fragments(choice["message"]["content"] or "", size):
            yield chunk({"content": piece})
        for index, call in enumerate(choice["message"].get("tool_calls", ())):
            opening = call | {"index": index, "function": call["function"] | {"arguments": ""}}
            yield chunk({"tool_calls": [opening]})
            for piece in fragments(call["function"]["arguments"], size):
                yield chunk({"tool_calls": [{"index": index, "function": {"arguments": piece}}]})
        yield chunk({}, choice["finish_reason"])
