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
from ..observed import ObservedCall, ObservedResult, ObservedTurn, digest, is_unique
from .conventions import SpanFacts

SOURCE: Final = "spans"

_NEVER: Final = 2**63
_DEEPEST: Final = 200
"""How far up the tree to look, which also ends the walk in a cycle."""

CallKey = tuple[str | None, str]
_Key = Callable[[SpanFacts, ObservedCall], Hashable | None]


class _ModelCalls(Struct, gc=False):
    span: SpanFacts
    """The model's span, or the first tool's span if there is none."""
    calls: list[ObservedCall]
    runs: dict[int, SpanFacts] = {}
    """The tool span of each call that has one, by position."""


def call_key(trace_id: str, call_id: str) -> CallKey:
    """A random call ID holds across traces, as a call and its result may be in two of them."""
    return None if is_unique(call_id) else trace_id, call_id


def turns_in(
    spans: Iterable[SpanFacts], replies: Mapping[CallKey, ObservedResult]
) -> list[ObservedTurn]:
    tree = _Tree(spans)
    responses = _distinct_responses(tree)
    tools = [span for span in tree.spans if span.role == "tool" and not tree.is_doubled(span)]
    for key in (_by_id, _by_arguments, _by_name):
        tools = tools and _match(responses, tools, key)
    responses += _unrequested(tree, tools)
    responses.sort(key=lambda response: _order(response.span))
    callers = {
        (run.trace_id, run.span_id): (response, position)
        for response in responses
        for position, run in response.runs.items()
    }
    return [_turn(response, tree, callers, replies) for response in responses]


class _Tree:
    def __init__(self, spans: Iterable[SpanFacts]) -> None:
        self._by_id = {(span.trace_id, span.span_id): span for span in spans}
        self.spans = sorted(self._by_id.values(), key=_order)

    def above(self, span: SpanFacts, *roles: str) -> Iterator[SpanFacts]:
        """Its ancestors, the nearest first: all, or those in these roles."""
        for _ in range(_DEEPEST):
            if (parent := self._by_id.get((span.trace_id, span.parent_id or ""))) is None:
                return
            if not roles or parent.role in roles:
                yield parent
            span = parent

    def agent_of(self, span: SpanFacts) -> tuple[str, str | None]:
        owner = next(self.above(span, "agent", "tool"), None)
        return span.trace_id, owner and owner.span_id

    def is_doubled(self, tool: SpanFacts) -> bool:
        """Whether a second instrumentation made this span inside the one for the same call."""
        outer = next(self.above(tool, "tool", "model", "agent"), None)
        if not (outer and outer.role == "tool" and outer.calls and tool.calls):
            return False
        return _agree(outer.calls[0], tool.calls[0], arguments=False)


def _order(span: SpanFacts) -> tuple[int, bool, str]:
    return span.start or 0, span.role == "tool", span.span_id


def _agree(one: ObservedCall, other: ObservedCall, *, arguments: bool) -> bool:
    if one.id and other.id:
        return one.id == other.id and one.name == other.name
    return one.name == other.name and (not arguments or _canonical(one) == _canonical(other))


def _canonical(call: ObservedCall) -> bytes | str | None:
    try:
        return msgspec.json.encode(msgspec.json.decode(call.arguments or ""), order="sorted")
    except (ValueError, RecursionError):
        return call.arguments


def _distinct_responses(tree: _Tree) -> list[_ModelCalls]:
    """Stacked instrumentation records one response in several spans, each inside the last."""
    responses: list[_ModelCalls] = []
    latest: dict[Hashable, _ModelCalls] = {}
    for span in tree.spans:
        if span.role != "model" or not span.calls:
            continue
        first = span.calls[0].id
        keys = [(span.trace_id, tuple(call.name for call in span.calls))]
        keys += [first] if is_unique(first) else []
        known = (latest[key] for key in reversed(keys) if key in latest)
        if response := next((r for r in known if _is_copy(tree, r, span)), None):
            _merge(response, span)
        else:
            responses.append(response := _ModelCalls(span, span.calls))
        latest.update(dict.fromkeys(keys, response))
    return responses


def _is_copy(tree: _Tree, known: _ModelCalls, span: SpanFacts) -> bool:
    outer, calls = known.span, span.calls or []
    if len(calls) != len(known.calls):
        return False
    if not all(_agree(*pair, arguments=True) for pair in zip(known.calls, calls, strict=True)):
        return False
    if is_unique(calls[0].id) and known.calls[0].id:
        return True
    # Two agents that make the same call at the same time have spans of the same name.
    stacked = outer.name != span.name or any(span is outer for span in tree.above(span))
    return stacked and (span.start or 0) < (outer.end or 0)


def _merge(known: _ModelCalls, copy: SpanFacts) -> None:
    for call, same in zip(known.calls, copy.calls or (), strict=True):
        call.id, call.arguments = call.id or same.id, call.arguments or same.arguments
    outer = known.span
    copy.response_id = copy.response_id or outer.response_id
    copy.model = copy.model or outer.model
    copy.conversation = copy.conversation or outer.conversation
    known.span = copy


