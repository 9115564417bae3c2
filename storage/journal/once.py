"""The ledger behind `once` and approvals: what became of each write of one response.

A ledger is a file of JSON lines, named by a digest of its response. A turn holds the file's lock
from before its first write until it ends, so a second process with the same response waits.
"""

import contextlib
import os
import sys
from hashlib import blake2b
from pathlib import Path
from typing import Final, Literal

import msgspec
from msgspec import Struct

from ...model import CallFinished
from ..locks import LockableFile


class LedgerEntry(Struct, frozen=True, array_like=True, omit_defaults=True):
    """The latest entry for a call is the one that counts."""

    call: str
    """A digest of the call, its arguments included."""
    state: Literal["waiting", "started", "ended"]
    """`waiting` is for a call that has not run, such as one that was shown for approval."""
    idempotency_key: str | None = None
    finish: CallFinished | None = None
    """Redacted, as the journal holds it."""
    bookmark: tuple[int, ...] = ()
    """How far a framework's own counters had come when the write ended."""


_decode: Final = msgspec.json.Decoder(LedgerEntry).decode


class LedgerFile:
    """Its methods raise `OSError`. Those that wait for the disk belong in a thread."""

    def __init__(self, folder: Path, key: bytes | None, response: bytes) -> None:
        self._folder = folder
        self._key = key
        self._response = response
        self._file: LockableFile | None = None
        self._is_listed = False
        """Whether the folder's entry for the file is known to be on the disk."""

    def digest(self, text: bytes) -> str:
        """It is keyed, so that a secret among a call's arguments cannot be guessed from it."""
        return blake2b(text, digest_size=16, key=self._key or b"").hexdigest()

    def try_open(self) -> list[LedgerEntry] | None:
        """Lock the ledger and read it. Gives `None` while another turn has it."""
        if self._key is None:
            raise OSError(f"the store in {self._folder.parent} cannot be written")
        path = self._folder / self.digest(self._response)
        self._folder.mkdir(0o700, exist_ok=True)
        file = LockableFile(path, os.O_RDWR | os.O_CREAT | os.O_APPEND)
        if not file.try_lock():
            file.close()
            return None
        self._file = file
        with open(file.descriptor, "rb", closefd=False) as reader:
            *lines, torn = reader.read().split(b"\n")
            if torn:  # it was never synced, so no write started on the strength of it
                os.ftruncate(file.descriptor, reader.tell() - len(torn))
        try:
            return [*map(_decode, lines)]
        except (msgspec.DecodeError, UnicodeDecodeError) as error:
            raise OSError(f"{path} is damaged: {error}") from error

    def append(self, entry: LedgerEntry) -> None:
        """This survives the death of the process, but not yet that of the machine."""
        self._opened().append(msgspec.json.encode(entry) + b"\n")

    def sync(self) -> None:
        os.fsync(self._opened().descriptor)
        if not self._is_listed and sys.platform != "win32":
            with LockableFile(self._folder, os.O_RDONLY) as folder:
                os.fsync(folder.descriptor)
            self._is_listed = True

    def close(self) -> None:
        if self._file:
            self._file.close()

    def _opened(self) -> LockableFile:
        if self._file is None:
            raise OSError("the ledger is not open")
        return self._file


def prune_ledgers(folder: Path, before: float) -> None:
    """Delete those last written before that time, in seconds since the epoch."""
    for path in folder.glob("*"):
        with contextlib.suppress(FileNotFoundError):
            if path.stat().st_mtime < before:
                path.unlink()
