"""The secret scan: how long it stalls the event loop, how it grows, and what it changes."""

import asyncio
import base64
import gc
import json
import random
import time
from tempfile import TemporaryDirectory

from turnscope.model import CallFinished
from turnscope.redaction import MAX_OUTPUT_BYTES, TurnRedactor
from turnscope.tracer import Executor, tool
from turnscope.tracer.scripted import reply

from .harness import Row, best_of, real_texts, whole_files

FRAGMENTS = (
    *("password", "token", "api_key", "a_key_", "Secret", "kind: ", "name", "value", "Bearer "),
    *("Authorization: ", "curl ", "mysql -p", "echo ", "://a:", "sk-", "eyJ0123456789", "@", "X"),
    *("=", ": ", " = ", " ", "    ", "\n", "\t", ",", "|", "- ", '"', "'", "\\", '\\"', "\\n"),
    *("{", "}", "[", "]", "(", ")", "<", ">", "</", "\x1b[m", "4242 ", "hunter22", "Zq7mXw2Lp9Rt"),
)


def redacted(text):
    return TurnRedactor().redact([CallFinished(0, 0, "ok", text)])[0].output


def large_outputs(size):
    chance = random.Random(0)
    (source,) = real_texts(size, 1)
    source = source.encode()[: size - 4096].decode(errors="ignore")
    line = "2027-01-04T10:00:00Z INFO GET /v1/orders/{} status=200 token={} ms=12\n"
    yield "source", source
    yield "JSON", json.dumps({"stdout": source[: size * 9 // 10]})
    yield "base64", base64.b64encode(chance.randbytes(size * 3 // 4)).decode()
    lines = (line.format(n, chance.randbytes(16).hex()) for n in range(size // 110))
    yield "a log with a token on each line", "".join(lines)


async def longest_stall(output, folder):
    """The longest that a 1 ms timer is late while one turn records `output` and others charge."""

    @tool(mode="read")
    async def read():
        await asyncio.sleep(0.01)
        return output

    @tool(timeout=1)
    async def charge():
        await asyncio.sleep(0.05)

    async def keep_charging():
        while not reading.done():
            turn = await executor.run(reply([("charge", {})]), conversation="another")
            assert turn.calls[0].outcome == "ok"

    executor = Executor([read, charge], store=folder)
    reading = asyncio.create_task(executor.run(reply([("read", {})])))
    charging = asyncio.create_task(keep_charging())
    longest = 0
    while not charging.done():
        start = time.perf_counter()
        await asyncio.sleep(0.001)
        longest = max(longest, time.perf_counter() - start - 0.001)
    await charging
    executor.close()
    return longest


def stall(size, label):
    def once(output):
        gc.collect()  # of what making the outputs left behind
        with TemporaryDirectory() as folder:
            return asyncio.run(longest_stall(output, folder))

    for kind, output in large_outputs(size):
        least = min(once(output) for _ in range(2 if size < 2**22 else 1))
        yield Row(f"Longest stall of the loop: {label} of {kind}", least * 1000, "ms", 20)


def growth(cases=1000):
    """Of random fragments, each repeated to two sizes. What seems to grow fast is timed again."""
    chance = random.Random(0)

    def ratio(start, unit, end, size, repeats):
        texts = (start + unit * (length // len(unit)) + end for length in (size, size * 10))
        small, large = (best_of(repeats, lambda t=t: redacted(t), time.thread_time) for t in texts)
        return large / small

    worst = 0
    for _ in range(cases):
        case = ["".join(chance.choices(FRAGMENTS, k=chance.randint(1, 4))) for _ in range(3)]
        found = ratio(*case, 2000, 1)
        for size in (10_000, 50_000, 100_000):
            found = found if found <= 11 else ratio(*case, size, 5)
        worst = max(worst, found)
    return Row(f"Scan ten times the text, the worst of {cases:,} patterns", worst, "x", 12)


def real_files():
    texts = whole_files(2000, 1, 2_000_000, seed=1)
    changed = sum(redacted(text) != text for text in texts)
    yield Row("Real source and JSON files that change, of 2,000", changed / 20, "%", 0.5)
    seconds = best_of(3, lambda: [*map(redacted, texts)], time.thread_time)
    yield Row("Redact those files", sum(map(len, texts)) / seconds / 1e6, "MB/s")


def measure():
    yield from real_files()
    yield growth()
    yield from stall(2_000_000, "2 MB")
    yield from stall(MAX_OUTPUT_BYTES, "16 MiB")
