"""Short connections to `traces.duckdb`.

DuckDB admits one writer or many readers, and turns the others away. Turnscope's own threads and
processes queue at a lock file instead, so a refusal by DuckDB means that another program has it.
"""

import os
import re
import time
from collections.abc import Callable, Generator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Final

import duckdb

from ..errors import NewerStoreError, StoreBusyError, StoreError
from ..journal.failures import logger
from ..layout import Layout
from ..locks import LockableFile
from . import migration, schema
from .schema import Connection, quoted

QUEUE_SECONDS: Final = 60.0
"""How long to wait for a fold, an import or a query of Turnscope's own."""
FOREIGN_SECONDS: Final = 2.0
"""How long to wait for another program."""
_QUICK_MIGRATION_BYTES: Final = 50 * 10**6

# The storage version is pinned, so that upgrading DuckDB here locks no other reader out.
# Small row groups and blocks keep a fold of a few turns, and a store of a few turns, small.
_WRITE_OPTIONS: Final = "STORAGE_VERSION 'v1.4.0', ROW_GROUP_SIZE 4096, BLOCK_SIZE 65536"
_WRITE_SETTINGS: Final = """
    SET threads = 1; -- each keeps memory of its own, and a write has little work to share
    SET checkpoint_threshold = '1MB'; -- a larger commit is not written to the log first
    SET max_vacuum_tasks = 1; -- enough to merge small folds, and merged row groups stay in memory
"""
_SETTINGS: Final[dict[str, str | bool | int | float | list[str]]] = {
    "autoinstall_known_extensions": False,
    "temp_directory": "",  # by default it would spill recorded data into the working directory
}


def in_memory() -> Connection:
    db = duckdb.connect(config=_SETTINGS)
    db.execute("SET enable_progress_bar = false")
    return db


@contextmanager
def writing(layout: Layout, *, patient: bool = True) -> Generator[Connection]:
    """The only connection to the database, which is made or migrated first if need be."""
    with _locked(layout, shared=False, patient=patient), as_store_errors(layout), in_memory() as db:
        db.execute(_WRITE_SETTINGS)
        if not layout.database.exists():
            rewrite(layout, db, lambda _: None)
        else:
            _open_for_writing(layout, db, FOREIGN_SECONDS if patient else 0)
            if schema.stored_version(db, layout.database) < schema.VERSION:
                if layout.database.stat().st_size > _QUICK_MIGRATION_BYTES:
                    logger.warning("migrating %s to this release's format", layout.database)
                rewrite(layout, db, migration.copy_format_1)
        yield db


@contextmanager
def attached(layout: Layout, db: Connection) -> Generator[int]:
    """Attach the database read-only as `store`, and give its schema version, or 0 for none."""
    with _locked(layout, shared=True), as_store_errors(layout):
        if not layout.database.exists():
            yield 0
            return
        attach(db, layout.database, "READ_ONLY", FOREIGN_SECONDS)
        try:
            yield schema.stored_version(db, layout.database)
        finally:
            db.execute("USE memory; DETACH store")


def build(path: Path, db: Connection, fill: Callable[[Connection], None]) -> None:
    """Make a database file, and call `fill` with its empty tables as the default catalog."""
    db.execute(f"ATTACH {quoted(path)} AS draft ({_WRITE_OPTIONS}); USE draft")
    path.chmod(0o600)
    schema.create_tables(db)
    fill(db)
    db.execute("CHECKPOINT draft; USE memory; DETACH draft")


def rewrite(layout: Layout, db: Connection, fill: Callable[[Connection], None]) -> None:
    """Build a new database and swap it in, so that a crash leaves the old one whole."""
    _discard_draft(layout)
    try:
        build(layout.draft, db, fill)
    except BaseException:
        db.close()
        _discard_draft(layout)
        raise
    db.execute("DETACH DATABASE IF EXISTS store")
    layout.wal.unlink(missing_ok=True)
    layout.hand_to_owner(layout.draft)
    layout.draft.replace(layout.database)
    _open_for_writing(layout, db, FOREIGN_SECONDS)


def _open_for_writing(layout: Layout, db: Connection, patience: float) -> None:
    attach(db, layout.database, _WRITE_OPTIONS, patience)
    db.execute("USE store")


def _discard_draft(layout: Layout) -> None:
    for leftover in layout.folder.glob(f"{layout.draft.name}*"):
        leftover.unlink()


def attach(db: Connection, path: Path, options: str, patience: float) -> None:
    deadline = time.monotonic() + patience
    while True:
        try:
            db.execute(f"ATTACH {quoted(path)} AS store (TYPE duckdb, {options})")
            return
        except duckdb.Error as error:
            if "version number" in str(error) or "newer version" in str(error):
                raise NewerStoreError(
                    f"a later DuckDB wrote {path}; upgrade turnscope and duckdb"
                ) from error
            if not re.search(r"[Cc]onflict|already open|another process", str(error)):
                raise
            if time.monotonic() >= deadline:
                holder = re.search(r"(?:held|already open) in\s+(.+? \(PID \d+\))", str(error))
                raise StoreBusyError(
                    f"{path} is open in {holder[1] if holder else 'another connection'}; close it "
                    "there, or open it read-only. Recording goes on meanwhile, and nothing is lost"
                ) from error
        time.sleep(0.05)


@contextmanager
def _locked(layout: Layout, *, shared: bool, patient: bool = True) -> Generator[None]:
    with ExitStack() as stack:
        # Only writers make the lock file, so reading a copied store leaves no trace in it.
        if not shared or layout.lock.exists():
            with as_store_errors(layout):
                flags = os.O_RDONLY if shared else os.O_RDWR | os.O_CREAT
                file = stack.enter_context(LockableFile(layout.lock, flags))
            if not file.wait_for_lock(QUEUE_SECONDS if patient else 0.25, shared=shared):
                raise StoreBusyError(
                    f"another turnscope process is still using {layout.database}; try again"
                )
        yield


@contextmanager
def as_store_errors(layout: Layout) -> Generator[None]:
    try:
        yield
    except (duckdb.Error, OSError) as error:
        raise StoreError(f"cannot use the store in {layout.folder}: {one_line(error)}") from error


def one_line(error: Exception) -> str:
    """DuckDB's message on one line, without its excerpt of the statement."""
    return " ".join(str(error).partition("\n\nLINE ")[0].split())
