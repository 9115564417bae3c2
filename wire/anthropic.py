"""Anthropic Messages."""

from collections.abc import Sequence
from typing import Any, Final

from msgspec import Struct

from ..model import CallArrived
from ..model.text import well_formed
from .arguments import ArgumentBuffer, as_text, parsed_or_empty
from .format import Format, Result
from .reader import Draft, Json, Reader, text_of, without

_GOOD_STOPS: Final = ("tool_use", "end_turn", "stop_sequence")
TOKEN_LIMITS: Final = ("max_tokens", "model_context_window_exceeded")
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

    def __init__(self) -> None:
        super().__init__()
        self._blocks: list[_Block] = []
        self._by_index: dict[int, _Block] = {}

    def read_whole(self, body: Json) -> None:
        self._read_message(body)
        # An SDK's accumulator leaves this null when its stream died.
        self._terminated = body.get("stop_reason", "absent") is not None
        last = self._blocks[-1].draft if self._blocks else None
        if last and (self.stop_reason in TOKEN_LIMITS or not self._terminated):
            last.cut = True  # cut input comes completed to an object that looks valid

    def read_event(self, event: Json) -> None:
        match event.get("type"):
            case "content_block_delta":
                self._read_delta(self._by_index[event["index"]], event["delta"])
            case "content_block_start":
                self._by_index[event["index"]] = self._open(event["content_block"], whole=False)
            case "content_block_stop":
                self._by_index[event["index"]].stopped = True
            case "message_start":
                self._read_message(event["message"])
            case "message_delta":
                self._read_stop(event["delta"])
            case "message_stop":
                self._terminated = True
            case "error":
                self._break_with(event.get("error"))
            case _:
                pass

    def assistant(self) -> list[Json]:
        content = [fields for block in self._blocks if (fields := block.finished()) is not None]
        return _without_unanswered_server_calls(content) if self._needs_repair() else content

    def _needs_repair(self) -> bool:
        # A paused turn is resumed by sending its unanswered server call back.
        return self.error is not None and self.stop_reason != "pause_turn"

    def _read_message(self, message: Json) -> None:
        self._note_identity(message)
        for block in message.get("content") or ():
            self._open(block, whole=True)
        self._read_stop(message)

    def _read_stop(self, fields: Json) -> None:
        if reason := text_of(fields.get("stop_reason")):
            self.stop_reason = reason
            if reason not in _GOOD_STOPS:
                self._break(f"the response stopped with {reason}")

    def _open(self, fields: Json, *, whole: bool) -> _Block:
        kind = fields["type"]
        # `content_block_stop` closes cut calls too; only the next block shows that one was whole.
        if self._blocks and (previous := self._blocks[-1].draft):
            previous.closed = True
            # A fallback follows a refusal, which may have cut the call.
            previous.cut = kind == "fallback"
        if kind == "tool_use":
            draft = _draft(fields, whole=whole)
            self._drafts.append(draft)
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
    draft = Draft(node, text_of(block.get("id")), name, arguments)
    if toolset := text_of(block.get("toolset_name")):
        draft.routes, draft.echo = (f"{toolset}.{name}",), {"toolset_name": toolset}
    return draft


def _without_unanswered_server_calls(content: list[Json]) -> list[Json]:
    """A broken response can end between a provider-run call and its result."""
    if content and content[-1].get("type") in ("server_tool_use", "mcp_tool_use"):
        return content[:-1]
    return content


def _assistant(content: list[Json], calls: Sequence[CallArrived]) -> list[Json]:
    remaining = iter(calls)
    blocks = [
        _tool_use(block, next(remaining)) if block.get("type") == "tool_use" else dict(block)
        for block in content
    ]
    if all(is_thinking(block) for block in blocks):
        return []
    return [{"role": "assistant", "content": blocks}]


def is_thinking(block: Json) -> bool:
    return block.get("type") in ("thinking", "redacted_thinking")


def _tool_use(node: Json, call: CallArrived) -> Json:
    arguments = {} if call.defect == "truncated" else parsed_or_empty(call.arguments)
    return {**node, "id": call.call_id, "name": call.name, "input": arguments}


def _results(results: Sequence[Result]) -> list[Json]:
    return [{"role": "user", "content": [result_block(result) for result in results]}]


def result_block(result: Result) -> Json:
    block: dict[str, Any] = {
        "type": "tool_result",
        "tool_use_id": result.call.call_id,
        "content": result.blocks or result.text,
    }
    if result.is_error:
        block["is_error"] = True
    return block | result.call.echo if result.call.echo else block


def _tool(name: str, description: str, schema: Json) -> Json:
    return {"name": name, "description": description, "input_schema": schema}


ANTHROPIC: Final = Format(
    _assistant,
    _results,
    _tool,
    lambda: {"tool_choice": {"type": "auto", "disable_parallel_tool_use": True}},
)
