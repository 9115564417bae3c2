"""Reads a history in any format as neutral messages, and responses paired with their results."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Final, cast

from msgspec.structs import replace

from ..model import ResponseEnded
from ..model.messages import Message
from ..model.wording import shorten
from .exchange import Exchange, Key, keys_of, orphan
from .flaws import Request
from .format import Format, HistoryResult
from .registry import FORMATS, PLAIN, format_of_message, format_of_response, read_whole
from .shapes import MALFORMED, Json, as_sent, text_in, text_of, without

Entry = Message | Exchange | HistoryResult
_SYSTEM_ROLES: Final = ("system", "developer")


def read_request(history: object) -> Request:
    """Takes a list of messages or a whole request body."""
    if isinstance(history, Request):
        return history
    if (body := as_sent(history)) is None:
        if isinstance(history, str | bytes) or not isinstance(history, Iterable):
            raise TypeError(f"a history is a list of messages or a request, not {history!r:.80}")
        return Request(_listed(cast("Iterable[Any]", history)))
    if (field := messages_field(body)) is None:
        raise TypeError(f"a request with the keys {list(body)[:8]} holds no messages")
    messages, thread = body[field], as_sent(body.get("thread")) or {}
    return Request(
        [messages] if isinstance(messages, str) or as_sent(messages) else _listed(messages),
        next(filter(None, (wire.system_in(body) for wire in FORMATS.values())), None),
        text_of(body.get("model") or body.get("modelId")) or None,
        text_of(body.get("previous_response_id") or thread.get("previous_message_id")) or None,
        without(body, field),
    )


def messages_field(body: Json) -> str | None:
    return next((w.messages_field for w in FORMATS.values() if w.messages_field in body), None)


def _listed(messages: Iterable[Any]) -> Sequence[Any]:
    return messages if isinstance(messages, Sequence) else list(messages)


def as_message(given: object) -> Json:
    """The message as JSON. It is a copy only if it is, or holds, an SDK's objects."""
    message = {"role": "user", "content": given} if isinstance(given, str) else as_sent(given)
    if message is None:
        raise TypeError(f"a history holds messages, as dicts or SDK objects, not {given!r:.80}")
    for field in message:
        if type(message[field]) is list and any(map(_is_sdk_object, message[field])):
            message = message | {field: [as_sent(part) or part for part in message[field]]}
    return message


def _is_sdk_object(part: object) -> bool:
    return type(part) is not dict and (hasattr(part, "model_dump") or isinstance(part, Mapping))


