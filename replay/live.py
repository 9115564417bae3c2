"""Run real read handlers on their recorded arguments, to see what they answer today."""

from collections.abc import Iterable
from typing import Any

import msgspec
from msgspec import Struct

from ..model import CallFinished, CallRecord, Decision, Event, Outcome, TurnRecord, TurnscopeError
from ..model.wording import Names
from ..storage import TurnRedactor, holds_token
from ..tracer import Executor
from ..tracer.scripted import reply
from ..tracer.tools.tool import AnyTool
from ..tracer.tools.toolbox import Prepared
from ..wire.arguments import parsed_or_empty
from .app import App, AppLike, is_redacted


class LiveRefusedError(TurnscopeError):
    pass


class Answer(Struct, frozen=True):
    outcome: Outcome
    text: str
    """The output, or else the error, redacted."""

    @classmethod
    def of(cls, finish: CallFinished) -> "Answer":
        return cls(finish.outcome, finish.output or finish.error or "")


class LiveRun(Struct, frozen=True):
    position: int
    tool: str
    recorded: Answer
    live: Answer
    same: bool


def run_live(
    record: TurnRecord, app: AppLike, tools: Iterable[str], *, redaction_key: bytes | None = None
) -> list[LiveRun]:
    """Run the turn's calls to the named tools, one by one. If any is refused, none runs.

    With the store's `redaction_key`, a secret that has not changed compares as equal.
    """
    prepared, wanted = App.of(app).prepare(record), set(tools)
    calls = [(call, call.finish) for call in record.calls if call.name in wanted and call.finish]
    if idle := wanted - {call.name for call, _ in calls}:
        raise LiveRefusedError(f"no call to {min(idle)} ran to an end in this turn")
    plans = [
        (call, finish, _tool_if_safe_to_run(record, call, prepared[call.position]))
        for call, finish in calls
    ]
    runs: list[LiveRun] = []
    for call, finish, tool in plans:
        live = _run(tool, call, _context_at_start(record, call), redaction_key)
        recorded = Answer.of(finish)
        same = recorded.outcome == live.outcome and _value(recorded.text) == _value(live.text)
        runs.append(LiveRun(call.position, call.name, recorded, live, same))
    return runs


def _tool_if_safe_to_run(record: TurnRecord, call: CallRecord, today: Prepared) -> AnyTool:
    """The tool, if running it can change nothing and would be given what it was given then."""
    tool, why = today.tool, None
    if tool is None:
        why = "the app has no such tool"
    elif call.tags.writes or today.arrival.tags.mode != "read":
        why = "it is a write, and a debugger never repeats one"
    elif is_redacted(call.arguments):
        why = "its arguments were redacted"
    elif today.arrival.defect:
        why = f"its arguments are no longer valid. {today.arrival.error}"
    elif tool.parameters.context_names and holds_token(str(_context_at_start(record, call))):
        why = "it reads the context, which was redacted"
    else:
        return tool
    raise LiveRefusedError(f"will not run {Names(record)[call.position]} live: {why}")


def _context_at_start(record: TurnRecord, call: CallRecord) -> dict[str, Any]:
    before: list[Event] = []
    for event in record.events:
        if isinstance(event, Decision) and (event.position, event.action) == (
            call.position,
            "start",
        ):
            break
        before.append(event)
    return TurnRecord.from_events(before).context


def _run(tool: AnyTool, call: CallRecord, context: dict[str, Any], key: bytes | None) -> Answer:
    response = reply([(tool.name, parsed_or_empty(call.arguments), call.id)])
    turn = Executor([tool], store=None).run_sync(response, context=context)
    redactor = TurnRedactor(key=key)
    redactor.hide_keys(tool.secret_keys)
    if not tool.record_content:
        redactor.withhold(0)
    events = redactor.redact(turn.record.events)
    return next(Answer.of(event) for event in events if isinstance(event, CallFinished))


def _value(text: str) -> object:
    """JSON is compared by value, so that the order of keys does not count."""
    try:
        return msgspec.json.decode(text)
    except msgspec.DecodeError:
        return text
