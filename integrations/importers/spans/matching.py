"""Finds the turns in spans that other instrumentation made.

A tool span seldom says which response asked for it, and a shared parent does not mean a shared
response. So each is matched to a call that a model span lists: by ID, by arguments, then by name.
"""

from bisect import bisect_right
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from itertools import chain, groupby
from operator import itemgetter
from typing import Final

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from ....model import CallRef, Message, ResponseEnded, TraceRef
from ....tracer.spans.span import is_valid_id
from ....wire.call_ids import is_unique
from ..labels import labels_in
from ..observed import ObservedCall, ObservedResult, ObservedTurn, digest
from .conventions import SpanFacts
from .messages import ModelContent

SOURCE: Final = "spans"
UNNAMED_PREFIX: Final = "trace-"
"""Begins the name of a conversation whose spans give none."""

_NO_CONTENT: Final = ModelContent()
_COPIES_APART: Final = 16
"""How many other responses of a trace may begin between two spans of one response."""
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
    copies: list[str] = []
    """The turn IDs of the other spans that record the same response."""

    def add(self, tool: SpanFacts) -> None:
        self.runs[len(self.calls)] = tool
        self.calls += map(replace, tool.calls or ())


def call_key(trace_id: str, call_id: str) -> CallKey:
    """A random call ID holds across traces, as a call and its result may be in two of them."""
    return None if is_unique(call_id) else trace_id, call_id


def turns_in(spans: Iterable[SpanFacts]) -> list[ObservedTurn]:
    """It changes none of the spans, so it can be asked again when more have come."""
    tree = _Tree(spans)
    responses = _distinct_responses(tree)
    tools = [span for span in tree.spans if span.role == "tool" and not tree.is_doubled(span)]
    for key in (_by_id, _by_arguments, _by_name, _by_name_despite_ids):
        tools = tools and _match(responses, tools, key)
    responses += _unrequested(tree, responses, tools)
    responses = sorted(filter(_says_something, responses), key=lambda r: _order(r.span))
    callers = {
        (run.trace_id, run.span_id): (response, position)
        for response in responses
        for position, run in response.runs.items()
    }
    turns = [_turn(response, tree, callers) for response in responses]
    _join_conversations(turns, responses)
    return turns


class _Tree:
    def __init__(self, spans: Iterable[SpanFacts]) -> None:
        self._by_id = {(span.trace_id, span.span_id): span for span in spans}
        self.spans = sorted(self._by_id.values(), key=_order)
        self._replies: dict[CallKey, list[tuple[int, ObservedResult]]] = {}
        for span in self.spans:
            for call_id, reply in span.content.replies if span.content else ():
                key = call_key(span.trace_id, call_id)
                self._replies.setdefault(key, []).append((span.start or 0, reply))

    def reply_to(self, response: SpanFacts, call_id: str) -> ObservedResult | None:
        """The first result with this ID that a later model span was given, as IDs may recur."""
        replies = self._replies.get(call_key(response.trace_id, call_id), [])
        first = 0
        if not is_unique(call_id) and response.start:
            first = bisect_right(replies, response.start, key=itemgetter(0))
        return replies[first][1] if first < len(replies) else None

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
    # Instrumentation makes IDs up where the model gave none, so only random ones tell calls apart.
    if (one.id and one.id == other.id) or (is_unique(one.id) and is_unique(other.id)):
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
    by_trace: dict[str, list[_ModelCalls]] = {}
    by_call: dict[str, _ModelCalls] = {}
    for span in tree.spans:
        if span.role != "model":
            continue
        first, recent = (
            span.calls[0].id if span.calls else "",
            by_trace.setdefault(span.trace_id, []),
        )
        known = chain(filter(None, [by_call.get(first)]), reversed(recent[-_COPIES_APART:]))
        if response := next((r for r in known if _is_copy(tree, r, span)), None):
            _merge(response, span)
        else:
            responses.append(response := _ModelCalls(span, [*map(replace, span.calls or ())]))
            recent.append(response)
        if is_unique(first):
            by_call[first] = response
    return responses


