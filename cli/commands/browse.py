"""`turnscope [ID]`. Every command's start imports this module, so its own imports wait."""

import sys
from typing import Annotated

from cyclopts import Parameter

from ...model import TurnscopeError
from ..options import StoreOption
from . import COMMANDS


def run(
    turn: Annotated[str | None, Parameter(name="ID")] = None, /, *, store: StoreOption = None
) -> None:
    """Browse and replay recorded turns in the terminal.

    Parameters
    ----------
    turn
        Open the turn with this turn, response, call or trace ID, or list the turns that it fits.
    """
    from ...storage import store_folder

    if turn is not None:
        _check_known(turn, store)
    if not (sys.stdin.isatty() and sys.stdout.isatty()):
        instead = "ls" if turn is None else "show ID"
        raise TurnscopeError(f"browsing needs a terminal; without one, use `turnscope {instead}`")
    from ...tui import run_tui, term

    run_tui(store_folder(store), turn and term("id", turn))


def _check_known(turn: str, store: StoreOption) -> None:
    """A mistyped command arrives here as an ID."""
    from difflib import get_close_matches

    from ...storage import Store, StoreNotFoundError, TurnNotFoundError

    try:
        source = Store(store)
        if not source.find(turn, limit=1):
            source.resolve(turn)
    except (StoreNotFoundError, TurnNotFoundError):
        if meant := get_close_matches(turn, COMMANDS, 1):
            raise TurnscopeError(f"no command or turn {turn!r}; did you mean {meant[0]}?") from None
        raise
