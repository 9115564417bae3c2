"""Anthropic Messages."""

import re
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any, Final

from msgspec import Struct

from ..model import CallArrived
from ..model.messages import Usage
from ..model.text import well_formed
from .arguments import ArgumentBuffer, as_text, parsed_or_empty, scripted_text
from .flaws import NO_MESSAGE, Checkup, Flaw, remove
from .format import CallFields, Format, HistoryResult, Result, ScriptedCalls, name_to_send
from .reader import Draft, Reader, WireCall
from .shapes import Json, blocks_in, fragments, text_in, text_of, token_count, without
from .stop_reasons import break_cause

_THINKING: Final = ("thinking", "redacted_thinking")
_SERVER_CALLS: Final = ("server_tool_use", "mcp_tool_use")
_OWN_BLOCKS: Final = ("tool_use", "tool_result", *_THINKING, *_SERVER_CALLS)
_DECLINED: Final = ("tool_use", "connector_text", *_THINKING)
_CACHE_READ, _CACHE_WRITE = "cache_read_input_tokens", "cache_creation_input_tokens"
_TEXT_DELTAS: Final = {
    "text_delta": "text",
    "thinking_delta": "thinking",
    "signature_delta": "signature",
    "input_json_delta": "partial_json",
}


class _Block(Struct, gc=False):
    """A content block and the text that deltas add to its fields."""

    fields: Json
    draft: Draft | None
    stopped: bool
    pieces: dict[str, list[str]] = {}

    def finished(self) -> Json | None:
        """The block for the history, unless the API would refuse it."""
        if self.draft:
            return None if self.draft.duplicate else self.fields
        fields = self.fields
        for field, pieces in self.pieces.items():
            text = well_formed("".join(pieces))
            if field == "partial_json":
                fields["input"] = parsed_or_empty(text)
            else:
                fields[field] = text_of(fields.get(field)) + text
        if fields.get("type") == "text":
            return fields if fields.get("text") else None
        return fields if self.stopped else None


class AnthropicReader(Reader):
    format = "anthropic"

    def __init__(self, *, streamed: bool = False) -> None:
        super().__init__(streamed=streamed)
        self._blocks: list[_Block] = []
        self._by_index: dict[int, _Block] = {}

    def read_message(self, message: Json) -> None:
        self._note_identity(message)
        for block in blocks_in(message.get("content")):
            self._open(block, whole=True)
        self._read_stop(message, message.get("usage"))

    def read_whole(self, body: Json) -> None:
        blocks = blocks_in(body["content"])
        if declined := {id(block) for block in _declined(blocks)}:
            body = body | {"content": [block for block in blocks if id(block) not in declined]}
        self.read_message(body)
        # An SDK's accumulator leaves this null when its stream died.
        self._terminated = body.get("stop_reason", "absent") is not None

    def end(self, error: str | None = None) -> list[WireCall]:
        last = self._blocks[-1].draft if self._blocks and not self._by_index else None
        if last and (break_cause(self.stop_reason) == "token_limit" or not self._terminated):
            last.cut = True  # a whole response completes cut input to an object that looks valid
        return super().end(error)

    def read_event(self, event: Json) -> None:
        match event.get("type"):
            case "content_block_delta":
                self._read_delta(self._by_index[event["index"]], event["delta"])
            case "content_block_start":
                if event["content_block"]["type"] == "fallback":
                    self._fall_back(event["content_block"])
                self._by_index[event["index"]] = self._open(event["content_block"], whole=False)
            case "content_block_stop":
                self._by_index[event["index"]].stopped = True
            case "message_start":
                self.read_message(event["message"])
            case "message_delta":
                self._read_stop(event["delta"], event.get("usage"))
            case "message_stop":
                self._terminated = True
            case "error":
                self._break_with(event.get("error"))
            case _:
                pass

    def assistant(self) -> list[Json]:
        content = [fields for block in self._blocks if (fields := block.finished()) is not None]
        # A broken response can end between a provider-run call and its result, and only a paused
        # one is resumed by sending that call back.
        unanswered = content and content[-1].get("type") in _SERVER_CALLS
        broken = self.error and self.stop_reason != "pause_turn"
        return content[:-1] if unanswered and broken else content

    def words(self, assistant: list[Json]) -> str:
        return text_in(assistant, "")

    def _tokens(self, usage: Json) -> Usage:
        return Usage(
            token_count(usage, "input_tokens", _CACHE_READ, _CACHE_WRITE),
            token_count(usage, _CACHE_READ),
            token_count(usage, "output_tokens"),
            token_count(usage, _CACHE_WRITE),
        )

    def _read_stop(self, fields: Json, usage: object) -> None:
        self._note_usage(usage)
        if reason := text_of(fields.get("stop_reason")):
            self.stop_reason = reason
            self._judge_stop(reason)

    def _fall_back(self, marker: Json) -> None:
        """Another model takes over from one that refused, whose calls must not run."""
        declined = {id(b) for b in _declined([*(block.fields for block in self._blocks), marker])}
        self._blocks = [block for block in self._blocks if id(block.fields) not in declined]
        self._withdraw_calls()
        self.model = text_of(Json(marker.get("to") or {}).get("model")) or self.model

    def _open(self, fields: Json, *, whole: bool) -> _Block:
        kind = fields["type"]
        # `content_block_stop` closes cut calls too; only the next block shows that one was whole.
        if self._blocks and (previous := self._blocks[-1].draft):
            previous.closed = True
        if kind == "tool_use":
            draft = _draft(fields, whole=whole)
            self.drafts.append(draft)
            block = _Block(draft.node, draft, whole)
        else:
            block = _Block(without(fields, "parsed_output"), None, whole)
        self._blocks.append(block)
        return block

    def _read_delta(self, block: _Block, delta: Json) -> None:
        if block.draft:
            self._extend(block.draft, delta.get("partial_json"))
        elif field := _TEXT_DELTAS.get(delta["type"]):
            block.pieces.setdefault(field, []).append(str(delta.get(field) or ""))
        elif delta["type"] == "citations_delta":
            block.fields["citations"] = [*(block.fields.get("citations") or ()), delta["citation"]]
        else:
            block.fields.update(without(delta, "type"))


