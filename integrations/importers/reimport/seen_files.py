"""Remembers the files that were imported, so that one which has not changed is not read again."""

import os
import tempfile
from collections.abc import Mapping
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Final

import msgspec
from msgspec import Struct

from ....storage import Store
from ....storage.db.schema import as_json, listed
from ....storage.layout import Layout
from ..observed import digest

_READER_VERSION: Final = 1
"""Raise it when the readers make more of a file than they did, so that files are read again."""


class FileTally(Struct, array_like=True, gc=False):
    """What one file gave. It stands in for the file in the report of a later import."""

    kind: str | None = None
    has_spans: bool = False
    turns: int = 0
    calls: int = 0
    tools: dict[str, bool] = {}
    """The tools that it calls, and whether the mode of each is unknown."""
    ends: list[str] = []
    """Its first and its last turn. If one has been pruned, the file is read again."""
    stamp: str = ""


class _Memory(Struct):
    store_version: str = ""
    files: dict[str, FileTally] = {}


class SeenFiles:
    def __init__(self, store: Store, options: object) -> None:
        """A file is read again under other `options`, which must be encodable as JSON."""
        self._store, self._layout = store, Layout(store.folder)
        self._options = digest(_READER_VERSION, options)

    def stamp_of(self, path: Path) -> str:
        """Take it before the file is read, so that what is written meanwhile counts as a change."""
        stat = path.stat()
        return digest(self._options, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns, stat.st_ino)

    def unchanged(self, path: Path, stamp: str) -> FileTally | None:
        tally = self._still_stored.get(_key_of(path))
        return tally if tally and tally.stamp == stamp else None

    def remember(self, files: Mapping[Path, FileTally]) -> None:
        """Call it once their turns are in the store."""
        if not files and self._saved.store_version == self._store_version():
            return
        known = self._still_stored | {_key_of(path): tally for path, tally in files.items()}
        with suppress(OSError):  # the files are then read again, which is slower and as right
            descriptor, draft = tempfile.mkstemp(".tmp", dir=self._layout.folder)
            with os.fdopen(descriptor, "wb") as file:
                file.write(msgspec.json.encode(_Memory(self._store_version(), known)))
            self._layout.hand_to_owner(Path(draft))
            Path(draft).replace(self._layout.imported_files)

    @cached_property
    def _saved(self) -> _Memory:
        try:
            return msgspec.json.decode(self._layout.imported_files.read_bytes(), type=_Memory)
        except (OSError, ValueError):
            return _Memory()

    @cached_property
    def _still_stored(self) -> dict[str, FileTally]:
        files = self._saved.files
        if not files or self._saved.store_version == self._store_version():
            return files
        ids = as_json({turn_id for tally in files.values() for turn_id in tally.ends})
        query = f"SELECT turn_id FROM turns WHERE turn_id IN ({listed('?')})"
        stored = {turn_id for (turn_id,) in self._store.sql(query, [ids])[1]}
        return {key: tally for key, tally in files.items() if stored.issuperset(tally.ends)}

    def _store_version(self) -> str:
        with suppress(FileNotFoundError):
            stat = self._layout.database.stat()
            return digest(stat.st_size, stat.st_mtime_ns, stat.st_ino, self._layout.wal.exists())
        return ""


def _key_of(path: Path) -> str:
    return digest(os.fsencode(path.absolute()))
