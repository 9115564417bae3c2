"""A connection that shows every recorded event, whether or not the store can be written."""

import tempfile
import threading
from collections.abc import Generator
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path

from ..errors import NewerStoreError, StoreError
from ..layout import Layout
from . import database, fold, migration, schema
from .schema import STATE_TABLES, TURN_TABLES, Connection
from .writer import Writer


class Reader:
    def __init__(self, layout: Layout, *, may_fold: bool) -> None:
        self._layout = layout
        self._may_fold = may_fold
        self._overlaying = threading.Lock()
        self._overlay: tuple[object, Connection] | None = None
        self._migrated: tuple[object, tempfile.TemporaryDirectory[str]] | None = None

    @contextmanager
    def connect(
        self, *, private: bool = False, engine: Connection | None = None
    ) -> Generator[Connection]:
        """A read-only connection. Only a `private` one may have its settings changed.

        DuckDB is slow to start, so a run of reads can share an `engine` from `database.in_memory`.
        """
        layout = self._layout
        segments = fold.survey(layout)
        with nullcontext(engine) if engine else database.in_memory() as db:
            with database.attached(layout, db) as version:
                if version == schema.VERSION and fold.is_folded(db, segments):
                    yield db.execute("USE store")
                    return
            if self._try_to_fold():
                with database.attached(layout, db):
                    yield db.execute("USE store")
                    return
            if private:
                with self._attached_in_current_format(db) as exists:
                    _build_overlay(db, exists, fold.survey(layout))
                    yield db
                    return
        with self._overlaying, self._kept_overlay() as db:
            yield db

    def _try_to_fold(self) -> bool:
        if self._may_fold and self._layout.writable():
            try:
                with database.writing(self._layout, patient=False) as db:
                    fold.fold(self._layout, db)
            except NewerStoreError:
                raise
            except StoreError:
                return False  # others are reading, or the disk is full
            return True
        return False

    @contextmanager
    def _kept_overlay(self) -> Generator[Connection]:
        """Kept while the files do not change, so that browsing a read-only store is quick."""
        built_for, db = self._overlay or (None, database.in_memory())
        self._overlay = None
        with self._attached_in_current_format(db) as exists:
            segments = fold.survey(self._layout)
            state = (fingerprint(self._layout), segments)
            if state != built_for:
                _build_overlay(db, exists, segments)
            self._overlay = (state, db)
            yield db

    @contextmanager
    def _attached_in_current_format(self, db: Connection) -> Generator[bool]:
        """Gives whether there is a database. An older one is read through a migrated copy."""
        with database.attached(self._layout, db) as version:
            if 0 < version < schema.VERSION:
                state, migrated = fingerprint(self._layout), self._migrated
                if migrated is None or migrated[0] != state:
                    migrated = (state, tempfile.TemporaryDirectory(prefix="turnscope-"))
                    database.build(Path(migrated[1].name, "copy"), db, migration.copy_format_1)
                self._migrated = migrated
                db.execute("DETACH store")
                database.attach(db, Path(migrated[1].name, "copy"), "READ_ONLY", 0)
            yield version > 0


def fingerprint(layout: Layout) -> tuple[tuple[int, int], ...]:
    """The size and time of each of the database's files, which change whenever it does."""
    marks: list[tuple[int, int]] = []
    for path in (layout.database, layout.wal):
        with suppress(FileNotFoundError):
            status = path.stat()
            marks.append((status.st_size, status.st_mtime_ns))
    return tuple(marks)


def _build_overlay(db: Connection, exists: bool, segments: list[fold.SegmentState]) -> None:
    """Fold the journal into memory. There, a turn takes the place of its copy in the database."""
    db.execute("DROP SCHEMA IF EXISTS data CASCADE; DROP SCHEMA IF EXISTS fresh CASCADE")
    if not exists:
        schema.create_tables(db)
        fold.apply_segments(Writer(db), segments)
        return
    db.execute("CREATE SCHEMA data; CREATE SCHEMA fresh")
    for table in ("findings", *STATE_TABLES):
        db.execute(f"CREATE TABLE data.{table} AS FROM store.data.{table}")
    for table in TURN_TABLES:
        db.execute(f"""
            CREATE TABLE fresh.{table} AS FROM store.data.{table} LIMIT 0;
            CREATE VIEW data.{table} AS
            FROM store.data.{table} ANTI JOIN memory.fresh.turns USING (seq)
            UNION ALL FROM memory.fresh.{table}
        """)
    schema.create_views(db)
    fold.apply_segments(Writer(db, "fresh"), segments)
