"""Detects the kind of each document in a file, and hands it to that kind's reader."""

from collections.abc import Iterable
from typing import Any, Final, cast

from ...wire import MALFORMED, Json
from ...wire.registry import is_message
from .documents import Document, UnreadableError, objects
from .sources import claude_code, codex, histories
from .sources.rounds import Sink
from .spans.formats import spans_in
from .spans.otlp import BadSpansError
from .spans.pool import SpanPool

_MOST_UNKNOWN: Final = 10_000
"""How many documents of no known kind a file may start with."""
_NO_KIND: Final = "JSON of no known kind"
_KINDS: Final = (
    "a message history, a Claude Code or Codex transcript, spans as OTLP, Jaeger or plain JSON, "
    "a bundle, a journal or a store"
)


class UnknownKindError(UnreadableError):
    pass


class BrokenFileError(UnknownKindError):
    """Every document is broken, so the kind cannot be told."""


class DocumentRouter:
    """Bad lines are reported only once the file has shown itself to be of some known kind."""

    def __init__(self, sink: Sink, spans: SpanPool) -> None:
        self.kind: str | None = None
        self._sink, self._spans = sink, spans
        self._claude_code, self._codex = claude_code.ClaudeCode(sink), codex.Codex(sink)
        self._history = histories.History(sink)
        """Reads the messages and responses that are in no list, such as one on each line."""
        self._held_back: list[tuple[int, str]] = []
        self._passed_over = 0

    def read(self, document: Document) -> None:
        line, value = document.line, document.value
        if document.error:
            self._complain(line, document.error)
        elif type(value) is not list:
            self._read_value(value, line)
        elif any(map(is_message, objects(value))):
            self._read_history({}, cast("list[Any]", value), line)
        else:
            for element in cast("list[Any]", value):
                self._read_value(element, line)
        if self.kind is None:
            self._passed_over += 1
            if self._passed_over > _MOST_UNKNOWN:
                self.require_kind()

    def close(self) -> None:
        for reader in (self._claude_code, self._codex, self._history):
            reader.close()

    def require_kind(self) -> None:
        if self.kind:
            return
        if not self._passed_over:
            raise UnknownKindError("is empty")
        causes = [f"line {line}: {cause}" for line, cause in self._held_back if cause != _NO_KIND]
        if causes:
            error = BrokenFileError if len(causes) >= self._passed_over else UnknownKindError
            raise error(f"is of no known kind; {causes[0]}")
        raise UnknownKindError(f"is of no known kind; expected {_KINDS}")

    def _read_value(self, value: Any, line: int) -> None:
        try:
            if type(value) is not dict or not self._read_object(cast(Json, value), line):
                self._complain(line, _NO_KIND)
        except BadSpansError as error:
            self._complain(line, str(error))
        except (*MALFORMED, OverflowError) as error:
            self._complain(line, f"a record of an unexpected shape ({error!r:.120})")

    def _read_object(self, document: Json, line: int) -> bool:
        if claude_code.is_claude_code(document):
            self._found(claude_code.SOURCE)
            self._claude_code.read(document, line)
        elif codex.is_codex(document):
            self._found(codex.SOURCE)
            self._codex.read(document, line)
        elif is_message(document):
            self._found(histories.SOURCE)
            self._history.read(document, line)
        elif (messages := histories.messages_in(document)) is not None:
            self._read_history(document, messages, line)
        elif (found := spans_in(document)) is not None:
            self._found(found[0])
            self._spans.add(found[1])
        else:
            # Agents keep adding kinds of record that have no bearing on calls.
            return "type" in document
        return True

    def _read_history(self, request: Json, messages: Iterable[Any], line: int) -> None:
        self._found(histories.SOURCE)
        # Such a request holds only what is new, so its calls may be in a response further up.
        continues = request.get("previous_response_id")
        history = self._history if continues else histories.History(self._sink)
        history.read_request(request)
        for number, message in enumerate(messages, 1):
            try:
                history.read(message, line)
            except MALFORMED as error:
                self._complain(line, f"message {number} has an unexpected shape ({error!r:.120})")
        if not continues:
            history.close()
            self._history.follow(history)

    def _found(self, kind: str) -> None:
        if self.kind is None:
            self.kind = kind
            for line, cause in self._held_back:
                self._sink.problem(line, cause)

    def _complain(self, line: int, cause: str) -> None:
        if self.kind:
            self._sink.problem(line, cause)
        elif len(self._held_back) < _MOST_UNKNOWN:
            self._held_back.append((line, cause))
