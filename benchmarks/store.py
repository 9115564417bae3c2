"""Folding, disk use, queries and memory, on a store of a million calls."""

import asyncio
import gzip
import json
import multiprocessing
import os
import random
import resource
import subprocess
import sys
import time
from functools import partial
from itertools import cycle, islice
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from unittest import mock

from msgspec.structs import replace

from turnscope.model import CallArrived, CallFinished, Decision, ResponseStarted, TurnOpened
from turnscope.model.wording import count
from turnscope.storage import Recorder, Retention, Store, TurnFilter
from turnscope.storage.background_fold import BackgroundFold
from turnscope.tracer import Executor, ToolError, tool
from turnscope.tracer.scripted import reply

from .harness import Row, best_of, real_texts, whole_files

CALLS = int(os.environ.get("BENCHMARK_CALLS", 1_000_000))
CALLS_A_TURN = 8
LONG_CONVERSATION = 5000


@tool(mode="read")
async def look_up(query: str, limit: int) -> str:
    await asyncio.sleep(0)
    return "found"


@tool
async def update_order(query: str, limit: int) -> str:
    await asyncio.sleep(0)
    if not limit:
        raise ToolError("the order is locked")
    return "updated"


def script(failing=False):
    reads = [("look_up", {"query": f"order {n}", "limit": n}) for n in range(CALLS_A_TURN - 1)]
    return [*reads, ("update_order", {"query": "order", "limit": int(not failing)})]


def real_logs():
    """A healthy turn and one whose write fails, as the executor records them."""
    with TemporaryDirectory() as folder:
        with Executor([look_up, update_order], store=folder) as executor:
            for failing in (False, True):
                executor.run_sync(reply(script(failing), text="Let me look that up."))
        return [turn.events for turn in Store(folder).records()]


def conversation_of(number):
    """Most have ten turns. The turns of the long one lie scattered among them."""
    is_long = number % 10 == 0 and number < 10 * LONG_CONVERSATION
    return "long" if is_long else f"conversation-{number // 10}"


