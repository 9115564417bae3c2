"""The TUI as a user meets it: the real command in a pseudo-terminal, timed from key to screen."""

import os
import re
import select
import statistics
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

from turnscope.storage import Store
from turnscope.tracer import Executor, tool
from turnscope.tracer.scripted import reply

from .harness import Row, real_texts
from .store import CALLS, varied_logs

UP, DOWN, RIGHT, LEFT = "\x1b[A", "\x1b[B", "\x1b[C", "\x1b[D"
PAGE_DOWN, ESCAPE = "\x1b[6~", "\x1b"
_QUIET = 0.25


class Terminal:
    """200 columns by 60 rows."""

    def __init__(self, folder, *arguments):
        import pty
        import termios

        self._screen, inside = pty.openpty()
        termios.tcsetwinsize(inside, (60, 200))
        command = [sys.executable, "-m", "turnscope.cli", *arguments, "--store", folder]
        environment = os.environ | {"TERM": "xterm-256color", "COLORTERM": "truecolor"}
        self._since = time.perf_counter()
        self._process = subprocess.Popen(
            command, stdin=inside, stdout=inside, stderr=inside, env=environment
        )
        os.close(inside)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._process.kill()
        self._process.wait()
        os.close(self._screen)

    def _read(self, patience):
        ready, _, _ = select.select([self._screen], [], [], patience)
        return os.read(self._screen, 1 << 20) if ready else b""

    def until(self, text=""):
        """Milliseconds until the end of the first frame that holds `text`."""
        seen = b""
        while not seen or text.encode() not in seen:
            seen += (more := self._read(30))
            assert more, f"{text!r} did not show"
        shown = time.perf_counter()
        while self._read(0.002):
            shown = time.perf_counter()
        while self._read(_QUIET):
            pass
        return (shown - self._since) * 1000

    def press(self, key, text=""):
        self._since = time.perf_counter()
        os.write(self._screen, key.encode())
        return self.until(text)

    def keys(self, job, keys):
        times = [self.press(key) for key in keys]
        yield Row(f"{job}: median", statistics.median(times), "ms", 50)
        yield Row(f"{job}: slowest of {len(times)}", max(times), "ms", 50)

    def peak_megabytes(self):
        status = Path(f"/proc/{self._process.pid}/status").read_text()
        return int(re.search(r"VmHWM:\s*(\d+)", status)[1]) / 1000


def browsing(folder):
    store = Store(folder)
    middle = store.load(store.turns(limit=1, offset=store.count() // 2)[0].turn_id)
    oldest = store.turns(limit=1, descending=False)[0]
    starts = []
    for _ in range(3):
        with Terminal(folder) as terminal:
            starts.append(terminal.until("msg_"))
    yield Row(f"First rows, {CALLS:,} calls stored", min(starts), "ms", 1000)
    with Terminal(folder) as terminal:
        terminal.until("msg_")
        time.sleep(1)
        yield from terminal.keys("Move in the list", [DOWN] * 10 + [PAGE_DOWN] * 20)
        yield Row("Jump to the last turn", terminal.press("G", oldest.response_id), "ms")
        yield Row("Open a turn", terminal.press("\r", "Scheduler"), "ms")
        terminal.press(ESCAPE, "Response ID")
        yield Row("Overview", terminal.press("o", "Tool latency"), "ms")
        terminal.press(ESCAPE, "Response ID")
        searches = {"a call ID": middle.calls[3].id, "text": middle.calls[3].output[20:45].strip()}
        for kind, text in searches.items():
            terminal.press("/", "To the turns")
            pasted = f"\x1b[200~{text}\x1b[201~"
            yield Row(f"Filter by {kind}", terminal.press(pasted, middle.response_id), "ms")
            terminal.press(ESCAPE, f"{store.count():,} turns")
        yield Row("Peak memory after all that", terminal.peak_megabytes(), "MB", 250)


def record_large_turn(folder):
    """A thousand calls, of which every fiftieth returns 2 MB."""
    long, short = real_texts(2_000_000, 20), real_texts(200, 1000)

    @tool(mode="read")
    async def fetch(n: int) -> str:
        return short[n] if n % 50 else long[n // 50]

    with Executor([fetch], store=folder) as executor:
        return executor.run_sync(reply([("fetch", {"n": n}) for n in range(1000)])).id


def large_turn(folder):
    turn_id = record_large_turn(folder)
    with Terminal(folder, turn_id) as terminal:
        yield Row("Start on a turn of 1,000 calls and 40 MB", terminal.until("identical"), "ms")
        yield Row("Open a 2 MB output", terminal.press("\r", "characters"), "ms", 50)
        time.sleep(0.5)
        yield from terminal.keys("Scroll in it", [PAGE_DOWN] * 10 + ["G", "g"])
        terminal.press(ESCAPE, "identical")
        yield from terminal.keys("Move between calls", [DOWN, UP] * 5 + [PAGE_DOWN] * 10 + ["G"])
        yield from terminal.keys("Zoom and pan", "++++HHLL--")
        yield from terminal.keys("Step back from the end", [LEFT] * 15)
        yield from terminal.keys("Step and jump", ["0", *[RIGHT] * 10, *"....,,,,", "$"])


def measure():
    if sys.platform != "linux":
        return
    with TemporaryDirectory() as folder:
        Store.create(Path(folder, "many")).add(varied_logs(CALLS, 200))
        yield from browsing(Path(folder, "many"))
        yield from large_turn(Path(folder, "large"))
