"""OpenAI Responses."""

import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Final, cast

from pydantic_core import from_json

from ..model import CallArrived
from ..model.messages import Usage
from .arguments import ArgumentBuffer, as_text, parsed_or_empty, scripted_text, sendable
from .flaws import Checkup, Flaw
from .format import CallFields, Format, HistoryResult, Result, ScriptedCalls, name_to_send
from .media import inline_data, text_or_note
from .reader import Draft, Reader, WireCall
from .shapes import (
    Json,
    as_sent,
    blocks_in,
    fragments,
    random_id,
    text_in,
    text_of,
    token_count,
    without,
)

_NAMED_KINDS: Final = {"function_call": "function", "custom_tool_call": "custom"}
# Calls without a name go to the tool named after their type. Its arguments are one field's object
_ARGUMENT_OBJECT: Final = {
    "local_shell_call": "action",
    "shell_call": "action",
    "apply_patch_call": "operation",
    "tool_search_call": "arguments",
}
# or several fields of the item.
_ARGUMENT_FIELDS: Final = {
    "computer_call": ("action", "actions"),
    "mcp_approval_request": ("server_label", "name", "arguments"),
}
_CLIENT_CALLS: Final = (*_NAMED_KINDS, *_ARGUMENT_OBJECT, *_ARGUMENT_FIELDS)
_TERMINAL_EVENTS: Final = ("response.completed", "response.incomplete", "response.failed")
_ACKNOWLEDGED: Final = "acknowledged_safety_checks"
_REASONING_MODEL: Final = re.compile(r"(?:gpt-[5-9]|o[1-9]|codex)(?!.*chat)")
_OWN_BLOCKS: Final = ("input_text", "input_image", "input_file", "output_text")
# A computer call can only be answered with a picture, so a failed one gets a blank pixel.
_BLANK_SCREEN: Final = (
    "data:image/png;base64,iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAAC0lEQVR4"
    "nGNgAAIAAAUAAXpeqz8AAAAASUVORK5CYII="
)
_REPLY_TYPES: Final = {
    "function": "function_call_output",
    "custom": "custom_tool_call_output",
    "local_shell_call": "local_shell_call_output",
    "shell_call": "shell_call_output",
    "apply_patch_call": "apply_patch_call_output",
    "computer_call": "computer_call_output",
    "tool_search_call": "tool_search_output",
    "mcp_approval_request": "mcp_approval_response",
}


def _is_client_call(item: Json) -> bool:
    """Whether the client must answer this item; the provider runs the others itself."""
    match item.get("type"):
        case "tool_search_call":
            return item.get("execution") == "client"
        case "shell_call":
            environment: Json = item.get("environment") or {}
            return environment.get("type", "local") == "local"
        case other:
            return other in _CLIENT_CALLS


def _is_client_reply(item: Json) -> bool:
    return item.get("type") in _REPLY_TYPES.values() and item.get("execution") != "server"


