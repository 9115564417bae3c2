"""The journal: files of JSON lines, each appended to by one process, which holds its lock.

The first line is a `Header`. Every other line is an `Entry`. A turn stays in the segment where it
opened, so a turn that is still open in an unlocked segment has lost its recorder.
"""

import codecs
import os
import threading
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Final

import msgspec
from msgspec import Struct

from ...model import Event
from ..errors import NewerStoreError
from ..layout import JOURNAL_SUFFIX
from ..locks import LockableFile

FORMAT: Final = 2
MAGIC: Final = b'{"turnscope_journal":'


class Header(Struct):
    turnscope_journal: int


class Entry(Struct, array_like=True):
    """Some events of one turn. `first` counts the turn's earlier events, so none applies twice."""

    turn_id: str
    first: int
    events: list[Event]


_decode_entry: Final = msgspec.json.Decoder(Entry).decode


def entry_line(turn_id: str, first: int, encoded_events: bytes) -> bytes:
    return b"[%b,%d,%b]\n" % (msgspec.json.encode(turn_id), first, encoded_events)


class Segment:
    """A new journal file, locked for as long as anything refers to it."""

    def __init__(self, folder: Path) -> None:
        name = f"{time.time_ns():020}-{os.getpid()}-{os.urandom(4).hex()}{JOURNAL_SUFFIX}"
        self.path = folder / name
        self.size = 0
        self._writing = threading.Lock()
        self._file = LockableFile(self.path, os.O_WRONLY | os.O_CREAT | os.O_EXCL | os.O_APPEND)
        try:
            # Nobody tries the lock of an empty segment, so this cannot lose a race.
            self._file.try_lock()
            self.append(msgspec.json.encode(Header(FORMAT)) + b"\n")
        except OSError:
            self._file.close()
            self.path.unlink()
            raise

    @property
    def inherited(self) -> bool:
        """Whether this is a forked child's copy, which it must not write to."""
        return self._file.descriptor < 0

    @property
    def deleted(self) -> bool:
        """Whether someone removed the store from under a running process."""
        return os.fstat(self._file.descriptor).st_nlink == 0

    def append(self, line: bytes) -> None:
        with self._writing:
            self._file.append(line)
            self.size += len(line)


class SegmentReader:
    """Reads the entries between two offsets. A torn last line is left unread."""

    def __init__(self, path: Path, end: int, offset: int = 0, damaged_lines: int = 0) -> None:
        self.path = path
        self.offset = offset
        self.end = end
        self.damaged_lines = damaged_lines
        with path.open("rb") as file:
            self.version = _version(file.readline(1024))
        if self.version is not None and self.version > FORMAT:
            raise NewerStoreError(
                f"{path} has journal format {self.version}, and this release reads up to "
                f"{FORMAT}; upgrade turnscope"
            )

    def entries(self, *, live: bool) -> Iterator[Entry]:
        with self.path.open("rb") as file:
            file.seek(self.offset)
            for line in file:
                whole = line.endswith(b"\n")
                if (live and not whole) or self.offset + len(line) > self.end:
                    return
                self.offset += len(line)
                try:
                    yield _decode_entry(line)
                except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
                    torn = not whole and b"\r" not in line  # a recorder writes no carriage return
                    self.damaged_lines += not torn and not line.isspace() and _version(line) is None


def is_journal(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return _without_bom(file.read(1024)).lstrip().startswith(MAGIC)


def _version(line: bytes) -> int | None:
    """The format that the line declares, if it is a header."""
    try:
        return msgspec.json.decode(_without_bom(line), type=Header).turnscope_journal
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
        return None


def _without_bom(line: bytes) -> bytes:
    return line.removeprefix(codecs.BOM_UTF8)
