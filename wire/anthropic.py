"""Anthropic Messages."""

from collections.abc import Iterator, Sequence
from typing import Any, Final

from msgspec import Struct

from ..model import CallArrived
from ..model.messages import Usage
from ..model.text import well_formed
from .arguments import ArgumentBuffer, as_text, parsed_or_empty, scripted_text
from .format import Format, HistoryResult, Result, ScriptedCalls
from .reader import Draft, Reader, WireCall
from .shapes import Json, blocks_in, fragments, text_in, text_of, token_count, without
from .stop_reasons import break_cause

_THINKING: Final = ("thinking", "redacted_thinking")
_SERVER_CALLS: Final = ("server_tool_use", "mcp_tool_use")
_OWN_BLOCKS: Final = ("tool_use", "tool_result", *_THINKING, *_SERVER_CALLS)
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

    def _open(self, fields: Json, *, whole: bool) -> _Block:
        kind = fields["type"]
        # `content_block_stop` closes cut calls too; only the next block shows that one was whole.
        if self._blocks and (previous := self._blocks[-1].draft):
            previous.closed = True
            # A fallback follows a refusal, which may have cut the call.
            previous.cut = kind == "fallback"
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
    return {**node, "id": call.call_id, "name": call.name, "input": arguments}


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
        is_whole = message.get("type") == "message" and "stop_reason" in message
        return is_whole or any(block.get("type") in own for block in self.parts(message))

    def routes(self, skeleton: Any, calls: Sequence[CallArrived]) -> dict[str, tuple[str, ...]]:
        return {c.call_id: (f"{c.echo['toolset_name']}.{c.name}",) for c in calls if c.echo}

    def request(self, tools: Sequence[tuple[str, str, Json]], *, one_call: bool) -> Json:
        offered = [{"name": n, "description": d, "input_schema": s} for n, d, s in tools]
        choice = {"tool_choice": {"type": "auto", "disable_parallel_tool_use": True}}
        return {"tools": offered, **(choice if one_call else {})}

    def assistant(self, skeleton: list[Json], calls: Sequence[CallArrived]) -> list[Json]:
        remaining = iter(calls)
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

    def tidy(self, messages: list[Json]) -> list[Json]:
        kept: list[Json] = []
        for message in super().tidy(messages):
            given = self.parts(message)
            blocks = [block for block in given if block.get("type") != "text" or block.get("text")]
            # Thinking is an orphan when nothing that it led to is left.
            while blocks and blocks[-1].get("type") in _THINKING:
                blocks.pop()
            if blocks:
                kept.append(message if blocks == given else message | {"content": blocks})
        return super().tidy(kept)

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
