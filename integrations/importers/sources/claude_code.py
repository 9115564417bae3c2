"""Claude Code's transcripts: a line for each content block, joined by `message.id`."""

from collections import OrderedDict
from typing import Final, cast

from ....wire import FORMATS, Exchange, HistoryResult, Json
from ....wire.shapes import text_of
from ..documents import objects
from ..observed import ObservedTurn, digest, is_unique, time_of
from .rounds import Round, Rounds, Sink, observed_result

SOURCE: Final = "claude-code"
_WIRE: Final = FORMATS["anthropic"]

# Errors that Claude Code gives in place of running the tool.
_REFUSALS: Final = (
    "<tool_use_error>",
    "The user doesn't want to proceed",
    "The user doesn't want to take this action",
    "Permission to use ",
)
_RESPONSES_AT_ONCE: Final = 32
_MICROSECONDS_IN: Final = {"totalDurationMs": 1e3, "durationMs": 1e3, "durationSeconds": 1e6}


def is_claude_code(record: Json) -> bool:
    if "sessionId" in record and ("type" in record or "parentUuid" in record):
        return True
    return record.get("type") in ("assistant", "user") and type(record.get("message")) is dict


class ClaudeCode:
    def __init__(self, sink: Sink) -> None:
        self._rounds = Rounds(sink)
        self._latest: OrderedDict[str, Round] = OrderedDict()
        """By response ID: the lines of sub-agents can stand among those of their caller."""

    def read(self, record: Json, line: int) -> None:
        kind = record.get("type")
        if kind == "assistant":
            self._read_assistant(record, line)
        elif kind == "user":
            blocks = objects(record["message"].get("content"))
            for block in blocks:
                if result := _WIRE.read_result(block):
                    self._read_result(record, result, alone=len(blocks) == 1)

    def close(self) -> None:
        self._rounds.close()

    def _read_assistant(self, record: Json, line: int) -> None:
        message: Json = record["message"]
        response_id = text_of(message.get("id"))
        current = self._latest.get(response_id) if response_id else None
        if current is None or current.overdue:
            turn = ObservedTurn("", SOURCE, conversation=_conversation_of(record))
            current = Round(turn, line, Exchange(_WIRE))
            self._latest[response_id] = current
            if len(self._latest) > _RESPONSES_AT_ONCE:
                self._latest.popitem(last=False)
        for call_id in current.read(message):
            self._expect(current, call_id, time_of(record.get("timestamp")))

    def _expect(self, of: Round, call_id: str, at: int | None) -> None:
        if not of.arrivals:
            # A resumed session repeats earlier lines under its own ID.
            scope = None if is_unique(call_id) else (of.turn.conversation, at or of.line)
            of.turn.id = digest(SOURCE, of.exchange.response_id or "", call_id, scope)
            self._rounds.open(of)
        self._rounds.expect(of, call_id, at)

    def _read_result(self, record: Json, result: HistoryResult, *, alone: bool) -> None:
        call_id, answer = result.call_id, observed_result(result, time_of(record.get("timestamp")))
        if (owner := self._rounds.owner(call_id)) is None:
            turn = ObservedTurn(
                "", SOURCE, conversation=_conversation_of(record), seen_at=answer.at
            )
            self._rounds.orphan(turn, result)
            return
        if answer.failed and (answer.output or "").startswith(_REFUSALS):
            answer.effect = "none"
        written_as = text_of(record.get("uuid"))
        if written_as and (call_id, written_as) in owner.lines_seen:
            return
        owner.lines_seen.add((call_id, written_as))
        self._rounds.answer(owner, result, answer)
        # The time since the call was written includes waiting, for other calls and for the user.
        details = record.get("toolUseResult")
        if alone and isinstance(details, dict) and (took := _duration_in(cast(Json, details))):
            owner.note_run(call_id, answer.at, took)


def _conversation_of(record: Json) -> str | None:
    session = text_of(record.get("sessionId") or record.get("session_id"))
    agent = record.get("agentId") or record.get("parent_tool_use_id")
    return f"{session}/{agent}" if agent else session or None


def _duration_in(details: Json) -> int | None:
    for field, unit in _MICROSECONDS_IN.items():
        if field in details and isinstance(took := details[field], int | float) and 0 <= took < 1e9:
            return round(took * unit)
    return None
