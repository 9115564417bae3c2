"""Message histories, request bodies and saved responses of the Anthropic and OpenAI APIs."""

import re
from hashlib import blake2b
from typing import Any, Final

import msgspec

from ....model import WireFormat
from ....model.wording import shorten
from ....wire import Json
from ....wire.reader import text_of, without
from ....wire.responses import client_call_of, is_client_reply, reply_id_of
from ..documents import UnreadableError, objects
from ..observed import Lineage, ObservedResult, ObservedTurn, digest, is_unique, result_of
from .rounds import Result, Round, Rounds, Sink, orphan

SOURCE: Final = "history"

_ENVELOPE: Final = ("id", "model", "stop_reason", "status", "error", "incomplete_details")
_CALL_TYPES: Final = ("function_call", "custom_tool_call", "mcp_approval_request")
_FOREIGN_CALLS: Final = ("tool-call", "tool_call")
_NOT_THE_RESULT: Final = ("type", "id", "call_id", "approval_request_id")
# What agents put in place of an old result to save context, such as LangChain's `[cleared]`.
_CLEARED: Final = re.compile(r"\[[\w ]{0,40}\bcleared\b[\w ]{0,40}\]")
_encode: Final = msgspec.json.Encoder(order="sorted").encode


def is_message(document: Json) -> bool:
    """Whether this is an entry of a history: a message, a Responses item or a whole response."""
    if isinstance(document.get("role"), str):
        return any(field in document for field in ("content", "tool_calls", "function_call"))
    return is_client_reply(document) or _is_output_item(document) or _is_response(document)


def messages_in(document: Json) -> list[Any] | None:
    """The history in a request body."""
    for field in ("messages", "input"):
        if any(map(is_message, objects(document.get(field)))):
            return document[field]
    return None