def _is_copy(tree: _Tree, known: _ModelCalls, span: SpanFacts) -> bool:
    outer, calls = known.span, span.calls or []
    if calls and known.calls:
        pairs = zip(known.calls, calls, strict=False)
        if len(calls) != len(known.calls) or not all(_agree(*p, arguments=True) for p in pairs):
            return False
        if is_unique(calls[0].id) and known.calls[0].id:
            return True
    if (span.start or 0) >= (outer.end or 0) and span.start != outer.start:
        return False
    nearest = next(tree.above(span, "model", "tool", "agent"), None)
    if nearest and _turn_id(nearest) in (_turn_id(outer), *known.copies):
        # A span with a model's name around several requests is no response itself.
        return not known.copies or nearest.span_id == outer.span_id
    # Two agents that say the same at the same time have spans of the same name.
    same = bool(calls and known.calls) or (_said(span) is not None and _said(span) == _said(outer))
    return same and outer.name != span.name


def _said(span: SpanFacts) -> str | None:
    return span.content.said.text if span.content and span.content.said else None


def _merge(known: _ModelCalls, copy: SpanFacts) -> None:
    for call, same in zip(known.calls, copy.calls or (), strict=False):
        call.id, call.arguments = call.id or same.id, call.arguments or same.arguments
    outer = known.span
    known.calls = known.calls or [*map(replace, copy.calls or ())]
    known.copies.append(_turn_id(outer))
    known.span = replace(
        copy,
        response_id=copy.response_id or outer.response_id,
        model=copy.model or outer.model,
        conversation=copy.conversation or outer.conversation,
        usage=copy.usage or outer.usage,
        content=outer.content if copy.calls is None else copy.content,
        calls=outer.calls if copy.calls is None else copy.calls,
    )


def _says_something(response: _ModelCalls) -> bool:
    span = response.span
    return bool(
        response.calls
        or span.usage
        or span.error
        or _said(span)
        or (span.content and span.content.request)
    )


def _by_id(span: SpanFacts, call: ObservedCall) -> Hashable | None:
    return call_key(span.trace_id, call.id) if call.id else None


def _by_arguments(span: SpanFacts, call: ObservedCall) -> Hashable | None:
    return span.trace_id, call.name, _canonical(call)


def _by_name(span: SpanFacts, call: ObservedCall) -> Hashable | None:
    return None if span.role == "tool" and call.id else (span.trace_id, call.name)


def _by_name_despite_ids(span: SpanFacts, call: ObservedCall) -> Hashable | None:
    """The model's span may list a made-up ID, and the tool's span have the real one."""
    return None if span.role == "model" and is_unique(call.id) else (span.trace_id, call.name)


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


def _unrequested(
    tree: _Tree, responses: list[_ModelCalls], tools: list[SpanFacts]
) -> list[_ModelCalls]:
    """Tools that no model span lists go with the agent's last response, if its output is hidden.

    Failing that, all that is known is which of them ran together, and those groups are returned.
    """
    hidden: dict[Hashable, _ModelCalls | None] = {}
    groups: dict[Hashable, list[SpanFacts]] = {}
    by_span = {id(response.span): response for response in responses} if tools else {}
    for span in sorted([*(response.span for response in by_span.values()), *tools], key=_order):
        agent = tree.agent_of(span)
        if span.role == "model":
            hidden[agent] = by_span[id(span)] if span.calls is None else None
        elif response := hidden.get(agent):
            response.add(span)
        else:
            groups.setdefault((span.trace_id, span.response_id or span.parent_id), []).append(span)
    fragments: list[_ModelCalls] = []
    for members in groups.values():
        for together in [members] if members[0].response_id else _overlapping(members):
            fragments.append(_ModelCalls(together[0], []))
            for tool in together:
                fragments[-1].add(tool)
    return fragments


def _overlapping(tools: list[SpanFacts]) -> Iterator[list[SpanFacts]]:
    busy_until = bursts = 0

    def burst_of(tool: SpanFacts) -> int:
        nonlocal busy_until, bursts
        bursts += tool.start is None or tool.start >= busy_until
        busy_until = max(busy_until, tool.end or 0)
        return bursts

    return (list(burst) for _, burst in groupby(tools, burst_of))


