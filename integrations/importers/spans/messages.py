"""What a model's span says was sent and answered, in whichever convention it says it."""

import re
from typing import Any, Final

from msgspec import Struct

from ....model import Message
from ....wire import MALFORMED, Exchange, HistoryReader, HistoryResult, Json
from ....wire.history import Entry, messages_field
from ....wire.shapes import blocks_in, text_in, text_of, without
from ..dialects import chat_messages as chat
from ..dialects import in_wire_format, is_message
from ..documents import object_in, objects, parsed
from ..observed import ObservedCall, ObservedResult
from ..sources.exchanges import observed_result
from .events import EVENTS

ADK_RESPONSE: Final = "gcp.vertex.agent.llm_response"
_INPUT: Final = ("gen_ai.input.messages", "ai.prompt.messages", "gen_ai.prompt")
_FLAT_INPUT: Final = ("llm.input_messages.", "gen_ai.prompt.")
_FLAT_OUTPUT: Final = ("llm.output_messages.", "gen_ai.completion.")
_FLAT_FIELD: Final = re.compile(
    r"\w+\.\w+\.(\d{1,9})\.(?:message\.)?(?:(role|content|tool_call_id)"
    r"|contents\.\d+\.message_content\.(text)"
    r"|tool_calls\.(\d{1,9})\.(?:tool_call\.)?(?:function\.)?(id|name|arguments))"
)
_MESSAGE_EVENT: Final = re.compile(r"gen_ai\.(system|user|assistant|tool)\.message")


class ModelContent(Struct, gc=False):
    request: tuple[Message, ...] = ()
    """The system prompt, and the text since the last response with calls."""
    replies: list[tuple[str, ObservedResult]] = []
    """The results of that response, by call ID. They stand in for tools that made no span."""
    said: Message | None = None
    calls: list[ObservedCall] | None = None
    """`None` if the output is not recorded."""


def model_content(attributes: Json) -> ModelContent:
    content, reader = ModelContent(), HistoryReader(every_response=True)
    request: list[Message] = []
    for entry in _read(reader, _latest(_inputs(attributes))):
        if isinstance(entry, HistoryResult):
            content.replies.append((entry.call_id, observed_result(entry)))
        elif isinstance(entry, Message):
            request.append(entry)
        elif entry.calls:
            request = [message for message in request if message.role == "system"]
    if system := _system_prompt(attributes):
        request.insert(0, Message("system", system, "+0"))
    content.request = tuple(dict.fromkeys(request))
    entries = _read(reader, _outputs(attributes))
    if answers := [e for e in entries if isinstance(e, Exchange) and (e.calls or e.ended.message)]:
        texts = [answer.ended.message for answer in answers if answer.ended.message]
        content.said = _joined(texts)
        content.calls = [
            ObservedCall(call.sent_id, call.name, call.arguments or None)
            for answer in answers
            for call in answer.calls
        ]
    return content


def events_in(attributes: Json) -> list[Json]:
    return objects(parsed(attributes.get(EVENTS)))


def _read(reader: HistoryReader, messages: list[Json]) -> list[Entry]:
    """A length limit or a bug may have damaged one message, which must not cost the span."""
    entries: list[Entry] = []
    for given in messages:
        try:
            for message in in_wire_format(given):
                entries += reader.read_message(without(message, chat.DETAILS))
        except MALFORMED:
            continue
    return entries + reader.flush()


def _latest(messages: list[Json]) -> list[Json]:
    """Each span repeats the whole history, so all before its last calls is left unread."""
    calling = (at for at in reversed(range(len(messages))) if _lists_calls(messages[at]))
    start = next(calling, 0)
    while start and _lists_calls(messages[start - 1]):
        start -= 1
    return [m for m in messages[: min(start, 2)] if m.get("role") == "system"] + messages[start:]


def _lists_calls(message: Json) -> bool:
    parts = objects(message.get("parts") or message.get("content"))
    return bool(message.get("tool_calls")) or any(
        part.get("type") in ("tool_call", "tool-call", "tool_use") or "toolUse" in part
        for part in parts
    )


def _inputs(attributes: Json) -> list[Json]:
    for key in _INPUT:
        if messages := _messages_in(attributes.get(key)):
            return messages
    if flat := _flattened(attributes, _FLAT_INPUT):
        return flat
    if events := events_in(attributes):
        return [*filter(None, map(_message_of_event, events))]
    return _messages_in(attributes.get("gcp.vertex.agent.llm_request"))


