"""Gemini's generateContent, from Google AI or from Vertex AI."""

import hashlib
import re
from collections.abc import Iterator, Sequence
from functools import cache
from typing import Any, Final

from ..model import CallArrived
from ..model.messages import Usage
from .arguments import ArgumentBuffer, as_text, parsed_or_empty
from .flaws import SKIP_SIGNATURE, Checkup, Flaw, missing_signature
from .format import CallFields, Format, HistoryResult, Result, ScriptedCalls, name_to_send
from .media import inline_data, text_or_note
from .reader import Draft, Reader, WireCall
from .shapes import (
    Json,
    as_sent,
    blocks_in,
    fragments,
    text_in,
    text_of,
    token_count,
    without,
    without_bytes,
)

# Vertex AI's older client gives the enum's numbers.
_FINISH_REASONS: Final = {1: "STOP", 2: "MAX_TOKENS", 3: "SAFETY", 9: "MALFORMED_FUNCTION_CALL"}
_BARE_PARTS: Final = ("text", "functionResponse", "inlineData", "fileData")
_KIND_FIELDS: Final = frozenset({"type", "kind", "part_kind"})
_PATH_STEP: Final = re.compile(r"""\.([^.\[]+)|\[(\d+)\]|\['([^']*)'\]|\["([^"]*)"\]""")
_SHORTEST_SIGNATURE: Final = 64
"""Shorter ones are the placeholders that clients write, which many responses share."""


@cache
def _snake(name: str) -> str:
    return re.sub("[A-Z]", lambda capital: "_" + capital[0].lower(), name)


def _get(node: Json, name: str) -> Any:
    """The API takes each field in camel case or in snake case, and requests mix them."""
    value = node.get(name)
    return node.get(_snake(name)) if value is None else value


class _PartialArguments:
    """Arguments that Vertex AI streams as values, each with its JSON path."""

    def __init__(self) -> None:
        self._values: dict[str, list[str] | float | bool | None] = {}

    def add(self, piece: Json) -> None:
        path, text = _get(piece, "jsonPath"), _get(piece, "stringValue")
        if text is None:
            number = _get(piece, "numberValue")
            whole = int(number) if isinstance(number, float) and number.is_integer() else number
            self._values[path] = _get(piece, "boolValue") if number is None else whole
        elif isinstance(pieces := self._values.setdefault(path, []), list):
            pieces.append(text)

    def build(self) -> Json:
        top: Json = {"$": {}}
        for path, value in self._values.items():
            holder: Any = top
            key: str | int = "$"
            for name, index, single_quoted, double_quoted in _PATH_STEP.findall(path):
                holder = _put(holder, key, [] if index else {})
                key = int(index) if index else name or single_quoted or double_quoted
            _put(holder, key, "".join(value) if isinstance(value, list) else value)
        return top["$"]


def _put(holder: Any, key: str | int, value: Any) -> Any:
    """Like `dict.setdefault`, for a list too, which may grow by one."""
    if isinstance(key, str):
        return holder.setdefault(key, value)
    if key == len(holder):
        holder.append(value)
    return holder[key]


