"""Operating-system file locks: they end with their process, and a forked child inherits none."""

import os
import sys
import threading
import time
import weakref
from pathlib import Path
from typing import Self

if sys.platform == "win32":
    import msvcrt

    _BINARY = os.O_BINARY
    # Windows locks bar readers, so the locked byte lies beyond any data.
    _LOCKED_BYTE = 2**31 - 2

    def _lock(descriptor: int, shared: bool) -> None:
        os.lseek(descriptor, _LOCKED_BYTE, os.SEEK_SET)
        msvcrt.locking(descriptor, msvcrt.LK_NBLCK, 1)

else:
    import fcntl

    _BINARY = 0

    def _lock(descriptor: int, shared: bool) -> None:
        fcntl.flock(descriptor, (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | fcntl.LOCK_NB)


class LockableFile:
    """An open file. Closing it, or dropping the last reference to it, releases its lock."""

    descriptor = -1

    def __init__(self, path: Path, flags: int) -> None:
        with _forking:
            self.descriptor = os.open(path, flags | _BINARY, 0o600)
            _open_files.add(self)

    def try_lock(self, *, shared: bool = False) -> bool:
        try:
            _lock(self.descriptor, shared)
        except (BlockingIOError, PermissionError):
            return False
        return True

    def append(self, line: bytes) -> None:
        """Hand the whole line to the operating system, or raise and leave none of it."""
        written = 0
        try:
            while written < len(line):
                written += os.write(self.descriptor, line[written:] if written else line)
        except OSError:
            os.ftruncate(self.descriptor, os.fstat(self.descriptor).st_size - written)
            raise

    def wait_for_lock(self, seconds: float, *, shared: bool = False) -> bool:
        """Whether the lock was taken within that time."""
        deadline = time.monotonic() + seconds
        while not self.try_lock(shared=shared):
            if time.monotonic() >= deadline:
                return False
            time.sleep(0.002)
        return True

    def close(self) -> None:
        descriptor, self.descriptor = self.descriptor, -1
        if descriptor >= 0:
            os.close(descriptor)

    __del__ = close

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def is_locked(path: Path) -> bool:
    with LockableFile(path, os.O_RDONLY) as file:
        return not file.try_lock(shared=True)


_open_files = weakref.WeakSet[LockableFile]()
_forking = threading.RLock()


def _let_go_in_child() -> None:
    """A child's copy of a descriptor would keep its parent's lock alive after the parent died."""
    _forking.release()
    for file in list(_open_files):
        file.close()


if sys.platform != "win32":
    os.register_at_fork(
        before=_forking.acquire, after_in_parent=_forking.release, after_in_child=_let_go_in_child
    )