class ResponsesReader(Reader):
    format = "openai-responses"

    def __init__(self, *, streamed: bool = False) -> None:
        super().__init__(streamed=streamed)
        self._items: dict[object, Json | Draft | None] = {}
        """By output index, in order of appearance; `None` holds the place of an unfinished item."""

    def read_message(self, message: Json) -> None:
        self._read_item(len(self._items), message, done=True)

    def read_whole(self, body: Json) -> None:
        self._note_identity(body)
        self._note_usage(body.get("usage"))
        self._terminated = True
        for index, item in enumerate(body.get("output") or ()):
            self._read_output(index, item)
        self._read_status(body)

    def read_event(self, event: Json) -> None:
        match event.get("type"):
            case "response.function_call_arguments.delta" | "response.custom_tool_call_input.delta":
                if isinstance(draft := self._items[event["output_index"]], Draft):
                    self._extend(draft, event["delta"])
            case "response.output_item.added":
                self._read_item(event["output_index"], event["item"], done=False)
            case "response.output_item.done":
                self._read_output(event["output_index"], event["item"])
            case "error":
                self._break_with(event.get("error") or without(event, "type"))
            case kind if kind in _TERMINAL_EVENTS:
                status = str(kind).removeprefix("response.")
                self.read_whole({"status": status} | event["response"])
            case _:
                self._note_identity(event.get("response") or {})

    def assistant(self) -> list[Json]:
        items = [
            item.node if isinstance(item, Draft) else item
            for item in self._items.values()
            if item is not None and not (isinstance(item, Draft) and item.duplicate)
        ]
        # The API refuses a reasoning item without the item that followed it.
        while self.error and items and items[-1].get("type") == "reasoning":
            items.pop()
        return items

    def words(self, assistant: list[Json]) -> str:
        said = (item for item in assistant if item.get("type", "message") == "message")
        return "\n".join(text_in(item.get("content"), "") for item in said)

    def _tokens(self, usage: Json) -> Usage:
        details: Json = usage.get("input_tokens_details") or {}
        return Usage(
            token_count(usage, "input_tokens"),
            token_count(details, "cached_tokens"),
            token_count(usage, "output_tokens"),
            token_count(details, "cache_write_tokens"),
        )

    def _read_status(self, body: Json) -> None:
        self.stop_reason = text_of(body.get("status")) or None
        if body.get("error"):
            self._break_with(body["error"])
        details: Json = body.get("incomplete_details") or {}
        self._judge_stop(text_of(details.get("reason") or self.stop_reason))

    def _read_output(self, index: object, item: Json) -> None:
        if item.get("execution") == "client" and not _is_client_call(item):
            # It is left out, since the API refuses a history in which it has no reply.
            self._break(
                f"the response has a {item.get('type')} item, whose reply has no known form"
            )
        else:
            self._read_item(index, item, done=True)

    def _read_item(self, index: object, item: Json, *, done: bool) -> None:
        if isinstance(item.get("call_id"), dict | list):
            raise TypeError("call_id is not text")
        known = self._items.get(index)
        if known is not None and (not isinstance(known, Draft) or known.closed or known.cut):
            return  # the terminal event repeats what the item events said
        if not _is_client_call(item):
            self._items[index] = self._finished(item) if done else None
            return
        draft = _draft(item, done=done)
        if known is None:
            self._items[index] = draft
            self.drafts.append(draft)
        elif done:
            self._complete(known, draft)

    def _complete(self, known: Draft, final: Draft) -> None:
        """Take the finished item's word over that of its deltas, which some servers leave out."""
        known.node, known.closed, known.cut = final.node, final.closed, final.cut
        known.echo, known.needs_approval = final.echo or known.echo, final.needs_approval
        if not (text := final.arguments.text()):
            return
        if not known.arrived:
            known.id, known.name, known.arguments = final.id, final.name, final.arguments
        elif parsed_or_empty(text) != parsed_or_empty(known.arguments.text()):
            self._break(f"the arguments of {known.name} changed after they were whole")

    def _finished(self, item: Json) -> Json:
        if item.get("type") != "message" or isinstance(item.get("content"), str):
            return dict(item)
        content = [without(part, "parsed") for part in item["content"]]
        if any(part.get("type") == "refusal" for part in content):
            self._break("the model refused")
        return item | {"content": content}


def _draft(item: Json, *, done: bool) -> Draft:
    item_type: str = item["type"]
    name, fields = item_type, _ARGUMENT_FIELDS.get(item_type)
    if item_type in _NAMED_KINDS:
        field = "arguments" if item_type == "function_call" else "input"
        name, fields, arguments = text_of(item.get("name")), ("name", field), item.get(field)
    elif fields:
        arguments = {field: item[field] for field in fields if item.get(field) is not None}
    else:
        fields = (_ARGUMENT_OBJECT[item_type],)
        arguments = item.get(fields[0])
    id_field = _id_field_of(item_type)
    draft = Draft(
        item,
        without(item, id_field, "parsed_arguments", *fields),
        text_of(item.get(id_field)),
        name,
        ArgumentBuffer(as_text(arguments) if done else ""),
        _NAMED_KINDS.get(item_type, item_type),
    )
    if done:
        draft.cut = item.get("status") == "incomplete"
        # `in_progress` is whole only if the response then completes.
        draft.closed = item.get("status") in (None, "completed")
    draft.routes = _routes(item)
    if caller := item.get("caller"):
        draft.echo = {"caller": {text_of(key): text_of(value) for key, value in caller.items()}}
    if checks := item.get("pending_safety_checks"):
        draft.echo, draft.needs_approval = (draft.echo or {}) | {_ACKNOWLEDGED: checks}, True
    draft.runs_async = item.get("async") is True
    return draft


def _routes(item: Json) -> tuple[str, ...]:
    namespace, name = text_of(item.get("namespace")), text_of(item.get("name") or item["type"])
    return (f"{namespace}.{name}", name) if namespace else ()


def _id_field_of(item_type: str) -> str:
    return "id" if item_type == "mcp_approval_request" else "call_id"


