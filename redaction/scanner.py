"""The one fast pass over a text, which gives the positions that deserve a closer look."""

import os
import threading
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Final

import hyperscan
from xxhash import xxh3_64_hexdigest

from ..model.text import LONG

_OVERLAP: Final = 2048


class Scanner:
    """Searches for many patterns at once with Hyperscan, in linear time. Any thread may use it."""

    def __init__(self, patterns: Sequence[str], *, cached: bool = False) -> None:
        """`cached` is for patterns that are slow to compile.

        They are then compiled in a thread, and kept in the user's cache folder for later processes.
        """
        self._patterns = [pattern.encode() for pattern in patterns]
        self._threads = threading.local()
        self._database = _load(self._patterns) if cached else _compile(self._patterns)
        self._compiling = threading.Thread(target=self._compile_and_save, name="turnscope-scanner")
        if not self._database:
            with suppress(RuntimeError):  # the interpreter is shutting down
                self._compiling.start()

    @property
    def is_compiling(self) -> bool:
        """Whether a scan would have to wait."""
        return self._database is None

    def matches(self, data: bytes) -> bool:
        database, scratch = getattr(self._threads, "parts", None) or self._parts()
        try:
            database.scan(data, _stop, 0, None, scratch)
        except hyperscan.ScanTerminated:
            return True
        return False

    def matching(self, data: bytes) -> set[int]:
        """The indexes of the patterns that match."""
        indexes: set[int] = set()

        def note(index: int, *_: object) -> None:
            indexes.add(index)

        database, scratch = getattr(self._threads, "parts", None) or self._parts()
        database.scan(data, note, 0, None, scratch)
        return indexes

    def hits(self, text: str, offset: int) -> list[tuple[int, int]]:
        """Where each match in the next `LONG` characters ends, and the index of its pattern."""
        start = max(offset - _OVERLAP, 0)
        # One byte for each character, so that positions carry over. The patterns see `?`.
        data = text[start : offset + LONG].encode("ascii", "replace")
        found: list[tuple[int, int]] = []
        latest: dict[int, int] = {}

        def note(index: int, _start: int, end: int, _flags: int, _context: object) -> None:
            # Hyperscan reports a match again each time that it grows by a character.
            if start + end > offset and latest.get(index) != end - 1:
                found.append((start + end, index))
            latest[index] = end

        database, scratch = getattr(self._threads, "parts", None) or self._parts()
        database.scan(data, note, 0, None, scratch)
        return found

    def _parts(self) -> tuple[hyperscan.Database, hyperscan.Scratch]:
        """Each thread needs scratch space of its own."""
        if self._compiling.is_alive():
            self._compiling.join()
        # A process that was forked during the compilation has to do it again.
        database = self._database = self._database or _compile(self._patterns)
        self._threads.parts = parts = database, hyperscan.Scratch(database)
        return parts

    def _compile_and_save(self) -> None:
        self._database = _compile(self._patterns)
        with suppress(OSError, RuntimeError):  # there is no home folder, or it is read-only
            path = _cache_file(self._patterns)
            path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            partial = path.with_suffix(f".{os.getpid()}")
            partial.write_bytes(hyperscan.dumpb(self._database))
            partial.replace(path)


def _compile(patterns: list[bytes]) -> hyperscan.Database:
    database = hyperscan.Database()
    database.compile(patterns, range(len(patterns)))
    return database


def _load(patterns: list[bytes]) -> hyperscan.Database | None:
    """Hyperscan refuses a file that is damaged, or that another version or processor made."""
    try:
        return hyperscan.loadb(_cache_file(patterns).read_bytes(), hyperscan.HS_MODE_BLOCK)
    except (OSError, RuntimeError, hyperscan.error):
        return None


def _cache_file(patterns: list[bytes]) -> Path:
    folder = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "turnscope")
    return folder / f"scanner-{xxh3_64_hexdigest(b' '.join(patterns))}.hs"


def _stop(*_: object) -> bool:
    return True
