"""Amazon Bedrock's Converse and ConverseStream."""

import base64
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, Final, cast

from msgspec import Struct

from ..model import CallArrived
from ..model.messages import Usage
from .arguments import ArgumentBuffer, as_text, parsed_or_empty, scripted_text
from .flaws import NO_MESSAGE, Checkup, Flaw, remove
from .format import CallFields, Format, HistoryResult, Result, ScriptedCalls, name_to_send
from .media import inline_data, text_or_note
from .reader import Draft, Reader, WireCall
from .shapes import (
    Json,
    blocks_in,
    fragments,
    text_in,
    text_of,
    token_count,
    without,
    without_bytes,
)
from .stop_reasons import break_cause

_OWN_BLOCKS: Final = frozenset({"text", "toolUse", "toolResult", "reasoningContent", "image"})
_CACHE_READ, _CACHE_WRITE = "cacheReadInputTokens", "cacheWriteInputTokens"
_BYTES: Final = "$bytes"
"""The record is JSON, so it holds `{"$bytes": <base64>}` where boto3 gave, and wants, bytes."""


class _Block(Struct, gc=False):
    """A content block, and the deltas that add to it."""

    fields: Json
    stopped: bool
    draft: Draft | None = None
    deltas: list[Json] = []

    def finished(self) -> Json | None:
        """The block for the history, unless the API would refuse it."""
        if self.draft:
            return None if self.draft.duplicate else self.draft.node
        fields = self.fields | self._streamed()
        if "text" in fields:
            return fields if fields["text"].strip() else None
        return fields if self.stopped and fields else None

    def _streamed(self) -> Json:
        def pieces(kind: str) -> list[Any]:
            return [delta[kind] for delta in self.deltas if kind in delta]

        if texts := pieces("text"):
            return {"text": text_of("".join(texts))}
        if thoughts := pieces("reasoningContent"):
            return {"reasoningContent": _reasoning(thoughts)}
        if inputs := pieces("toolUse"):
            arguments = parsed_or_empty("".join(piece["input"] for piece in inputs))
            return {"toolUse": self.fields["toolUse"] | {"input": arguments}}
        if contents := pieces("toolResult"):
            content = [block for piece in contents for block in piece]
            return {"toolResult": self.fields["toolResult"] | {"content": content}}
        if images := pieces("image"):
            return {"image": self.fields["image"] | images[-1]}
        return {}


def _reasoning(deltas: list[Json]) -> Json:
    if redacted := [delta["redactedContent"] for delta in deltas if "redactedContent" in delta]:
        return {"redactedContent": redacted[0][:0].join(redacted)}  # bytes or base64
    signature = "".join(delta.get("signature", "") for delta in deltas)
    signed = {"signature": signature} if signature else {}
    return {"reasoningText": {"text": text_in(deltas, ""), **signed}}


def _client_call(block: Json) -> Json | None:
    call = block.get("toolUse")
    return call if call is not None and call.get("type") != "server_tool_use" else None


