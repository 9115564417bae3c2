"""Gemini CLI's sessions: a header, then each message, written again whenever it changes."""

import re
from collections import OrderedDict
from typing import Final

from ....model import Usage
from ....wire import HistoryResult, Json
from ....wire.shapes import text_in, text_of, token_count
from ..dialects import chat_messages as chat
from ..documents import object_in, objects
from ..observed import ObservedResult, digest, result_of, time_of
from .sink import Sink
from .transcript import Response, Transcript

SOURCE: Final = "gemini-cli"

_SHELL: Final = "run_shell_command"
# A command that ran has the status `success`, whatever its exit code.
_EXIT_CODE: Final = re.compile(
    r"^Exit Code: -?[1-9]\d*\s*(?:\n[A-Z][\w ]+: .*|\n</\w+>)*\s*\Z", re.M
)
_DENIED: Final = re.compile(r"did not allow|denied|rejected", re.IGNORECASE)
_RESPONSES_AT_ONCE: Final = 32


def is_gemini_cli(record: Json) -> bool:
    return ("sessionId" in record and "projectHash" in record) or record.get("type") == "gemini"


class GeminiCli:
    def __init__(self, sink: Sink) -> None:
        self.transcript = Transcript(sink, SOURCE, "openai-chat")
        self._thread = self.transcript.thread(None)
        self._latest: OrderedDict[str, Response] = OrderedDict()

    def read(self, record: Json, line: int) -> None:
        if "projectHash" in record:
            name = text_of(record.get("sessionId"))
            self._thread = self.transcript.thread(name or None)
            if record.get("kind") == "subagent":
                self._thread.started_as = (name,)
            messages = objects(record.get("messages"))
        elif "$set" in record:
            # Later updates restate the history under new IDs, as they do after a compaction.
            messages = [] if self._latest else objects(object_in(record["$set"]).get("messages"))
        else:
            messages = [record]
        for message in messages:
            self._read_message(message, line)

    def _read_message(self, message: Json, line: int) -> None:
        kind, at = message.get("type"), time_of(message.get("timestamp"))
        name, text = text_of(message.get("id") or line), text_in(message.get("content"))
        if kind in ("user", "error"):
            self.transcript.say(
                self._thread, "user" if kind == "user" else "system", text, name, at
            )
        elif kind == "gemini":
            if (response := self._latest.get(name)) is None:
                key = self._thread.conversation, name
                self._latest[name] = response = self.transcript.respond(self._thread, key, line, at)
                if len(self._latest) > _RESPONSES_AT_ONCE:
                    self._latest.popitem(last=False)
            self._rewrite(response, message, text, at)

    def _rewrite(self, response: Response, message: Json, text: str, at: int | None) -> None:
        calls = objects(message.get("toolCalls"))
        sent = [chat.call(call.get("id"), call.get("name"), call.get("args")) for call in calls]
        response.said, response.results = [], []
        response.turn.model = text_of(message.get("model")) or None
        if tokens := object_in(message.get("tokens")):
            given, made = (
                token_count(tokens, "input", "tool"),
                token_count(tokens, "output", "thoughts"),
            )
            response.usage = Usage(given, token_count(tokens, "cached"), made)
        self.transcript.add(response, chat.response(text, sent), at)
        for call in calls:
            call_id = text_of(call.get("id"))
            self.transcript.expect(response, call_id, at, digest(SOURCE, response.turn.id))
            if call.get("status") in ("success", "error", "cancelled"):
                self.transcript.answer(self._thread, HistoryResult(call_id, None), _result_of(call))
            if agent := text_of(call.get("agentId")):
                response.note_sub_agent(call_id, agent)


def _result_of(call: Json) -> ObservedResult:
    replies = (object_in(part.get("functionResponse")) for part in objects(call.get("result")))
    reply = object_in(next(filter(None, replies), Json()).get("response"))
    content = reply.get("error") or reply.get("output", reply or call.get("result"))
    failed = call["status"] == "error" or "error" in reply
    result = result_of(content, failed, time_of(call.get("timestamp")))
    text, name = result.output or "", text_of(call.get("name"))
    if call["status"] == "cancelled":
        result.cancelled, result.refused = True, "denied" if _DENIED.search(text) else None
    elif name == _SHELL and _EXIT_CODE.search(text[-1000:]):
        result.failed = True
    result.certain = name == _SHELL
    return result
