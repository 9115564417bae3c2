"""Claude Code's transcripts: a line for each content block, joined by `message.id`."""

import re
from collections import OrderedDict
from typing import Final

from ....model import Reason
from ....wire import FORMATS, HistoryResult, Json
from ....wire.call_ids import is_unique
from ....wire.shapes import blocks_in, text_in, text_of, without
from ..documents import object_in, objects
from ..observed import ObservedResult, digest, time_of
from .exchanges import observed_result
from .records import refuse_unread_calls
from .sink import Sink
from .transcript import Response, Thread, Transcript

SOURCE: Final = "claude-code"

_WIRE: Final = FORMATS["anthropic"]
# Current versions flag most of these in fields. Older ones say it only in the result's text.
_REFUSALS: Final[dict[Reason, re.Pattern[str]]] = {
    "denied": re.compile(
        r"The user doesn.t want to (?:proceed|take this action)|Permission (?:to use|for this) "
        r"|Claude requested permissions to |PreToolUse:\S+ hook (?:blocking )?error"
    ),
    "sibling_failed": re.compile(r"<tool_use_error>(?:Sibling tool call|Cancelled: parallel tool)"),
    "unknown_tool": re.compile(r"(?:<tool_use_error>)?Error: No such tool available"),
    "invalid_arguments": re.compile(r"(?:<tool_use_error>)?InputValidationError"),
}
_INTERRUPTED: Final = "[Request interrupted by user"
_AGENT_TOOLS: Final = ("Agent", "Task")
_RESPONSES_AT_ONCE: Final = 32
_MICROSECONDS_IN: Final = {"totalDurationMs": 1e3, "durationMs": 1e3, "durationSeconds": 1e6}


def is_claude_code(record: Json) -> bool:
    if "sessionId" in record and "parentUuid" in record:
        return True
    return record.get("type") in ("assistant", "user") and type(record.get("message")) is dict


