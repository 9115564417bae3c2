"""Kills recorders and readers at random, then checks the store against the workers' own logs.

    python -m benchmarks.stress [--workers 8] [--kills 200] [--seed 0]

Each worker notes, in a file of its own, every handler that starts and every result that it is
handed. Segments and batches are made small, so that kills also land in rotations and folds.
"""

import argparse
import asyncio
import contextlib
import itertools
import multiprocessing
import os
import random
import signal
import sys
import time
import traceback
from collections import Counter

from turnscope.replay import replay
from turnscope.storage import Store, background_fold, recorder
from turnscope.storage.db import fold
from turnscope.tracer import Executor, ToolError, tool
from turnscope.tracer.scripted import reply

from .harness import run_stress


def work(folder, notes, ready):
    recorder.SEGMENT_BYTES = 100_000
    background_fold.FOLD_SECONDS = 2
    chance = random.Random(notes.name)
    log = os.open(notes, os.O_WRONLY | os.O_CREAT | os.O_APPEND)

    async def handler(mark: str, fail: bool):
        os.write(log, f"started {mark}\n".encode())
        await asyncio.sleep(chance.random() / 50)
        if fail:
            raise ToolError("declined")
        return mark * chance.choice([1, 1, 1, 20, 1000])

    async def run_turns(executor, marks):
        while True:
            script = [
                (chance.choice(["read", "read", "write"]), {"mark": next(marks), "fail": n == 3})
                for n in range(chance.randint(1, 6))
            ]
            async for call in executor.turn(reply(script), conversation=notes.name):
                os.write(log, f"{call.outcome} {call.arguments['mark']}\n".encode())
                ready.set()

    async def main():
        tools = [tool(handler, name=mode, mode=mode) for mode in ("read", "write")]
        executor = Executor(tools, store=folder)
        marks = (f"{notes.name}-{number}" for number in itertools.count())
        await asyncio.gather(run_turns(executor, marks), run_turns(executor, marks))

    asyncio.run(main())


def read(folder, notes, ready):
    fold.BATCH_BYTES = 50_000
    store, seen = Store(folder), 0
    ready.set()
    while True:
        turns = store.turns(limit=20)
        if turns:
            store.load(turns[-1].turn_id)
        before, seen = seen, store.count()
        assert seen >= before, f"{before} turns became {seen}"
        # A conversation is named after its worker.
        for turn in turns:
            killed = notes.with_name(f"{turn.conversation}.killed").exists()
            assert turn.status != "lost" or killed, f"live turn {turn.turn_id} was taken for dead"


def run_in_own_group(job, folder, notes, ready):
    if sys.platform != "win32":
        os.setpgrp()
    try:
        job(folder, notes, ready)
    except BaseException:
        traceback.print_exc()
        notes.with_suffix(".crashed").write_text(traceback.format_exc())


class Ready:
    """An event that stays usable when the process that sets it is killed."""

    def __init__(self, context):
        self._receiver, self._sender = context.Pipe(duplex=False)

    def set(self):
        if not self._sender.closed:
            self._sender.send_bytes(b"")
            self._sender.close()

    def wait(self):
        assert self._receiver.poll(60), "a process did not start"


class Victim:
    def __init__(self, context, job, folder, notes):
        self.job, self._notes, self._ready = job, notes, Ready(context)
        arguments = (job, folder, notes, self._ready)
        self._process = context.Process(target=run_in_own_group, args=arguments)
        self._process.start()
        self._ready.wait()

    def kill(self):
        """With any background fold that it has started."""
        self._notes.with_suffix(".killed").touch()
        if sys.platform == "win32":
            self._process.kill()
        else:
            with contextlib.suppress(ProcessLookupError):  # it crashed, which `check` reports
                os.killpg(self._process.pid, signal.SIGKILL)
        self._process.join()


def stress(root, workers, kills, seed):
    """The problems found, and counts of what happened."""
    folder, notes = Store.create(root / "store").folder, root / "notes"
    notes.mkdir()
    context = multiprocessing.get_context("spawn" if sys.platform == "win32" else "forkserver")
    context.set_forkserver_preload(["turnscope.tracer", "turnscope.storage.store"])
    names = (notes / f"process{number}" for number in itertools.count())
    chance = random.Random(seed)
    victims = []
    try:
        victims += (Victim(context, job, folder, next(names)) for job in [read, *[work] * workers])
        for _ in range(kills):
            time.sleep(chance.random() / 4)
            victim = victims.pop(0 if chance.random() < 0.25 else chance.randrange(len(victims)))
            victim.kill()
            successor = Victim(context, victim.job, folder, next(names))
            victims.insert(0 if victim.job is read else len(victims), successor)
    finally:
        for victim in victims:
            victim.kill()
    return check(Store(folder), notes)


def check(store, notes):
    problems = [path.read_text() for path in notes.glob("*.crashed")]
    _, rows = store.sql("SELECT arguments ->> 'mark', outcome, started_us IS NOT NULL FROM calls")
    copies = Counter(mark for mark, _, _ in rows)
    stored = {mark: (outcome, started) for mark, outcome, started in rows}
    problems += [f"{mark} is stored {n} times" for mark, n in copies.items() if n > 1]
    noted = Counter()
    for path in notes.iterdir():
        for line in [] if path.suffix else path.read_text().splitlines():
            what, mark = line.split()
            noted["handlers started" if what == "started" else "results handed out"] += 1
            outcome, started = stored.get(mark, (None, False))
            if not (started if what == "started" else outcome == what):
                problems.append(f"{mark} was noted as {what}, and stored as {stored.get(mark)}")
    for turn in store.records():
        noted[f"{turn.status} turns"] += 1
        if turn.status not in ("complete", "lost") or replay(turn).status == "diverged":
            problems.append(f"turn {turn.id} is {turn.status}, replay {replay(turn).status}")
    status = store.status()
    if not status.healthy or status.journal_bytes:
        problems.append(f"the store is left as {status}")
    return problems, noted


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--workers", type=int, default=8)
    parser.add_argument("--kills", type=int, default=200)
    parser.add_argument("--seed", type=int, default=0)
    return run_stress(stress, parser.parse_args())


if __name__ == "__main__":
    sys.exit(main())