class HistoryReader:
    """Reads one conversation, and continues where it stopped when it is given more of it."""

    def __init__(self, wire: Format | None = None, *, every_response: bool = False) -> None:
        """With `every_response`, a response without calls gives an `Exchange` too."""
        self.count = 0
        """How many messages it has read."""
        self._wire, self._every_response = wire, every_response
        self._request = Request(())
        self._entries: list[Entry] = []
        self._open: Exchange | None = None
        """The response to which the next message may still add."""
        self._awaiting: list[Exchange] = []
        """The responses whose results may stand here."""
        self._owners: dict[Key, Exchange] = {}
        """IDs may be used again, so a result belongs to the latest call with its ID."""
        self._last_role = ""
        self._last_wire: Format | None = None
        """The format of the last message, if its shape told."""
        self._anchor, self._texts_since = "", 0
        self._anchor_uses: Counter[str] = Counter()

    def read(self, history: object) -> list[Entry]:
        request = read_request(history)
        if request.system and request.system != self._request.system:
            self._entries.append(Message("system", request.system, "+0"))
        self._request = request._replace(messages=(), system=request.system or self._request.system)
        entries: list[Entry] = []
        try:
            for message in request.messages:
                entries += self.read_message(message)
        except MALFORMED as error:
            raise TypeError(f"message {self.count} has an unexpected shape: {error}") from error
        return entries + self.flush()

    def read_message(self, given: object) -> list[Entry]:
        """A response is held back while later messages may add to it; `flush` gives it."""
        self.count += 1
        message = as_message(given)
        wire = self._last_wire = self._wire or format_of_message(message)
        if wire is None and "role" not in message:
            self._read_saved_response(message)
        elif (role := (wire := wire or PLAIN).role_of(message)) == "assistant":
            self._read_assistant(wire, message)
        else:
            self._read_client(wire, message, role)
        return self._take_entries()

    def flush(self) -> list[Entry]:
        self._close_response()
        return self._take_entries()

    def place_response(self, ended: ResponseEnded) -> ResponseEnded:
        """Give its place to the text of the response that follows what has been read."""
        if ended.message is None:
            return ended
        return replace(ended, message=replace(ended.message, place=self._next(ended.message.place)))

    def forget(self, exchange: Exchange) -> None:
        """A later result for one of its calls will be an orphan."""
        for key in exchange.positions:
            if self._owners.get(key) is exchange:
                del self._owners[key]

    def forget_answered(self) -> None:
        self._owners = {key: owner for key, owner in self._owners.items() if not owner.answered}

    def _take_entries(self) -> list[Entry]:
        entries, self._entries = self._entries, []
        return entries

    def _next(self, anchor: str | None) -> str:
        """The place of the next text; it has an `anchor` if it is of a response with calls."""
        if anchor is None:
            return f"{self._anchor}+{self._texts_since + 1}"
        uses = self._anchor_uses[anchor]
        return f"{anchor}#{uses + 1}" if uses else anchor

    def _read_saved_response(self, body: Json) -> None:
        self._close_response()
        self._interpose("a later response")
        self._open = Exchange(format_of_response(body), self.count - 1, read_whole(body))
        self._close_response()

    def _read_assistant(self, wire: Format, message: Json) -> None:
        if self._open is None or self._open.wire is not wire:
            self._close_response()
            # Where messages hold blocks, adjacent messages of one role count as one.
            adjacent = self._last_role == "assistant"
            if not (adjacent and all(other.wire.parts_field for other in self._awaiting[-1:])):
                self._interpose("a later assistant message")
        self._last_role = "assistant"
        exchange = self._open or Exchange(wire, self.count - 1)
        exchange.add(message, self.count - 1)
        self._open = exchange
        if not wire.spans_messages:
            self._close_response()

    def _close_response(self) -> None:
        exchange, self._open = self._open, None
        if exchange is None:
            return
        exchange.settle()
        exchange.ended = self.place_response(exchange.ended)
        if text := exchange.ended.message:
            self._entries.append(text)
            self._texts_since += 1
        if (anchor := exchange.reader.anchor) is not None:
            self._anchor, self._texts_since = self._next(anchor), 0
            self._anchor_uses[anchor] += 1
            self._owners |= dict.fromkeys(exchange.positions, exchange)
            self._add(exchange)
        elif self._every_response:
            self._entries.append(exchange)

    def _add(self, exchange: Exchange) -> None:
        self._awaiting.append(exchange)
        self._entries.append(exchange)

    def _read_client(self, wire: Format, message: Json, role: str) -> None:
        self._close_response()
        self._last_role = role
        parts = wire.parts(message)
        results = [wire.read_result(part) for part in parts]
        if not any(results):
            self._interpose(f"a {shorten(text_of(role), 20)} message (message {self.count})")
            parts = parts if wire.parts_field else message.get("content")
        else:
            for number, (part, result) in enumerate(zip(parts, results, strict=True), 1):
                if result:
                    result.index, result.part = self.count - 1, part
                    self._pair(wire, result)
                else:
                    kind = shorten(text_of(part.get("type") or next(iter(part), "blank")), 20)
                    self._interpose(f"a {kind} block (block {number} of message {self.count})")
        if text := text_in(parts):
            # A system message is not counted, as only some logs of a conversation hold it.
            self._texts_since += role not in _SYSTEM_ROLES
            place = f"{self._anchor}+{self._texts_since}"
            self._entries.append(
                Message("system" if role in _SYSTEM_ROLES else "user", text, place)
            )

    def _pair(self, wire: Format, result: HistoryResult) -> None:
        if owner := next(filter(None, map(self._owners.get, keys_of(result))), None):
            owner.pair(result)
        else:
            if not self._awaiting:
                self._add(Exchange(wire, self.count - 1))
            earlier = self._request.continues
            why = f" in this file; the request continues {earlier}" if earlier else ""
            self._awaiting[-1].faults.append(orphan(result, f"answers no call{why}"))
        self._entries.append(result)

    def _interpose(self, what: str) -> None:
        for exchange in self._awaiting:
            exchange.followed_by = what
        self._awaiting.clear()
