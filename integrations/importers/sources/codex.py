"""Codex's rollout files: Responses items, among events that say how commands ended."""

import re
from typing import Final

from ....wire import FORMATS, Exchange, HistoryResult, Json
from ....wire.shapes import text_of
from ..observed import ObservedTurn, digest, is_unique, time_of
from .rounds import Round, Rounds, Sink, observed_result

SOURCE: Final = "codex"
_WIRE: Final = FORMATS["openai-responses"]

_RECORDS: Final = ("session_meta", "turn_context", "response_item", "event_msg", "compacted")
# Outputs carry no flag, but Codex heads them with how the tool ended.
_FAILED: Final = re.compile(
    r"(?:Chunk ID: .*\n)?(?:Wall time: .*\n)?(?:Process exited with code|Exit code:) -?[1-9]"
    r"|Script failed\n"
    r'|\{"output":.*"metadata": ?\{"exit_code": ?-?[1-9][^{}]*\}\}\Z'
)
# Codex gives a quick command a duration of microseconds, in which no process runs.
_SHORTEST_COMMAND: Final = 1000
_REFUSALS: Final = ("apply_patch verification failed", "patch rejected", "exec command rejected")


def is_codex(record: Json) -> bool:
    return record.get("type") in _RECORDS and type(record.get("payload")) is dict


class Codex:
    def __init__(self, sink: Sink) -> None:
        self._rounds = Rounds(sink)
        self._session: str | None = None
        self._model: str | None = None
        self._run: Round | None = None
        """There is no response ID: a response is the model's items up to the next of another's."""

    def read(self, record: Json, line: int) -> None:
        payload: Json = record["payload"]
        match record["type"]:
            case "response_item":
                self._read_item(payload, time_of(record.get("timestamp")), line)
            case "event_msg" if payload.get("type") == "exec_command_end":
                self._read_command_end(payload, time_of(record.get("timestamp")))
            case "session_meta":
                self._session, self._run = text_of(payload.get("id")) or None, None
            case "turn_context":
                self._model, self._run = text_of(payload.get("model")) or None, None
            case _:
                pass

    def close(self) -> None:
        self._rounds.close()

    def _read_item(self, item: Json, at: int | None, line: int) -> None:
        if _WIRE.role_of(item) == "assistant":
            self._run = run = self._run or self._new_round(line)
            for call_id in run.read(item):
                self._expect(run, call_id, at)
        else:
            self._run = None
            if result := _WIRE.read_result(item):
                self._read_output(result, at)

    def _new_round(self, line: int) -> Round:
        turn = ObservedTurn("", SOURCE, conversation=self._session, model=self._model)
        return Round(turn, line, Exchange(_WIRE))

    def _expect(self, of: Round, call_id: str, at: int | None) -> None:
        if not of.arrivals:
            # A forked session repeats earlier items, with new times.
            scope = None if is_unique(call_id) else (self._session, at or of.line)
            of.turn.id = digest(SOURCE, call_id, scope)
            self._rounds.open(of)
        self._rounds.expect(of, call_id, at)

    def _read_output(self, result: HistoryResult, at: int | None) -> None:
        answer = observed_result(result, at)
        if (owner := self._rounds.owner(result.call_id)) is None:
            turn = ObservedTurn("", SOURCE, conversation=self._session, seen_at=at)
            self._rounds.orphan(turn, result)
            return
        text = answer.output or ""
        if text.startswith(_REFUSALS):
            answer.failed, answer.effect = True, "none"
        elif _FAILED.match(text):
            answer.failed = True
        self._rounds.answer(owner, result, answer)

    def _read_command_end(self, event: Json, at: int | None) -> None:
        call_id = text_of(event.get("call_id"))
        match self._rounds.owner(call_id), event.get("duration"):
            case Round() as owner, {"secs": int(seconds), "nanos": int(nanoseconds)}:
                took = seconds * 10**6 + nanoseconds // 1000
                owner.note_run(call_id, at, took if took >= _SHORTEST_COMMAND else None)
            case _:
                pass