class GeminiReader(Reader):
    format = "gemini"

    def __init__(self, *, streamed: bool = False) -> None:
        super().__init__(streamed=streamed)
        self._parts: list[Json | Draft] = []
        self._partial: _PartialArguments | None = None
        """Of the last call, while more of it is to come."""
        self._signature = ""

    def read_message(self, message: Json) -> None:
        for part in blocks_in(message.get("parts")):
            if (call := _get(part, "functionCall")) is not None:
                self._read_call(part, call)
            elif any(part.values()):
                self._parts.append(without_bytes({k: v for k, v in part.items() if v is not None}))

    def read_whole(self, body: Json) -> None:
        self.read_event(body)
        self._terminated = True
        if not body.get("candidates"):
            self._break("the response has no candidates")

    def read_event(self, event: Json) -> None:
        self._note_identity({"id": _get(event, "responseId"), "model": _get(event, "modelVersion")})
        if usage := _get(event, "usageMetadata"):
            self._usage = {_snake(name): count for name, count in usage.items()}
        if event.get("error"):
            self._break_with(event["error"])
        if blocked := _get(_get(event, "promptFeedback") or {}, "blockReason"):
            self._break(f"the prompt was blocked for {_enum_name(blocked)}")
        for candidate in event.get("candidates") or ():
            if not candidate.get("index"):  # the others are alternatives
                self._read_candidate(candidate)

    def end(self, error: str | None = None) -> list[WireCall]:
        if self._partial:
            self._close_call(cut=True)
        return super().end(error)

    def assistant(self) -> list[Json]:
        """A stream's pieces of text are joined, but a part with a signature stays as it came."""
        runs: list[list[Json]] = []
        for part in self._parts:
            if isinstance(part, Draft):
                runs += [] if part.duplicate else [[part.node]]
            elif runs and _is_same_text(runs[-1][0], part):
                runs[-1].append(part)
            else:
                runs.append([part])
        return [run[0] | {"text": text_in(run, "")} if run[1:] else run[0] for run in runs]

    def words(self, assistant: list[Json]) -> str:
        return text_in([part for part in assistant if not part.get("thought")], "")

    def _tokens(self, usage: Json) -> Usage | None:
        given = token_count(usage, "prompt_token_count", "tool_use_prompt_token_count")
        # The API leaves out a count that is zero.
        cached = token_count(usage, "cached_content_token_count") or 0
        output = token_count(usage, "candidates_token_count", "thoughts_token_count") or 0
        return None if given is None else Usage(given, cached, output)

    def _read_candidate(self, candidate: Json) -> None:
        known = len(self._parts)
        self.read_message(candidate.get("content") or {})
        if reason := _get(candidate, "finishReason"):
            self.stop_reason = _FINISH_REASONS.get(reason) or _enum_name(reason)
            self._terminated = True
            self._judge_stop(self.stop_reason)
        elif len(self._parts) > known:
            self._terminated = False  # `STOP` can also come in the middle of a stream

    def _read_call(self, part: Json, call: Json) -> None:
        if self._partial and call.get("name"):
            self._close_call(cut=True)
        if self._partial is None and not any(call.values()) and self.drafts:
            return  # it only closes a call that was whole
        if self._partial is None:
            self._open_call(part, call)
        if self._partial:
            for piece in _get(call, "partialArgs") or ():
                self._partial.add(piece)
            if not _get(call, "willContinue"):
                self._close_call(cut=False)

    def _open_call(self, part: Json, call: Json) -> None:
        beside = {k: v for k, v in without(part, "function_call").items() if v is not None}
        node = without_bytes(beside | {"functionCall": {}})
        if not self.drafts:
            self._signature = text_of(_get(node, "thoughtSignature"))
        sent_id, arguments = text_of(call.get("id")), ArgumentBuffer(as_text(call.get("args")))
        draft = Draft(
            part, node, sent_id or self._derived_id(), text_of(call.get("name")), arguments
        )
        draft.echo = {"id": sent_id} if sent_id else None
        if _get(call, "willContinue") or _get(call, "partialArgs"):
            self._partial = _PartialArguments()
        else:
            draft.closed = True
        self.drafts.append(draft)
        self._parts.append(draft)

    def _derived_id(self) -> str | None:
        """Only its signature tells a call without an ID, in a history, from every other call."""
        if len(self._signature) < _SHORTEST_SIGNATURE:
            return None
        signature = re.sub(r"[\W_]", "", self._signature)  # base64 comes in two alphabets
        return "call_" + hashlib.sha256(f"{signature}:{len(self.drafts)}".encode()).hexdigest()[:24]

    def _close_call(self, *, cut: bool) -> None:
        draft, partial, self._partial = self.drafts[-1], self._partial, None
        draft.closed, draft.cut = not cut, cut
        if partial and (arguments := partial.build()):
            draft.arguments = ArgumentBuffer(as_text(arguments))


def _enum_name(value: object) -> str:
    return text_of(getattr(value, "value", value))


def _is_same_text(first: Json, part: Json) -> bool:
    plain = all("text" in one and one.keys() <= {"text", "thought"} for one in (first, part))
    return plain and first.get("thought") == part.get("thought")


def _identity(call: CallArrived) -> Json:
    """A call that came without an ID goes back without one, as some endpoints refuse any."""
    return {"name": name_to_send(call), **({"id": call.call_id} if call.echo else {})}


def _call_part(node: Json, call: CallArrived) -> Json:
    arguments = {} if call.defect == "truncated" else parsed_or_empty(call.arguments)
    return node | {"functionCall": _identity(call) | {"args": arguments}}


