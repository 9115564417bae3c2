"""A file as a stream of JSON documents: one, one a line, or several pretty-printed in a row."""

import gzip
import io
import json
import re
import zlib
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import islice
from typing import Any, Final

import msgspec

from ...model import TurnscopeError
from ...model.text import well_formed
from ...wire import Json

MAX_DOCUMENT: Final = 512 * 2**20
READ_ERRORS: Final = (OSError, EOFError, zlib.error, UnicodeError)
_GZIP: Final = b"\x1f\x8b"
_CHUNK: Final = 2**20
_TOO_LARGE: Final = "is larger than the limit of 512 MiB for one JSON document or line"
_SPACE: Final = re.compile(r"[\s\ufeff]*")
# Splits pretty-printed documents before they are parsed, so that a broken one costs only itself.
_BETWEEN_DOCUMENTS: Final = re.compile(r"\n(?<=\}\n)(?:(?=\{)|(?<=\n\}\n)(?=\s*+[^,\]}]))")
_UNDECODED: Final = re.compile("[\udc80-\udcff]")
_SURROGATE_ESCAPE: Final = re.compile(r"\\u[dD][89a-fA-F]")
_decode_strictly: Final = msgspec.json.Decoder().decode
# Agents write NaN and half of an emoji, which only the standard library's parser takes.
_decode_leniently: Final = json.JSONDecoder().raw_decode


class UnreadableError(TurnscopeError):
    """A file, or the rest of it, cannot be read."""


class Document(msgspec.Struct, gc=False):
    line: int
    value: Any
    error: str | None = None
    """Why there is no value."""


class _Counted(io.RawIOBase):
    """Reports the size of each read. It never closes the file, which may be standard input."""

    def __init__(self, file: io.BufferedIOBase, on_read: Callable[[int], None]) -> None:
        self._file, self._on_read = file, on_read

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        count = self._file.readinto(buffer)
        self._on_read(count)
        return count


class InputFile:
    """A file's content, unzipped if need be. Given `size`, too large a file fails at once."""

    def __init__(
        self, file: io.BufferedIOBase, size: int | None, on_read: Callable[[int], None]
    ) -> None:
        self._oversized = False
        if size is not None and size > MAX_DOCUMENT:
            self._oversized = file.read(2) != _GZIP
            if self._oversized and not _first_line_fits(file):
                raise UnreadableError(_TOO_LARGE)
            file.seek(0)
        self.bytes: io.BufferedReader[Any] = io.BufferedReader(_Counted(file, on_read), _CHUNK)
        if self.bytes.peek().startswith(_GZIP):
            self.bytes = io.BufferedReader(gzip.GzipFile(fileobj=self.bytes))
        self.head = self.bytes.peek()[:4096]

    def documents(self) -> Iterator[Document]:
        """Holds one line at a time, unless the documents span lines."""
        text = io.TextIOWrapper(self.bytes, json.detect_encoding(self.head), "surrogateescape")
        return _documents_in(text, self._oversized)


def documents_in_lines(lines: bytes, first_line: int) -> Iterator[Document]:
    """Parses a stretch of a growing UTF-8 file."""
    text = io.TextIOWrapper(io.BytesIO(lines), "utf-8-sig", "surrogateescape")
    for document in _documents_in(text, oversized=False):
        document.line += first_line - 1
        yield document


def objects(value: Any) -> list[Json]:
    """The objects in a list of parts; none in plain text."""
    return [part for part in value if type(part) is dict] if value.__class__ is list else []


def parsed(value: Any) -> Any:
    """The value that JSON text holds, or `None` if it holds none. Other values stay as they are."""
    try:
        return _decode_strictly(value) if type(value) is str else value
    except (ValueError, RecursionError):
        return None


def object_in(value: Any) -> Json:
    """The value if it is an object, else an empty one."""
    return value if value.__class__ is dict else {}