class BedrockReader(Reader):
    format = "bedrock"

    def __init__(self, *, streamed: bool = False) -> None:
        super().__init__(streamed=streamed)
        self._blocks: list[_Block] = []
        self._by_index: dict[int, _Block] = {}

    def read_message(self, message: Json) -> None:
        for block in blocks_in(message.get("content")):
            self._open(without(block, "type") if "type" in block else block, whole=True)

    def read_whole(self, body: Json) -> None:
        self.read_message(body["output"]["message"])
        self.stop_reason = text_of(body.get("stopReason")) or None
        self._read_metadata(body)

    def read_event(self, event: Json) -> None:
        for kind, body in event.items():
            if kind == "contentBlockDelta":
                self._read_delta(body["contentBlockIndex"], body["delta"])
            elif kind == "contentBlockStart":
                self._by_index[body["contentBlockIndex"]] = self._open(body["start"], whole=False)
            elif kind == "contentBlockStop" and body["contentBlockIndex"] in self._by_index:
                self._by_index[body["contentBlockIndex"]].stopped = True
            elif kind == "messageStop":
                # It is judged in `end`, because a broken stream is not read on to its usage.
                self.stop_reason, self._terminated = text_of(body.get("stopReason")) or None, True
            elif kind == "metadata":
                self._read_metadata(body)
            elif kind.endswith("Exception"):
                self._break_with({"type": kind, **body})

    def end(self, error: str | None = None) -> list[WireCall]:
        self._judge_stop(self.stop_reason or "")
        last = self._blocks[-1].draft if self._blocks and not self._by_index else None
        if last and break_cause(self.stop_reason) == "token_limit":
            last.cut = True  # a whole response completes cut input to an object that looks valid
        return super().end(error)

    def assistant(self) -> list[Json]:
        content = [fields for block in self._blocks if (fields := block.finished()) is not None]
        # A broken response can end between a provider-run call and its result.
        last = content[-1] if content else {}
        if self.error and "toolUse" in last and _client_call(last) is None:
            content.pop()
        return without_bytes(content, lambda encoded: {_BYTES: encoded})

    def words(self, assistant: list[Json]) -> str:
        cited = (block.get("citationsContent", {}).get("content", block) for block in assistant)
        return "".join(text_in(content, "") for content in cited)

    def _tokens(self, usage: Json) -> Usage:
        return Usage(
            token_count(usage, "inputTokens", _CACHE_READ, _CACHE_WRITE),
            token_count(usage, _CACHE_READ) or 0,
            token_count(usage, "outputTokens"),
            token_count(usage, _CACHE_WRITE) or 0,
        )

    def _read_metadata(self, body: Json) -> None:
        self._note_usage(body.get("usage"))
        if milliseconds := token_count(body.get("metrics") or {}, "latencyMs"):
            self._latency = milliseconds * 1000

    def _open(self, fields: Json, *, whole: bool) -> _Block:
        # `contentBlockStop` closes cut calls too; only the next block shows that one was whole.
        if self._blocks and (previous := self._blocks[-1].draft):
            previous.closed = True
        block = _Block(fields, whole)
        if (call := _client_call(fields)) is not None:
            # Requests take no `type` on a client's call in older versions of the API.
            node = {"toolUse": without(call, "toolUseId", "name", "input", "type")}
            call_id, name = text_of(call.get("toolUseId")), text_of(call.get("name"))
            arguments = ArgumentBuffer(as_text(call.get("input")))
            block.draft = Draft(fields, node, call_id, name, arguments)
            self.drafts.append(block.draft)
        self._blocks.append(block)
        return block

    def _read_delta(self, index: int, delta: Json) -> None:
        if index not in self._by_index:  # text and reasoning have no event that starts them
            if "toolUse" in delta:
                raise LookupError(f"block {index} has a call's input, but no call began it")
            self._by_index[index] = self._open({}, whole=False)
        block = self._by_index[index]
        if block.draft:
            self._extend(block.draft, delta["toolUse"].get("input"))
        else:
            block.deltas.append(delta)


def _with_bytes(value: Any) -> Any:
    if isinstance(value, list):
        return [_with_bytes(item) for item in cast("list[Any]", value)]
    if not isinstance(value, dict):
        return value
    fields = cast(Json, value)
    if fields.keys() == {_BYTES}:
        with suppress(ValueError):  # redaction may have replaced it
            return base64.b64decode(fields[_BYTES])
    return {name: _with_bytes(item) for name, item in fields.items()}


def _tool_use(node: Json, call: CallArrived) -> Json:
    arguments = {} if call.defect == "truncated" else parsed_or_empty(call.arguments)
    named = {"toolUseId": call.call_id, "name": name_to_send(call), "input": arguments}
    return {"toolUse": node["toolUse"] | named}


def _result_block(block: Json, name: str) -> Json:
    if not (inline := inline_data(block)):
        return {"text": text_or_note(block)}
    media = {"format": inline[0].partition("/")[2], "source": {"bytes": {_BYTES: inline[1]}}}
    return _with_bytes(
        {block["type"]: media if block["type"] == "image" else media | {"name": name}}
    )


def _as_text_block(block: Json) -> None:
    block["text"] = scripted_text(block.pop("json"))