def _by_id(span: SpanFacts, call: ObservedCall) -> Hashable | None:
    return call_key(span.trace_id, call.id) if call.id else None


def _by_arguments(span: SpanFacts, call: ObservedCall) -> Hashable | None:
    return span.trace_id, call.name, _canonical(call)


def _by_name(span: SpanFacts, call: ObservedCall) -> Hashable | None:
    return None if span.role == "tool" and call.id else (span.trace_id, call.name)


def _match(responses: list[_ModelCalls], tools: list[SpanFacts], key: _Key) -> list[SpanFacts]:
    """Give each tool span to the latest response before it that fits. Returns those left over."""
    waiting: dict[Hashable, list[tuple[_ModelCalls, int]]] = {}
    ahead = sorted(responses, key=lambda response: _order(response.span), reverse=True)
    left: list[SpanFacts] = []
    for tool in tools:
        while ahead and _order(ahead[-1].span) < _order(tool):
            response = ahead.pop()
            for position, call in reversed(list(enumerate(response.calls))):
                if position not in response.runs and (wanted := key(response.span, call)):
                    waiting.setdefault(wanted, []).append((response, position))
        if tool.calls and (fitting := waiting.get(key(tool, tool.calls[0]))):
            response, position = fitting.pop()
            response.runs[position] = tool
        else:
            left.append(tool)
    return left


def _unrequested(tree: _Tree, tools: list[SpanFacts]) -> Iterator[_ModelCalls]:
    """Tools that no model span lists go with the agent's last response, if its output is hidden.

    Failing that, all that is known is which of them ran together.
    """
    hidden: dict[Hashable, SpanFacts | None] = {}
    groups: dict[Hashable, tuple[SpanFacts | None, list[SpanFacts]]] = {}
    models = [span for span in tree.spans if span.role == "model"] if tools else []
    for span in sorted([*models, *tools], key=_order):
        agent = tree.agent_of(span)
        if span.role == "model":
            hidden[agent] = span if span.calls is None else None
        else:
            model = hidden.get(agent)
            group = span.trace_id, model.span_id if model else span.response_id or span.parent_id
            groups.setdefault((*group, model is None), (model, []))[1].append(span)
    for model, members in groups.values():
        whole = model or members[0].response_id
        for together in [members] if whole else _overlapping(members):
            calls = [call for tool in together for call in tool.calls or ()]
            yield _ModelCalls(model or together[0], calls, dict(enumerate(together)))


def _overlapping(tools: list[SpanFacts]) -> Iterator[list[SpanFacts]]:
    busy_until = bursts = 0

    def burst_of(tool: SpanFacts) -> int:
        nonlocal busy_until, bursts
        bursts += tool.start is None or tool.start >= busy_until
        busy_until = max(busy_until, tool.end or 0)
        return bursts

    return (list(burst) for _, burst in groupby(tools, burst_of))


def _turn_id(response: _ModelCalls) -> str:
    return digest(SOURCE, response.span.trace_id, response.span.span_id)


def _turn(
    response: _ModelCalls,
    tree: _Tree,
    callers: Mapping[tuple[str, str], tuple[_ModelCalls, int]],
    replies: Mapping[CallKey, ObservedResult],
) -> ObservedTurn:
    span, calls = response.span, response.calls
    for position, call in enumerate(calls):
        if (run := response.runs.get(position)) and run.calls:
            ran = run.calls[0]
            call.id, call.arguments = call.id or ran.id, call.arguments or ran.arguments
            call.started_at, call.result = ran.started_at, ran.result
        if call.result and call.result.output is not None:
            continue
        reply = replies.get(call_key(span.trace_id, call.id)) if call.id else None
        if call.result is None:
            call.result = reply
        elif reply:
            call.result.output, call.result.output_type = reply.output, reply.output_type
    # Some frameworks keep the model's span open while the tools run.
    if span.role == "model" and all((c.started_at or _NEVER) >= (span.end or 0) for c in calls):
        for call in calls:
            call.arrived_at = span.end
    nearby = [span, *response.runs.values(), *tree.above(span)]
    around = (callers.get((s.trace_id, s.span_id)) for s in tree.above(span, "tool"))
    parents = (CallRef(_turn_id(outer), position) for outer, position in filter(None, around))
    return ObservedTurn(
        _turn_id(response),
        SOURCE,
        calls,
        sorted(range(len(calls)), key=lambda position: _end_of(calls[position])),
        conversation=next(filter(None, (span.conversation for span in nearby)), None),
        response_id=span.response_id,
        model=span.model,
        host=span.host,
        parent=next(parents, None),
        trace=_place_of(span),
    )


def _end_of(call: ObservedCall) -> int:
    return (call.result and call.result.at) or _NEVER


def _place_of(span: SpanFacts) -> TraceRef | None:
    """Keeps only IDs that OpenTelemetry allows, as an export must be able to use them."""
    if not is_valid_id(span.trace_id, 32):
        return None
    parent_id = span.parent_id if is_valid_id(span.parent_id or "", 16) else None
    return TraceRef(span.trace_id, None, parent_id, span.service)
