"""Finds the turns in spans that other instrumentation made.

A tool span seldom says which response asked for it, and a shared parent does not mean a shared
response. So each is matched to a call that a model span lists: by ID, by arguments, then by name.
"""

from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from itertools import groupby
from typing import Final

import msgspec
from msgspec import Struct

from ....model import CallRef, TraceRef
from ....tracer.spans.span import is_valid_id
from ..observed import Answer, ObservedCall, ObservedTurn, digest, is_unique
from .conventions import Step

SOURCE: Final = "spans"

_NEVER: Final = 2**63
_DEEPEST: Final = 200
"""How far up the tree to look, which also ends the walk in a cycle."""

CallKey = tuple[str | None, str]
_Key = Callable[[Step, ObservedCall], Hashable | None]


class _Response(Struct, gc=False):
    step: Step
    """The model's span, else the first of the tools'."""
    calls: list[ObservedCall]
    runs: dict[int, Step] = {}
    """The tool span of each call that has one, by position."""


def call_key(trace_id: str, call_id: str) -> CallKey:
    """Without a common parent, a call and its result are in different traces."""
    return None if is_unique(call_id) else trace_id, call_id


def turns_in(steps: Iterable[Step], replies: Mapping[CallKey, Answer]) -> list[ObservedTurn]:
    tree = _Tree(steps)
    responses = _distinct_responses(tree)
    tools = [step for step in tree.steps if step.role == "tool" and not tree.is_doubled(step)]
    for key in (_by_id, _by_arguments, _by_name):
        tools = tools and _match(responses, tools, key)
    responses += _unrequested(tree, tools)
    responses.sort(key=lambda response: _order(response.step))
    callers = {
        (run.trace_id, run.span_id): (response, position)
        for response in responses
        for position, run in response.runs.items()
    }
    return [_turn(response, tree, callers, replies) for response in responses]


class _Tree:
    def __init__(self, steps: Iterable[Step]) -> None:
        self._by_id = {(step.trace_id, step.span_id): step for step in steps}
        self.steps = sorted(self._by_id.values(), key=_order)

    def above(self, step: Step, *roles: str) -> Iterator[Step]:
        """Its ancestors, the nearest first: all, or those in these roles."""
        for _ in range(_DEEPEST):
            if (parent := self._by_id.get((step.trace_id, step.parent_id or ""))) is None:
                return
            if not roles or parent.role in roles:
                yield parent
            step = parent

    def agent_of(self, step: Step) -> tuple[str, str | None]:
        owner = next(self.above(step, "agent", "tool"), None)
        return step.trace_id, owner and owner.span_id

    def is_doubled(self, tool: Step) -> bool:
        """Whether a second instrumentation made this span inside the one for the same call."""
        outer = next(self.above(tool, "tool", "model", "agent"), None)
        if not (outer and outer.role == "tool" and outer.calls and tool.calls):
            return False
        return _agree(outer.calls[0], tool.calls[0], arguments=False)


def _order(step: Step) -> tuple[int, bool, str]:
    return step.start or 0, step.role == "tool", step.span_id


def _agree(one: ObservedCall, other: ObservedCall, *, arguments: bool) -> bool:
    if one.id and other.id:
        return one.id == other.id and one.name == other.name
    return one.name == other.name and (not arguments or _canonical(one) == _canonical(other))


def _canonical(call: ObservedCall) -> bytes | str | None:
    try:
        return msgspec.json.encode(msgspec.json.decode(call.arguments or ""), order="sorted")
    except (ValueError, RecursionError):
        return call.arguments


def _distinct_responses(tree: _Tree) -> list[_Response]:
    """Stacked instrumentation records one response in several spans, each inside the last."""
    responses: list[_Response] = []
    latest: dict[Hashable, _Response] = {}
    for step in tree.steps:
        if step.role != "model" or not step.calls:
            continue
        first = step.calls[0].id
        keys = [(step.trace_id, tuple(call.name for call in step.calls))]
        keys += [first] if is_unique(first) else []
        known = (latest[key] for key in reversed(keys) if key in latest)
        if response := next((r for r in known if _is_copy(tree, r, step)), None):
            _merge(response, step)
        else:
            responses.append(response := _Response(step, step.calls))
        latest.update(dict.fromkeys(keys, response))
    return responses


def _is_copy(tree: _Tree, known: _Response, step: Step) -> bool:
    outer, calls = known.step, step.calls or []
    if len(calls) != len(known.calls):
        return False
    if not all(_agree(*pair, arguments=True) for pair in zip(known.calls, calls, strict=True)):
        return False
    if is_unique(calls[0].id) and known.calls[0].id:
        return True
    # Two agents that make the same call at the same time have spans of the same name.
    stacked = outer.name != step.name or any(span is outer for span in tree.above(step))
    return stacked and (step.start or 0) < (outer.end or 0)


def _merge(known: _Response, copy: Step) -> None:
    for call, same in zip(known.calls, copy.calls or (), strict=True):
        call.id, call.arguments = call.id or same.id, call.arguments or same.arguments
    outer = known.step
    copy.response_id = copy.response_id or outer.response_id
    copy.model = copy.model or outer.model
    copy.conversation = copy.conversation or outer.conversation
    known.step = copy