def _declined(blocks: list[Json]) -> list[Json]:
    """The blocks from before the last `fallback` block that the API does not take back."""
    markers = [n for n, block in enumerate(blocks) if block.get("type") == "fallback"]
    if not markers:
        return []
    answered = [block.get("tool_use_id") for block in blocks]
    return [
        block
        for block in blocks[: markers[-1]]
        if block.get("type") in _DECLINED
        or (block.get("type") in _SERVER_CALLS and block.get("id") not in answered)
    ]


def _draft(block: Json, *, whole: bool) -> Draft:
    name = text_of(block.get("name"))
    arguments = ArgumentBuffer(as_text(block.get("input")) if whole else "")
    if not whole and block.get("input"):
        arguments.append(as_text(block["input"]))
    node = without(block, "id", "name", "input")
    draft = Draft(block, node, text_of(block.get("id")), name, arguments)
    if toolset := text_of(block.get("toolset_name")):
        draft.routes, draft.echo = (f"{toolset}.{name}",), {"toolset_name": toolset}
    return draft


def _tool_use(node: Json, call: CallArrived) -> Json:
    arguments = {} if call.defect == "truncated" else parsed_or_empty(call.arguments)
    return {**node, "id": call.call_id, "name": name_to_send(call), "input": arguments}


class Anthropic(Format):
    reader = AnthropicReader
    id_prefixes = ("msg_", "toolu_")
    parts_field = "content"

    def is_response(self, body: Json) -> bool:
        has_blocks = isinstance(body.get("content"), list)
        return has_blocks and body.get("role", "assistant") == "assistant"

    def opens_stream(self, event: Json) -> bool:
        return event.get("type") in ("message_start", "error")

    def owns_message(self, message: Json) -> bool:
        if message.get("role") not in ("user", "assistant"):
            return False
        # Mistral's Chat messages hold thinking blocks too.
        own = ("tool_use",) if message.get("tool_calls") else _OWN_BLOCKS
        if message.get("type") == "message" and "stop_reason" in message:
            return True
        return any(b.get("type") in own or "tool_use_id" in b for b in self.parts(message))

    def restore(self, calls: list[WireCall], skeleton: Any) -> None:
        for call in calls:
            call.routes = (f"{call.echo['toolset_name']}.{call.name}",) if call.echo else ()

    def request(self, tools: Sequence[tuple[str, str, Json]], *, one_call: bool) -> Json:
        offered = [{"name": n, "description": d, "input_schema": s} for n, d, s in tools]
        choice = {"tool_choice": {"type": "auto", "disable_parallel_tool_use": True}}
        return {"tools": offered, **(choice if one_call else {})}

    def assistant(self, skeleton: list[Json], calls: Sequence[CallArrived]) -> list[Json]:
        # The calls that a fallback withdrew come first, and have no block.
        kept = sum(block.get("type") == "tool_use" for block in skeleton)
        remaining = iter(calls[len(calls) - kept :])
        blocks = [
            _tool_use(block, next(remaining)) if block.get("type") == "tool_use" else dict(block)
            for block in skeleton
        ]
        only_thinking = all(block.get("type") in _THINKING for block in blocks)
        return [] if only_thinking else [{"role": "assistant", "content": blocks}]

    def result_part(self, result: Result) -> Json:
        block: dict[str, Any] = {
            "type": "tool_result",
            "tool_use_id": result.call.call_id,
            "content": result.blocks or result.text,
        }
        if result.is_error:
            block["is_error"] = True
        return block | result.call.echo if result.call.echo else block

    def read_result(self, part: Json) -> HistoryResult | None:
        if part.get("type") != "tool_result":
            return None
        call_id, status = text_of(part.get("tool_use_id")), part.get("status")
        failed = part.get("is_error") is True or status in ("error", "failed")
        return HistoryResult(call_id, part.get("content"), failed, running=status == "running")

    def call_fields(self, sent: Json) -> CallFields:
        return CallFields((sent, "id"), (sent, "name"), (sent, "input"))

    def result_fields(self, part: Json) -> CallFields:
        return CallFields((part, "tool_use_id"))

    def takes_call_id(self, call_id: str, checkup: Checkup) -> bool:
        return bool(re.fullmatch(r"[\w-]+", call_id, re.ASCII))

    def refuses_split_results(self, checkup: Checkup) -> bool | str:
        version = text_of(checkup.request.fields.get("anthropic_version"))
        return "Amazon Bedrock" if "bedrock" in version or "anthropic." in checkup.model else False

    def message_flaws(self, message: Json, checkup: Checkup) -> Iterator[Flaw]:
        if not (blocks := self.parts(message)):
            yield Flaw("empty_message", "is empty", message.clear)
        for block in _declined(blocks):
            problem = f"keeps a {block['type']} block from before a fallback"
            yield Flaw("before_fallback", problem, partial(remove, message, block))
        for block in blocks:
            yield from _block_flaws(message, block, checkup)
        if blocks and blocks[-1].get("type") in _THINKING:
            problem, drop = "ends with a thinking block", partial(_drop_last_thinking, message)
            yield Flaw("orphan_thinking", problem, drop, lapses="if_the_model_goes_on")

    def response(self, said: list[Json], head: Json, stop_reason: str | None) -> Json:
        message: Json = said[0] if said else {"role": "assistant", "content": []}
        return head | {"type": "message", **message, "stop_reason": stop_reason}

    def scripted(self, head: Json, text: str | None, calls: ScriptedCalls) -> Json:
        content: list[Json] = [{"type": "text", "text": text}] if text else []
        content += [{"type": "tool_use", "id": i, "name": n, "input": a} for i, n, a in calls]
        head = head | {"usage": {"input_tokens": 0, "output_tokens": 0}}
        said = [{"role": "assistant", "content": content}]
        return self.response(said, head, "tool_use" if calls else "end_turn")

    def events(self, whole: Json, size: int) -> Iterator[Json]:
        yield {"type": "message_start", "message": whole | {"content": [], "stop_reason": None}}
        for index, block in enumerate(whole["content"]):
            if block["type"] == "text":
                emptied, delta, text = {"text": ""}, "text_delta", block["text"]
            elif "input" in block:
                emptied, delta = Json(input={}), "input_json_delta"
                text = scripted_text(block["input"])
            else:
                emptied, delta, text = Json(), "", ""
            yield {"type": "content_block_start", "index": index, "content_block": block | emptied}
            for piece in fragments(text, size):
                change = {"type": delta, _TEXT_DELTAS[delta]: piece}
                yield {"type": "content_block_delta", "index": index, "delta": change}
            yield {"type": "content_block_stop", "index": index}
        stop = {"stop_reason": whole["stop_reason"]}
        yield {"type": "message_delta", "delta": stop, "usage": whole.get("usage")}
        yield {"type": "message_stop"}


def _block_flaws(message: Json, block: Json, checkup: Checkup) -> Iterator[Flaw]:
    kind = block.get("type")
    if kind == "text" and not block.get("text"):
        yield Flaw("empty_text", "has an empty text block", partial(remove, message, block))
    elif kind == "tool_result":
        if (block.get("is_error") or block.get("status") == "failed") and not block.get("content"):
            yield Flaw.of_empty_error(partial(block.update, content=NO_MESSAGE))
    elif kind in _SERVER_CALLS:
        checkup.notes.add(text_of(block.get("id")))
    elif (call_id := text_of(block.get("tool_use_id"))) and call_id not in checkup.notes:
        problem = f"has the result of a server tool's call, {call_id:.80}, but not the call"
        drop = partial(remove, message, block)
        if not checkup.request.continues:
            yield Flaw("orphan_server_result", problem, drop, call_id=call_id, rule="orphan_result")


def _drop_last_thinking(message: Json) -> None:
    blocks = blocks_in(message["content"])
    while blocks and blocks[-1].get("type") in _THINKING:
        blocks.pop()
    message["content"] = blocks