def _call_item(node: Json, call: CallArrived) -> Json:
    item: dict[str, Any] = {**node, _id_field_of(node["type"]): call.call_id}
    if call.kind == "function":
        return item | {"name": name_to_send(call), "arguments": sendable(call.arguments)}
    arguments = parsed_or_empty(call.arguments)
    if call.kind == "custom":
        return item | {"name": name_to_send(call), "input": arguments.get("input", "")}
    field = _ARGUMENT_OBJECT.get(call.kind)
    return item | ({field: arguments} if field else arguments)


def _content(result: Result) -> Json:
    if result.blocks is None:
        return {"output": result.text}
    return {"output": [_content_part(block) for block in result.blocks]}


def _content_part(block: Json) -> Json:
    if block["type"] == "image":
        return {"type": "input_image", "image_url": _url(block)}
    if inline_data(block):
        return {"type": "input_file", "filename": "document.pdf", "file_data": _url(block)}
    if block["type"] == "document" and (url := block["source"].get("url")):
        return {"type": "input_file", "file_url": url}
    return {"type": "input_text", "text": text_or_note(block)}


def _url(block: Json) -> str:
    source = block["source"]
    return source.get("url") or f"data:{source.get('media_type')};base64,{source.get('data')}"


def _objects(result: Result) -> list[Json] | None:
    """The list of objects that a handler returned, if it returned one."""
    try:
        value = None if result.is_error else from_json(result.text)
    except ValueError:
        return None
    if isinstance(value, list) and all(isinstance(v, dict) for v in cast("list[Any]", value)):
        return cast("list[Json]", value)
    return None


def _shell(result: Result) -> Json:
    outputs = _objects(result)
    if outputs and all("outcome" in output for output in outputs):
        return {"output": outputs}
    stdout, stderr = ("", result.text) if result.is_error else (result.text, "")
    outcome = {"type": "exit", "exit_code": int(result.is_error)}
    return {"output": [{"stdout": stdout, "stderr": stderr, "outcome": outcome}]}


def _screenshot(result: Result) -> Json:
    images = (_url(block) for block in result.blocks or () if block["type"] == "image")
    return {"output": {"type": "computer_screenshot", "image_url": next(images, _BLANK_SCREEN)}}


def _approval(result: Result) -> Json:
    return {"approve": True} if result.text == "true" else {"approve": False, "reason": result.text}


_FIELDS: Final[dict[str, Callable[[Result], Json]]] = {
    "local_shell_call": lambda result: {"output": result.text},
    "shell_call": _shell,
    "apply_patch_call": lambda result: {
        "status": "failed" if result.is_error else "completed",
        "output": result.text,
    },
    "computer_call": _screenshot,
    "tool_search_call": lambda result: {"execution": "client", "tools": _objects(result) or []},
    "mcp_approval_request": _approval,
}


