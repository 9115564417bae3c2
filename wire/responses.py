"""OpenAI Responses."""

from collections.abc import Sequence
from typing import Any, Final

from ..model import CallArrived
from .arguments import ArgumentBuffer, as_text, parsed_or_empty, sendable
from .format import Format
from .reader import Draft, Json, Reader, text_of, without
from .responses_replies import REPLY_TYPES, replies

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


def is_client_call(item: Json) -> bool:
    """Whether the client must answer this item; the provider runs the others itself."""
    match item.get("type"):
        case "tool_search_call":
            return item.get("execution") == "client"
        case "shell_call":
            environment: Json = item.get("environment") or {}
            return environment.get("type", "local") == "local"
        case other:
            return other in _CLIENT_CALLS


def client_call_of(item: Json) -> CallArrived | None:
    """Enough of a history's item to answer it, if it is a client call."""
    if not is_client_call(item):
        return None
    draft = _draft(item, done=False)
    return CallArrived(None, 0, draft.id or "", draft.name, None, kind=draft.kind, echo=draft.echo)


def is_client_reply(item: Json) -> bool:
    return item.get("type") in REPLY_TYPES.values() and item.get("execution") != "server"


def reply_id_of(item: Json) -> str | None:
    """The call that a history's item answers, if it is a client's reply."""
    if not is_client_reply(item):
        return None
    return item.get("call_id") or item.get("approval_request_id") or item.get("id")


class ResponsesReader(Reader):
    format = "openai-responses"

    def __init__(self) -> None:
        super().__init__()
        self._items: dict[object, Json | Draft | None] = {}
        """By output index, in order of appearance; `None` holds the place of an unfinished item."""

    def read_whole(self, body: Json) -> None:
        self._note_identity(body)
        self._terminated = True
        for index, item in enumerate(body.get("output") or ()):
            self._read_item(index, item, done=True)
        self._read_status(body)

    def read_event(self, event: Json) -> None:
        match event.get("type"):
            case "response.function_call_arguments.delta" | "response.custom_tool_call_input.delta":
                if isinstance(draft := self._items[event["output_index"]], Draft):
                    self._extend(draft, event["delta"])
            case "response.output_item.added":
                self._read_item(event["output_index"], event["item"], done=False)
            case "response.output_item.done":
                self._read_item(event["output_index"], event["item"], done=True)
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

    def _read_status(self, body: Json) -> None:
        self.stop_reason = text_of(body.get("status")) or None
        if body.get("error"):
            self._break_with(body["error"])
        elif self.stop_reason not in (None, "completed"):
            details: Json = body.get("incomplete_details") or {}
            self._break(f"the response stopped with {details.get('reason') or self.stop_reason}")

    def _read_item(self, index: object, item: Json, *, done: bool) -> None:
        known = self._items.get(index)
        if known is not None and (not isinstance(known, Draft) or known.closed or known.cut):
            return  # the terminal event repeats what the item events said
        if not is_client_call(item):
            self._items[index] = self._finished(item) if done else None
            return
        draft = _draft(item, done=done)
        if known is None:
            self._items[index] = draft
            self._drafts.append(draft)
        elif done:
            self._complete(known, draft)

    def _complete(self, known: Draft, final: Draft) -> None:
        """Take the finished item's word over that of its deltas, which some servers leave out."""
        known.node, known.closed, known.cut = final.node, final.closed, final.cut
        if not (text := final.arguments.text()):
            return
        if not known.arrived:
            known.id, known.name, known.arguments = final.id, final.name, final.arguments
        elif parsed_or_empty(text) != parsed_or_empty(known.arguments.text()):
            self._break(f"the arguments of {known.name} changed after they were whole")

    def _finished(self, item: Json) -> Json:
        if item.get("type") != "message":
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
    if namespace := item.get("namespace"):
        draft.routes = (f"{text_of(namespace)}.{name}", name)
    if caller := item.get("caller"):
        draft.echo = {"caller": {text_of(key): text_of(value) for key, value in caller.items()}}
    return draft


def _id_field_of(item_type: str) -> str:
    return "id" if item_type == "mcp_approval_request" else "call_id"


def _assistant(skeleton: list[Json], calls: Sequence[CallArrived]) -> list[Json]:
    remaining = iter(calls)
    return [
        _call_item(item, next(remaining)) if is_client_call(item) else dict(item)
        for item in skeleton
    ]


def _call_item(node: Json, call: CallArrived) -> Json:
    item: dict[str, Any] = {**node, _id_field_of(node["type"]): call.call_id}
    if call.kind == "function":
        return item | {"name": call.name, "arguments": sendable(call.arguments)}
    arguments = parsed_or_empty(call.arguments)
    if call.kind == "custom":
        return item | {"name": call.name, "input": arguments.get("input", "")}
    field = _ARGUMENT_OBJECT.get(call.kind)
    return item | ({field: arguments} if field else arguments)


def _tool(name: str, description: str, schema: Json) -> Json:
    # Responses defaults to strict mode, which would make every optional parameter required.
    definition = {"name": name, "description": description, "parameters": schema, "strict": False}
    return {"type": "function", **definition}


RESPONSES: Final = Format(_assistant, replies, _tool, lambda: {"parallel_tool_calls": False})
