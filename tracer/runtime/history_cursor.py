"""Finds what is new in the history that comes with each turn of one conversation."""

from collections import deque
from collections.abc import Sequence
from typing import Final, NamedTuple

import msgspec
from msgspec import structs
from xxhash import xxh3_64

from ...model import Message, ResponseEnded
from ...wire import Doctor, Exchange, Request

Entry = Message | Exchange

_ENTRIES_REMEMBERED: Final = 16
_encode: Final = msgspec.json.Encoder(
    enc_hook=lambda value: getattr(value, "__dict__", None) or repr(value)
).encode_lines


class News(NamedTuple):
    entries: list[Entry]
    """The messages and the responses with calls that no earlier history held, in order."""
    rewritten: bool = False


class HistoryCursor:
    """It keeps digests and no text, so its size does not grow with the conversation."""

    def __init__(self) -> None:
        self._reader = Doctor()
        self._sent: int | None = None
        """A digest of the last history as it was sent; `None` if that was not a whole one."""
        self._count = self._chain = 0
        """How many entries it had besides system prompts, and a digest of them."""
        self._system: int | None = None
        self._latest = deque[int](maxlen=_ENTRIES_REMEMBERED)
        self._said: int | None = None
        self._has_read = False

    def read(self, request: Request) -> News:
        messages, known = request.messages, self._reader.count
        sent = xxh3_64(_lines([request.system, *messages[:known]]))
        goes_on = request.continues is None and self._sent == sent.intdigest()
        sent.update(_lines(messages[known:]))
        if goes_on:
            entries = _entries(self._reader, request._replace(messages=messages[known:]))
            news = News(entries)
            self._note(entries)
            self._sent = sent.intdigest()
        else:
            news = self._read_afresh(request, sent.intdigest())
        self._has_read = True
        # The response's text was recorded with its own turn.
        unsaid = [e for e in news.entries if type(e) is Exchange or hash(e) != self._said]
        return news._replace(entries=unsaid)

    def place(self, ended: ResponseEnded) -> ResponseEnded:
        """Give the response's text its place after the history, where that is known."""
        if self._sent is not None:
            ended = self._reader.place_response(ended)
        self._said = hash(ended.message)
        return ended

    def _read_afresh(self, request: Request, sent: int) -> News:
        self._reader = Doctor()
        entries = _entries(self._reader, request)
        rest = [entry for entry in entries if not _is_system(entry)]
        prompts = [entry for entry in entries if _is_system(entry)]
        system = hash(tuple(prompt.text for prompt in prompts if type(prompt) is Message))
        new_prompts = prompts if system != self._system else []
        if request.continues or self._holds_only_new_messages(rest):
            self._sent, self._system = None, system if prompts else self._system
            return News([_unplaced(entry) for entry in new_prompts + rest])
        # It may differ only in what is no part of the conversation, such as a cache marker.
        goes_on = self._chain == _chained(0, rest[: self._count])
        start = self._count if goes_on else self._end_of_known(rest)
        rewritten = self._has_read and not (goes_on and system == self._system)
        self._count = self._chain = 0
        self._note(rest)
        self._sent, self._system = sent, system
        return News(new_prompts + rest[start:] if self._has_read else entries, rewritten)

    def _holds_only_new_messages(self, entries: list[Entry]) -> bool:
        """Whether the vendor keeps the history, so that this one lacks the model's responses."""
        exchanges = [entry for entry in entries if type(entry) is Exchange]
        speakers = {entry.role for entry in entries if type(entry) is Message}
        if "assistant" in speakers or any(exchange.calls for exchange in exchanges):
            return False
        return self._has_read or bool(exchanges)

    def _end_of_known(self, entries: list[Entry]) -> int:
        """A history was trimmed or edited. What follows the last entry met before is new."""
        known = (at + 1 for at, entry in enumerate(entries) if _identity(entry) in self._latest)
        return max(known, default=0)

    def _note(self, entries: list[Entry]) -> None:
        counted = [entry for entry in entries if not _is_system(entry)]
        self._count += len(counted)
        self._chain = _chained(self._chain, counted)
        self._latest += map(_identity, counted[-_ENTRIES_REMEMBERED:])


def _entries(reader: Doctor, request: Request) -> list[Entry]:
    entries = [entry for entry in reader.read(request) if isinstance(entry, Entry)]
    reader.forget_answered()
    return entries


def _is_system(entry: Entry) -> bool:
    return type(entry) is Message and entry.role == "system"


def _unplaced(entry: Entry) -> Entry:
    return structs.replace(entry, place=None) if type(entry) is Message else entry


def _identity(entry: Entry) -> int:
    if isinstance(entry, Message):
        return hash(entry)
    return hash(tuple((call.id, call.name, call.arguments) for call in entry.calls))


def _chained(chain: int, entries: list[Entry]) -> int:
    for entry in entries:
        results = [r.text for r in entry.answers.values()] if type(entry) is Exchange else ()
        chain = hash((chain, _identity(entry), *results))
    return chain


def _lines(messages: Sequence[object]) -> bytes:
    """One line for each message, so that a history's digest can be continued."""
    try:
        return _encode(messages)
    except (TypeError, ValueError, RecursionError):  # such as a lone surrogate
        return ascii(messages).encode()
