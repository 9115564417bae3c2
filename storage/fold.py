"""Folds the journal into the tables.

A segment's offset is committed with the rows that it led to, and the file goes only after that,
so a fold may be killed at any moment.
"""

import contextlib
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Final, NamedTuple

from .journal import Entry, SegmentReader
from .layout import Layout
from .locks import is_locked
from .schema import Connection
from .writer import Change, Writer

BATCH_BYTES: Final = 8 * 2**20
_STILLBORN_SECONDS: Final = 3600


class SegmentState(NamedTuple):
    path: Path
    size: int
    live: bool
    """Whether its recorder may still write to it."""


def survey(layout: Layout) -> list[SegmentState]:
    """The segments as of now, oldest first."""
    states: list[SegmentState] = []
    # Newest first: then a late outcome is never seen without the earlier lines of its turn.
    for path in reversed(layout.segments()):
        with contextlib.suppress(FileNotFoundError):
            status = path.stat()
            # A recorder locks a segment before its first byte, and must find the lock free.
            if status.st_size or time.time() - status.st_mtime > _STILLBORN_SECONDS:
                live = is_locked(path)
                states.append(SegmentState(path, path.stat().st_size, live))
    return states[::-1]


def progress(db: Connection, catalog: str) -> dict[str, int]:
    """How many bytes of each segment are folded."""
    return dict(db.execute(f"SELECT name, folded_bytes FROM {catalog}.data.segments").fetchall())


def is_folded(segments: list[SegmentState], folded: dict[str, int]) -> bool:
    return folded == {s.path.name: s.size for s in segments} and all(s.live for s in segments)


def fold(layout: Layout, db: Connection) -> None:
    segments = survey(layout)
    damaged = apply_segments(Writer(db), segments)
    for path, _, live in segments:
        if live:
            continue
        if path in damaged:
            layout.damaged.mkdir(0o700, exist_ok=True)
            layout.hand_to_owner(layout.damaged)
            path.replace(layout.damaged / path.name)
        else:
            path.unlink()
        _forget(db, path.name)


def apply_segments(writer: Writer, segments: list[SegmentState]) -> set[Path]:
    """Bring the tables up to date, leaving the files alone. Returns the damaged ones."""
    db = writer.db
    known = {name: state for name, *state in db.execute("FROM data.segments").fetchall()}
    readers = [SegmentReader(s.path, s.size, *known.pop(s.path.name, ())) for s in segments]
    for segment, reader in zip(segments, readers, strict=True):
        apply_segment(writer, reader, segment.path.name, live=segment.live)
    # A store can be copied without its journal.
    for name in known:
        writer.db.begin()
        writer.abandon(name)
        _forget(db, name)
        writer.db.commit()
    return {reader.path for reader in readers if reader.damaged_lines}


def apply_segment(
    writer: Writer, reader: SegmentReader, name: str, *, live: bool
) -> dict[str, Change]:
    db = writer.db
    changes: dict[str, Change] = {}
    if live and reader.offset == reader.end:
        return changes
    for entries, is_last in _batches(reader, live, lambda: writer.running_bytes(name)):
        db.begin()
        changed, faults = writer.extend(entries, name)
        reader.damaged_lines += faults
        if is_last and not live:
            writer.abandon(name)
        _forget(db, name)
        db.execute(
            "INSERT INTO data.segments VALUES (?, ?, ?)",
            [name, reader.offset, reader.damaged_lines],
        )
        db.commit()
        for turn_id, change in changed.items():
            if changes.get(turn_id, "unchanged") == "unchanged":
                changes[turn_id] = change
    return changes


def _batches(
    reader: SegmentReader, live: bool, running_bytes: Callable[[], int]
) -> Iterator[tuple[list[Entry], bool]]:
    entries: list[Entry] = []
    end = reader.offset + BATCH_BYTES
    for entry in reader.entries(live=live):
        entries.append(entry)
        if reader.offset >= end:
            yield entries, False
            # Each batch reloads the turns that it continues, so a huge turn needs growing ones.
            entries, end = [], reader.offset + max(BATCH_BYTES, running_bytes())
    yield entries, True


def _forget(db: Connection, name: str) -> None:
    db.execute("DELETE FROM data.segments WHERE name = ?", [name])
