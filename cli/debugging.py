"""What the debugger's commands share: their options, a progress bar, and commands to paste."""

import os
import shlex
import subprocess
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from ..model import TurnRecord, TurnscopeError
from ..storage import DamagedTurnError, Store
from .options import NO_FILTERS, Filters

FullOption = Annotated[bool, Parameter(help="Cut nothing short.", show_default=False)]


class UsageError(TurnscopeError):
    pass


def check_one_or_all(turn: str | None, every: bool, filters: Filters) -> None:
    if (turn is None) != every:
        raise UsageError("give either a turn's ID or --all")
    if turn is not None and filters != NO_FILTERS:
        raise UsageError("filters go with --all, not with an ID")


def records_with_progress(
    store: Store,
    filters: Filters,
    doing: str,
    on_damage: Callable[[DamagedTurnError], object] | None = None,
) -> Iterator[TurnRecord]:
    turns = filters.to_filter()
    records = store.records(turns, on_damage=on_damage)
    if not sys.stderr.isatty():
        return records
    from rich.progress import track

    from .output import console

    total = store.count(turns)
    return iter(track(records, doing, total, console=console(stderr=True), transient=True))


def pasteable(*arguments: str, store: Path | None) -> str:
    """Another command, on the store that this one was given."""
    return shell_line(
        ["turnscope", *arguments, *(() if store is None else ("--store", str(store)))]
    )


def shell_line(words: list[str]) -> str:
    return subprocess.list2cmdline(words) if os.name == "nt" else shlex.join(words)
