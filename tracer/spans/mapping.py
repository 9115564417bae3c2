"""From a turn to its spans. Live export, later export and files all use this one mapping."""

import re
import time
from collections import defaultdict
from collections.abc import Sequence
from itertools import islice
from typing import Any, Final

import msgspec
from msgspec.structs import replace

from ...model import (
    CallArrived,
    CallRecord,
    Decision,
    Event,
    LateOutcome,
    Message,
    TurnClosed,
    TurnRecord,
    Usage,
)
from ...model.content import without_content
from ...model.findings import check_turn
from . import names
from .payload import PART_BYTES, Numbered, pack
from .span import Span, SpanIds

MAX_LABELS: Final = 100
"""How many of the caller's attributes a turn's span shows. The SDK allows 128 in all."""
LABEL_CHARACTERS: Final = 256
STATUS_CHARACTERS: Final = 2000
MESSAGE_CHARACTERS: Final = 4000
"""How much of the latest messages a back end shows. The whole of them is in the payload."""

_NO_USAGE: Final = Usage()
_RESERVED: Final = (
    "turnscope.",
    "gen_ai.tool.",
    "gen_ai.response.",
    "gen_ai.usage.",
    names.CONVERSATION,
    names.ERROR_TYPE,
)
_EXCEPTION_NAME: Final = re.compile(r"[A-Za-z_]\w{0,80}(?=: |\Z)")


def spans_of(turn: TurnRecord, *, content: bool = False) -> list[Span]:
    """One span for each call, then the turn's. Pass a turn in its stored, redacted form."""
    spans = TurnSpans(turn, content=content)
    return [*map(spans.of_call, turn.calls), spans.of_turn()]


class TurnSpans:
    """Makes the spans of a turn that may still be running, each from the events so far."""

    def __init__(self, turn: TurnRecord, *, content: bool) -> None:
        opened = turn.opened
        self._turn = turn
        self._content = content
        self._ids = SpanIds(turn)
        self._epoch = time.time_ns() // 1000 if opened.started_at is None else opened.started_at
        service = opened.trace and opened.trace.service
        self._resource = _labels({names.SERVICE: service, names.HOST: opened.host})
        self._steps: defaultdict[int | None, list[Numbered]] = defaultdict(list)
        """The events of each call's span, by position. The turn's own are under `None`."""
        self._bare: defaultdict[int | None, list[Numbered]] = defaultdict(list)
        self._open_calls: set[int] = set()
        self._aliases: dict[str, str] = {}
        self._seen = self._step = 0
        self._shared: dict[str, Any] = {}

    def nanoseconds(self, at: int | None) -> int:
        return max(self._epoch + (at or 0), 0) * 1000

    def of_call(self, call: CallRecord) -> Span:
        self._catch_up()
        attributes = self._shared | _call_attributes(call, self._turn)
        self._pack(attributes, call.position)
        start = call_start(call)
        end = call.ended_at if call.outcome != "lost" else self._turn.duration
        return Span(
            self._ids.trace,
            self._ids.call(call.position),
            self._ids.turn,
            call_span_name(call),
            self.nanoseconds(start),
            self.nanoseconds(max(start, end or 0)),
            attributes,
            self._status(attributes.get(names.ERROR_TYPE), call.error),
            self._resource,
        )

    def of_turn(self) -> Span:
        self._catch_up()
        turn = self._turn
        attributes = self._shared | _turn_attributes(turn)
        labels = _labels(dict(islice(turn.opened.attributes.items(), MAX_LABELS)))
        if len(msgspec.json.encode(turn.opened.attributes)) > PART_BYTES:
            for steps in (self._steps[None], self._bare[None]):
                steps[0] = 0, replace(steps[0][1], attributes=labels)
        self._pack(attributes, None)
        if self._content:
            said = turn.messages[len(turn.request) :]
            shown = {names.INPUT_MESSAGES: turn.request, names.OUTPUT_MESSAGES: said}
            attributes |= {key: _as_genai(messages) for key, messages in shown.items() if messages}
        # Last, because a tracer drops the newest of too many attributes.
        attributes |= {k: v for k, v in labels.items() if k and not k.startswith(_RESERVED)}
        return Span(
            self._ids.trace,
            self._ids.turn,
            self._ids.parent,
            names.TURN_SPAN,
            self.nanoseconds(0),
            self.nanoseconds(max(0, turn.duration or 0)),
            attributes,
            self._status(attributes.get(names.ERROR_TYPE), turn.error),
            self._resource,
        )

    def _status(self, error_type: str | None, text: str | None) -> str | None:
        return error_type and (text[:STATUS_CHARACTERS] if self._content and text else error_type)

    def _pack(self, attributes: dict[str, Any], owner: int | None) -> None:
        pack(attributes, self._bare[owner], self._steps[owner] if self._content else None)

    def _catch_up(self) -> None:
        """Number the new events, and assign each to the span that will carry it."""
        turn = self._turn
        if self._seen == len(turn.events):
            return
        for event in turn.events[self._seen :]:
            if isinstance(event, TurnClosed):
                event = replace(event, span_ids=())  # the calls' spans have them
            # Live spans never see a late outcome, so it shares the number of the event before it.
            self._step += not isinstance(event, LateOutcome)
            if isinstance(event, CallArrived) and (identity := event.tags.identity) is not None:
                # Identities are compared across turns, where equal numbers would mean a repeat.
                self._aliases.setdefault(identity, f"#{len(self._aliases) + 1} in {turn.id}")
            bare = event if type(event) is Decision else without_content(event, self._alias)
            owner = self._owner(event)
            self._steps[owner].append((self._step - 1, event))
            self._bare[owner].append((self._step - 1, bare))
        self._seen = len(turn.events)
        self._shared = _shared_attributes(turn)

    def _owner(self, event: Event) -> int | None:
        """An event with a `position` travels with that call, unless the call's span has ended."""
        if isinstance(event, LateOutcome):
            return event.finish.position
        if isinstance(event, CallArrived):
            self._open_calls.add(event.position)
        if (position := getattr(event, "position", None)) not in self._open_calls:
            return None
        if isinstance(event, Decision) and event.action == "emit":
            self._open_calls.remove(event.position)
        return position

    def _alias(self, key: str) -> str:
        """A number reveals nothing, whereas the hash of a path or an account can be guessed."""
        return self._aliases.setdefault(key, f"#{len(self._aliases) + 1}")