def _by_id(step: Step, call: ObservedCall) -> Hashable | None:
    return call_key(step.trace_id, call.id) if call.id else None


def _by_arguments(step: Step, call: ObservedCall) -> Hashable | None:
    return step.trace_id, call.name, _canonical(call)


def _by_name(step: Step, call: ObservedCall) -> Hashable | None:
    return None if step.role == "tool" and call.id else (step.trace_id, call.name)


def _match(responses: list[_Response], tools: list[Step], key: _Key) -> list[Step]:
    """Give each tool span to the latest response before it that fits. Returns those left over."""
    waiting: dict[Hashable, list[tuple[_Response, int]]] = {}
    ahead = sorted(responses, key=lambda response: _order(response.step), reverse=True)
    left: list[Step] = []
    for tool in tools:
        while ahead and _order(ahead[-1].step) < _order(tool):
            response = ahead.pop()
            for position, call in reversed(list(enumerate(response.calls))):
                if position not in response.runs and (wanted := key(response.step, call)):
                    waiting.setdefault(wanted, []).append((response, position))
        if tool.calls and (fitting := waiting.get(key(tool, tool.calls[0]))):
            response, position = fitting.pop()
            response.runs[position] = tool
        else:
            left.append(tool)
    return left


def _unrequested(tree: _Tree, tools: list[Step]) -> Iterator[_Response]:
    """Tools that no model span lists go with the agent's last response, if its output is hidden.

    Failing that, all that is known is which of them ran together.
    """
    hidden: dict[Hashable, Step | None] = {}
    groups: dict[Hashable, tuple[Step | None, list[Step]]] = {}
    models = [step for step in tree.steps if step.role == "model"] if tools else []
    for step in sorted([*models, *tools], key=_order):
        agent = tree.agent_of(step)
        if step.role == "model":
            hidden[agent] = step if step.calls is None else None
        else:
            model = hidden.get(agent)
            group = step.trace_id, model.span_id if model else step.response_id or step.parent_id
            groups.setdefault((*group, model is None), (model, []))[1].append(step)
    for model, members in groups.values():
        whole = model or members[0].response_id
        for together in [members] if whole else _overlapping(members):
            calls = [call for tool in together for call in tool.calls or ()]
            yield _Response(model or together[0], calls, dict(enumerate(together)))


def _overlapping(tools: list[Step]) -> Iterator[list[Step]]:
    busy_until = bursts = 0

    def burst_of(tool: Step) -> int:
        nonlocal busy_until, bursts
        bursts += tool.start is None or tool.start >= busy_until
        busy_until = max(busy_until, tool.end or 0)
        return bursts

    return (list(burst) for _, burst in groupby(tools, burst_of))


def _turn_id(response: _Response) -> str:
    return digest(SOURCE, response.step.trace_id, response.step.span_id)


def _turn(
    response: _Response,
    tree: _Tree,
    callers: Mapping[tuple[str, str], tuple[_Response, int]],
    replies: Mapping[CallKey, Answer],
) -> ObservedTurn:
    step, calls = response.step, response.calls
    for position, call in enumerate(calls):
        if (run := response.runs.get(position)) and run.calls:
            ran = run.calls[0]
            call.id, call.arguments = call.id or ran.id, call.arguments or ran.arguments
            call.started_at, call.answer = ran.started_at, ran.answer
        if call.answer and call.answer.output is not None:
            continue
        reply = replies.get(call_key(step.trace_id, call.id)) if call.id else None
        if call.answer is None:
            call.answer = reply
        elif reply:
            call.answer.output, call.answer.output_type = reply.output, reply.output_type
    # Some frameworks keep the model's span open while the tools run.
    if step.role == "model" and all((c.started_at or _NEVER) >= (step.end or 0) for c in calls):
        for call in calls:
            call.arrived_at = step.end
    nearby = [step, *response.runs.values(), *tree.above(step)]
    around = (callers.get((s.trace_id, s.span_id)) for s in tree.above(step, "tool"))
    parents = (CallRef(_turn_id(outer), position) for outer, position in filter(None, around))
    return ObservedTurn(
        _turn_id(response),
        SOURCE,
        calls,
        sorted(range(len(calls)), key=lambda position: _end_of(calls[position])),
        conversation=next(filter(None, (span.conversation for span in nearby)), None),
        response_id=step.response_id,
        model=step.model,
        host=step.host,
        parent=next(parents, None),
        trace=_place_of(step),
    )


def _end_of(call: ObservedCall) -> int:
    return (call.answer and call.answer.at) or _NEVER


def _place_of(step: Step) -> TraceRef | None:
    """Only IDs that OpenTelemetry allows, as an export must be able to use them."""
    if not is_valid_id(step.trace_id, 32):
        return None
    parent_id = step.parent_id if is_valid_id(step.parent_id or "", 16) else None
    return TraceRef(step.trace_id, None, parent_id, step.service)
