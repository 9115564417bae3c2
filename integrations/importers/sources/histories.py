"""Message histories, request bodies and saved responses, in any format or framework's form."""

import re
from collections import Counter, OrderedDict
from typing import Any, Final, NamedTuple

from msgspec.structs import replace

from ....model import Message
from ....wire import MALFORMED, Doctor, Exchange, HistoryReader, HistoryResult, Json, read_request
from ....wire.call_ids import is_unique
from ....wire.history import Entry, as_message
from ....wire.shapes import text_of, without
from ..dialects import in_wire_format
from ..dialects.chat_messages import DETAILS, Details
from ..observed import ConversationName, ObservedHistory, ObservedResult, ObservedTurn
from .exchanges import RESPONSES_HELD, fill_turn, observed_result
from .records import refuse_unread_calls, sign_of_call
from .sink import Sink

SOURCE: Final = "history"

_CONVERSATION_FIELDS: Final = ("conversation_id", "session_id", "thread_id", "chat_id")
_RUN_FIELD: Final = re.compile(
    r"(?:task|instance|sample|problem|example|run|trial|episode|simulation)(?:_?(?:id|index))?"
    r"|seed|epoch",
    re.IGNORECASE,
)
_HISTORIES_HELD: Final = 64
_NO_DETAILS: Final = Details()


class _Held(NamedTuple):
    exchange: Exchange
    request: tuple[Message, ...]
    slot: str


class History:
    """Reads one conversation, a message at a time."""

    def __init__(self, sink: Sink, labels: Json) -> None:
        self.changed = False
        self._sink, self._labels = sink, labels
        self._reader = Doctor(every_response=True)
        self._converted = False
        """Whether a message was converted, so that no vendor's rules for its form apply."""
        self._name = ConversationName(conversation_in(labels))
        self.is_named = self._name.value is not None
        """Whether its records say which conversation they are of, and so may be interleaved."""
        self._model: str | None = None
        self._held: list[_Held] = []
        self._pending: list[Message] = []
        self._details: dict[int | None, Details] = {}
        """By the index of their message."""
        self._anchor, self._responses_since = "", 0
        self._anchor_uses: Counter[str] = Counter()
        self._running = False
        self._split = False
        """Whether its earlier turns have gone to the store as a part of their own."""

    @property
    def awaits_response(self) -> bool:
        return bool(self._pending or (self._held and self._held[-1].exchange.answers))

    def read_request(self, body: Json) -> None:
        """Read the fields around its messages."""
        request = read_request(body or ())._replace(messages=())
        self._model = request.model or self._model
        self._take(self._reader.read(request))

    def read(self, given: Json, where: str) -> None:
        self.changed = True
        for message in in_wire_format(given):
            self._converted |= message is not given
            if DETAILS in message:
                self._details[self._reader.count] = message.pop(DETAILS)
            self._take(entries := self._reader.read_message(message))
            # The reader holds some calls back, so a suspect message is read again by itself.
            suspect = not _holds_calls(entries[-1:]) and sign_of_call(message)
            if suspect and not _holds_calls(HistoryReader().read([message])):
                refuse_unread_calls(message, where)
        if len(self._held) >= 2 * RESPONSES_HELD:
            self._release(self._held[:RESPONSES_HELD])

    def end_response(self) -> None:
        self._take(self._reader.flush())

    def flush(self, *, growing: bool) -> None:
        """Give the sink the history so far. If `growing`, its latest calls may be running."""
        if not growing:
            self.end_response()
        if not (self.changed or (self._running and not growing)):
            return
        history = self._observed(self._held, self._name if self._split else replace(self._name))
        for turn in history.turns[history.open_from :] if growing else ():
            turn.running = turn.unanswered
        if self._pending:
            history.turns.append(self._turn(tuple(self._pending)))
            history.slots.append(self._next_slot)
        self.changed, self._running = False, growing
        if history.turns:
            self._sink.history(history)

    @property
    def _next_slot(self) -> str:
        return f"{self._anchor}+{self._responses_since}"

    def _take(self, entries: list[Entry]) -> None:
        for entry in entries:
            if isinstance(entry, Exchange):
                self._held.append(_Held(entry, tuple(self._pending), self._next_slot))
                self._pending, self.changed = [], True
                self._responses_since += 1
                if entry.calls:
                    first = entry.calls[0].sent_id
                    self._anchor_uses[first] += 1
                    self._anchor, self._responses_since = f"{first}#{self._anchor_uses[first]}", 0
            elif isinstance(entry, Message) and entry.role != "assistant":
                self._pending.append(entry)

    def _release(self, oldest: list[_Held]) -> None:
        self._sink.history(self._observed(oldest, self._name))
        self._split = True
        for held in oldest:
            self._reader.forget(held.exchange)
        del self._held[: len(oldest)]
        start = self._held[0].exchange.index
        self._details = {at: kept for at, kept in self._details.items() if (at or 0) >= start}

    def _observed(self, held: list[_Held], name: ConversationName) -> ObservedHistory:
        turns = [self._turn(request, exchange) for exchange, request, _ in held]
        still_open = (
            at for at, h in enumerate(held) if h.exchange.calls and not h.exchange.followed_by
        )
        run = {key: value for key, value in self._labels.items() if _RUN_FIELD.fullmatch(key)}
        return ObservedHistory(
            turns, [h.slot for h in held], next(still_open, len(held)), run, name
        )

    def _turn(self, request: tuple[Message, ...], exchange: Exchange | None = None) -> ObservedTurn:
        turn = ObservedTurn("", SOURCE, attributes=dict(self._labels), request=request)
        if exchange is None:
            return turn
        details = self._details.get(exchange.index, _NO_DETAILS)
        turn.response_id, turn.model = details.response_id, details.model or self._model
        fill_turn(turn, exchange, self._observe)
        if self._converted:
            turn.faults = [fault for fault in turn.faults if fault.rule != "invalid_history"]
        if details is not _NO_DETAILS:
            said = {"stop_reason": details.stop_reason, "usage": details.usage}
            turn.ended = replace(turn.ended, **said, latency=details.latency)
            turn.seen_at = details.at
            for call in turn.calls:
                call.arrived_at = details.at
        return turn

    def _observe(self, result: HistoryResult) -> ObservedResult:
        return observed_result(result, self._details.get(result.index, _NO_DETAILS).at)