class Responses(Format):
    reader = ResponsesReader
    id_prefixes = ("resp_", "call_")
    messages_field = "input"
    spans_messages = True
    results_follow_calls = False

    def is_response(self, body: Json) -> bool:
        return "output" in body and not isinstance(body["output"], dict)

    def opens_stream(self, event: Json) -> bool:
        return str(event.get("type")).startswith("response.")

    def owns_message(self, message: Json) -> bool:
        if "role" not in message:
            return "type" in message and not ("model" in message and "output" in message)
        return any(block.get("type") in _OWN_BLOCKS for block in blocks_in(message.get("content")))

    def is_entry(self, document: Json) -> bool:
        kind = str(document.get("type"))
        return (
            kind in (*_NAMED_KINDS, "mcp_approval_request")
            or (kind.endswith("_call") and "status" in document)
            or (kind == "reasoning" and "summary" in document)
            or _is_client_reply(document)
            or (isinstance(document.get("output"), list) and "model" in document)
        )

    def restore(self, calls: list[WireCall], skeleton: Any) -> None:
        nodes = filter(_is_client_call, blocks_in(skeleton))
        for call, node in zip(calls, nodes, strict=False):
            call.routes = _routes(node | {"name": call.name})
        for call in calls:
            call.needs_approval = _ACKNOWLEDGED in (call.echo or ())

    def role_of(self, message: Json) -> str:
        return message.get("role") or ("tool" if _is_client_reply(message) else "assistant")

    def request(self, tools: Sequence[tuple[str, str, Json]], *, one_call: bool) -> Json:
        # Responses defaults to strict mode, which would make every optional parameter required.
        offered = [
            {"type": "function", "name": n, "description": d, "parameters": s, "strict": False}
            for n, d, s in tools
        ]
        return {"tools": offered, **({"parallel_tool_calls": False} if one_call else {})}

    def assistant(self, skeleton: list[Json], calls: Sequence[CallArrived]) -> list[Json]:
        remaining = iter(calls)
        return [
            _call_item(item, next(remaining)) if _is_client_call(item) else dict(item)
            for item in skeleton
        ]

    def result_part(self, result: Result) -> Json:
        call = result.call
        id_field = "approval_request_id" if call.kind == "mcp_approval_request" else "call_id"
        fields = _FIELDS.get(call.kind, _content)(result) | (call.echo or {})
        if not result.approved:
            fields.pop(_ACKNOWLEDGED, None)
        return {"type": _REPLY_TYPES[call.kind], id_field: call.call_id, **fields}

    def read_result(self, part: Json) -> HistoryResult | None:
        if not _is_client_reply(part):
            return None
        names = ("call_id", "approval_request_id", "id")
        call_id = text_of(next(filter(None, map(part.get, names)), None))
        content = part["output"] if "output" in part else without(part, "type", *names)
        return HistoryResult(call_id, content, part.get("status") in ("error", "failed") or None)

    def call_fields(self, sent: Json) -> CallFields:
        name = (sent, "name") if sent["type"] in _NAMED_KINDS else None
        arguments = (sent, "arguments") if sent["type"] == "function_call" else None
        return CallFields((sent, "call_id") if name else None, name, arguments)

    def result_fields(self, part: Json) -> CallFields:
        return CallFields((part, "call_id"))

    def takes_call_id(self, call_id: str, checkup: Checkup) -> bool:
        return 0 < len(call_id) <= 64

    def message_flaws(self, message: Json, checkup: Checkup) -> Iterator[Flaw]:
        if message.get("type") == "reasoning" and (item_id := text_of(message.get("id"))):
            checkup.notes.add("reasoning")
            problem = "is a reasoning item without the item that followed it"
            flaw = Flaw("orphan_reasoning", problem, message.clear, item_id=item_id)
            yield flaw._replace(lapses="if_the_model_goes_on")

    def response_flaws(
        self, said: list[Json], calls: list[Draft], checkup: Checkup
    ) -> Iterator[Flaw]:
        """A model need not reason before each call, so one reasoning item clears a history."""
        item_id = text_of(calls[0].sent.get("id"))
        settings: Json = as_sent(checkup.request.fields.get("reasoning")) or {}
        reasons = _REASONING_MODEL.match(checkup.model) and settings.get("effort") != "none"
        if reasons and item_id.startswith("fc_") and "reasoning" not in checkup.notes:
            problem = f"has the item {item_id:.80} without a reasoning item before it"
            # Without their IDs, the API does not look for what the items came with.
            yield Flaw(
                "missing_reasoning",
                problem,
                lambda: [item.pop("id", None) for item in said],
                "OpenAI",
                item_id=item_id,
                condition="if the model had written one",
            )

    def response(self, said: list[Json], head: Json, stop_reason: str | None) -> Json:
        return head | {"object": "response", "created_at": 0, "status": stop_reason, "output": said}

    def scripted(self, head: Json, text: str | None, calls: ScriptedCalls) -> Json:
        content: list[Json] = [{"type": "output_text", "text": text, "annotations": []}]
        items: list[Json] = (
            [{"type": "message", "role": "assistant", "content": content}] if text else []
        )
        items += [
            {"type": "function_call", "call_id": i, "name": n, "arguments": scripted_text(a)}
            for i, n, a in calls
        ]
        said = [item | {"id": random_id("item_"), "status": "completed"} for item in items]
        return self.response(said, head, "completed")

    def events(self, whole: Json, size: int) -> Iterator[Json]:
        begun: Json = whole | {"status": "in_progress", "output": []}
        yield {"type": "response.created", "response": begun}
        for index, item in enumerate(whole["output"]):
            place = {"output_index": index, "item_id": item["id"]}
            emptied = Json(arguments="") if "arguments" in item else Json(content=[])
            opening = item | emptied | {"status": "in_progress"}
            yield {"type": "response.output_item.added", **place, "item": opening}
            for piece in fragments(item.get("arguments", ""), size):
                yield {"type": "response.function_call_arguments.delta", **place, "delta": piece}
            yield {"type": "response.output_item.done", **place, "item": item}
        yield {"type": f"response.{whole['status']}", "response": whole}
