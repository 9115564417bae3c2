"""The TUI as a user meets it: the real command in a pseudo-terminal, timed from key to screen."""

import asyncio
import itertools
import json
import multiprocessing
import os
import re
import select
import socket
import statistics
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import requests

from turnscope.storage import Store
from turnscope.tracer import Executor, ToolError, tool
from turnscope.tracer.scripted import reply

from .harness import Row, real_texts
from .store import CALLS, varied_logs

UP, DOWN, RIGHT, LEFT = "\x1b[A", "\x1b[B", "\x1b[C", "\x1b[D"
PAGE_DOWN, ESCAPE = "\x1b[6~", "\x1b"
LONG_TURNS, TURNS_A_SECOND = 5000, 400
WRITES = {"charge_card": "card declined", "send_email": None}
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

    def start_clock(self):
        self._since = time.perf_counter()

    def press(self, key, text=""):
        self.start_clock()
        os.write(self._screen, key.encode())
        return self.until(text)

    def keys(self, job, keys):
        times = [self.press(key) for key in keys]
        yield Row(f"{job}: median", statistics.median(times), "ms", 50)
        yield Row(f"{job}: slowest of {len(times)}", max(times), "ms", 50)

    def cpu_share(self, seconds):
        """The percentage of a core that it uses over that time."""

        def used():
            fields = Path(f"/proc/{self._process.pid}/stat").read_text().rpartition(")")[2].split()
            return sum(map(int, fields[11:15])) / os.sysconf("SC_CLK_TCK")

        before, start = used(), time.perf_counter()
        while time.perf_counter() < start + seconds:
            self._read(0.1)
        return (used() - before) / (time.perf_counter() - start) * 100

    def peak_megabytes(self):
        status = Path(f"/proc/{self._process.pid}/status").read_text()
        return int(re.search(r"VmHWM:\s*(\d+)", status)[1]) / 1000


def pasted(text):
    return f"\x1b[200~{text}\x1b[201~"


