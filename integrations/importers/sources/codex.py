"""Codex's rollout files: Responses items, among events that say how calls ended."""

import re
from typing import Any, Final

from msgspec import json

from ....model import CallRef, Reason, Usage
from ....wire import FORMATS, HistoryResult, Json
from ....wire.call_ids import is_unique
from ....wire.shapes import blocks_in, text_in, text_of, token_count, without
from ..documents import object_in, parsed
from ..observed import (
    ObservedCall,
    ObservedResult,
    ObservedTurn,
    digest,
    plausible_time,
    time_of,
)
from .exchanges import observed_result
from .sink import Sink
from .transcript import Response, Transcript

SOURCE: Final = "codex"

_WIRE: Final = FORMATS["openai-responses"]
_RECORDS: Final = (
    "session_meta",
    "turn_context",
    "response_item",
    "event_msg",
    "token_usage_record",
)
_END_EVENTS: Final = ("exec_command_end", "patch_apply_end", "mcp_tool_call_end")
_SCRIPT_TOOL: Final = "exec"
_SCRIPTED_TOOLS: Final = {"CommandExecution": "exec_command", "FileChange": "apply_patch"}
# Outputs carry no flag, but Codex heads them with how the tool ended.
_ENDING: Final = re.compile(
    r"(?:Chunk ID: .*\n)?(?:Wall time: .*\n)?(?:Process exited with code|Exit code:) (-?\d+)"
    r"|Script (completed|failed)\n"
    r'|\{"output":.*"metadata": ?\{"exit_code": ?(-?\d+)[^{}]*\}\}\Z'
)
_REFUSALS: Final[dict[Reason, re.Pattern[str]]] = {
    "denied": re.compile(r"(?:patch|exec command|user) rejected|.{0,200}rejected by user"),
    "unknown_tool": re.compile(r"unsupported (?:custom tool )?call"),
    "invalid_arguments": re.compile(r"failed to parse function arguments"),
}
_ABORTED: Final = re.compile(r"(?:Wall time: .*\n)?aborted(?: by user|\Z)")
_INJECTED: Final = "# AGENTS.md instructions"
# Codex gives a quick command a duration of microseconds, in which no process runs.
_SHORTEST_COMMAND: Final = 1000


def is_codex(record: Json) -> bool:
    return record.get("type") in _RECORDS and type(record.get("payload")) is dict


