"""What the readers of coding agents' transcripts share.

A transcript writes a response in several lines, and its results come many lines later. So the
latest responses are held, and each becomes a turn once no more of it can be expected.
"""

import re
from collections import deque
from copy import deepcopy
from typing import Final

from msgspec import Struct
from msgspec.structs import replace

from ....model import Message, Usage
from ....model.messages import Role
from ....wire import FORMATS, MALFORMED, Exchange, HistoryResult, Json
from ....wire.exchange import orphan
from ..observed import ObservedCall, ObservedResult, ObservedTurn, digest
from ..reimport.sub_agents import SUB_AGENTS
from .exchanges import RESPONSES_HELD, fill_turn
from .sink import Sink

_CHARACTERS_HELD: Final = 16 * 2**20
# Agents send context of their own in the user's name, wrapped in a tag.
_WRAPPED: Final = re.compile(r"\s*<([a-z][\w -]*[_ -][\w -]*)[ >]")


class Thread(Struct, gc=False):
    """One conversation in the transcript: the session's own, or a sub-agent's."""

    conversation: str | None
    started_as: tuple[str, ...] = ()
    pending: list[Message] = []
    """The messages since its latest response."""
    pending_at: int | None = None
    asked_at: int | None = None
    """When the model was last given something to respond to."""


class CallNotes(Struct, gc=False):
    """What the agent says about a call, apart from its result."""

    arrived_at: int | None
    started_at: int | None = None
    ended_at: int | None = None
    verdict: ObservedResult | None = None
    """How the call ended. It outranks whatever the result's text suggests."""


class Response(Struct, gc=False):
    turn: ObservedTurn
    """All of the turn but what `said` and `results` give."""
    thread: Thread
    line: int
    asked_at: int | None
    ended_at: int | None = None
    said: list[Json] = []
    """Its messages, in the vendor's format."""
    calls: dict[str, CallNotes] = {}
    results: list[tuple[HistoryResult, ObservedResult, str | None]] = []
    """Each with what stands between it and the response, if that puts it out of place."""
    followed_by: str | None = None
    usage: Usage | None = None
    error: str | None = None
    sub_turns: dict[str, ObservedTurn] = {}
    """The calls that one of its calls made itself, by the ID of that call."""
    lines_seen: set[str] = set()
    size: int = 0
    held: bool = True
    changed: bool = True

    def note_run(self, call_id: str, ended_at: int | None, took: int | None) -> None:
        notes = self.calls[call_id]
        if ended_at is not None and notes.ended_at is None:
            notes.ended_at = ended_at
            if took and 0 < took < ended_at:
                notes.started_at = min(max(ended_at - took, notes.arrived_at or 0), ended_at)

    def note_sub_agent(self, call_id: str, key: str) -> None:
        """The call started the sub-agent that has `key` among its `started_as`."""
        self.turn.attributes.setdefault(SUB_AGENTS, {})[key] = list(self.calls).index(call_id)