def _first_line_fits(file: io.BufferedIOBase) -> bool:
    return any(b"\n" in file.read(_CHUNK) for _ in range(MAX_DOCUMENT // _CHUNK))


def _documents_in(text: io.TextIOBase, oversized: bool) -> Iterator[Document]:
    lines = enumerate(iter(partial(text.readline, MAX_DOCUMENT + 1), ""), 1)
    filled = ((number, line) for number, line in lines if not line.isspace())
    for count, (number, line) in enumerate(filled):
        # The lines of a log may come before the documents that a program printed.
        if line != "{\n" and (count or not _is_unfinished(line)):
            yield from _read_line(number, line, text)
            continue
        head = [(number, line), *islice(filled, 1)]
        if _spans_lines(*(line for _, line in head)):
            if oversized:
                raise UnreadableError(_TOO_LARGE)
            yield from _read_spread(head, text)
            return
        for number_and_line in head:
            yield from _read_line(*number_and_line, text)


def _read_line(number: int, line: str, rest: io.TextIOBase) -> Iterable[Document]:
    if len(line) <= MAX_DOCUMENT:
        return _parse(line, number)
    while line and not line.endswith("\n"):
        line = rest.readline(_CHUNK)
    return (Document(number, None, _TOO_LARGE),)


def _is_unfinished(line: str) -> bool:
    line = line[_skip_space(line, 0) :]
    if len(line) > MAX_DOCUMENT or not line.startswith(("{", "[")):
        return False
    try:
        msgspec.json.decode(line, type=msgspec.Raw)
    except (ValueError, RecursionError) as error:
        return "truncated" in str(error)
    return False


def _spans_lines(first: str, second: str = "") -> bool:
    """Tells a pretty-printed document from a file of lines whose first line was cut."""
    if first.lstrip().startswith("[") or not second.startswith("{"):
        return True
    return any(document.error for document in _parse(second, 0))


def _read_spread(head: list[tuple[int, str]], rest: io.TextIOBase) -> Iterator[Document]:
    (first, opening), *others = head
    opening += "".join("\n" * (number - first - 1) + line for number, line in others)
    whole = opening + rest.read(MAX_DOCUMENT)
    if len(whole) > MAX_DOCUMENT:
        raise UnreadableError(_TOO_LARGE)
    for piece in _BETWEEN_DOCUMENTS.split(whole):
        yield from _read_piece(piece, first)
        first += piece.count("\n") + 1


def _read_piece(piece: str, number: int) -> Iterator[Document]:
    """Parses any leading single lines, such as a log's, and then one multi-line document."""
    start = 0
    while (end := piece.find("\n", start) + 1) and not _is_unfinished(piece[start:end]):
        yield from _parse(piece[start:end], number)
        start, number = end, number + 1
    yield from _parse(piece[start:], number)


def _parse(text: str, line: int) -> Iterable[Document]:
    try:
        return (Document(line, _decode_strictly(text)),)
    except (ValueError, RecursionError):
        return _parse_leniently(text, line)


def _parse_leniently(text: str, line: int) -> Iterator[Document]:
    """The documents in the text, up to the first that is broken."""
    counted = end = 0
    while (start := _skip_space(text, end)) < len(text):
        line += text.count("\n", counted, start)
        counted = start
        try:
            value, end = _decode_leniently(text, start)
            if text[start] not in "{[":  # such as the year with which a log's line begins
                raise json.JSONDecodeError("Expecting an object or a list", text, start)
            if undecoded := _UNDECODED.search(text, start, end):
                raise json.JSONDecodeError("Bytes that are not UTF-8", text, undecoded.start())
            if _SURROGATE_ESCAPE.search(text, start, end):
                value = json.loads(well_formed(json.dumps(value, ensure_ascii=False)))
        except json.JSONDecodeError as error:
            at = min(error.pos, len(text.rstrip()))
            column = at - text.rfind("\n", 0, at)
            cause = f"not valid JSON: {error.msg.removesuffix(' at')} at column {column}"
            yield Document(line + text.count("\n", start, at), None, cause)
            return
        except (ValueError, RecursionError):
            yield Document(line, None, "JSON that is nested too deeply or holds too long a number")
            return
        yield Document(line, value)


def _skip_space(text: str, start: int) -> int:
    space = _SPACE.match(text, start)
    return space.end() if space else start