class Codex:
    def __init__(self, sink: Sink) -> None:
        self.transcript = Transcript(sink, SOURCE, _WIRE.name)
        self._thread = self.transcript.thread(None)
        self._ancestors: set[str] = set()
        self._model: str | None = None
        self._open: Response | None = None
        """A response is the model's items up to the next item that is not the model's."""
        self._latest: Response | None = None
        self._total_usage: object = None
        self._script: tuple[Response, str] | None = None
        """The latest script, which the commands that belong to no call were run by."""
        self._spawns: set[str] = set()

    def read(self, record: Json, line: int) -> None:
        payload: Json = record["payload"]
        at = time_of(record.get("timestamp"))
        match record["type"]:
            case "response_item":
                self._read_item(payload, at, line)
            case "event_msg":
                self._read_event(payload, at)
            case "token_usage_record" if self._latest:
                self._latest.turn.response_id = text_of(payload.get("response_id")) or None
                self._note_usage(self._latest, object_in(payload.get("usage")))
                self._open = None
            case "session_meta":
                self._read_session(payload, at)
            case "turn_context":
                self._model, self._open = text_of(payload.get("model")) or None, None
            case _:
                pass

    def _read_session(self, session: Json, at: int | None) -> None:
        name = text_of(session.get("id"))
        if name in self._ancestors:  # a fork repeats the start of the session that it came from
            return
        self._thread, self._open, self._latest = self.transcript.thread(name or None), None, None
        spawn = object_in(
            object_in(object_in(session.get("source")).get("subagent")).get("thread_spawn")
        )
        parent = text_of(session.get("parent_thread_id") or spawn.get("parent_thread_id"))
        self._ancestors = {parent, text_of(session.get("forked_from_id"))} - {""}
        if parent:
            self._thread.started_as = (name, f"{parent}{text_of(spawn.get('agent_path'))}")
        instructions = session.get("base_instructions") or session.get("instructions")
        self.transcript.say(self._thread, "system", text_in(instructions), "+0", at)

    def _read_item(self, item: Json, at: int | None, line: int) -> None:
        item = without(item, "internal_chat_message_metadata_passthrough")
        if result := _WIRE.read_result(item):
            self._open = None
            self._read_output(result, at)
        elif (role := _WIRE.role_of(item)) == "assistant":
            self._read_response_item(item, at, line)
        else:
            self._open = None
            for text in map(text_in, blocks_in(item.get("content"))):
                said_by = "user" if role == "user" and not text.startswith(_INJECTED) else "system"
                self.transcript.say(self._thread, said_by, text, str(at or line), at)

    def _read_response_item(self, item: Json, at: int | None, line: int) -> None:
        session, reader = self._thread.conversation, _WIRE.reader()
        if isinstance(item.get("call_id"), dict | list):
            raise TypeError("call_id is not text")
        reader.read_message(item)
        if self._open is None:
            self._open = self._latest = self.transcript.respond(
                self._thread, (session, at, line), line, at
            )
            self._open.turn.model = self._model
        response = self._open
        self.transcript.add(response, item, at)
        for draft in reader.drafts:
            call_id = draft.id or ""
            # A forked session repeats earlier items, with new times.
            scope = None if is_unique(call_id) else (session, at or response.line)
            self.transcript.expect(response, call_id, at, digest(SOURCE, call_id, scope))
            if draft.name == _SCRIPT_TOOL:
                self._script = response, call_id
            elif draft.name == "spawn_agent":
                self._spawns.add(call_id)

    def _read_output(self, result: HistoryResult, at: int | None) -> None:
        observed = observed_result(result, at)
        text = observed.output or ""
        if ending := _ENDING.match(text):
            observed.failed = ending[ending.lastindex or 0] not in ("0", "completed")
            observed.certain = True
        elif text.startswith("apply_patch verification failed"):
            observed.failed, observed.effect = True, "none"
        else:
            observed.cancelled = _ABORTED.match(text) is not None
            observed.refused = next(
                (why for why, said in _REFUSALS.items() if said.match(text)), None
            )
        self.transcript.answer(self._thread, result, observed)
        if result.call_id in self._spawns:
            spawned = object_in(parsed(text))
            path = spawned.get("task_name") and f"{self._thread.conversation}{spawned['task_name']}"
            self._note_sub_agent(result.call_id, spawned.get("agent_id") or path)

    def _read_event(self, event: Json, at: int | None) -> None:
        kind, info = event.get("type"), object_in(event.get("info"))
        if kind == "item_completed":
            item = object_in(event.get("item"))
            started_at, ended_at = (
                _from_milliseconds(event, f"{e}_at_ms") for e in ("started", "completed")
            )
            took = ended_at - started_at if ended_at and started_at else None
            if item.get("kind") == "started":
                self._note_sub_agent(text_of(item.get("id")), item.get("agent_thread_id"))
            self._read_ending(text_of(item.get("id")), item, ended_at or at, took)
        elif kind in _END_EVENTS:
            self._read_ending(text_of(event.get("call_id")), event, at, None)
        elif kind == "collab_agent_spawn_end":
            self._note_sub_agent(text_of(event.get("call_id")), event.get("new_thread_id"))
        elif kind == "token_count" and info.get("total_token_usage") not in (
            None,
            self._total_usage,
        ):
            self._total_usage = info["total_token_usage"]
            if self._latest and not self._latest.usage:
                self._note_usage(self._latest, object_in(info.get("last_token_usage")))

    def _read_ending(self, call_id: str, report: Json, at: int | None, took: int | None) -> None:
        match report.get("duration"):
            case {"secs": int(seconds), "nanos": int(nanoseconds)} if took is None:
                took = seconds * 10**6 + nanoseconds // 1000
            case _:
                pass
        took = took if took and took >= _SHORTEST_COMMAND else None
        if owner := self.transcript.owner(call_id):
            owner.note_run(call_id, at, took)
            owner.calls[call_id].verdict = _verdict_in(report)
        elif self._script and call_id.startswith(f"{_SCRIPT_TOOL}-"):
            self._add_to_script(*self._script, _scripted_call(call_id, report, at, took))

    def _add_to_script(self, response: Response, script_id: str, call: ObservedCall) -> None:
        """What a script ran is a turn of its own under the script's call."""
        if script_id not in response.sub_turns:
            parent = CallRef(response.turn.id, list(response.calls).index(script_id))
            turn = ObservedTurn(digest(SOURCE, "script", parent), SOURCE, parent=parent)
            turn.conversation = response.turn.conversation
            response.sub_turns[script_id] = turn
        turn, response.changed = response.sub_turns[script_id], True
        turn.answered.append(len(turn.calls))
        turn.calls.append(call)

    def _note_sub_agent(self, call_id: str, key: object) -> None:
        if key and (owner := self.transcript.owner(call_id)):
            owner.note_sub_agent(call_id, text_of(key))

    def _note_usage(self, response: Response, counts: Json) -> None:
        names = ("input_tokens", "cached_input_tokens", "output_tokens", "cache_write_input_tokens")
        response.usage = Usage(*(token_count(counts, name) for name in names))
        response.changed = True


def _verdict_in(report: Json) -> ObservedResult | None:
    status, reply = report.get("status"), object_in(report.get("result"))
    if status == "declined":
        return ObservedResult(None, refused="denied")
    tool_error = object_in(reply.get("Ok", reply)).get("isError") is True or "Err" in reply
    if (
        status == "failed"
        or report.get("exit_code")
        or report.get("success") is False
        or tool_error
    ):
        return ObservedResult(None, failed=True)
    if status == "completed" or report.get("exit_code") == 0 or report.get("success") or reply:
        return ObservedResult(None, failed=False, certain=not reply)
    return None


def _scripted_call(call_id: str, item: Json, at: int | None, took: int | None) -> ObservedCall:
    kind = text_of(item.get("type"))
    arguments: Any
    if "command" in item:  # the shell, its option, and the command
        arguments = {"cmd": item["command"][-1]}
    elif changes := object_in(item.get("changes")):
        arguments = {"path": ", ".join(changes), "changes": changes}
    else:
        arguments = item.get("arguments") or without(item, "type", "id", "status", "result")
    result = _verdict_in(item) or ObservedResult(None)
    output = item.get("aggregated_output") or item.get("stdout") or item.get("stderr")
    output = output or text_in(object_in(item.get("result")).get("content"))
    code = f"Exit code: {item['exit_code']}\n" if item.get("exit_code") else ""
    result.output, result.at = f"{code}{text_of(output)}", at
    name = _SCRIPTED_TOOLS.get(kind) or text_of(item.get("tool")) or kind or "unnamed"
    started_at = plausible_time(at - took) if at and took else None
    return ObservedCall(
        call_id, name, json.encode(arguments).decode(), None, None, started_at, result
    )


def _from_milliseconds(event: Json, field: str) -> int | None:
    return plausible_time(event[field] * 1000) if type(event.get(field)) is int else None
