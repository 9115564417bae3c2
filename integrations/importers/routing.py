"""Detects the kind of each document in a file, and hands it to that kind's reader."""

from collections.abc import Callable
from typing import Any, Final, cast

from ...tracer.spans import Span
from ...wire import MALFORMED, Json
from .dialects import is_message
from .documents import Document, UnreadableError, objects
from .sources import claude_code, codex, gemini_cli, histories
from .sources.records import histories_in, refuse_unread_calls
from .sources.sink import Sink
from .spans.formats import spans_in
from .spans.otlp import BadSpansError

_MOST_UNKNOWN: Final = 10_000
"""How many documents of no known kind a file may start with."""
_NO_KIND: Final = "JSON of no known kind"
_KINDS: Final = (
    "a message history, a Claude Code, Codex or Gemini CLI transcript, spans as OTLP, Jaeger, "
    "Langfuse or plain JSON, a bundle, a journal or a store"
)


class UnknownKindError(UnreadableError):
    pass


class BrokenFileError(UnknownKindError):
    """Every document is broken, so the kind cannot be told."""


class DocumentRouter:
    """Bad lines are reported only once the file has shown itself to be of some known kind."""

    def __init__(self, sink: Sink, on_spans: Callable[[list[Span]], None]) -> None:
        self.kind: str | None = None
        self._sink, self._on_spans = sink, on_spans
        self._claude_code, self._codex = claude_code.ClaudeCode(sink), codex.Codex(sink)
        self._gemini_cli, self._histories = gemini_cli.GeminiCli(sink), histories.Histories(sink)
        self._held_back: list[tuple[int, str]] = []
        self._passed_over = 0

    def read(self, document: Document) -> None:
        line, value = document.line, document.value
        if document.error:
            self._complain(line, document.error)
        elif type(value) is list:
            self._read_list(cast("list[Any]", value), line)
        else:
            self._read_value(value, line)
        if self.kind is None:
            self._passed_over += 1
            if self._passed_over > _MOST_UNKNOWN:
                self.require_kind()

    def flush(self, *, growing: bool) -> None:
        """Give the sink all that was read so far. If `growing`, more of the file may come."""
        for agent in (self._claude_code, self._codex, self._gemini_cli):
            agent.transcript.flush(growing=growing)
        self._histories.flush(growing=growing)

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

    def _read_list(self, values: list[Any], line: int) -> None:
        if any(map(is_message, objects(values))):
            self._found(histories.SOURCE)
            self._histories.read_list(values, {}, {}, line)
            return
        for value in values:
            if any(map(is_message, objects(value))):
                self._read_list(value, line)
            else:
                self._read_value(value, line)

    def _read_value(self, value: Any, line: int) -> None:
        try:
            if type(value) is not dict or not self._read_object(cast(Json, value), line):
                self._complain(line, _NO_KIND)
        except BadSpansError as error:
            self._complain(line, str(error))
        except (*MALFORMED, OverflowError) as error:
            self._complain(line, f"a record of an unexpected shape ({error!r:.120})")

    def _read_object(self, document: Json, line: int) -> bool:
        if self.kind == gemini_cli.SOURCE or gemini_cli.is_gemini_cli(document):
            self._found(gemini_cli.SOURCE)
            self._gemini_cli.read(document, line)
        elif claude_code.is_claude_code(document):
            self._found(claude_code.SOURCE)
            self._claude_code.read(document, line)
        elif codex.is_codex(document):
            self._found(codex.SOURCE)
            self._codex.read(document, line)
        elif is_message(document):
            self._found(histories.SOURCE)
            self._histories.read_message(document, {}, line)
        elif (found := spans_in(document)) is not None:
            self._found(found[0])
            self._on_spans(found[1])
        elif "type" in document and self.kind in (claude_code.SOURCE, codex.SOURCE):
            pass  # agents keep adding kinds of record that have no bearing on calls
        elif not self._read_record(document, line):
            refuse_unread_calls(document, f"line {line}")
            if "type" in document and "sessionId" in document:  # such as `queue-operation`
                self._found(claude_code.SOURCE)
            return "type" in document
        return True

    def _read_record(self, record: Json, line: int) -> bool:
        found = list(histories_in(record, {}))
        for messages, request, labels in found:
            self._found(histories.SOURCE)
            if isinstance(messages, list):
                self._histories.read_list(messages, request, labels, line)
            else:
                self._histories.read_message(messages, labels, line)
        return bool(found)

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
