"""Takes in turns from elsewhere: importers' logs, copied stores and raw journals."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Final

import msgspec
from msgspec import Struct

from ...model import Event, TurnClosed, TurnRecord
from ...redaction import Redaction, TurnRedactor
from ..errors import StoreError
from ..journal.segments import SegmentReader, is_journal
from ..layout import JOURNAL_SUFFIX, Layout
from . import database, fold
from .rows import decode_events
from .writer import Change, Superseded, Writer

_DUCKDB_MAGIC: Final = b"DUCK"


class Added(Struct, frozen=True):
    """Counts of turns."""

    added: int = 0
    replaced: int = 0
    """The store had less of these."""
    unchanged: int = 0
    damaged_lines: int = 0
    """Of merged journals."""
    stripped: int = 0
    """Those of the replaced that lost content. Its bytes stay in the file until a `prune`."""

    def __add__(self, other: "Added") -> "Added":
        pairs = zip(msgspec.structs.astuple(self), msgspec.structs.astuple(other), strict=True)
        return Added(*map(sum, pairs))

    @classmethod
    def of(cls, changes: Iterable[Change], damaged_lines: int = 0) -> "Added":
        count = Counter(changes)
        replaced = count["replaced"] + count["stripped"]
        return cls(count["added"], replaced, count["unchanged"], damaged_lines, count["stripped"])


Write = Callable[[], Added]
"""Stores one batch of redacted turns. It can be pickled, to run in another process."""


def store_at(path: Path) -> Layout | None:
    if path.is_file():
        with path.open("rb") as file:
            is_database = file.read(12)[8:] == _DUCKDB_MAGIC
        return Layout(path.parent, path.name) if is_database else None
    layout = Layout(path)
    return layout if layout.exists() else None


def journals_at(path: Path) -> list[Path]:
    return [path] if is_journal(path) else sorted(path.glob(f"*{JOURNAL_SUFFIX}"))


def add_journal(layout: Layout, path: Path) -> Added:
    with database.writing(layout) as db:
        fold.fold(layout, db)
        reader = SegmentReader(path, path.stat().st_size)
        changes: dict[str, Change] = {}
        fold.apply(Writer(db), [fold.Source(f"merged/{path.name}", reader, live=False)], changes)
        fold.fold(layout, db)
    return Added.of(changes.values(), reader.damaged_lines)


def stage(
    layout: Layout,
    logs: Iterable[Sequence[Event]],
    redaction: Redaction | None,
    superseded: Superseded,
) -> Iterator[Write]:
    with database.as_store_errors(layout):
        layout.create()
        key = layout.redaction_key()
    batch: list[tuple[bytes, bool]] = []
    size = 0
    for log in logs:
        stored, encoded = TurnRedactor(redaction, key).encode(log)
        batch.append((encoded, stored is not log))
        size += len(encoded)
        if size >= fold.BATCH_BYTES:
            yield partial(_put, layout, batch, superseded)
            batch, size = [], 0
    if batch:
        yield partial(_put, layout, batch, superseded)


def _put(layout: Layout, batch: list[tuple[bytes, bool]], superseded: Superseded) -> Added:
    turns = [_checked(encoded, altered=altered) for encoded, altered in batch]
    with database.writing(layout) as db:
        fold.fold(layout, db)
        db.begin()
        changes = Writer(db).put(turns, superseded)
        db.commit()
    return Added.of(changes)


def _checked(encoded: bytes, *, altered: bool) -> TurnRecord:
    """Decoding proves that the log can be read again, which constructing its events does not."""
    try:
        events = decode_events(encoded)
        if altered:
            # The digest is of results that held what has now been replaced.
            events = [
                msgspec.structs.replace(event, digest=None) if type(event) is TurnClosed else event
                for event in events
            ]
        turn = TurnRecord.from_events(events)
    except (ValueError, IndexError, KeyError, RecursionError) as error:
        start = encoded[:60].decode(errors="replace")
        raise StoreError(f"the log that starts with {start} is not valid: {error}") from error
    turn.mark_recorder_gone()
    return turn
