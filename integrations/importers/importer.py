"""The one way into a store for files, folders, streams and spans."""

import io
import os
from collections import Counter
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping
from contextlib import contextmanager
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
from ..settings import Settings
from .batches import Batches
from .documents import READ_ERRORS, Document, InputFile, UnreadableError
from .modes import Modes
from .observed import ObservedHistory, ObservedTurn
from .privacy import Privacy
from .reimport.seen_files import FileTally, SeenFiles
from .report import Imported, Problem
from .routing import BrokenFileError, DocumentRouter, UnknownKindError
from .sources.sink import Sink
from .spans.otlp import BadSpansError, protobuf_framing
from .spans.pool import SpanPool, SpanSink

_PROBLEMS_KEPT_A_FILE: Final = 20
_BAD_INPUT: Final = (UnreadableError, BundleError, BadSpansError, *READ_ERRORS)
_UNNAMED_SPANS: Final = "spans"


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
        settings: Settings | None = None,
        on_read: Callable[[int], None] = lambda count: None,
        on_turn: Callable[[str, bool], None] = lambda turn_id, complete: None,
    ) -> None:
        """`on_read` gets each count of bytes read, and `on_turn` each turn that is to be stored."""
        self.store, self._on_read = store, on_read
        self._named: Mapping[str, Mode] = modes or {}
        settings = settings or Settings()
        privacy = Privacy(Layout(store.folder).redaction_key(), app and app.redaction)
        self._modes = Modes(self._named, app, settings, privacy)
        self._batches = batches = Batches(store, self._modes, privacy, on_turn)
        self._spans = SpanPool(SpanSink(batches.add_turn, batches.add_log, self._spans_problem))
        # An app is code, of which nothing says whether it has changed.
        self._seen = None if app else SeenFiles(store, (dict(self._named), settings))
        self._stamps: dict[Path, str] = {}
        """Of the files that were read, as they were then."""
        self._unread_spans: list[Path] | None = []
        """Unchanged files of spans. They are read once new spans come, which may continue them."""
        self._unchanged: set[str] = set()
        self._earlier_streams: Counter[str] = Counter()
        """The kinds of the streams whose name a later stream has taken."""
        self._problems: list[Problem] = []
        self._problems_in: Counter[str] = Counter()
        self._bad_lines = self._stripped = 0
        self._merged = Added()

    def add_path(self, path: str | Path) -> None:
        """Imports a file, a folder of files, or another store."""
        path = Path(path)
        with self.reporting(str(path), in_folder=False):
            found = list(files_in(path))
            for file in found:
                self.add_file(file, in_folder=file != path)
            tallies = (self._batches.files.get(str(file)) for file in found)
            failed = any(self._problems_in[str(file)] for file in found)
            if path.is_dir() and not (failed or any(tally and tally.kind for tally in tallies)):
                self._fail(str(path), "holds no file of a known kind")

    def add_file(self, path: Path, *, in_folder: bool) -> None:
        """A file of no known kind is a problem only if it was not found in a folder."""
        if in_folder and path.is_dir() and path.resolve() == self.store.folder.resolve():
            return
        with self.reporting(name := str(path), in_folder=in_folder):
            # A pipe, as the shell's `<(...)` gives, can be read only once.
            regular = path.is_file()
            if regular and self.is_unchanged(path, in_folder=in_folder):
                return
            if (regular or path.is_dir()) and is_mergeable(path):
                self._merge(path)
                return
            if regular:
                self.note_reading(path)
            with path.open("rb") as file:
                self._read(file, name, path.stat().st_size)

    def add_stream(self, stream: io.BufferedIOBase, name: str) -> None:
        if (earlier := self._batches.files.get(name)) and earlier.kind:
            self._earlier_streams[earlier.kind] += 1
            earlier.kind = None
        with self.reporting(name, in_folder=False):
            self._read(stream, name, None)

    def add_spans(self, spans: Iterable[Span]) -> None:
        """Turnscope's own spans become turns that replay; all others become observed turns.

        They may come in any order, late or twice. They are stored by `flush` or `finish`.
        """
        self._take_spans(None, spans)

    def flush(self) -> Imported:
        """Stores what is known so far, without waiting for any trace to end. More may be added."""
        self._batches.live = True
        self._spans.flush()
        self._batches.flush()
        return self._report()

    def finish(self) -> Imported:
        self._spans.close(after_each=self._batches.write_if_full)
        self._batches.flush()
        if (stripped := (self._batches.totals()[0] + self._merged).stripped) > self._stripped:
            # DuckDB leaves a deleted row's bytes in its file. This drops no turn, and rewrites it.
            self.store.prune(Retention())
            self._stripped = stripped
        if self._seen:
            clean = (path for path in self._stamps if not self._problems_in[str(path)])
            tallies = {path: self._batches.tally(str(path)) for path in clean}
            for path, tally in tallies.items():
                tally.stamp = self._stamps[path]
            self._seen.remember(tallies)
        return self._report()

    def is_unchanged(self, path: Path, *, in_folder: bool) -> bool:
        """Whether an earlier import stored all of the file. If so, it counts as imported again."""
        if self._seen is None or str(path) in self._batches.files:
            return False
        tally = self._seen.unchanged(path, self._seen.stamp_of(path))
        if tally is None or not (tally.kind or in_folder):
            return False
        if tally.has_spans:
            if self._unread_spans is None:
                return False
            self._unread_spans.append(path)
        self._batches.files[str(path)] = tally
        self._unchanged.add(str(path))
        self._on_read(path.stat().st_size)
        return True

    def note_reading(self, path: Path) -> None:
        """Call it before a file is read to its end, so that a later import can pass it over."""
        if self._seen:
            self._stamps[path] = self._seen.stamp_of(path)

    def router_for(self, name: str) -> DocumentRouter:
        """For a source whose documents come over time. Give them to `add_documents`."""
        self._read_again(name)
        take_turn, take_history = partial(self._take_turn, name), partial(self._take_history, name)
        sink = Sink(take_turn, take_history, partial(self._warn, name))
        return DocumentRouter(sink, partial(self._take_spans, name))

    def add_documents(
        self, router: DocumentRouter, name: str, documents: Iterable[Document], *, growing: bool
    ) -> None:
        """If `growing`, more may come, and the latest calls without a result count as running."""
        try:
            for document in documents:
                router.read(document)
        finally:
            router.flush(growing=growing)
            self._batches.tally(name).kind = router.kind
        if not growing:
            router.require_kind()

    @contextmanager
    def reporting(self, name: str, *, in_folder: bool) -> Generator[None]:
        """Turns the errors of bad input into problems of the file with this name."""
        try:
            yield
        except _BAD_INPUT as error:
            # A folder holds all sorts of files, but broken JSON may be the trace that is wanted.
            wanted = isinstance(error, BrokenFileError) and ".json" in Path(name).name
            if wanted or not (in_folder and isinstance(error, UnknownKindError)):
                self._fail(name, error)

    def _merge(self, path: Path) -> None:
        self._batches.flush()
        self._batches.tally(str(path)).kind = "store"
        try:
            merged = self.store.merge(path)
        except TurnscopeError as error:
            self._fail(str(path), error)
            return
        self._merged += merged
        if merged.damaged_lines:
            self._bad_lines += merged.damaged_lines - 1
            self._warn(str(path), None, f"damaged lines: {merged.damaged_lines:,}")

    def _read(self, file: io.BufferedIOBase, name: str, size: int | None) -> None:
        self._read_again(name)
        source, tally = InputFile(file, size, self._on_read), self._batches.tally(name)
        if is_bundle(source.head):
            tally.kind = "bundle"
            for log in read_bundle(source.bytes):
                self._batches.add_log(log, name)
                self._batches.write_if_full()
        elif framing := protobuf_framing(source.head):
            from .spans.protobuf import read_protobuf_file  # it is slow to import

            tally.kind = "otlp"
            for spans in read_protobuf_file(source.bytes, framed=framing == "framed"):
                self._take_spans(name, spans)
        else:
            self.add_documents(self.router_for(name), name, source.documents(), growing=False)

    def _read_again(self, name: str) -> None:
        if name in self._unchanged:
            self._unchanged.remove(name)
            self._batches.files[name] = FileTally()

    def _take_turn(self, name: str, turn: ObservedTurn) -> None:
        _name_file(turn, name)
        self._batches.add_turn(turn)
        self._batches.write_if_full()

    def _take_history(self, name: str, history: ObservedHistory) -> None:
        for turn in history.turns:
            _name_file(turn, name)
        self._batches.add_history(history)
        self._batches.write_if_full()

    def _take_spans(self, name: str | None, spans: Iterable[Span]) -> None:
        unread, self._unread_spans = self._unread_spans, None
        for path in unread or ():
            self.add_file(path, in_folder=False)
        self._batches.tally(name).has_spans = True
        self._spans.add(spans, name)
        self._batches.write_if_full()

    def _report(self) -> Imported:
        turns, calls = self._batches.totals()
        turns += self._merged
        files = {name: tally for name, tally in self._batches.files.items() if name}
        tools = [pair for tally in self._batches.files.values() for pair in tally.tools.items()]
        return Imported(
            added=turns.added,
            updated=turns.replaced,
            unchanged=turns.unchanged,
            calls=calls,
            files=dict(Counter(t.kind for t in files.values() if t.kind) + self._earlier_streams),
            unchanged_files=sum(bool(files[name].kind) for name in self._unchanged),
            skipped_files=sum(not (t.kind or self._problems_in[n]) for n, t in files.items()),
            bad_lines=self._bad_lines,
            unknown_modes=sorted({tool for tool, unknown in tools if unknown}),
            unused_modes=sorted(self._named.keys() - {tool for tool, _ in tools}),
            problems=list(self._problems),
            unjudged=sorted(self._modes.unjudged),
        )

    def _spans_problem(self, file: str | None, cause: str, refused: bool) -> None:
        name = file or _UNNAMED_SPANS
        if refused:
            self._fail(name, cause)
        else:
            self._warn(name, None, cause)

    def _warn(self, file: str, line: int | None, message: str) -> None:
        self._bad_lines += 1
        self._note(Problem(well_formed(file), line, message, "warning"), file)

    def _fail(self, file: str, cause: str | Exception) -> None:
        if not isinstance(cause, str | TurnscopeError):
            cause = f"cannot be read: {getattr(cause, 'strerror', None) or cause}"
        if (problem := Problem(well_formed(file), None, str(cause), "error")) not in self._problems:
            self._note(problem, file)

    def _note(self, problem: Problem, file: str) -> None:
        self._problems_in[file] += 1
        if problem.severity == "error" or self._problems_in[file] <= _PROBLEMS_KEPT_A_FILE:
            self._problems.append(problem)


def _name_file(turn: ObservedTurn, name: str) -> None:
    turn.file, turn.attributes["file"] = name, well_formed(name.rpartition(os.sep)[2])
