"""Chat Completions messages as data sets and agents' logs bend them."""

from ....wire import Json
from ....wire.shapes import without
from ..documents import object_in, objects, parsed
from . import chat_messages as chat


def convert(message: Json) -> list[Json] | None:
    if "tool_call_ids" in message and message.get("role") == "tool":
        rest = without(message, "tool_call_ids")
        return [rest | {"tool_call_id": call_id} for call_id in message["tool_call_ids"]]
    given = message.get("tool_calls")
    if given is None and "additional_kwargs" in message:
        given = object_in(message["additional_kwargs"]).get("tool_calls")
    elif type(given) is not str and all("name" not in call for call in objects(given)):
        return None
    calls = parsed(given or "null")
    if calls is None and given not in (None, "", "null"):
        raise ValueError("`tool_calls` is text that is not valid JSON")
    rest = without(message, "tool_calls", "additional_kwargs")
    return [rest | {"tool_calls": [*map(_nested, objects(calls))]} if calls else rest]


def _nested(call: Json) -> Json:
    """Some logs put a call's name and arguments beside its ID, and not under `function`."""
    if call.get("function") or "name" not in call:
        return call
    return chat.call(call.get("id"), call["name"], call.get("arguments", call.get("args")))
