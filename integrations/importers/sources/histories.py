"""Message histories, request bodies and saved responses, in any wire format."""

import re
from hashlib import blake2b
from typing import Any, Final

import msgspec

from ....model.messages import Message
from ....wire import Exchange, HistoryReader, HistoryResult, Json, read_request
from ....wire.history import Entry, messages_field
from ....wire.registry import is_message
from ....wire.shapes import without
from ..documents import UnreadableError, objects
from ..observed import Lineage, ObservedTurn, digest, is_unique
from .rounds import Round, Rounds, Sink, observed_result

SOURCE: Final = "history"

_FOREIGN_CALLS: Final = ("tool-call", "tool_call")
# What agents put in place of an old result to save context, such as LangChain's `[cleared]`.
_CLEARED: Final = re.compile(r"\[[\w ]{0,40}\bcleared\b[\w ]{0,40}\]")
_encode: Final = msgspec.json.Encoder(order="sorted").encode


def messages_in(document: Json) -> list[Any] | None:
    """The history in a request body."""
    field = messages_field(document)
    return document[field] if field and any(map(is_message, objects(document[field]))) else None


class History:
    """Reads one conversation, a message at a time, and gives each of its turns an ID."""

    def __init__(self, sink: Sink) -> None:
        self._reader = HistoryReader()
        self._rounds = Rounds(sink, self._release)
        self._held: dict[int, Round] = {}
        """By the identity of each of its calls."""
        self._past = blake2b(digest_size=16, key=sink.key)
        """A digest of all that was said so far. It tells turns apart where call IDs do not."""
        self._lineage = Lineage(None)
        self._model: str | None = None
        self._line = 0
        self._follows_request = False
        self._unnamed: Round | None = None
        """A round with no calls, which takes its ID from the orphan result that comes next."""

    def follow(self, request: "History") -> None:
        """A response logged next is then the turn that it will be in the following request."""
        self._past = request._past.copy()
        self._follows_request = True

    def read_request(self, body: Json) -> None:
        """Read the fields around its messages."""
        request = read_request(body or ())._replace(messages=())
        self._model = request.model
        self._take(self._reader.read(request))

    def read(self, message: Json, line: int) -> None:
        self._line = line
        blocks = objects(message.get("content"))
        if any(block.get("type") in _FOREIGN_CALLS for block in blocks):
            raise UnreadableError("holds tool calls in a form that is no vendor's")
        if not ("role" in message or "type" in message or self._follows_request):
            self._note(message.get("id"))  # only its ID tells one saved response from another
        self._follows_request = False
        self._take(self._reader.read_message(message))

    def close(self) -> None:
        self._take(self._reader.flush())
        self._rounds.close()

    def _take(self, entries: list[Entry]) -> None:
        for entry in entries:
            if isinstance(entry, Message):
                self._note(entry.text)
            elif isinstance(entry, Exchange):
                self._open(entry)
            else:
                self._answer(entry)

    def _open(self, exchange: Exchange) -> None:
        # Nothing says that the saved responses in one file are of one conversation.
        lineage = Lineage(None, named=False) if exchange.model else self._lineage
        turn = ObservedTurn("", SOURCE, model=self._model, lineage=lineage)
        opened = self._rounds.open(Round(turn, self._line, exchange))
        if not exchange.calls:
            self._unnamed = opened
            return
        if not (exchange.ended.message or exchange.wire.spans_messages):
            self._note("")
        for draft in exchange.reader.drafts:
            self._rounds.weigh(opened, self._note(without(draft.sent, "cache_control", "status")))
        first = exchange.calls[0].sent_id
        known_by_id = is_unique(first) and self._rounds.owner(first) is None
        turn.id = digest("call", first) if known_by_id else self._past.hexdigest()
        for call in exchange.calls:
            self._rounds.expect(opened, call.sent_id)
            self._held[id(call)] = opened

    def _answer(self, result: HistoryResult) -> None:
        observed, call_id = observed_result(result), result.call_id
        self._note([call_id or result.name or "", observed.output, observed.failed])
        if _CLEARED.fullmatch(observed.output or ""):
            observed.output = None
        if owner := self._held.get(id(result.call)):
            self._rounds.answer(owner, result, observed)
        elif self._unnamed:
            turn_id = digest("result", call_id) if is_unique(call_id) else self._past.hexdigest()
            self._unnamed.turn.id, self._unnamed = turn_id, None

    def _release(self, exchange: Exchange) -> None:
        self._reader.forget(exchange)
        for call in exchange.calls:
            del self._held[id(call)]

    def _note(self, said: object) -> int:
        encoded = _encode(said)
        self._past.update(encoded)
        return len(encoded)
