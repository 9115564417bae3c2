"""The conversations that one executor knows, and which of them a turn belongs to."""

import asyncio
import threading
import time
from collections.abc import Hashable, Iterable, Mapping
from contextlib import suppress
from hashlib import blake2b
from typing import Final
from weakref import WeakKeyDictionary

import msgspec
from msgspec import structs

from ...model import (
    CallArrived,
    CallFinished,
    HistoryFault,
    Message,
    RequestRead,
    ResponseEnded,
    TurnRecord,
)
from ...model.failure import NO_RESULT, Failure, read_failure
from ...wire import (
    MALFORMED,
    Exchange,
    HistoryReader,
    HistoryResult,
    Request,
    WireCall,
    read_request,
)
from ...wire.arguments import parsed_or_empty
from ...wire.call_ids import is_unique
from ..core.memory import Memory
from ..tools.tool import AnyTool
from ..tools.toolbox import Toolbox
from .guards import first_key, lock
from .history_cursor import HistoryCursor
from .recent import Recent

MAX_CONVERSATIONS: Final = 50_000
_MAX_CLUES: Final = 100_000


class LiveConversation:
    __slots__ = ("cursor", "is_guess", "memory", "name", "opening")

    def __init__(self, name: str | None, memory: Memory) -> None:
        self.name = name
        self.memory = memory
        self.cursor: HistoryCursor | None = None
        self.opening: list[str] | None = None
        """Its texts so far, while it is known only by a history in which no call was made."""
        self.is_guess = False
        """Whether another conversation that began in the same words would be taken for it."""

    @property
    def key(self) -> Hashable:
        """Equal for the same conversation in every executor of the process."""
        return self if self.name is None else self.name

    def outcomes(self) -> dict[str, bool]:
        with lock:
            return self.memory.outcomes()

    def note_outcomes(self, outcomes: Mapping[str, bool]) -> None:
        with lock:
            self.memory.note_outcomes(outcomes)


class Conversations:
    def __init__(self, toolbox: Toolbox, *, record_messages: bool) -> None:
        self._record_messages = record_messages
        self._toolbox = toolbox
        self._named = Recent[str, LiveConversation](MAX_CONVERSATIONS)
        self._unnamed = WeakKeyDictionary[object, LiveConversation]()
        self._names = Recent[str, str](_MAX_CLUES)
        """The conversation that each call ID, response ID or opening was seen in."""
        self._witnessed = Recent[Hashable, Failure | None](_MAX_CLUES)
        """How calls ended whose results a framework words. `None` is a success."""

    def find(
        self, name: str | None, history: object, caller: object
    ) -> tuple[LiveConversation, list[RequestRead | HistoryFault]]:
        """A new turn's conversation, and what is new in the history."""
        if history is None:
            return self._by_name(name) if name else self._by_caller(caller or _caller()), []
        request = read_request(history)
        try:
            conversation = self._by_name(name) if name else self._by_history(request)
            return conversation, self._read(conversation, request)
        except MALFORMED as error:
            raise TypeError(f"`history` holds a message that cannot be read: {error!r}") from error

    def name_after(
        self, conversation: LiveConversation, turn_id: str, first: CallArrived | ResponseEnded
    ) -> str:
        """Name a conversation after its first call, or its turn if the response has no calls."""
        texts, conversation.opening = conversation.opening or [], None
        if isinstance(first, CallArrived):
            clue = _clue(texts, first.call_id, first.name, first.arguments)
            conversation.is_guess = not is_unique(first.call_id)
            name = conversation.name or _name_for(clue)
        else:
            clue = _text_clue([*texts, first.message.text if first.message else ""])
            name = conversation.name or _name_for(turn_id)
        conversation.name = name
        with lock:
            self._names.put(clue, name)
            self._named.put(name, conversation)
        return name

    def note_turn(self, name: str, turn: TurnRecord) -> None:
        """A later history may hold only the turn's results, or begin in the middle."""
        with lock:
            for clue in (
                turn.response_id,
                *(call.id for call in turn.calls[turn.response.withdrawn :][:1]),
            ):
                if clue:
                    self._names.put(clue, name)

    def witness(
        self, conversation: LiveConversation, call_id: str, finish: CallFinished | None
    ) -> None:
        """Believe this over a later history. `finish` is `None` for a call that was turned away."""
        failure = NO_RESULT if finish and finish.effect == "unknown" else _CLEAN_FAILURE
        succeeded = finish and finish.outcome == "ok"
        with lock:
            self._witnessed.put(_call_key(conversation, call_id), None if succeeded else failure)

    def _by_caller(self, caller: object) -> LiveConversation:
        """The one conversation of the turns that a task or thread runs with no name or history."""
        return self._unnamed.get(caller) or self._unnamed.setdefault(caller, self._new(None))

    def _by_name(self, name: str) -> LiveConversation:
        with lock:
            return self._named.put(name, self._named.get(name) or self._new(name))

    def _by_history(self, request: Request) -> LiveConversation:
        """A conversation is known by its first call. Before that, `name_after` has to name it."""
        texts, first, answered = _opening(request)
        clue = _clue(texts, first.id, first.name, first.arguments) if first else None
        for known in filter(None, (clue, answered, request.continues)):
            if name := self._names.get(known):
                return self._by_name(name)
        if clue:
            conversation = self._by_name(_name_for(clue))
            conversation.is_guess = not (first and is_unique(first.id))
            return conversation
        # Only one history may go on from a response, as many conversations begin with "Hello".
        with lock:
            name = self._names.pop(_text_clue(texts[:-1]), None)
        conversation = self._by_name(name) if name else self._new(None)
        conversation.opening = texts
        return conversation

    def _read(
        self, conversation: LiveConversation, request: Request
    ) -> list[RequestRead | HistoryFault]:
        """Tell the guards what is new in a history, and give the events that record it."""
        with lock:
            cursor = conversation.cursor = conversation.cursor or HistoryCursor()
            news = cursor.read(request)
            if news.rewritten and conversation.is_guess:
                cursor = conversation.cursor = HistoryCursor()
                conversation.memory, news = self._new(None).memory, cursor.read(request)
        for entry in news.entries:
            if isinstance(entry, Exchange):
                self._retell(entry, conversation)
            elif entry.role == "user":
                conversation.memory.note_user_message()
        messages = tuple(entry for entry in news.entries if isinstance(entry, Message))
        faults = (f for entry in news.entries if isinstance(entry, Exchange) for f in entry.faults)
        # A fault's position is that of an earlier response's call, so it means nothing here.
        invalid = [structs.replace(f, position=None) for f in faults if f.rule == "invalid_history"]
        request_read = RequestRead(0, messages if self._record_messages else (), news.rewritten)
        return [request_read, *invalid] if request_read.messages or news.rewritten else [*invalid]

    def _retell(self, exchange: Exchange, conversation: LiveConversation) -> None:
        memory = conversation.memory
        for position, sent in enumerate(exchange.calls):
            prepared = self._toolbox.prepare(sent, position, None)
            call = prepared.arrival
            result = exchange.answers.get(position)
            failure = _failure_in(result, prepared.tool)
            with lock:
                if not (result and read_failure(result.text)):
                    # An ID such as `call_0` comes again, so what is known of it serves only once.
                    recall = self._witnessed.get if is_unique(sent.id) else self._witnessed.pop
                    failure = recall(_call_key(conversation, sent.id), failure)
                memory.note_call(call)
                if failure is None:
                    memory.note_success(call)
                elif failure.effect == "unknown":
                    key = failure.idempotency_key or first_key(call)
                    memory.note_unknown_effect(call, key, time.monotonic(), retold=True)

    def _new(self, name: str | None) -> LiveConversation:
        return LiveConversation(name, Memory(self._toolbox.required, self._toolbox.identify))


