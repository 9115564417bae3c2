"""Keeps received spans on disk, redacted, so that a killed receiver can go on where it stopped.

Each line of a file is a JSON array of spans. They stay for a while after their turns are stored,
because a span that comes later can be placed only with the earlier spans of its trace.
"""

import os
import time
from collections.abc import Iterator
from contextlib import suppress
from io import FileIO
from pathlib import Path
from typing import Final

import msgspec

from ...storage.layout import Layout
from ...storage.locks import LockableFile
from ...tracer.spans import Span
from .address import ListenError

KEPT_SECONDS: Final = 600
KEPT_BYTES: Final = 32 * 2**20

_FILE_SECONDS: Final = 60
_FILE_BYTES: Final = 4 * 2**20
_decode: Final = msgspec.json.Decoder(list[Span]).decode


class Inbox:
    """Not safe for two threads at once, except that `read` may run beside `append`."""

    def __init__(self, store: Path) -> None:
        self._layout = Layout(store)
        self._folder = self._layout.folder / "inbox"
        self._folder.mkdir(0o700, exist_ok=True)
        (ignore := self._folder / ".gitignore").write_text("*\n")
        self._lock = LockableFile(ignore, os.O_RDONLY)
        if not self._lock.try_lock():
            raise ListenError(f"another receiver is already writing to {store}")
        for made in (self._folder, ignore):
            self._layout.hand_to_owner(made)
        self._files = sorted(self._folder.glob("*.spans"))
        self._newest: FileIO | None = None
        self._opened_at = 0.0

    def append(self, encoded: bytes) -> None:
        """Once this returns, the spans outlive the process."""
        file = self._newest or self._open_next()
        try:
            unwritten = memoryview(encoded + b"\n")
            while unwritten:
                unwritten = unwritten[file.write(unwritten) :]
        except OSError:
            self._close_newest()  # so that nothing follows a torn line
            raise

    def full_files(self) -> list[Path]:
        """The files that will get no more spans, oldest first."""
        file = self._newest
        if file and (file.tell() > _FILE_BYTES or time.time() - self._opened_at > _FILE_SECONDS):
            self._close_newest()
        return self._files[:-1] if self._newest else self._files[:]

    def read(self, files: list[Path]) -> Iterator[list[Span]]:
        for path in files:
            with path.open("rb") as file:
                for line in file:
                    with suppress(ValueError):  # a torn line was never acknowledged
                        yield _decode(line)

    def trim(self, stored: list[Path]) -> None:
        """Of these files, whose spans are all in the store, keep only the latest."""
        size = 0
        for path in reversed(stored):
            status = path.stat()
            size += status.st_size
            if size > KEPT_BYTES or time.time() - status.st_mtime > KEPT_SECONDS:
                self._delete(path)

    def keep_unfinished_traces(self) -> None:
        """Call it once every span is in the store. A trace is finished when its root has come."""
        self._close_newest()
        files = self.full_files()
        finished = {s.trace_id for spans in self.read(files) for s in spans if not s.parent_id}
        for spans in self.read(files):
            if unfinished := [span for span in spans if span.trace_id not in finished]:
                self.append(msgspec.json.encode(unfinished))
        for path in files:
            self._delete(path)

    def close(self) -> None:
        self._close_newest()
        self._lock.close()

    def _open_next(self) -> FileIO:
        number = int(self._files[-1].stem) + 1 if self._files else 0
        path = self._folder / f"{number:012d}.spans"
        self._newest = FileIO(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "w")
        self._opened_at = time.time()
        self._files.append(path)
        self._layout.hand_to_owner(path)
        return self._newest

    def _close_newest(self) -> None:
        if self._newest:
            self._newest.close()
            self._newest = None

    def _delete(self, path: Path) -> None:
        path.unlink()
        self._files.remove(path)