class Bedrock(Format):
    reader = BedrockReader
    id_prefixes = ("", "tooluse_")
    parts_field = "content"
    tool_name = re.compile(r"[\w-]{1,64}", re.ASCII)

    def is_response(self, body: Json) -> bool:
        return isinstance(body.get("output"), dict) and "message" in body["output"]

    def opens_stream(self, event: Json) -> bool:
        return any(kind == "messageStart" or str(kind).endswith("Exception") for kind in event)

    def stream_in(self, body: Json) -> object:
        stream = body.get("stream")
        return stream if hasattr(stream, "__iter__") or hasattr(stream, "__aiter__") else None

    def owns_message(self, message: Json) -> bool:
        blocks = self.parts(message) if "role" in message else ()
        return any("type" not in block and block.keys() & _OWN_BLOCKS for block in blocks)

    def is_entry(self, document: Json) -> bool:
        return "stopReason" in document and self.is_response(document)

    def request(self, tools: Sequence[tuple[str, str, Json]], *, one_call: bool) -> Json:
        # The API refuses an empty description, and an empty list of tools.
        offered = [
            {"toolSpec": {"name": n, "description": d or n, "inputSchema": {"json": s}}}
            for n, d, s in tools
        ]
        return {"toolConfig": {"tools": offered}} if offered else {}

    def assistant(self, skeleton: list[Json], calls: Sequence[CallArrived]) -> list[Json]:
        remaining = iter(calls)
        blocks = [
            _with_bytes(block) if _client_call(block) is None else _tool_use(block, next(remaining))
            for block in skeleton
        ]
        only_reasoning = all("reasoningContent" in block for block in blocks)
        return [] if only_reasoning else [{"role": "assistant", "content": blocks}]

    def result_part(self, result: Result) -> Json:
        call_id = result.call.call_id
        # A document needs a name that no other in the request has.
        stem = re.sub("[^A-Za-z0-9]+", "-", call_id)
        content = [_result_block(b, f"{stem}-{n}") for n, b in enumerate(result.blocks or ())]
        text = result.text if result.text.strip() else "[no output]"  # blank text is refused
        status = {"status": "error"} if result.is_error else {}
        return {
            "toolResult": {"toolUseId": call_id, "content": content or [{"text": text}], **status}
        }

    def read_result(self, part: Json) -> HistoryResult | None:
        if not (answer := part.get("toolResult")):
            return None
        blocks = blocks_in(answer.get("content"))
        if all("text" in block for block in blocks):
            content = text_in(blocks)
        else:
            content = (
                blocks[0]["json"] if [*map(list, blocks)] == [["json"]] else without_bytes(blocks)
            )
        failed = answer["status"] == "error" if "status" in answer else None
        return HistoryResult(text_of(answer.get("toolUseId")), content, failed)

    def call_fields(self, sent: Json) -> CallFields:
        call = sent["toolUse"]
        return CallFields((call, "toolUseId"), (call, "name"), (call, "input"))

    def result_fields(self, part: Json) -> CallFields:
        return CallFields((part["toolResult"], "toolUseId"))

    def takes_call_id(self, call_id: str, checkup: Checkup) -> bool:
        return bool(re.fullmatch(r"[\w.:-]{1,64}", call_id, re.ASCII))

    def refuses_split_results(self, checkup: Checkup) -> bool:
        return True

    def message_flaws(self, message: Json, checkup: Checkup) -> Iterator[Flaw]:
        if not (blocks := self.parts(message)):
            yield Flaw("empty_message", "is empty", message.clear)
        for block in blocks:
            if "text" in block and not text_of(block["text"]).strip():
                yield Flaw("empty_text", "has a blank text block", partial(remove, message, block))
            if answer := block.get("toolResult"):
                yield from _result_flaws(answer)

    def response_flaws(
        self, said: list[Json], calls: list[Draft], checkup: Checkup
    ) -> Iterator[Flaw]:
        body = checkup.request.fields
        is_request = "modelId" in body or "inferenceConfig" in body
        if is_request and not body.get("toolConfig") and checkup.first_time("toolConfig"):
            yield Flaw("no_tool_config", "has a call, but the request has no `toolConfig`", None)

    def response(self, said: list[Json], head: Json, stop_reason: str | None) -> Json:
        message: Json = said[0] if said else {"role": "assistant", "content": []}
        return {"output": {"message": message}, "stopReason": stop_reason}

    def scripted(self, head: Json, text: str | None, calls: ScriptedCalls) -> Json:
        content: list[Json] = [{"text": text}] if text else []
        content += [{"toolUse": {"toolUseId": i, "name": n, "input": a}} for i, n, a in calls]
        said = [{"role": "assistant", "content": content}]
        return self.response(said, head, "tool_use" if calls else "end_turn")

    def events(self, whole: Json, size: int) -> Iterator[Json]:
        yield {"messageStart": {"role": "assistant"}}
        for index, block in enumerate(whole["output"]["message"]["content"]):
            place = {"contentBlockIndex": index}
            if call := block.get("toolUse"):
                yield {"contentBlockStart": {**place, "start": {"toolUse": without(call, "input")}}}
            for piece in fragments(scripted_text(call["input"]) if call else block["text"], size):
                delta = {"toolUse": {"input": piece}} if call else {"text": piece}
                yield {"contentBlockDelta": {**place, "delta": delta}}
            yield {"contentBlockStop": place}
        yield {"messageStop": {"stopReason": whole["stopReason"]}}
        if "usage" in whole:
            yield {"metadata": {"usage": whole["usage"]}}


def _result_flaws(answer: Json) -> Iterator[Flaw]:
    blocks = blocks_in(answer.get("content"))
    if answer.get("status") == "error" and all(block.get("text") == "" for block in blocks):
        yield Flaw.of_empty_error(partial(answer.update, content=[{"text": NO_MESSAGE}]))
    for block in blocks:
        if "json" in block and not isinstance(block["json"], dict):
            problem = "has a result whose `json` is not an object"
            yield Flaw("result_not_an_object", problem, partial(_as_text_block, block))