def _outputs(attributes: Json) -> list[Json]:
    recorded = parsed(
        attributes.get("gen_ai.output.messages") or attributes.get("gen_ai.completion")
    )
    if messages := _messages_in(recorded):
        # Alternatives have a finish reason each. Some tools write one message for each call.
        reasons: list[Any] = attributes.get("gen_ai.response.finish_reasons") or []
        several = (
            type(reasons) is list
            and len(reasons) == len(messages)
            and reasons.count(reasons[0]) == len(reasons)
        )
        return (
            messages[:1]
            if several or attributes.get("gen_ai.request.choice.count", 1) != 1
            else messages
        )
    listed = objects(parsed(attributes.get("ai.response.toolCalls"))) or objects(recorded)
    text = text_of(attributes.get("ai.response.text"))
    if calls := [part | {"type": "tool-call"} for part in listed if "toolCallId" in part]:
        return [{"role": "assistant", "content": [{"type": "text", "text": text}, *calls]}]
    if text := text or (recorded is None and _prose(attributes.get("gen_ai.output.messages"))):
        return [chat.response(text, [])]
    if flat := _flattened(attributes, _FLAT_OUTPUT):
        return [message | {"role": "assistant"} for message in flat]
    for event in events_in(attributes):
        if event.get("event.name") == "gen_ai.choice" and not event.get("index"):
            said = _structured(event.get("message"))
            return [
                {"content": None} | (object_in(said) or {"content": said}) | {"role": "assistant"}
            ]
    return _messages_in(object_in(parsed(attributes.get(ADK_RESPONSE))).get("content"))


def _messages_in(value: Any) -> list[Json]:
    """From a list of messages, one message or response, or a request's body."""
    value = parsed(value)
    if (body := object_in(value)) and not is_message(body):
        value = body.get(messages_field(body) or "messages")
    # Some integrations list the tools' definitions among the messages.
    return [
        message
        for message in objects(value) or objects([value])
        if (is_message(message) or "parts" in message or message.get("role") == "assistant")
        and not (message.get("role") == "tool" and "function" in object_in(message.get("content")))
    ]


def _flattened(attributes: Json, prefixes: tuple[str, ...]) -> list[Json]:
    """Messages that were spread over attributes, as in `llm.input_messages.0.message.role`."""
    messages: dict[int, Json] = {}
    calls: dict[int, dict[int, Json]] = {}
    for key in attributes:
        if key.startswith(prefixes) and (match := _FLAT_FIELD.fullmatch(key)):
            number, field, is_part, position, call_field = match.groups()
            message = messages.setdefault(int(number), {"role": "user"})
            if field:
                message[field] = attributes[key]
            elif is_part:
                message["text"] = message.get("text", "") + text_of(attributes[key])
            else:
                calls.setdefault(int(number), {}).setdefault(int(position), {})[call_field] = (
                    attributes[key]
                )
    for number, listed in calls.items():
        messages[number]["tool_calls"] = [
            chat.call(call.get("id"), call.get("name"), call.get("arguments"))
            for _, call in sorted(listed.items())
        ]
    for message in messages.values():
        message.setdefault("content", message.pop("text", None))
        if "tool_call_id" in message or message["role"] == "model":
            message["role"] = "tool" if "tool_call_id" in message else "assistant"
    return [messages[number] for number in sorted(messages)]


def _message_of_event(event: Json) -> Json | None:
    if (match := _MESSAGE_EVENT.fullmatch(text_of(event.get("event.name")))) is None:
        return None
    role, content = match[1], _structured(event.get("content"))
    if role == "tool" and "id" in event:
        return chat.result(event["id"], event.get("content"), None)
    calls = {"tool_calls": parsed(event["tool_calls"])} if event.get("tool_calls") else {}
    return {"role": "user" if role == "tool" else role, "content": content, **calls}


def _structured(content: Any) -> Any:
    """An event's attributes are flat, so its blocks come as JSON text."""
    value = parsed(content)
    return value if objects(value) or "role" in object_in(value) else content


def _prose(output: Any) -> str:
    """Plain text, unless it is JSON that a length limit has cut."""
    return output if isinstance(output, str) and not output.startswith(("[", "{")) else ""


def _system_prompt(attributes: Json) -> str:
    given = attributes.get("gen_ai.system_instructions")
    parts = objects(parsed(given)) or blocks_in(given)
    return "\n".join(text_of(part.get("content")) or text_in(part) for part in parts)


def _joined(texts: list[Message]) -> Message | None:
    return Message("assistant", "\n".join(m.text for m in texts), texts[0].place) if texts else None