_CLEAN_FAILURE: Final = Failure(outcome="error", message="", effect="none", send_again=False)


def _caller() -> object:
    try:
        return asyncio.current_task() or threading.current_thread()
    except RuntimeError:  # no event loop is running
        return threading.current_thread()


def _call_key(conversation: LiveConversation, call_id: str) -> Hashable:
    return call_id if is_unique(call_id) else (conversation.name, call_id)


def _failure_in(result: HistoryResult | None, tool: AnyTool | None) -> Failure | None:
    """`None` for a success. An error in other words than Turnscope's leaves the effect unknown."""
    if result is None or result.running:
        return NO_RESULT
    if own := read_failure(result.text):
        return own
    with suppress(Exception):  # `failed` was written for the handler's value, not for its text
        if tool and tool.is_failure(result.text):
            return _CLEAN_FAILURE
    return NO_RESULT if result.failed else None


def _opening(request: Request) -> tuple[list[str], WireCall | None, str | None]:
    """The texts before a history's first call, that call, and the ID in a result without a call."""
    reader, texts, answered = HistoryReader(), list[str](), None
    for start in range(0, len(request.messages), 8):
        some = request._replace(messages=request.messages[start : start + 8])
        for entry in reader.read(some):
            if isinstance(entry, Exchange) and entry.calls:
                said = entry.ended.message
                return texts[:-1] if said and said.text else texts, entry.calls[0], answered
            if isinstance(entry, Message) and entry.role != "system":
                texts.append(entry.text)
            elif isinstance(entry, HistoryResult) and is_unique(entry.call_id or ""):
                answered = answered or entry.call_id
    return texts, None, answered


def _clue(texts: list[str], call_id: str, name: str, arguments: str | None) -> str:
    """What tells a conversation by its first call. IDs such as `call_0` tell nothing."""
    if is_unique(call_id):
        return call_id
    spelled = msgspec.json.encode(parsed_or_empty(arguments), order="sorted").decode()
    return _text_clue([*texts, name, spelled])


def _text_clue(texts: Iterable[str]) -> str:
    return blake2b(ascii([*texts]).encode(), digest_size=16).hexdigest()


def _name_for(clue: str) -> str:
    return "conv-" + blake2b(clue.encode(), digest_size=6).hexdigest()
