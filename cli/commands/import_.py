import gc
import io
import os
import sys
from collections.abc import Callable, Generator, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Annotated, Final, cast

from cyclopts import Parameter

from ...integrations.importers import Imported, Importer, files_in
from ...model.text import printable
from ...model.wording import count, listing, shorten
from ...storage import Store
from ...storage.db.write_behind import OBJECTS_A_COLLECTION
from ..change_options import ChangeOptions
from ..options import JsonOption, StoreOption, UsageError
from ..output import console, print_json
from ..pasting import pasteable

_STANDARD_INPUT: Final = "-"


def run(
    *files: Annotated[str, Parameter(name="FILE", allow_leading_hyphen=True)],
    mode: Annotated[list[str] | None, Parameter(consume_multiple=False)] = None,
    app: str | None = None,
    store: StoreOption = None,
    json: JsonOption = False,
) -> int:
    """Import histories, Claude Code and Codex transcripts, spans, bundles, journals or stores.

    The kind is told from the content. Importing again adds only what is new, such as modes.

    Parameters
    ----------
    files
        Files, gzipped or not, and folders. With - or none, standard input.
    mode
        TOOL=read, TOOL=write or TOOL=exclusive. May be repeated.
    app
        Take the tools' options from this MODULE:ATTRIBUTE, an Executor or a list of tools.
    """
    paths = _paths(files)
    tags = ChangeOptions(mode=mode, app=app).to_changes()
    with _long_import(), _progress(paths) as on_read:
        importer = Importer(Store.create(store), modes=tags.modes, app=tags.app, on_read=on_read)
        for path in paths:
            if path is None:
                importer.add_stream(cast(io.BufferedIOBase, sys.stdin.buffer), "stdin")
            else:
                importer.add_path(path)
        result = importer.finish()
    for problem in result.problems:
        where = problem.file + (f", line {problem.line}" if problem.line else "")
        print(printable(f"turnscope: {where}: {problem.message}"), file=sys.stderr)
    if json:
        print_json(result)
    elif result.files:
        for line in _summary(result, store):
            print(printable(line))
    return 2 if result.failed else 0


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


def _summary(result: Imported, store: Path | None) -> Iterator[str]:
    kinds = ", ".join(f"{number:,} {kind}" for kind, number in result.files.items())
    files = f"{count(sum(result.files.values()), 'file')} ({kinds})"
    turns = result.added + result.updated + result.unchanged
    if turns:
        calls = f" with {count(result.calls, 'call')}" if "store" not in result.files else ""
        fates = f"{result.added:,} new, {result.updated:,} updated, {result.unchanged:,} unchanged"
        yield f"Read {count(turns, 'turn')}{calls} from {files}: {fates}."
    else:
        yield f"Found no tool calls in {files}."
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