def call_span_name(call: CallRecord) -> str:
    return f"{names.EXECUTE_TOOL} {call.name[:LABEL_CHARACTERS]}"


def call_start(call: CallRecord) -> int:
    """A call's span covers its handler. If that never ran, it is the instant of the refusal."""
    times = (call.started_at, call.ended_at, call.arrival.at)
    return next((at for at in times if at is not None), 0)


def _shared_attributes(turn: TurnRecord) -> dict[str, Any]:
    return _labels(
        {
            names.TURN_ID: turn.id,
            names.RESPONSE_ID: turn.response_id,
            names.MODEL: turn.response.model,
            names.CONVERSATION: turn.opened.conversation,
            names.POLICY: turn.policy and turn.policy.name,
        }
    )


def _turn_attributes(turn: TurnRecord) -> dict[str, Any]:
    rules = sorted({finding.rule for finding in check_turn(turn)})
    broken = "lost" if turn.status == "lost" else None if turn.error is None else "model_error"
    usage = turn.usage or _NO_USAGE
    attributes = {
        names.STATUS: turn.status,
        names.TURN_HOST: turn.opened.host,
        names.ORIGIN: turn.opened.origin,
        names.CALLS: len(turn.calls),
        names.FAILED: sum(call.failed for call in turn.calls),
        names.SKIPPED: sum(call.outcome == "skipped" for call in turn.calls),
        names.FINDINGS: ",".join(rules) or None,
        names.UNTIMED: turn.opened.started_at is None or None,
        names.INPUT_TOKENS: usage.input_tokens,
        names.OUTPUT_TOKENS: usage.output_tokens,
        names.CACHE_READ_TOKENS: usage.cached_tokens,
        names.CACHE_WRITE_TOKENS: usage.cache_write_tokens,
        names.ERROR_TYPE: broken,
    }
    return _labels(attributes)


def _as_genai(messages: Sequence[Message]) -> str:
    """The latest messages, in the JSON form of the GenAI conventions."""
    shown: list[dict[str, Any]] = []
    room = MESSAGE_CHARACTERS
    for message in reversed(messages):
        text = message.text if len(message.text) <= room else f"{message.text[:room]}…"
        shown.append({"role": message.role, "parts": [{"type": "text", "content": text}]})
        if (room := room - len(text) - 60) <= 0:  # the JSON around a text takes about 60
            break
    return msgspec.json.encode(shown[::-1]).decode()


def _call_attributes(call: CallRecord, turn: TurnRecord) -> dict[str, Any]:
    wait = admission = None
    for decision in call.decisions:
        if decision.action == "wait":
            wait = decision
        elif admission is None:
            admission = decision
    cause = call.stopped_by or wait
    blockers = cause and ",".join(map(str, cause.blockers))
    queue_time = call.queue_time
    original_id = call.arrival.original_id
    attributes = {
        names.OPERATION: names.EXECUTE_TOOL,
        names.TOOL: call.name[:LABEL_CHARACTERS],
        names.TOOL_TYPE: "function",
        names.CALL_ID: call.id[:LABEL_CHARACTERS] if original_id is None else None,
        names.POSITION: call.position,
        names.MODE: call.tags.mode,
        names.GROUP: call.group,
        names.DECISION: admission and admission.action,
        names.RULE: admission and admission.rule,
        names.WAITED_FOR: wait and wait.rule,
        names.BLOCKERS: blockers or None,
        names.QUEUE_MS: None if queue_time is None else queue_time / 1000,
        names.OUTCOME: call.outcome,
        names.REASON: call.reason,
        names.EFFECT: call.effect,
        names.APPROVAL: call.approval and call.approval.verdict,
        names.OTHER_CALL: cause and cause.other_call and cause.other_call[:LABEL_CHARACTERS],
        names.REQUIREMENT: cause and cause.requirement,
        names.ERROR_TYPE: _error_type(call, turn),
    }
    return {key: value for key, value in attributes.items() if value is not None}


def _error_type(call: CallRecord, turn: TurnRecord) -> str | None:
    if call.outcome != "error":
        return None if call.outcome in ("ok", "skipped") else call.outcome
    if call.finish is None:
        return call.reason
    if call.finish.effect == "none" and turn.policy:
        return "ToolError"
    # Only the executor is known to start an error's text with the name of its class.
    name = turn.policy and _EXCEPTION_NAME.match(call.error or "")
    return name[0] if name else "_OTHER"


def _labels(values: dict[str, Any]) -> dict[str, Any]:
    return {key[:LABEL_CHARACTERS]: _label(v) for key, v in values.items() if v is not None}


def _label(value: object) -> object:
    if isinstance(value, str):
        return value[:LABEL_CHARACTERS]
    if isinstance(value, float) or (isinstance(value, int) and abs(value) < 2**63):
        return value
    return msgspec.json.encode(value).decode()[:LABEL_CHARACTERS]
