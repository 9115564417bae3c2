"""Writes a long import's batches in a helper process, each while the next is being read.

A thread would gain little: a third of a write is Python, and would wait for the reader's GIL.
"""

import gc
import pickle
import sys
from contextlib import suppress
from subprocess import DEVNULL, PIPE, Popen
from typing import Final

from .. import helper_process
from ..errors import StoreError
from .adding import Added, Write

OBJECTS_A_COLLECTION: Final = 5_000_000
"""For `gc.set_threshold`: an import makes millions of objects and next to no cycles."""


class WriteBehind:
    """Runs writes in order. Until `start_helper`, it runs them in this process."""

    def __init__(self) -> None:
        self.written = Added()
        self._helper: Popen[bytes] | None = None
        self._writing = False

    def start_helper(self) -> None:
        if self._helper is None and helper_process.can_start():
            with suppress(OSError):  # no room for another process: slower, and as right
                self._helper = helper_process.start(
                    _serve,
                    stdin=PIPE,
                    stdout=PIPE,
                    stderr=DEVNULL,
                    pipesize=2**20,
                    start_new_session=True,  # Ctrl-C is for this process to handle
                )

    def submit(self, write: Write) -> None:
        self.wait()
        if not (self._helper and self._helper.stdin):
            self.written += write()
            return
        self._writing = True
        with suppress(OSError):  # `wait` tells how the helper ended
            pickle.dump(write, self._helper.stdin)
            self._helper.stdin.flush()

    def wait(self) -> None:
        """Until all that was submitted is in the store. Raises what the write raised."""
        if not (self._writing and self._helper and self._helper.stdout):
            return
        helper, self._writing = self._helper, False
        try:
            outcome: Added | Exception = pickle.load(self._helper.stdout)
        except (EOFError, pickle.UnpicklingError):
            self._stop_helper()
            raise StoreError(
                f"the process that was writing to the store ended with status {helper.returncode}; "
                "import again to add the rest"
            ) from None
        if isinstance(outcome, Exception):
            self._stop_helper()
            raise outcome
        self.written += outcome

    def finish(self) -> None:
        self.wait()
        self._stop_helper()

    def _stop_helper(self) -> None:
        helper, self._helper = self._helper, None
        if helper:
            with suppress(OSError), helper:
                helper.kill()  # it holds nothing between writes


def _serve() -> None:
    """The helper. It ends when its input does, so it outlives a killed import by one write."""
    gc.set_threshold(OBJECTS_A_COLLECTION)
    with suppress(EOFError):
        while True:
            write: Write = pickle.load(sys.stdin.buffer)
            try:
                outcome = write()
            except Exception as error:
                outcome = error
            pickle.dump(outcome, sys.stdout.buffer)
            sys.stdout.buffer.flush()
