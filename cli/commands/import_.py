import gc
import io
import os
import signal
import sys
import threading
import time
from collections.abc import Callable, Generator, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Annotated, Final, cast

from cyclopts import Parameter

from ...integrations.importers import Follower, Imported, Importer, Problem, files_in
from ...model.text import printable
from ...model.wording import count, listing, shorten
from ...storage.db.write_behind import OBJECTS_A_COLLECTION
from ..import_options import NO_IMPORT_OPTIONS, ImportOptions
from ..options import JsonOption, StoreOption, UsageError
from ..output import console, print_json
from ..pasting import pasteable

_STANDARD_INPUT: Final = "-"


def run(
    *files: Annotated[str, Parameter(name="FILE", allow_leading_hyphen=True)],
    follow: Annotated[bool, Parameter(alias="-f", show_default=False)] = False,
    tools: ImportOptions = NO_IMPORT_OPTIONS,
    store: StoreOption = None,
    json: JsonOption = False,
) -> int:
    """Import histories, coding agents' transcripts, spans, bundles, journals or stores.

    The kind is told from the content. Importing again reads only the files that have changed.

    Parameters
    ----------
    files
        Files, gzipped or not, and folders. With - or none, standard input.
    follow
        Keep importing as the files, folders or standard input grow, until Ctrl-C.
    """
    paths = _paths(files)
    if follow:
        result = _follow(tools.importer(store, [*filter(None, paths)]), paths)
    else:
        with _long_import(), _progress(paths) as on_read:
            result = _import(tools.importer(store, [*filter(None, paths)], on_read=on_read), paths)
        _print_problems(result.problems)
    if json:
        print_json(result)
    elif result.files:
        for line in _summary(result, store):
            print(printable(line))
    return 2 if result.failed else 0


def _import(importer: Importer, paths: list[Path | None]) -> Imported:
    for path in paths:
        if path is None:
            importer.add_stream(cast(io.BufferedIOBase, sys.stdin.buffer), "stdin")
        else:
            importer.add_path(path)
    return importer.finish()


def _follow(importer: Importer, paths: list[Path | None]) -> Imported:
    told = Imported()

    def tell(now: Imported) -> None:
        nonlocal told
        _print_problems(now.problems[len(told.problems) :])
        if (added := now.added - told.added) > 0:
            print(f"{time.strftime('%H:%M:%S')}  {count(added, 'new turn')}", file=sys.stderr)
        told = now

    print("Following; Ctrl-C stops. Run `turnscope` in another terminal to watch.", file=sys.stderr)
    # Descriptor 0 is opened anew, as Python cannot exit while a thread reads `sys.stdin`.
    sources = [path or ("stdin", io.FileIO(0, closefd=False)) for path in paths]
    with _stopping_on_signals() as stop:
        result = Follower(importer, sources).run(tell, stop)
    tell(result)
    return result


@contextmanager
def _stopping_on_signals() -> Generator[threading.Event]:
    """The first signal lets the import store what it has read. A second one acts as usual."""
    stop = threading.Event()
    usual = {number: signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)}

    def restore(*_: object) -> None:
        stop.set()
        for number, handler in usual.items():
            signal.signal(number, handler)

    for number in usual:
        signal.signal(number, restore)
    try:
        yield stop
    finally:
        restore()


def _paths(files: tuple[str, ...]) -> list[Path | None]:
    """`None` is standard input."""
    if not files and sys.stdin.isatty():
        raise UsageError("name the files or folders to import, or pipe one in")
    paths = [None if name == _STANDARD_INPUT else Path(name) for name in files]
    for path in filter(None, paths):
        if not os.path.exists(path):  # noqa: PTH110 (it does not raise for a name that is too long)
            what = "option" if str(path).startswith("-") else "file or folder"
            raise UsageError(f"no such {what}: {path}")
    return paths or [None]


@contextmanager
def _long_import() -> Generator[None]:
    """Collect garbage less often meanwhile, and say what Ctrl+C leaves behind."""
    thresholds = gc.get_threshold()
    gc.set_threshold(OBJECTS_A_COLLECTION)
    try:
        yield
    except KeyboardInterrupt:
        print(
            "turnscope: stopped; what was stored stays, and importing again adds the rest",
            file=sys.stderr,
        )
        raise
    finally:
        gc.set_threshold(*thresholds)


@contextmanager
def _progress(paths: list[Path | None]) -> Generator[Callable[[int], None]]:
    if not sys.stderr.isatty():
        yield lambda count: None
        return
    from rich.progress import DownloadColumn, Progress

    total = None
    with suppress(OSError):  # the import will say which file it was
        total = sum(f.stat().st_size for path in paths if path for f in files_in(path)) or None
    columns = (*Progress.get_default_columns(), DownloadColumn())
    with Progress(*columns, console=console(stderr=True), transient=True) as bar:
        task = bar.add_task("Importing", total=total)
        yield lambda count: bar.advance(task, count)


def _print_problems(problems: list[Problem]) -> None:
    for problem in problems:
        where = problem.file + (f", line {problem.line}" if problem.line else "")
        print(printable(f"turnscope: {where}: {problem.message}"), file=sys.stderr)


def _summary(result: Imported, store: Path | None) -> Iterator[str]:
    kinds = ", ".join(f"{number:,} {kind}" for kind, number in result.files.items())
    files = f"{count(sum(result.files.values()), 'file')} ({kinds})"
    turns = result.added + result.updated + result.unchanged
    if turns:
        calls = f" with {count(result.calls, 'call')}" if "store" not in result.files else ""
        fates = f"{result.added:,} new, {result.updated:,} updated, {result.unchanged:,} unchanged"
        yield f"Read {count(turns, 'turn')}{calls} from {files}: {fates}."
    else:
        yield f"Found no messages or tool calls in {files}."
    if result.unchanged_files:
        yield f"{count(result.unchanged_files, 'file')} had not changed, and needed no reading."
    if result.bad_lines:
        yield f"Left out {count(result.bad_lines, 'bad line')}."
    if result.skipped_files:
        yield f"Passed over {count(result.skipped_files, 'file')} of no known kind."
    if result.unknown_modes:
        tools = listing([shorten(tool, 40) for tool in result.unknown_modes])
        yield f"Mode unknown for {tools}: findings about writes need --mode TOOL=write or --app."
    if result.unused_modes:
        yield f"--mode names {listing(result.unused_modes)}, which no observed turn calls."
    if result.unjudged:
        tools = listing(result.unjudged)
        yield f"`failed` raised on some outputs of {tools}, so those calls may have failed unseen."
    if turns:
        yield f"Next: {pasteable('ls', store=store)}"
