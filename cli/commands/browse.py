"""`turnscope [ID]`. Every command's start imports this module, so its own imports wait."""

import sys
from contextlib import nullcontext
from typing import Annotated, Final

from cyclopts import Group, Parameter

from ...model import TurnscopeError
from ..options import StoreOption, UsageError
from . import COMMANDS

_LISTENING: Final = Parameter(group=Group("Live spans"), consume_multiple=False, show_default=False)


def run(
    wanted: Annotated[str | None, Parameter(name="ID")] = None,
    /,
    *,
    store: StoreOption = None,
    listen: Annotated[bool, _LISTENING] = False,
    http: Annotated[str | None, _LISTENING] = None,
    grpc: Annotated[str | None, _LISTENING] = None,
    mode: Annotated[list[str] | None, _LISTENING] = None,
    app: Annotated[str | None, _LISTENING] = None,
) -> None:
    """Browse recorded conversations in the terminal, and replay their turns.

    Parameters
    ----------
    wanted
        Open the conversation or turn with this ID, or list what the ID or the text fits.
    listen
        Also receive OTLP from running agents, as `serve` does.
    http
        HOST:PORT for OTLP over HTTP, or off. Default: 127.0.0.1:4318.
    grpc
        HOST:PORT for OTLP over gRPC, or off. Default: 127.0.0.1:4317.
    mode
        TOOL=read, TOOL=write or TOOL=exclusive. May be repeated.
    app
        Take the tools' options from this MODULE:ATTRIBUTE, an Executor or a list of tools.
    """
    from ...storage import store_folder

    if (http or grpc or mode or app) and not listen:
        raise UsageError("--http, --grpc, --mode and --app go with --listen")
    key = None if wanted is None else _filter_key(wanted, store)
    if not (sys.stdin.isatty() and sys.stdout.isatty()):
        instead = "serve" if listen else "ls" if wanted is None else "show ID"
        raise TurnscopeError(f"browsing needs a terminal; without one, use `turnscope {instead}`")
    from ...tui import run_tui, term

    receiver = None
    if listen:
        from ..import_options import ImportOptions
        from .serve import DEFAULT_GRPC, DEFAULT_HTTP, receiver_for

        tools = ImportOptions(mode=mode, app=app)
        receiver = receiver_for(store, http or DEFAULT_HTTP, grpc or DEFAULT_GRPC, tools)
    with receiver or nullcontext():
        run_tui(store_folder(store), key and wanted and term(key, wanted), receiver)


def _filter_key(wanted: str, store: StoreOption) -> str:
    """Which filter finds it. A mistyped command arrives here too."""
    from difflib import get_close_matches

    from ...storage import Store, StoreNotFoundError, TurnFilter, TurnNotFoundError

    meant = get_close_matches(wanted, COMMANDS, 1, 0.7)
    try:
        source = Store(store)
        if source.count(TurnFilter(conversation=wanted)):
            return "conversation"
        if source.find(wanted, limit=1):
            return "id"
        if meant or not source.count(TurnFilter(text=wanted)):
            source.look_up(wanted)
    except (StoreNotFoundError, TurnNotFoundError):
        if meant:
            raise TurnscopeError(f"no command or ID {wanted!r}; did you mean {meant[0]}?") from None
        raise
    return "text"
