"""Folds the journal into the tables.

A segment's offset is committed with the rows that it led to, and the file goes only after that,
so a fold may be killed at any moment.
"""

import contextlib
import time
from pathlib import Path
from typing import Final, NamedTuple

from ..journal.segments import Entry, SegmentReader
from ..layout import Layout
from ..locks import is_locked
from .rows import without_gc
from .schema import BATCH_BYTES, EVENT_BYTES, Connection, as_json, insert, listed, release_memory
from .writer import Change, Writer

_EMPTY_SEGMENT_SECONDS: Final = 3600
"""After this long, an empty segment's recorder is taken to have died before its first write."""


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
            if status.st_size or time.time() - status.st_mtime > _EMPTY_SEGMENT_SECONDS:
                live = is_locked(path)
                states.append(SegmentState(path, path.stat().st_size, live))
    return states[::-1]


def is_folded(db: Connection, segments: list[SegmentState]) -> bool:
    folded = dict(db.execute("SELECT name, folded_bytes FROM store.data.segments").fetchall())
    return folded == {s.path.name: s.size for s in segments} and all(s.live for s in segments)


class Source(NamedTuple):
    name: str
    reader: SegmentReader
    live: bool


def fold(layout: Layout, db: Connection) -> None:
    segments = survey(layout)
    damaged = apply_segments(Writer(db), segments)
    finished = [segment.path for segment in segments if not segment.live]
    for path in finished:
        if path in damaged:
            layout.damaged.mkdir(0o700, exist_ok=True)
            layout.hand_to_owner(layout.damaged)
            path.replace(layout.damaged / path.name)
        else:
            path.unlink()
    _forget(db, [path.name for path in finished])


def apply_segments(writer: Writer, segments: list[SegmentState]) -> set[Path]:
    """Bring the tables up to date, leaving the files alone. Returns the damaged ones."""
    db = writer.db
    known = {name: state for name, *state in db.execute("FROM data.segments").fetchall()}
    sources = [
        Source(path.name, SegmentReader(path, size, *known.pop(path.name, ())), live)
        for path, size, live in segments
    ]
    apply(writer, [s for s in sources if not s.live or s.reader.offset < s.reader.end])
    if known:  # a store can be copied without its journal
        db.begin()
        writer.mark_lost(list(known))
        _forget(db, list(known))
        db.commit()
    return {source.reader.path for source in sources if source.reader.damaged_lines}


@without_gc()
def apply(writer: Writer, sources: list[Source], changes: dict[str, Change] | None = None) -> None:
    """Small segments share a transaction, so that a thousand short-lived processes fold quickly.

    `changes`, if given, gets what happened to each turn.
    """
    entries: list[tuple[str, Entry]] = []
    touched: dict[str, SegmentReader] = {}
    finished: list[str] = []

    def commit() -> None:
        writer.db.begin()
        format_1 = {name for name, reader in touched.items() if reader.version == 1}
        changed, faulty = writer.extend(entries, format_1)
        for name in faulty:
            touched[name].damaged_lines += 1
        writer.mark_lost(finished)
        _forget(writer.db, list(touched))
        states = [(name, reader.offset, reader.damaged_lines) for name, reader in touched.items()]
        insert(writer.db, "data.segments", states)
        writer.db.commit()
        if changes is not None:
            changes.update(c for c in changed.items() if changes.get(c[0]) in (None, "unchanged"))
        for pending in (entries, touched, finished):
            pending.clear()

    room = BATCH_BYTES
    for name, reader, live in sources:
        touched[name], offset = reader, reader.offset
        for entry in reader.entries(live=live):
            entries.append((name, entry))
            room, offset = room - (reader.offset - offset), reader.offset
            room -= len(entry.events) * EVENT_BYTES
            if room <= 0:
                commit()
                release_memory(writer.db)
                # Each batch reloads the turns that it continues, so a huge turn needs growing ones.
                touched[name], room = reader, max(BATCH_BYTES, writer.running_bytes(name))
        if not live:
            finished.append(name)
    if touched:
        commit()


def _forget(db: Connection, names: list[str]) -> None:
    db.execute(f"DELETE FROM data.segments WHERE name IN ({listed('?')})", [as_json(names)])
