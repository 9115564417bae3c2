"""`turnscope demo`: run the sample agents, and open what they recorded."""

import asyncio
import os
import shutil
import sys
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from ...model import TurnscopeError
from ...model.text import printable
from ...model.wording import count, listing
from ...storage import Retention, Store, TurnFilter
from ...storage.layout import DEMO_STORE
from .. import demo
from ..demo.support import INCIDENTS
from ..options import JsonOption
from ..output import print_json
from ..pasting import shell_line


def run(
    *,
    store: Annotated[Path, Parameter(show_default=True)] = DEMO_STORE,
    json: JsonOption = False,
) -> None:
    """Run three sample agents with scripted models, record them, and open the debugger.

    Without a terminal it prints a summary. Each run replaces the last one's turns.

    Parameters
    ----------
    store
        The folder to record in. It must hold no other turns, and $TURNSCOPE_STORE is not used.
    """
    recorded = _emptied(store)
    asyncio.run(demo.record(store))
    incidents = [turn.turn_id for turn in recorded.turns(TurnFilter(finding="write_after_failure"))]
    if json:
        print_json({"store": str(store), "turns": recorded.count(), "incidents": incidents})
        return
    if sys.stdin.isatty() and sys.stdout.isatty():
        from ...tui import run_tui

        run_tui(store)
    print(_summary(recorded, store, incidents))


def _emptied(folder: Path) -> Store:
    store = Store.create(folder)
    turns = store.count()
    if turns != store.count(TurnFilter(attributes=demo.LABEL)):
        raise TurnscopeError(
            f"{folder} holds turns that are not the demo's; give the demo a folder of its own"
        )
    if turns:
        store.prune(Retention(max_age=0))
    return store


def _summary(store: Store, folder: Path, incidents: list[str]) -> str:
    prevented = store.count(TurnFilter(tool="send_confirmation", reason="prior_write_failed"))
    where = f"--store {printable(shell_line([str(folder)]))}"
    # `make demo` runs it from a virtual environment that is not on the path.
    by_path = not shutil.which("turnscope") and Path(sys.argv[0]).stem == "turnscope"
    program = shell_line([os.path.relpath(sys.argv[0])]) if by_path else "turnscope"
    commands = (
        "show ticket-4711",
        "ls --finding write_after_failure",
        *(f"show {turn_id[:8]}" for turn_id in incidents[:1]),
        "whatif --all --recorded-policy gather --policy planned",
        "replay --all",
    )
    return "\n".join(
        [
            f"Recorded {count(store.count(), 'turn')} of a support, a booking and a coding agent.",
            f"Support went wrong for customers {listing(sorted(map(str, INCIDENTS)))}.",
            f"Under gather, {len(incidents)} confirmations went out for a declined card.",
            f"Under planned, with the same bookings, {prevented} such emails were held back.",
            "",
            "Try:",
            f"  {program} {where}",
            *(f"  {program} {command} {where}" for command in commands),
        ]
    )