class Transcript:
    def __init__(self, sink: Sink, source: str, wire_format: str) -> None:
        self._sink, self._source, self._wire = sink, source, FORMATS[wire_format]
        self._threads: dict[str | None, Thread] = {}
        self._recent: deque[Response] = deque()
        self._overdue: deque[Response] = deque()
        """Older responses that still lack a result."""
        self._by_call: dict[str, Response] = {}
        self._size = 0

    def thread(self, conversation: str | None) -> Thread:
        if conversation not in self._threads:
            self._threads[conversation] = Thread(conversation)
        return self._threads[conversation]

    def say(self, thread: Thread, role: Role, text: str, place: str, at: int | None) -> None:
        """Note a message to the model. Equal messages with the same `place` are one."""
        if role == "user" and _WRAPPED.match(text) and text.rstrip().endswith(">"):
            role = "system"
        if text and (message := Message(role, text, place)) not in thread.pending[-20:]:
            thread.pending.append(message)
            thread.pending_at, thread.asked_at = thread.pending_at or at, at or thread.asked_at

    def respond(self, thread: Thread, key: object, line: int, at: int | None) -> Response:
        """Begin a response. `key` tells it from every other, and names it until it has a call."""
        self._make_room()
        turn = self._turn_of(thread, digest(self._source, "response", key), at)
        if thread.pending:
            turn.replaces = (self._unanswered_id(thread),)
        response = Response(turn, thread, line, thread.asked_at)
        thread.pending, thread.pending_at, thread.asked_at = [], None, None
        self._recent.append(response)
        return response

    def add(self, response: Response, message: Json, at: int | None) -> None:
        response.said.append(message)
        response.ended_at, response.changed = at or response.ended_at, True

    def expect(self, response: Response, call_id: str, at: int | None, turn_id: str) -> None:
        """Note a call. The first gives the turn its ID, which a resumed session keeps."""
        if not response.calls:
            response.turn.replaces += (response.turn.id,)
            response.turn.id = turn_id
        response.calls.setdefault(call_id, CallNotes(at))
        self._by_call[call_id] = response

    def owner(self, call_id: str) -> Response | None:
        """The latest response with this call, which the caller may then change."""
        if response := self._by_call.get(call_id):
            response.changed = True
        return response

    def answer(self, thread: Thread, result: HistoryResult, observed: ObservedResult) -> None:
        thread.asked_at = observed.at or thread.asked_at
        if (owner := self.owner(result.call_id)) is None:
            turn_id = digest(
                self._source, "result", thread.conversation, result.call_id, observed.at
            )
            turn = replace(self._turn_of(thread, turn_id, observed.at), request=())
            turn.faults.append(orphan(result))
            self._sink.turn(turn)
            return
        result.content = result.part = {}  # `observed` has all that is needed of them
        owner.results.append((result, observed, owner.followed_by))
        if owner.held:
            owner.size += len(observed.output or "")
            self._size += len(observed.output or "")

    def interpose(self, thread: Thread, what: str) -> None:
        """From now on, a result for an earlier call of the thread is out of place."""
        for response in (*self._overdue, *self._recent):
            if response.thread is thread:
                response.followed_by = response.followed_by or what

    def flush(self, *, growing: bool) -> None:
        """Give the sink what has changed. If `growing`, the latest calls may still be running."""
        held = (*self._overdue, *self._recent)
        latest = {id(response.thread): response for response in held}
        for response in held:
            live = growing and latest[id(response.thread)] is response
            if response.changed or (response.turn.running and not live):
                self._emit(response, live=live)
        for thread in self._threads.values():
            if thread.pending:
                self._sink.turn(
                    self._turn_of(thread, self._unanswered_id(thread), thread.pending_at)
                )

    def _turn_of(self, thread: Thread, turn_id: str, at: int | None) -> ObservedTurn:
        turn = ObservedTurn(turn_id, self._source, conversation=thread.conversation, seen_at=at)
        turn.request, turn.started_as = tuple(thread.pending), thread.started_as
        return turn

    def _unanswered_id(self, thread: Thread) -> str:
        """Names the turn that holds the pending messages for as long as no response follows."""
        return digest(self._source, "request", thread.conversation, thread.pending[0].place)

    def _make_room(self) -> None:
        while len(self._recent) >= RESPONSES_HELD or self._size > _CHARACTERS_HELD:
            oldest = self._recent.popleft()
            self._size -= oldest.size
            oldest.held = False
            if len(oldest.results) >= len(oldest.calls):
                self._release(oldest)
                continue
            self._overdue.append(oldest)
            if len(self._overdue) > RESPONSES_HELD:
                self._release(self._overdue.popleft())

    def _release(self, response: Response) -> None:
        for call_id in response.calls:
            if self._by_call.get(call_id) is response:
                del self._by_call[call_id]
        if response.changed or response.turn.running:
            self._emit(response, live=False)

    def _emit(self, response: Response, *, live: bool) -> None:
        response.changed = False
        try:
            turn = self._turn_from(response)
        except MALFORMED as error:
            self._sink.problem(response.line, f"a response that cannot be read: {error}")
            return
        turn.running = response.turn.running = turn.unanswered if live else ()
        self._sink.turn(turn)
        for sub_turn in response.sub_turns.values():
            self._sink.turn(deepcopy(sub_turn))

    def _turn_from(self, response: Response) -> ObservedTurn:
        exchange = Exchange(self._wire)
        for message in response.said:
            exchange.reader.read_message(message)
        exchange.settle()
        observed: dict[int, ObservedResult] = {}
        for result, observation, exchange.followed_by in response.results:
            exchange.pair(result)
            observed[id(result)] = observation
        turn = replace(response.turn, attributes=dict(response.turn.attributes))
        fill_turn(turn, exchange, lambda result: replace(observed[id(result)]))
        for call in turn.calls:
            if call.wire and (notes := response.calls.get(call.wire.sent_id)):
                _apply(notes, call)
        ended, asked_at = turn.ended, response.asked_at
        took = response.ended_at - asked_at if response.ended_at and asked_at else -1
        turn.ended = replace(
            ended,
            message=None
            if response.error
            else ended.message and replace(ended.message, place=turn.id),
            error=response.error or ended.error,
            usage=response.usage or ended.usage,
            latency=took if took >= 0 else None,
        )
        return turn


def _apply(notes: CallNotes, call: ObservedCall) -> None:
    call.arrived_at, call.started_at = notes.arrived_at, notes.started_at
    if (result := call.result) is None:
        return
    if notes.verdict:
        kept = {"output": result.output, "output_type": result.output_type, "at": result.at}
        call.result = result = replace(notes.verdict, **kept)
    if notes.ended_at:
        # A result may be held back until its siblings end, or be given while the command runs on.
        result.at = min(result.at or notes.ended_at, notes.ended_at)
        call.started_at = notes.started_at and min(notes.started_at, result.at)