def logs_with(calls, texts):
    """Copies of real logs with IDs, arguments and times of their own, and these outputs."""
    outputs = cycle(texts)
    healthy, failing = real_logs()
    chance = random.Random(0)
    start = time.time_ns() // 1000 - calls * 10_000
    for number in range(calls // CALLS_A_TURN):
        log, now = [], 0
        for event in failing if number % 50 == 0 else healthy:
            now += 0 if isinstance(event, Decision) else chance.randrange(50_000)
            unique = chance.randbytes(12).hex()
            match event:
                case TurnOpened():
                    event = replace(
                        event,
                        turn_id=chance.randbytes(16).hex(),
                        started_at=start + number * 80_000,
                        conversation=conversation_of(number),
                        attributes={"customer": f"c{chance.randrange(1000)}"},
                    )
                case ResponseStarted():
                    event = replace(event, response_id=f"msg_{unique}")
                case CallArrived():
                    arguments = {"query": f"order {chance.randrange(10**7)}", "limit": 5}
                    event = replace(
                        event, call_id=f"toolu_{unique}", arguments=json.dumps(arguments)
                    )
                case CallFinished(outcome="ok"):
                    event = replace(event, output=next(outputs))
            log.append(replace(event, at=now))
        yield log


def varied_logs(calls, size):
    """With outputs of this size. They repeat only after 20 MB, which no compression notices."""
    return logs_with(calls, real_texts(size, min(calls, 20 * 10**6 // size)))


def journal(folder, logs):
    """Record and leave unfolded, three writes a turn as the executor makes."""
    with mock.patch.object(BackgroundFold, "_schedule"):
        recorder = Recorder(Path(folder))
        for log in logs:
            turn, third = recorder.open_turn(log[0].turn_id), len(log) // 3
            for events in (log[:third], log[third:-1], log[-1:]):
                turn.write(events)
        recorder.close()


def folding(folder):
    journal(folder, varied_logs(CALLS, 200))
    seconds, peak = in_a_new_process(timed_with_peak, Store.fold, folder)
    status = Store(folder).status()
    assert status.contents.calls == CALLS
    job = f"Fold {CALLS:,} calls, 200 B outputs"
    yield Row(job, CALLS / seconds, "calls/s", 20_000, at_least=True)
    yield Row("The same, peak memory", peak, "MB", 200)
    yield Row("Disk a call, 200 B outputs", status.database_bytes / CALLS, "B", 350)


def disk(folder):
    files = whole_files(4000)
    zipped = sum(len(gzip.compress(text.encode())) for text in files) / len(files)
    for folds in (1, 250):
        store, logs = Store.create(folder / str(folds)), logs_with(len(files), files)
        for _ in range(folds):
            journal(store.folder, islice(logs, len(files) // CALLS_A_TURN // folds))
            store.fold()
        assert store.status().contents.calls == len(files)
        size = store.status().database_bytes / len(files)
        job = f"Disk a call, real files, after {count(folds, 'fold')}"
        yield Row(job, size, "B", 1.5, ("gzip", zipped))


def maintenance(folder):
    files = whole_files(6000)
    calls = 400 * 10**6 * len(files) // sum(map(len, files))
    journal(folder, logs_with(calls, files))
    jobs = {
        "Fold": Store.fold,
        "Parquet export": partial(Store.export_parquet, path=folder / "calls.parquet"),
        "`prune`": partial(Store.prune, retention=Retention(max_bytes=80 * 10**6)),
    }
    for name, job in jobs.items():
        seconds, peak = in_a_new_process(timed_with_peak, job, folder)
        yield Row(f"{name} of 400 MB of real files", seconds, "s")
        yield Row("The same, peak memory", peak, "MB", 200)


def per_request(folder):
    def request():
        with Executor([look_up, update_order], store=folder) as executor:
            executor.run_sync(reply(script()[:1]))

    milliseconds = median(best_of(1, request) for _ in range(500)) * 1000
    assert Store(folder).count() == 500
    Recorder(folder).close()
    yield Row("`with Executor(...)` and a turn, for each request", milliseconds, "ms", 2)


def queries(store):
    total = store.count()
    turn = store.load(store.turns(limit=1, offset=total // 2)[0].turn_id)
    call_id, phrase = turn.calls[3].id, turn.calls[3].output[20:70].upper()
    error = f"`tool_use` ids were found without `tool_result` blocks: {call_id}."
    jobs = {
        "List the newest 100": lambda: store.turns(limit=100),
        "List 100 from the middle": lambda: store.turns(limit=100, offset=total // 2),
        "List the slowest 100": lambda: store.turns(limit=100, sort="duration"),
        "List 100 with most findings": lambda: store.turns(limit=100, sort="findings"),
        "List 100 by tool and outcome": lambda: store.turns(
            TurnFilter(tool="update_order", outcome="error"), limit=100
        ),
        "List by attribute": lambda: store.turns(TurnFilter(attributes={"customer": "c7"})),
        "List the newest 100 conversations": lambda: store.conversations(limit=100),
        "Open a turn": lambda: store.load(turn.id),
        "Find by turn ID prefix": lambda: store.find(turn.id[:12]),
        "Find by response ID": lambda: store.find(turn.response_id),
        "Find by call ID": lambda: store.find(call_id),
        "Find by a pasted error": lambda: store.find(error),
    }
    for name, job in jobs.items():
        assert job(), name
        yield Row(name, best_of(5, job) * 1000, "ms", 100)
    opening = best_of(3, lambda: store.conversation("long"))
    turns = len(store.conversation("long").turns)
    yield Row(f"Open a conversation of {turns:,} turns", opening * 1000, "ms", 500)
    assert turn.id in {found.turn_id for found in store.turns(TurnFilter(text=phrase, id=turn.id))}
    search = best_of(3, lambda: store.turns(TurnFilter(text=phrase), limit=100))
    yield Row("Full-text search", search * 1000, "ms", 1000)
    for name, *words in (["ls"], ["show", call_id]):
        command = [sys.executable, "-m", "turnscope.cli", name, *words, "--store", store.folder]
        seconds = best_of(3, partial(subprocess.run, command, check=True, capture_output=True))
        yield Row(f"`turnscope {name}`", seconds * 1000, "ms", 600)
    reading = best_of(1, lambda: sum(1 for _ in store.records()))
    yield Row("Read every turn, a call", reading / CALLS * 1e6, "µs")


def large_outputs(folder):
    store = Store.create(folder)
    store.add(varied_logs(96, 2_000_000))
    last = store.turns(limit=1)[0].turn_id
    opening = best_of(3, lambda: store.load(last))
    yield Row("Open a turn of eight 2 MB outputs, among 12", opening * 1000, "ms", 100)


def importing(folder):
    logs = list(varied_logs(min(CALLS, 100_000), 200))
    seconds = best_of(1, lambda: Store.create(folder).add(logs))
    yield Row("Import", len(logs) * CALLS_A_TURN / seconds, "calls/s", 20_000, at_least=True)


def in_a_new_process(job, *arguments):
    # A child of the fork server inherits none of this process's peak memory.
    with multiprocessing.get_context("forkserver").Pool(1) as pool:
        return pool.apply(job, arguments)


def peak_megabytes():
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return peak / (1e6 if sys.platform == "darwin" else 1e3)


def timed_with_peak(job, folder):
    return best_of(1, partial(job, Store(folder))), peak_megabytes()


def peaks_while_recording(folder):
    """Peak megabytes after a tenth of the calls, and after all."""

    async def record(executor, calls):
        for _ in range(calls // CALLS_A_TURN):
            await executor.run(reply(script()))
        return peak_megabytes()

    with Executor([look_up, update_order], store=folder) as executor:
        return [asyncio.run(record(executor, calls)) for calls in (CALLS // 10, CALLS * 9 // 10)]


def memory(folder):
    early, late = in_a_new_process(peaks_while_recording, folder)
    assert Store(folder).status().contents.calls == CALLS
    yield Row(f"A recording process after {CALLS:,} calls", late, "MB")
    yield Row("The same, over its size after a tenth of them", late / early, "x", 1.1)


def measure():
    with TemporaryDirectory() as folder:
        yield from folding(Path(folder, "large"))
        yield from queries(Store(Path(folder, "large")))
        yield from disk(Path(folder, "disk"))
        yield from maintenance(Path(folder, "files"))
        yield from per_request(Path(folder, "requests"))
        yield from large_outputs(Path(folder, "huge"))
        yield from importing(Path(folder, "imported"))
        yield from memory(Path(folder, "recorded"))
