"""Writes stored turns to a file. A new type of file is one entry in `FILE_TYPES`.

Each writer imports what it needs when it runs, so that listing the types is quick.
"""

import os
import shutil
import sys
import tempfile
from collections.abc import Callable, Generator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO, Final, NamedTuple

from ...model import TurnscopeError
from ...storage import Store, TurnFilter

STANDARD_OUTPUT: Final = Path("-")


class Selection(NamedTuple):
    """The turns to export. `content` and `service` apply only to spans."""

    store: Store
    turns: TurnFilter
    content: bool = False
    service: str | None = None


class FileType(NamedTuple):
    title: str
    description: str
    default_name: str
    suffixes: tuple[str, ...]
    unit: str
    """What the number that `write` returns counts."""
    write: Callable[[Selection, BinaryIO], int]


def _write_bundle(chosen: Selection, file: BinaryIO) -> int:
    from ..bundle import write_bundle

    return write_bundle(chosen.store.records(chosen.turns), file)


def _write_spans(chosen: Selection, file: BinaryIO) -> int:
    from .export import write_otlp_json

    records = chosen.store.records(chosen.turns)
    return write_otlp_json(records, file, content=chosen.content, service=chosen.service)


def _write_parquet(chosen: Selection, file: BinaryIO) -> int:
    with tempfile.TemporaryDirectory() as folder:  # DuckDB writes only to a path
        rows = chosen.store.export_parquet(path := Path(folder, "calls"), chosen.turns)
        with path.open("rb") as written:
            shutil.copyfileobj(written, file)
    return rows


def _write_report(chosen: Selection, file: BinaryIO) -> int:
    from ..html_report import write_report

    return write_report(chosen.store, chosen.turns, file)


FILE_TYPES: Final = {
    "bundle": FileType(
        "Bundle", "whole turns to replay", "turns.bundle", (".bundle",), "turn", _write_bundle
    ),
    "otlp-json": FileType(
        "OTLP/JSON", "spans", "spans.jsonl", (".json", ".jsonl"), "span", _write_spans
    ),
    "parquet": FileType(
        "Parquet", "a row for each call", "calls.parquet", (".parquet",), "row", _write_parquet
    ),
    "html": FileType(
        "HTML", "a report for people", "report.html", (".html", ".htm"), "turn", _write_report
    ),
}


def export_file(chosen: Selection, kind: FileType, path: Path, *, overwrite: bool) -> int:
    """Write the file whole or not at all, and return how many of `kind.unit` it holds."""
    if path.resolve().parent == chosen.store.folder.resolve() and path.suffix not in kind.suffixes:
        raise TurnscopeError(f"{path} may be one of the store's own files; name another")
    if not overwrite and (path == STANDARD_OUTPUT or os.path.lexists(path)):
        raise TurnscopeError(f"{path} already exists; name another file")
    if path == STANDARD_OUTPUT:
        return kind.write(chosen, sys.stdout.buffer)
    try:
        is_pipe_or_device = path.exists() and not path.is_file()
        with path.open("wb") if is_pipe_or_device else _replacing(path.resolve()) as file:
            return kind.write(chosen, file)
    except OSError as error:
        raise TurnscopeError(f"cannot write {path}: {error.strerror}") from None


@contextmanager
def _replacing(path: Path) -> Generator[BinaryIO]:
    """A file that takes the path's place once it is complete. Like the store, it is private."""
    descriptor, draft = tempfile.mkstemp(".tmp", f".{path.name}.", path.parent)
    try:
        with os.fdopen(descriptor, "wb") as file:
            yield file
        Path(draft).replace(path)
    finally:
        Path(draft).unlink(missing_ok=True)