class History:
    """Reads one conversation, a message at a time."""

    def __init__(self, sink: Sink) -> None:
        self._rounds = Rounds(sink)
        self._past = blake2b(digest_size=16, key=sink.key)
        """Of all that was said so far: it tells turns apart where their call IDs do not."""
        self._lineage = Lineage(None)
        self._model: str | None = None
        self._continues: str | None = None
        self._line = self._number = 0
        self._awaiting: list[Round] = []
        """The rounds whose results may stand here."""
        self._run: Round | None = None
        """The Responses items since the last that was not the model's."""
        self._last_role: object = None
        self._follows_request = False

    def follow(self, request: "History") -> None:
        """A response logged next is then the turn that it will be in the following request."""
        self._past, self._follows_request = request._past.copy(), True

    def read_request(self, body: Json) -> None:
        """The fields around its messages."""
        self._model = text_of(body.get("model")) or None
        self._continues = text_of(body.get("previous_response_id")) or None
        if system := body.get("system") or body.get("instructions"):
            self._note(result_of(system).output)

    def read(self, message: Json, line: int) -> None:
        self._line = line
        self._number += 1
        role = message.get("role")
        if role == "assistant":
            self._read_assistant(message)
        elif role is None and _is_response(message):
            self._read_response(message)
        elif role is None and not is_client_reply(message):
            self._read_item(message)
        else:
            self._run = None
            self._read_from_client(message)
        self._last_role, self._follows_request = role, False

    def close(self) -> None:
        self._rounds.close()

    def _read_assistant(self, message: Json) -> None:
        blocks = objects(message.get("content"))
        uses = [block for block in blocks if block.get("type") == "tool_use"]
        # Anthropic takes adjacent messages of one role as one message.
        if self._last_role != "assistant" or not blocks:
            self._interpose("a later assistant message")
        self._note(_text_in(message))
        if uses:
            opened = self._open("anthropic", blocks, message)
            for use in uses:
                self._expect(opened, text_of(use.get("id")), use)
        elif _chat_calls(message):
            self._open_chat({"message": message}, {})
        elif any(block.get("type") == "output_text" for block in blocks):
            self._add_item(message)
        elif any("toolUse" in block or block.get("type") in _FOREIGN_CALLS for block in blocks):
            raise UnreadableError("holds tool calls in a form that is not Anthropic's or OpenAI's")

    def _read_response(self, body: Json) -> None:
        self._interpose("a later response")
        self._run = None
        if not self._follows_request:
            self._note(body.get("id"))
        if "output" in body:
            for item in objects(body["output"]):
                self._note_as_if_sent_back(item)
                self._add_item(item, body)
            self._run = None
        for choice in objects(body.get("choices"))[:1]:
            self._note_as_if_sent_back(choice["message"])
            if _chat_calls(choice["message"]):
                self._open_chat(choice, body)

    def _note_as_if_sent_back(self, message: Json) -> None:
        if self._follows_request and message.get("role") == "assistant":
            self._note(_text_in(message))

    def _read_item(self, item: Json) -> None:
        if self._run is None:
            self._interpose("a later response")
        self._add_item(item)

    def _add_item(self, item: Json, response: Json | None = None) -> None:
        call_id = call_id_in(item)
        self._run = run = self._run or self._new_round("openai-responses", [], response or {})
        run.parts.append(item)
        if call_id is not None:
            if not run.arrivals:
                self._awaiting.append(self._rounds.open(run))
            self._expect(run, call_id, without(item, "status"))

    def _open_chat(self, choice: Json, response: Json) -> None:
        opened = self._open("openai-chat", [choice], response)
        for call_id, call in _chat_calls(choice["message"]):
            self._expect(opened, call_id, call)

    def _open(self, wire: WireFormat, parts: list[Json], response: Json) -> Round:
        self._run = None
        self._awaiting.append(self._rounds.open(self._new_round(wire, parts, response)))
        return self._awaiting[-1]

    def _new_round(self, wire: WireFormat | None, parts: list[Json], response: Json) -> Round:
        envelope = {field: response[field] for field in _ENVELOPE if response.get(field)}
        # Nothing says that the saved responses in one file are of one conversation.
        lineage = Lineage(None, named=False) if "model" in envelope else self._lineage
        turn = ObservedTurn("", SOURCE, format=wire, model=self._model, lineage=lineage)
        return Round(turn, self._line, parts, envelope)

    def _expect(self, of: Round, call_id: str, call: Json) -> None:
        self._rounds.weigh(of, self._note(without(call, "cache_control")))
        if not of.arrivals:
            of.known_by_id = is_unique(call_id) and self._rounds.owner(call_id) is None
            of.turn.id = digest("call", call_id)
        if not of.known_by_id:
            of.turn.id = self._past.hexdigest()
        self._rounds.expect(of, call_id)

    def _read_from_client(self, message: Json) -> None:
        role = message.get("role")
        if role is None:
            self._answer(text_of(reply_id_of(message)), answer_in(message), "openai-responses")
        elif role in ("tool", "function"):
            call_id = text_of(message.get("tool_call_id" if role == "tool" else "name"))
            self._answer(call_id, answer_in(message), "openai-chat")
        else:
            self._read_user(message, shorten(text_of(role), 20))

    def _read_user(self, message: Json, role: str) -> None:
        blocks = objects(message.get("content"))
        if not any(block.get("type") == "tool_result" for block in blocks):
            self._interpose(f"a {role} message (message {self._number})")
            self._note(result_of(message.get("content")).output)
            return
        for number, block in enumerate(blocks, 1):
            if (kind := block.get("type")) == "tool_result":
                self._answer(text_of(block.get("tool_use_id")), answer_in(block), "anthropic")
            else:
                where = f"block {number} of message {self._number}"
                self._interpose(f"a {shorten(text_of(kind), 20)} block ({where})")
                self._note(without(block, "cache_control"))

    def _answer(self, call_id: str, answer: ObservedResult, wire: WireFormat) -> None:
        self._note([call_id, answer.output, answer.failed])
        if _CLEARED.fullmatch(answer.output or ""):
            answer.output = None
        if (owner := self._rounds.owner(call_id)) is None:
            self._orphan(call_id, wire)
            return
        # Responses pairs by ID alone, wherever the output stands.
        strict = owner.followed_by and owner.turn.format != "openai-responses"
        misplaced = f"comes after {owner.followed_by}" if strict else None
        self._rounds.answer(owner, Result(call_id, answer, misplaced))

    def _orphan(self, call_id: str, wire: WireFormat) -> None:
        if not self._awaiting:
            turn = self._open(wire, [], {}).turn
            turn.id = digest("result", call_id) if is_unique(call_id) else self._past.hexdigest()
        elsewhere = f"answers no call in this file; the request continues {self._continues}"
        fault = orphan(call_id, elsewhere) if self._continues else orphan(call_id)
        self._awaiting[-1].turn.faults.append(fault)

    def _interpose(self, what: str) -> None:
        for awaiting in self._awaiting:
            awaiting.followed_by = what
        self._awaiting.clear()

    def _note(self, said: object) -> int:
        encoded = _encode(said)
        self._past.update(encoded)
        return len(encoded)


def answer_in(result: Json, at: int | None = None) -> ObservedResult:
    """From a `tool_result` block, a tool message or a Responses output item."""
    failed = result.get("is_error") is True or result.get("status") in ("error", "failed")
    if "content" in result or result.get("type") in (None, "tool_result"):
        return result_of(result.get("content"), failed=failed, at=at)
    content = result["output"] if "output" in result else without(result, *_NOT_THE_RESULT)
    return result_of(content, failed=failed, at=at)


def call_id_in(item: Json) -> str | None:
    """The ID of a Responses item, if it is a call that the client must answer."""
    if isinstance(item.get("call_id"), dict | list):
        raise TypeError("call_id is not text")
    call = client_call_of(item)
    return call and call.call_id


def _is_output_item(item: Json) -> bool:
    kind = item.get("type")
    hosted = isinstance(kind, str) and kind.endswith("_call") and "status" in item
    return hosted or (kind == "reasoning" and "summary" in item) or kind in _CALL_TYPES


def _is_response(body: Json) -> bool:
    if any(isinstance(choice.get("message"), dict) for choice in objects(body.get("choices"))):
        return True
    return isinstance(body.get("output"), list) and "model" in body


def _chat_calls(message: Json) -> list[tuple[str, Json]]:
    """Each call with the ID that its result gives, which for the legacy form is its name."""
    if calls := objects(message.get("tool_calls")):
        return [(text_of(call.get("id")), call) for call in calls]
    legacy: Json = message.get("function_call") or {}
    return [(text_of(legacy["name"]), legacy)] if legacy.get("name") else []


def _text_in(message: Json) -> str:
    content = message.get("content")
    if isinstance(content, str):
        return content
    return "".join(text_of(block.get("text")) for block in objects(content))
