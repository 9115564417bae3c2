"""Keeps importing files, folders and a pipe as they grow."""

import io
import json
import queue
import re
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Final

from ...storage import StoreBusyError, is_mergeable
from ..bundle import is_bundle
from .documents import MAX_DOCUMENT, UnreadableError, documents_in_lines
from .importer import Importer, files_in
from .report import Imported
from .spans.otlp import protobuf_framing

_SECONDS_BETWEEN_LOOKS: Final = 0.5
_CHUNK: Final = 4 * 2**20
_FILES_HELD: Final = 32
"""How many growing files are kept half read. Another is read from its start when it changes."""
_BYTES_COMPARED: Final = 256
# A pretty-printed document has no line at the margin but its first and its last.
_ENDS_A_DOCUMENT: Final = re.compile(rb"^(?:[^\s{\[].*|\S.*[}\]][ \t\r]*)\n", re.MULTILINE)

_Pipe = tuple[str, io.RawIOBase]


class _Growing:
    """A source of JSON text of which a part has been read."""

    def __init__(self, importer: Importer, name: str, *, in_folder: bool) -> None:
        self.offset, self.last_bytes = 0, b""
        self._importer, self._name, self._in_folder = importer, name, in_folder
        self._router = importer.router_for(name)
        self._rest, self._line, self._refused = bytearray(), 1, False

    def feed(self, data: bytes) -> None:
        """Read up to the end of the last whole document, and keep the rest for later."""
        self.offset += len(data)
        self.last_bytes = (self.last_bytes + data[-_BYTES_COMPARED:])[-_BYTES_COMPARED:]
        if self._refused:
            return
        searched = self._rest.rfind(b"\n") + 1
        self._rest += data
        end = max(
            (match.end() for match in _ENDS_A_DOCUMENT.finditer(self._rest, searched)), default=0
        )
        self._read(end, growing=True)

    def settle(self) -> None:
        """A file that is written whole, and not line by line, may have no newline at its end."""
        if self._rest.endswith((b"}", b"]")):
            with suppress(ValueError, RecursionError):
                json.loads(self._rest)
                self._read(len(self._rest), growing=True)

    def close(self) -> None:
        self._read(len(self._rest), growing=False)

    def _read(self, end: int, *, growing: bool) -> None:
        if self._refused:
            return
        lines, first = bytes(self._rest[:end]), self._line
        del self._rest[:end]
        self._line, self._refused = first + lines.count(b"\n"), True
        with self._importer.reporting(self._name, in_folder=self._in_folder):
            if len(self._rest) > MAX_DOCUMENT:
                raise UnreadableError("holds a JSON document that is over the limit of 512 MiB")
            documents = documents_in_lines(lines, first)
            self._importer.add_documents(self._router, self._name, documents, growing=growing)
            self._refused = False


class Follower:
    def __init__(self, importer: Importer, sources: Sequence[Path | _Pipe]) -> None:
        """A source is a path, or a name and a stream whose `read` gives what is there."""
        pipes = [source for source in sources if isinstance(source, tuple)]
        paths = [source for source in sources if isinstance(source, Path)]
        pipes += [(str(path), io.FileIO(path)) for path in paths if path.is_fifo()]
        self._importer, self._paths = importer, [path for path in paths if not path.is_fifo()]
        self._seen: dict[Path, tuple[int, ...]] = {}
        self._growing: dict[Path, _Growing] = {}
        """The one that changed longest ago comes first."""
        self._pipes = [_Growing(importer, name, in_folder=False) for name, _ in pipes]
        self._piped = queue.Queue[tuple[_Growing, bytes]](maxsize=256)
        for source, (_, stream) in zip(self._pipes, pipes, strict=True):
            threading.Thread(target=self._pump, args=(source, stream), daemon=True).start()

    def run(self, on_look: Callable[[Imported], None], stop: threading.Event) -> Imported:
        """Follows until `stop` is set or, if there are only pipes, until they end."""
        self._importer.flush()  # from now on it keeps what a busy store does not take
        while True:
            with suppress(StoreBusyError):  # what was read is kept, and stored at the next look
                on_look(self.look())
            if not (self._paths or self._pipes) or stop.wait(
                0 if self._piped.full() else _SECONDS_BETWEEN_LOOKS
            ):
                return self.finish()

    def look(self) -> Imported:
        """Stores what has come since the last look."""
        for path in self._paths:
            for file in files_in(path):
                with (
                    self._importer.reporting(str(file), in_folder=file != path),
                    suppress(FileNotFoundError),
                ):
                    self._look_at(file, in_folder=file != path)
        for _ in range(self._piped.qsize()):
            source, data = self._piped.get()
            if data:
                source.feed(data)
            else:
                source.close()
                self._pipes.remove(source)
        return self._importer.flush()

    def finish(self) -> Imported:
        self.look()
        for source in (*self._growing.values(), *self._pipes):
            source.close()
        return self._importer.finish()

    def _pump(self, source: _Growing, stream: io.RawIOBase) -> None:
        with suppress(OSError, ValueError):
            while data := stream.read(2**16):
                self._piped.put((source, data))
        self._piped.put((source, b""))

    def _look_at(self, path: Path, *, in_folder: bool) -> None:
        stat = path.stat()
        state, before = (stat.st_ino, stat.st_size, stat.st_mtime_ns), self._seen.get(path)
        if state == before or (path.is_file() and not stat.st_size):
            return
        self._seen[path] = state
        if (
            before is None
            and path.is_file()
            and self._importer.is_unchanged(path, in_folder=in_folder)
        ):
            return
        if is_mergeable(path) or not _is_plain_text(path):
            self._importer.add_file(path, in_folder=in_folder)
            return
        self._importer.note_reading(path)
        source = self._growing.pop(path, None)
        with path.open("rb") as file:
            if source:
                file.seek(source.offset - len(source.last_bytes))
            # A file that was written anew, and not added to, is read from its start.
            if source is None or file.read(len(source.last_bytes)) != source.last_bytes:
                source = _Growing(self._importer, str(path), in_folder=in_folder)
                file.seek(0)
            while data := file.read(_CHUNK):
                source.feed(data)
        source.settle()
        self._growing[path] = source
        if len(self._growing) > _FILES_HELD:
            self._growing.pop(next(iter(self._growing))).close()


def _is_plain_text(path: Path) -> bool:
    with path.open("rb") as file:
        head = file.read(4096)
    is_utf_8 = json.detect_encoding(head).startswith("utf-8") and not head.startswith(b"\x1f\x8b")
    return is_utf_8 and not (is_bundle(head) or protobuf_framing(head))