class Gemini(Format):
    reader = GeminiReader
    id_prefixes = ("", "")
    messages_field = "contents"
    parts_field = "parts"
    spans_messages = True  # the SDK's chats keep each chunk of a stream as a message
    pairs_by_order = True
    tool_name = re.compile(r"[\w.:-]{1,128}", re.ASCII)

    def is_response(self, body: Json) -> bool:
        return "candidates" in body or _get(body, "promptFeedback") is not None

    def opens_stream(self, event: Json) -> bool:
        return self.is_response(event) or _get(event, "usageMetadata") is not None

    def owns_message(self, message: Json) -> bool:
        if "content" in message or "type" in message:
            return False
        if "parts" in message:
            # Other libraries have messages with `parts` too, and each of those names its kind.
            parts: list[Any] = message["parts"] if message["parts"].__class__ is list else []
            return not any(_KIND_FIELDS & part.keys() for part in parts if part.__class__ is dict)
        return message.get("role") == "model" or any(_get(message, name) for name in _BARE_PARTS)

    def is_entry(self, document: Json) -> bool:
        if isinstance(document.get("parts"), list):
            return self.owns_message(document)
        return any(_get(c, "finishReason") for c in blocks_in(document.get("candidates")))

    def system_in(self, body: Json) -> str:
        config = body.get("config")
        # An SDK config is not dumped, since the functions that it may hold have no JSON form.
        fields: Json = getattr(config, "__dict__", config) or {}
        system = _get(body, "systemInstruction") or _get(fields, "systemInstruction")
        content = as_sent(system) or {}
        return text_in(content.get("parts") or content or system)

    def role_of(self, message: Json) -> str:
        return "assistant" if message.get("role") in ("model", "assistant") else "user"

    def parts(self, message: Json) -> list[Json]:
        if "parts" in message or "role" in message:
            return blocks_in(message.get("parts") or message.get("content"))
        return [message]

    def request(self, tools: Sequence[tuple[str, str, Json]], *, one_call: bool) -> Json:
        offered = [{"name": n, "description": d, "parametersJsonSchema": s} for n, d, s in tools]
        return {"tools": [{"functionDeclarations": offered}] if offered else []}

    def assistant(self, skeleton: list[Json], calls: Sequence[CallArrived]) -> list[Json]:
        remaining = iter(calls)
        parts = [
            _call_part(p, next(remaining)) if "functionCall" in p else dict(p) for p in skeleton
        ]
        return [] if all(p.get("thought") for p in parts) else [{"role": "model", "parts": parts}]

    def results(self, results: Sequence[Result]) -> list[Json]:
        """Pictures and documents follow the results, as only newer models take them inside one."""
        ordered = sorted(results, key=lambda result: result.call.position)
        found = (inline_data(block) for result in ordered for block in result.blocks or ())
        media = [
            {"inlineData": {"mimeType": kind, "data": data}} for kind, data in filter(None, found)
        ]
        return self.result_messages([*map(self.result_part, ordered), *media])

    def result_part(self, result: Result) -> Json:
        texts = (
            "[attached after the results]" if inline_data(block) else text_or_note(block)
            for block in result.blocks or ()
        )
        response = {"error" if result.is_error else "output": "\n".join(texts) or result.text}
        return {"functionResponse": _identity(result.call) | {"response": response}}

    def read_result(self, part: Json) -> HistoryResult | None:
        if not (answer := _get(part, "functionResponse")):
            return None
        content = answer.get("response")
        fields = as_sent(content) or {}
        failed = True if fields.get("error") else False if "output" in fields else None
        if fields.keys() in ({"output"}, {"error"}):
            (content,) = fields.values()
        call_id, name = text_of(answer.get("id")), text_of(answer.get("name"))
        return HistoryResult(call_id, content, failed, name, bool(_get(answer, "willContinue")))

    def call_fields(self, sent: Json) -> CallFields:
        call = _get(sent, "functionCall")
        return CallFields(
            (call, "id"), (call, "name"), (call, "args") if call.get("args") else None
        )

    def result_fields(self, part: Json) -> CallFields:
        answer = _get(part, "functionResponse")
        return CallFields((answer, "id"), (answer, "name"))

    def refuses_split_results(self, checkup: Checkup) -> bool:
        return True

    def message_flaws(self, message: Json, checkup: Checkup) -> Iterator[Flaw]:
        if not self.parts(message):
            yield Flaw("empty_message", "is empty", message.clear)

    def response_flaws(
        self, said: list[Json], calls: list[Draft], checkup: Checkup
    ) -> Iterator[Flaw]:
        first = calls[0].sent
        signed = any(_get(part, "thoughtSignature") for one in said for part in self.parts(one))
        if missing_signature(checkup, signed=signed):
            field = "thought_signature" if "thought_signature" in first else "thoughtSignature"
            yield Flaw.of_signature(lambda: first.update({field: SKIP_SIGNATURE}))

    def merge_adjacent(self, messages: list[Json]) -> list[Json]:
        """Gemini takes them apart, and text beside results would start a new turn."""
        return messages

    def response(self, said: list[Json], head: Json, stop_reason: str | None) -> Json:
        content = said[0] if said else {"role": "model"}
        candidate = {"index": 0, "content": content, "finishReason": stop_reason}
        return {"candidates": [candidate], "responseId": head["id"], "modelVersion": head["model"]}

    def scripted(self, head: Json, text: str | None, calls: ScriptedCalls) -> Json:
        parts: list[Json] = [{"text": text}] if text else []
        parts += [{"functionCall": {"id": i, "name": n, "args": a}} for i, n, a in calls]
        return self.response([{"role": "model", "parts": parts}], head, "STOP")

    def events(self, whole: Json, size: int) -> Iterator[Json]:
        (candidate,) = whole["candidates"]
        for part in candidate["content"]["parts"]:
            pieces = [part | {"text": text} for text in fragments(part.get("text", ""), size)]
            for piece in pieces or [part]:
                yield whole | {"candidates": [{"content": {"role": "model", "parts": [piece]}}]}
        yield whole | {"candidates": [without(candidate, "content")]}
