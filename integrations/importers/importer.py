"""Takes files, folders, streams and spans into a store."""

import io
import os
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import Final

from ...model import Mode, TurnscopeError
from ...model.text import well_formed
from ...replay import App
from ...storage import Added, Retention, Store, is_mergeable
from ...storage.layout import Layout
from ...tracer.spans import Span
from ..bundle import BundleError, is_bundle, read_bundle
from .batches import Batches
from .documents import READ_ERRORS, InputFile, UnreadableError
from .modes import Modes
from .observed import ObservedTurn
from .privacy import Privacy
from .report import Imported, Problem
from .routing import BrokenFileError, DocumentRouter, UnknownKindError
from .sources.rounds import Sink
from .spans.pool import SpanPool

_PROBLEMS_KEPT_A_FILE: Final = 20
_BAD_INPUT: Final = (UnreadableError, BundleError, *READ_ERRORS)


def files_in(path: Path) -> Iterator[Path]:
    """The file itself, or all that a folder holds. A store counts as one file."""
    if not path.is_dir() or is_mergeable(path):
        yield path
        return
    for root, folders, names in os.walk(path):
        inside = [Path(root, name) for name in sorted(folders)]
        stores = [folder for folder in inside if Layout(folder).exists()]
        folders[:] = [f.name for f in inside if f not in stores and f.name != ".git"]
        files = (Path(root, name) for name in sorted(names))
        yield from (*filter(Path.is_file, files), *stores)


class Importer:
    """Give it any number of sources, then call `finish`. Bad input is reported, never raised."""

    def __init__(
        self,
        store: Store,
        *,
        modes: Mapping[str, Mode] | None = None,
        app: App | None = None,
        on_read: Callable[[int], None] = lambda count: None,
        on_turn: Callable[[str, bool], None] = lambda turn_id, complete: None,
    ) -> None:
        """`on_read` gets each count of bytes read, and `on_turn` each turn that is to be stored."""
        self._store, self._on_read = store, on_read
        self._key = Layout(store.folder).redaction_key()
        privacy = Privacy(self._key, app and app.redaction)
        self._modes = Modes(modes, app, privacy)
        self._result = Imported()
        self._batches = batches = Batches(store, self._modes, privacy, on_turn)
        on_damage = partial(self._warn, "spans", None)
        self._spans = SpanPool(batches.add_turn, batches.add_log, on_damage)
        self._problems: Counter[str] = Counter()
        self._stripped = 0

    def add_path(self, path: str | Path) -> None:
        """Imports a file, a folder of files, or another store."""
        path = Path(path)
        known = sum(self._result.files.values())
        try:
            for found in files_in(path):
                self._add_file(found, in_folder=found != path)
        except OSError as error:
            self._fail(path, error)
        if known == sum(self._result.files.values()) and path.is_dir():
            self._fail(path, "holds no file of a known kind")

    def add_stream(self, stream: io.BufferedIOBase, name: str) -> None:
        try:
            self._read(stream, name, None)
        except _BAD_INPUT as error:
            self._fail(name, error)

    def add_spans(self, spans: Iterable[Span]) -> None:
        """Turnscope's own spans become turns that replay; all others become observed turns."""
        self._spans.add(spans)
        self._batches.write_if_full()

    def finish(self) -> Imported:
        self._spans.close(after_each=self._batches.write_if_full)
        self._batches.flush()
        turns, self._result.calls = self._batches.totals()
        self._count(turns)
        if self._stripped:
            # DuckDB leaves a deleted row's bytes in its file. This drops no turn, and rewrites it.
            self._store.prune(Retention())
        self._modes.add_to(self._result)
        return self._result

    def _add_file(self, path: Path, *, in_folder: bool) -> None:
        if in_folder and path.resolve() == self._store.folder.resolve():
            return
        try:
            # A pipe, as the shell's `<(...)` gives, can be read only once.
            if (path.is_file() or path.is_dir()) and is_mergeable(path):
                self._merge(path)
                return
            with path.open("rb") as file:
                self._read(file, str(path), path.stat().st_size)
        except _BAD_INPUT as error:
            # A folder holds all sorts of files, but broken JSON may be the trace that is wanted.
            wanted = isinstance(error, BrokenFileError) and ".json" in path.name
            if in_folder and isinstance(error, UnknownKindError) and not wanted:
                self._result.skipped_files += 1
            else:
                self._fail(path, error)

    def _merge(self, path: Path) -> None:
        self._batches.flush()
        self._note_kind("store")
        try:
            merged = self._store.merge(path)
        except TurnscopeError as error:
            self._fail(path, error)
            return
        self._count(merged)
        if merged.damaged_lines:
            self._result.bad_lines += merged.damaged_lines - 1
            self._warn(str(path), None, f"damaged lines: {merged.damaged_lines:,}")

    def _read(self, file: io.BufferedIOBase, name: str, size: int | None) -> None:
        source = InputFile(file, size, self._on_read)
        if is_bundle(source.head):
            self._note_kind("bundle")
            for log in read_bundle(source.bytes):
                self._batches.add_log(log)
                self._batches.write_if_full()
            return
        take = partial(self._take_turn, Path(name).name)
        reader = DocumentRouter(Sink(take, partial(self._warn, name), self._key), self._spans)
        try:
            for document in source.documents():
                reader.read(document)
                self._batches.write_if_full()
        finally:
            reader.close()
            if reader.kind:
                self._note_kind(reader.kind)
        reader.require_kind()

    def _take_turn(self, file: str, turn: ObservedTurn) -> None:
        turn.attributes["file"] = file
        self._batches.add_turn(turn)

    def _count(self, stored: Added) -> None:
        self._result.added += stored.added
        self._result.updated += stored.replaced
        self._result.unchanged += stored.unchanged
        self._stripped += stored.stripped

    def _note_kind(self, kind: str) -> None:
        self._result.files[kind] = self._result.files.get(kind, 0) + 1

    def _warn(self, file: str, line: int | None, message: str) -> None:
        self._result.bad_lines += 1
        self._problems[file] += 1
        if self._problems[file] <= _PROBLEMS_KEPT_A_FILE:
            self._result.problems.append(Problem(well_formed(file), line, message, "warning"))

    def _fail(self, file: str | Path, cause: str | Exception) -> None:
        if not isinstance(cause, str | TurnscopeError):
            cause = f"cannot be read: {getattr(cause, 'strerror', None) or cause}"
        self._result.problems.append(Problem(well_formed(str(file)), None, str(cause), "error"))