class Histories:
    """Sorts the lists, messages and saved responses of one file into histories."""

    def __init__(self, sink: Sink) -> None:
        self._sink = sink
        self._current: History | None = None
        self._resumable: OrderedDict[str, History] = OrderedDict()
        """Those that a later record may continue, by their conversation or latest response."""
        self._requests_in_a_row = 0
        self._request_line = 0
        self._interleaved = False
        """Whether a response may belong to another request than the one before it."""

    def read_list(self, messages: list[Any], request: Json, labels: Json, line: int) -> None:
        # Such a request holds only what is new, so its calls may be in a response further up.
        continues = read_request(request or ()).continues
        history = self._resumable.pop(continues, None) if continues else None
        history = self._switch_to(history or History(self._sink, labels))
        self._requests_in_a_row, self._request_line = self._requests_in_a_row + 1, line
        history.read_request(request)
        for number, message in enumerate(messages, 1):
            try:
                history.read(as_message(message), f"message {number} of line {line}")
            except MALFORMED as error:
                refuse_unread_calls(message, f"message {number} of line {line}")
                self._sink.problem(
                    line, f"message {number} has an unexpected shape ({error!r:.120})"
                )
        history.end_response()
        if history.is_named:  # a list holds all of its conversation so far
            history.flush(growing=False)

    def read_message(self, message: Json, labels: Json, line: int) -> None:
        """Read a message or saved response that is in no list, such as one on each line."""
        is_response = "choices" in message or ("model" in message and "id" in message)
        labels = labels | {
            field: message[field] for field in _CONVERSATION_FIELDS if field in message
        }
        history = self._current
        if (name := conversation_in(labels)) and self._request_line != line:
            history = self._resumable.get(name)
        elif is_response and not self._is_awaited(message, line):
            history = None
        history = self._switch_to(history or History(self._sink, labels))
        history.read(without(message, *_CONVERSATION_FIELDS), f"line {line}")
        if key := name or (is_response and text_of(message.get("id"))):
            self._resumable[key] = history
            self._resumable.move_to_end(key)
            if len(self._resumable) > _HISTORIES_HELD:
                self._resumable.popitem(last=False)[1].flush(growing=False)

    def flush(self, *, growing: bool) -> None:
        for history in filter(None, (*self._resumable.values(), self._current)):
            history.flush(growing=growing)

    def _switch_to(self, history: History) -> History:
        left, self._current = self._current, history
        if left and left is not history and not left.is_named:
            left.flush(growing=False)
        return history

    def _is_awaited(self, response: Json, line: int) -> bool:
        """Whether the response is the next in the current history."""
        self._interleaved |= self._requests_in_a_row > 1
        self._requests_in_a_row = 0
        if not (self._current and self._current.awaits_response):
            return False
        if line == self._request_line or not self._interleaved:
            return True
        # By its random call ID, the next request of its own conversation will claim it.
        exchanges = (e for e in HistoryReader().read([response]) if isinstance(e, Exchange))
        return not any(is_unique(call.sent_id) for e in exchanges for call in e.calls)


def _holds_calls(entries: list[Entry]) -> bool:
    return any(
        isinstance(e, HistoryResult) or (isinstance(e, Exchange) and e.calls) for e in entries
    )


def conversation_in(labels: Json) -> str | None:
    return text_of(next(filter(None, map(labels.get, _CONVERSATION_FIELDS)), None)) or None
