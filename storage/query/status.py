"""The health of a store: enough to tell a turn that never ran from one that was not recorded."""

import shutil
from datetime import datetime

from msgspec import Struct

from ..db import fold
from ..db.reader import Reader, fingerprint
from ..db.schema import Connection
from ..errors import StoreBusyError
from ..journal.failures import RecorderFailure, read_failures
from ..layout import Layout
from .filters import as_datetime


class Contents(Struct, frozen=True):
    turns: int
    calls: int
    running: int
    lost: int
    """Turns whose process died."""
    incomplete: int
    """Turns of which some events may be missing."""
    oldest: datetime | None
    newest: datetime | None
    pruned: int
    pruned_until: datetime | None


class Status(Struct, frozen=True):
    folder: str
    writable: bool
    database_bytes: int
    journal_bytes: int
    free_bytes: int
    recorders: tuple[int, ...]
    """The IDs of the processes that are recording now."""
    unfolded_journals: int
    """Those that no process writes to any more. Reads include them all the same."""
    damaged: tuple[str, ...]
    """Journals with lines that could not be read. The other lines are in the store."""
    failures: tuple[RecorderFailure, ...]
    contents: Contents | None
    """`None` while another program holds the database."""
    busy: str | None

    @property
    def healthy(self) -> bool:
        """Whether nothing is known to be missing from the record."""
        return not (self.damaged or self.failures or (self.contents and self.contents.incomplete))


def read_status(layout: Layout, reader: Reader) -> Status:
    contents, busy, damaged = None, None, list[str]()
    try:
        with reader.connect() as db:
            contents = _contents(db)
            names = db.execute("SELECT name FROM data.segments WHERE damaged_lines > 0").fetchall()
            damaged = [str(layout.journals / name) for (name,) in names]
    except StoreBusyError as error:
        busy = str(error)
    segments = fold.survey(layout)
    return Status(
        folder=str(layout.folder),
        writable=layout.writable(),
        database_bytes=sum(size for size, _ in fingerprint(layout)),
        journal_bytes=sum(segment.size for segment in segments),
        free_bytes=shutil.disk_usage(layout.folder).free,
        recorders=tuple(sorted({int(s.path.name.split("-")[1]) for s in segments if s.live})),
        unfolded_journals=sum(not segment.live for segment in segments),
        damaged=(*damaged, *map(str, sorted(layout.damaged.glob("*")))),
        failures=tuple(read_failures(layout)),
        contents=contents,
        busy=busy,
    )


def _contents(db: Connection) -> Contents:
    turns, calls, running, lost, incomplete, oldest, newest, pruned, pruned_until = db.execute("""
        SELECT count(*), coalesce(sum(call_count), 0),
            count(*) FILTER (status = 'running'), count(*) FILTER (status = 'lost'),
            count(*) FILTER (status = 'incomplete'), min(listed_at), max(listed_at),
            (SELECT coalesce(sum(turns), 0) FROM data.prunings),
            (SELECT epoch_us(max(newest)) FROM data.prunings)
        FROM data.turns
    """).fetchall()[0]
    oldest, newest, pruned_until = (
        None if time is None else as_datetime(time) for time in (oldest, newest, pruned_until)
    )
    return Contents(turns, calls, running, lost, incomplete, oldest, newest, pruned, pruned_until)
