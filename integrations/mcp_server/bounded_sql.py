"""Runs a model's SQL in a process of its own, so that no query can hang or exhaust the server."""

import faulthandler
import os
import subprocess
import sys
from pathlib import Path
from typing import Any, Final

import msgspec

from ...model import TurnscopeError
from ...model.text import well_formed
from ...storage import Store, helper_process
from ..listing import rows_as_json
from .replies import bounded_reply

SECONDS: Final = 20
MAX_ROWS: Final = 200
_QUERY_BYTES: Final = 2**30
# DuckDB's own limit leaves out single values and the result, and each thread needs a stack.
_PROCESS_BYTES: Final = 2 * _QUERY_BYTES + (os.cpu_count() or 1) * 2**24
_REFUSED: Final = 2
"""The exit code with which the helper's output is an error message."""
_ADVICE: Final = "filter or aggregate sooner, or select fewer and shorter columns"


def run_query(folder: Path, query: str) -> dict[str, Any]:
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    with helper_process.start(answer_query, folder, **pipes) as helper:
        try:
            output, _ = helper.communicate(well_formed(query).encode(), SECONDS)
        except subprocess.TimeoutExpired:
            helper.kill()
            raise TurnscopeError(f"the query was stopped after {SECONDS} s; {_ADVICE}") from None
    if helper.returncode == _REFUSED:
        raise TurnscopeError(output.decode())
    if helper.returncode:
        raise TurnscopeError(f"the query's process died, most likely out of memory; {_ADVICE}")
    return msgspec.json.decode(output)


def answer_query() -> None:
    """The helper's entry point: reads a query from standard input, and prints the reply."""
    # A query holds the store's lock, so it must end even if the server has been killed.
    faulthandler.dump_traceback_later(SECONDS + 1, exit=True)
    if sys.platform == "linux":
        import resource

        _, hard = resource.getrlimit(resource.RLIMIT_DATA)
        limit = _PROCESS_BYTES if hard == resource.RLIM_INFINITY else min(hard, _PROCESS_BYTES)
        resource.setrlimit(resource.RLIMIT_DATA, (limit, hard))
    try:
        store, query = Store(sys.argv[1], read_only=True), sys.stdin.buffer.read().decode()
        columns, rows = store.sql(query, max_rows=MAX_ROWS + 1, max_memory=_QUERY_BYTES)
        listed = msgspec.Raw(rows_as_json(columns, rows[:MAX_ROWS]))
        reply = bounded_reply({"rows": listed, "more_rows": len(rows) > MAX_ROWS})
    except TurnscopeError as error:
        sys.stdout.buffer.write(str(error).encode())
        sys.exit(_REFUSED)
    sys.stdout.buffer.write(reply.encode())