def browsing(folder):
    store = Store(folder)
    middle = store.load(store.turns(limit=1, offset=store.count() // 2)[0].turn_id)
    oldest = store.turns(limit=1, descending=False)[0]
    starts = []
    for _ in range(3):
        with Terminal(folder) as terminal:
            starts.append(terminal.until("conversation-"))
    yield Row(f"First rows, {CALLS:,} calls stored", min(starts), "ms", 1000)
    with Terminal(folder) as terminal:
        terminal.until("conversation-")
        time.sleep(1)
        yield from terminal.keys("Move in the list", [DOWN] * 10 + [PAGE_DOWN] * 20)
        yield Row("List turns", terminal.press("v", "Did"), "ms")
        yield Row("Jump to the last turn", terminal.press("G", oldest.response_id), "ms")
        yield Row("Open a turn", terminal.press("\r", "Scheduler"), "ms")
        terminal.press(ESCAPE, "Did")
        yield Row("List conversations", terminal.press("v", "Asked"), "ms", 100)
        yield Row("Overview", terminal.press("o", "Tool latency"), "ms")
        terminal.press(ESCAPE, "Asked")
        searches = {
            "a call ID": (middle.calls[3].id, middle.response_id),
            "text": (middle.calls[3].arguments[9:26], middle.opened.conversation),
        }
        for kind, (text, found) in searches.items():
            terminal.press("/", "To the list")
            yield Row(f"Filter by {kind}", terminal.press(pasted(text), found), "ms")
            terminal.press(ESCAPE, f"{store.count_conversations():,} conversations")
        yield Row("Peak memory after all that", terminal.peak_megabytes(), "MB", 250)


def record_long_conversation(folder):
    """A call a turn, as in most real conversations, with a message from the user at every tenth."""
    results, said = real_texts(2000, 500), real_texts(200, 500, seed=1)

    @tool(mode="read")
    async def read_file(path: str) -> str:
        return results[int(path.removesuffix(".py")) % 500]

    @tool
    async def edit_file(path: str) -> str:
        if path.endswith("99.py"):
            raise ToolError("the file is locked")
        return "edited"

    async def talk():
        history = []
        async with Executor([read_file, edit_file], store=folder) as executor:
            for n in range(LONG_TURNS):
                if n % 10 == 0:
                    history.append({"role": "user", "content": f"Task {n}: {said[n // 10 % 500]}"})
                call = ("edit_file" if n % 5 == 4 else "read_file", {"path": f"{n}.py"})
                response = reply([call], text=said[n % 500])
                turn = await executor.run(response, history=history, conversation="coding")
                history = turn.results  # only what is new, so that recording takes linear time

    asyncio.run(talk())


def long_conversation(folder):
    record_long_conversation(folder)
    with Terminal(folder) as terminal:
        terminal.until("Task 0")
        time.sleep(2)
        opening = []
        for _ in range(3):
            opening.append(terminal.press("\r", "Selected"))
            terminal.press(ESCAPE, "Asked")
        yield Row(f"Open a conversation of {LONG_TURNS:,} turns", min(opening), "ms", 500)
        terminal.press("\r", "Selected")
        yield from terminal.keys("Move in it", [DOWN] * 10 + [PAGE_DOWN] * 10 + [*"G[[[]]fffg"])
        terminal.press("[")
        yield Row("Trace a value to its origin", terminal.press("o", "came from"), "ms")
        terminal.press(ESCAPE, "Selected")
        terminal.press("/")
        yield Row("Search it", terminal.press(pasted("Task 4000"), "match 1"), "ms")


def record_steadily(folder):
    """Conversations of ten turns, each with one call, until the process is ended."""
    outputs = real_texts(200, 1000)

    @tool(mode="read")
    async def look_up(order: int) -> str:
        return outputs[order % 1000]

    async def serve():
        async with Executor([look_up], store=folder) as executor:
            start = time.perf_counter()
            for n in itertools.count():
                await executor.run(
                    reply([("look_up", {"order": n})]), conversation=f"live-{n // 10}"
                )
                await asyncio.sleep(start + n / TURNS_A_SECOND - time.perf_counter())

    asyncio.run(serve())


def following(folder):
    agent = multiprocessing.get_context("spawn").Process(target=record_steadily, args=[folder])
    agent.start()
    try:
        with Terminal(folder) as terminal:
            terminal.cpu_share(5)
            yield Row(
                f"Follow {TURNS_A_SECOND} turns a second", terminal.cpu_share(20), "% of a core", 25
            )
    finally:
        agent.kill()
        agent.join()


def failed_charge():
    """An OTLP/JSON request with a response, its declined charge, and the email that followed."""

    def span(n, operation, error=None, **attributes):
        attributes = {"operation_name": operation, **attributes}
        return {
            "traceId": "1" * 32,
            "spanId": f"{n + 2:016x}",
            "parentSpanId": f"{1:016x}",
            "name": operation,
            "startTimeUnixNano": str(now + n * 10**6),
            "endTimeUnixNano": str(now + (n + 1) * 10**6),
            "status": {"code": 2, "message": error} if error else {},
            "attributes": [
                {"key": f"gen_ai.{key.replace('_', '.')}", "value": {"stringValue": value}}
                for key, value in attributes.items()
            ],
        }

    now = time.time_ns()
    parts = [{"type": "tool_call", "id": f"call_{name}", "name": name} for name in WRITES]
    spans = [span(0, "chat", output_messages=json.dumps([{"role": "assistant", "parts": parts}]))]
    for n, (name, error) in enumerate(WRITES.items(), 1):
        spans.append(span(n, "execute_tool", error, tool_name=name, tool_call_id=f"call_{name}"))
    return {"resourceSpans": [{"scopeSpans": [{"spans": spans}]}]}


def listening(folder):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    modes = (f"--mode={name}=write" for name in WRITES)
    with Terminal(folder, "--listen", "--http", address, "--grpc", "off", *modes) as terminal:
        terminal.until("OTEL_EXPORTER_OTLP_ENDPOINT")
        terminal.start_clock()
        requests.post(f"http://{address}/v1/traces", json=failed_charge(), timeout=30)
        yield Row(
            "From spans sent to their finding shown",
            terminal.until("write_after_failure"),
            "ms",
            2000,
        )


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
        yield from long_conversation(Path(folder, "many"))
        yield from following(Path(folder, "many"))
        yield from listening(Path(folder, "live"))
        yield from large_turn(Path(folder, "large"))