class ClaudeCode:
    def __init__(self, sink: Sink) -> None:
        self.transcript = Transcript(sink, SOURCE, _WIRE.name)
        self._latest: OrderedDict[str, Response] = OrderedDict()
        """By response ID: the lines of sub-agents can stand among those of their caller."""
        self._own_tools: dict[str, bool] = {}
        """Whether each unanswered call is to a built-in tool, whose error flag can be trusted."""

    def read(self, record: Json, line: int) -> None:
        match record.get("type"):
            case "assistant":
                self._read_assistant(record, line)
            case "user":
                self._read_user(record, line)
            case "system" if record.get("subtype") == "compact_boundary":
                self.transcript.interpose(self._thread(record), "the compaction of its call")
            case "attachment" if (
                object_in(record.get("attachment")).get("type") == "queued_command"
            ):
                self._say(record, text_in(record["attachment"].get("prompt")), line)
            case "progress" if agent := object_in(record.get("data")).get("agentId"):
                self._note_sub_agent(record, text_of(record.get("parentToolUseID")), agent)
            case _:
                pass

    def _thread(self, record: Json) -> Thread:
        session = _session_of(record)
        agent = record.get("agentId") or record.get("parent_tool_use_id")
        thread = self.transcript.thread(f"{session}/{agent}" if agent else session or None)
        if agent and not thread.started_as:
            # Until the agent ends, its caller knows it only by the prompt that it was given.
            prompt = text_in(object_in(record.get("message")).get("content"))
            thread.started_as = (f"{session}/{agent}", _prompt_key(session, prompt))
        return thread

    def _read_assistant(self, record: Json, line: int) -> None:
        message: Json = record["message"]
        response_id, at = text_of(message.get("id")), time_of(record.get("timestamp"))
        response = self._latest.get(response_id) if response_id else None
        if response is None or not response.held:
            thread = self._thread(record)
            key = response_id if is_unique(response_id) else (thread.conversation, at or line)
            self._latest[response_id] = response = self.transcript.respond(thread, key, line, at)
            if len(self._latest) > _RESPONSES_AT_ONCE:
                self._latest.popitem(last=False)
        if _is_repeated(response, record.get("uuid") or repr(message.get("content"))):
            return
        if record.get("isApiErrorMessage"):
            response.error = text_in(message.get("content"))
        if message.get("model") == "<synthetic>":
            message = {"content": message.get("content")}
        self.transcript.add(response, message, at)
        for block in objects(message.get("content")):
            if block.get("type") == "tool_use":
                self._expect(response, record, block, at)
        # Other agents write lines like Claude Code's around messages of their own form.
        if not (response.calls or _has_hosted_call(message)):
            refuse_unread_calls(without(message, "usage"), f"line {line}")

    def _expect(self, response: Response, record: Json, block: Json, at: int | None) -> None:
        call_id, name = text_of(block.get("id")), text_of(block.get("name"))
        turn_id = response.turn.id
        if not response.calls:
            # A resumed session repeats earlier lines under its own ID.
            scope = (
                None if is_unique(call_id) else (response.turn.conversation, at or response.line)
            )
            turn_id = digest(SOURCE, text_of(record["message"].get("id")), call_id, scope)
        self.transcript.expect(response, call_id, at, turn_id)
        self._own_tools[call_id] = not name.startswith("mcp__")
        if name in _AGENT_TOOLS:
            session, prompt = _session_of(record), object_in(block.get("input")).get("prompt")
            response.note_sub_agent(call_id, _prompt_key(session, text_of(prompt)))
            response.note_sub_agent(call_id, f"{session}/{call_id}")

    def _read_user(self, record: Json, line: int) -> None:
        blocks = blocks_in(record["message"].get("content"))
        for block in blocks:
            if result := _WIRE.read_result(block):
                self._read_result(record, result, alone=len(blocks) == 1)
            else:
                self._say(record, text_of(block.get("text")), line)

    def _say(self, record: Json, text: str, line: int) -> None:
        injected = record.get("isMeta") or record.get("isCompactSummary")
        role = "system" if injected or text.startswith(_INTERRUPTED) else "user"
        at = time_of(record.get("timestamp"))
        place = text_of(record.get("uuid") or at or line)
        self.transcript.say(self._thread(record), role, text, place, at)

    def _read_result(self, record: Json, result: HistoryResult, *, alone: bool) -> None:
        call_id, owner = result.call_id, self.transcript.owner(result.call_id)
        if owner and "uuid" in record and _is_repeated(owner, f"{call_id} {record['uuid']}"):
            return
        observed = observed_result(result, time_of(record.get("timestamp")))
        observed.certain = self._own_tools.pop(call_id, True)
        details = object_in(record.get("toolUseResult")) if alone else {}
        observed.cancelled = details.get("interrupted") is True
        if observed.failed:
            _explain_failure(observed, record)
        self.transcript.answer(self._thread(record), result, observed)
        # The time since the call was written includes waiting, for other calls and for the user.
        if owner and (took := _duration_in(details)):
            owner.note_run(call_id, observed.at, took)
        if agent := details.get("agentId"):
            self._note_sub_agent(record, call_id, agent)

    def _note_sub_agent(self, record: Json, call_id: str, agent: object) -> None:
        if owner := self.transcript.owner(call_id):
            owner.note_sub_agent(call_id, f"{_session_of(record)}/{agent}")


def _explain_failure(result: ObservedResult, record: Json) -> None:
    text, denial = result.output or "", record.get("toolDenialKind")
    if denial == "interrupted" or text.startswith(_INTERRUPTED):
        result.cancelled = True
    elif denial or object_in(record.get("permissionDecision")).get("decision") == "reject":
        result.refused = "denied"
    else:
        result.refused = next((why for why, said in _REFUSALS.items() if said.match(text)), None)
    if text.startswith("<tool_use_error>"):  # Claude Code checked the call and did not run it
        result.effect = "none"


def _has_hosted_call(message: Json) -> bool:
    """The arguments of a call that the vendor ran can hold anything."""
    return any(
        text_of(block.get("type")).endswith("_tool_use")
        for block in objects(message.get("content"))
    )


def _is_repeated(response: Response, line_id: object) -> bool:
    """A transcript can hold one line twice."""
    seen = (key := str(line_id)) in response.lines_seen
    response.lines_seen.add(key)
    return seen


def _session_of(record: Json) -> str:
    return text_of(record.get("sessionId") or record.get("session_id"))


def _prompt_key(session: str, prompt: str) -> str:
    """The digest is too short to confirm a guess at a secret in the prompt."""
    return f"{session}/{digest(session, prompt)[:5]}"


def _duration_in(details: Json) -> int | None:
    for field, unit in _MICROSECONDS_IN.items():
        if field in details and isinstance(took := details[field], int | float) and 0 <= took < 1e9:
            return round(took * unit)
    return None
