"""Running a turn from code that has no event loop."""

import asyncio
import signal
import threading
from collections.abc import Awaitable, Callable, Generator
from contextlib import contextmanager
from typing import Protocol


class _Interrupt(Protocol):
    def __call__(self, *, force: bool = False) -> None: ...


def run_blocking(run: Callable[[], Awaitable[object]], interrupt: _Interrupt) -> None:
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        pass
    else:
        raise RuntimeError("run_sync would block this thread's event loop; await run instead")

    async def main() -> None:
        await run()

    with _ctrl_c_interrupts(interrupt):
        asyncio.run(main())


@contextmanager
def _ctrl_c_interrupts(interrupt: _Interrupt) -> Generator[None]:
    """The first press interrupts and the second forces; `KeyboardInterrupt` waits for the end.

    asyncio would raise it at the second press, in whatever line happened to be running.
    """
    ours = threading.current_thread() is threading.main_thread()
    if not ours or signal.getsignal(signal.SIGINT) is not signal.default_int_handler:
        yield
        return
    presses = 0

    def on_press(*_: object) -> None:
        nonlocal presses
        presses += 1
        if presses > 2:  # a handler is blocking the loop itself
            raise KeyboardInterrupt
        interrupt(force=presses == 2)

    signal.signal(signal.SIGINT, on_press)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, signal.default_int_handler)
    if presses:
        raise KeyboardInterrupt