def _turn_id(span: SpanFacts) -> str:
    return digest(SOURCE, span.trace_id, span.span_id)


def _turn(
    response: _ModelCalls,
    tree: _Tree,
    callers: Mapping[tuple[str, str], tuple[_ModelCalls, int]],
) -> ObservedTurn:
    span, calls = response.span, response.calls
    for position, call in enumerate(calls):
        if (run := response.runs.get(position)) and run.calls:
            ran = run.calls[0]
            call.id, call.arguments = call.id or ran.id, call.arguments or ran.arguments
            call.started_at, call.result = ran.started_at, ran.result and replace(ran.result)
        if call.id and (reply := tree.reply_to(span, call.id)):
            call.result = _with_reply(call.result, reply)
        if run and run.calls and is_unique(run.calls[0].id) and not is_unique(call.id):
            call.id = run.calls[0].id
    # Some frameworks keep the model's span open while the tools run.
    ended_first = all((c.started_at or _NEVER) >= (span.end or 0) for c in calls)
    timed = span.role == "model" and ended_first
    for call in calls if timed else ():
        call.arrived_at = span.end
    above = [*tree.above(span)]
    nearby = [span, *response.runs.values(), *above]
    around = (callers.get((s.trace_id, s.span_id)) for s in above if s.role == "tool")
    parents = (CallRef(_turn_id(outer.span), position) for outer, position in filter(None, around))
    content = span.content or _NO_CONTENT
    latency = span.end - span.start if timed and span.end and span.start else None
    turn = ObservedTurn(
        _turn_id(span),
        SOURCE,
        calls,
        conversation=next(filter(None, (near.conversation for near in nearby)), None),
        response_id=span.response_id,
        model=span.model,
        ended=ResponseEnded(
            None, error=span.error, message=content.said, usage=span.usage, latency=latency
        ),
        host=span.host,
        parent=next(parents, None),
        attributes=labels_in(
            {k: v for near in reversed(nearby) for k, v in (near.labels or {}).items()}
        ),
        seen_at=span.end or span.start,
        trace=_place_of(span),
        request=content.request,
        replaces=tuple(response.copies),
        only_tools=span.role == "tool",
    )
    turn.sort_results_by_time()
    return turn


def _with_reply(result: ObservedResult | None, reply: ObservedResult) -> ObservedResult:
    """What the model was later told may say more than the tool's span does."""
    if result is None or reply.refused:
        return replace(reply, at=result and result.at)
    if result.output is None:
        result.output, result.output_type = reply.output, reply.output_type
    result.failed = result.failed or reply.failed or False
    return result


def _join_conversations(turns: list[ObservedTurn], responses: list[_ModelCalls]) -> None:
    """Without a session ID, a conversation is a trace and the traces that answer its calls."""
    by_trace: dict[str, str] = {}
    by_call: dict[str, str] = {}
    seen: set[tuple[str, Message]] = set()
    for turn, response in zip(turns, responses, strict=True):
        trace_id, content = response.span.trace_id, response.span.content or _NO_CONTENT
        answered = next(
            filter(None, (by_call.get(call_id) for call_id, _ in content.replies)), None
        )
        name = turn.conversation or by_trace.get(trace_id) or answered
        name = by_trace[trace_id] = turn.conversation = name or f"{UNNAMED_PREFIX}{trace_id[-12:]}"
        by_call |= {call.id: name for call in turn.calls if is_unique(call.id)}
        turn.request = tuple(message for message in turn.request if (name, message) not in seen)
        seen.update((name, said) for said in (*turn.request, content.said) if said)


def _place_of(span: SpanFacts) -> TraceRef | None:
    """Keeps only IDs that OpenTelemetry allows, as an export must be able to use them."""
    if not is_valid_id(span.trace_id, 32):
        return None
    parent_id = span.parent_id if is_valid_id(span.parent_id or "", 16) else None
    return TraceRef(span.trace_id, None, parent_id, span.service)
