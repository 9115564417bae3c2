"""Delivers responses at least once to workers that are killed at random, under `once`.

    python -m benchmarks.once_stress [--responses 2000] [--workers 4] [--signals 200] [--seed 0]

Half of the signals are SIGKILL and half SIGTERM. A response is delivered again if its worker dies,
and one in four goes to two workers anyway. The verdict rests on the handlers' own log.
"""

import argparse
import asyncio
import multiprocessing
import os
import random
import signal
import sys
import time
from collections import Counter, deque
from multiprocessing.connection import wait

from turnscope.replay import replay
from turnscope.storage import Store
from turnscope.tracer import Executor, tool
from turnscope.tracer.scripted import reply

from .harness import run_stress

WRITE_SECONDS = 0.004


def work(root, pipe, once):
    log = os.open(root / "handlers.log", os.O_WRONLY | os.O_CREAT | os.O_APPEND)

    def note(what, mark):
        os.write(log, f"{what} {mark} {os.getpid()}\n".encode())

    def plain(mark: str):
        note("began", mark)
        time.sleep(WRITE_SECONDS)
        note("ended", mark)
        return mark

    async def suspending(mark: str):
        note("began", mark)
        await asyncio.sleep(WRITE_SECONDS)
        note("ended", mark)
        return mark

    read = tool(lambda mark: mark, name="read", mode="read")
    executor = Executor([plain, suspending, read], store=root / "store", once=once)
    pipe.send([])
    while True:
        turn = executor.run_sync(pipe.recv())
        writes = [call for call in turn.calls if call.name != "read"]
        pipe.send([(call.arguments["mark"], call.outcome, call.output) for call in writes])


class Worker:
    def __init__(self, context, root, once):
        self.pipe, theirs = context.Pipe()
        self.process = context.Process(target=work, args=(root, theirs, once), daemon=True)
        self.process.start()
        theirs.close()
        self.response = None
        self.signalled = False


def deliveries(count, chance):
    for number in range(count):
        tools = chance.choices(["plain", "suspending", "read"], k=chance.randint(1, 4))
        response = reply([(name, {"mark": f"{number}.{at}"}) for at, name in enumerate(tools)])
        yield from [response] * (2 if chance.random() < 0.25 else 1)


def stress(root, responses, workers, signals, seed, once=True):
    """The problems found, and counts of what happened."""
    context, chance = multiprocessing.get_context("forkserver"), random.Random(seed)
    context.set_forkserver_preload(["turnscope.tracer", "pydantic.type_adapter"])
    queue = deque(deliveries(responses, chance))
    due = sorted(chance.sample(range(workers, len(queue)), signals))
    """A signal is sent when the queue has shrunk to one of these lengths."""
    pool = [Worker(context, root, once) for _ in range(workers)]
    answers, exits = [], {}
    while queue or any(worker.response for worker in pool):
        ready = wait([worker.pipe for worker in pool], timeout=60)
        assert ready, "the workers hang"
        for at, worker in enumerate(pool):
            if worker.pipe not in ready:
                continue
            try:
                answers += worker.pipe.recv()
                worker.response = queue.popleft() if queue else None
                if worker.response:
                    worker.pipe.send(worker.response)
            except (EOFError, OSError):
                worker.process.join()
                exits[worker.process.pid] = worker.process.exitcode
                queue.extendleft([worker.response] if worker.response else [])
                pool[at] = Worker(context, root, once)
        busy = [worker for worker in pool if worker.response and not worker.signalled]
        if due and len(queue) <= due[-1] and busy:
            due.pop()
            time.sleep(chance.random() * WRITE_SECONDS)
            victim = chance.choice(busy)
            victim.signalled = True
            os.kill(victim.process.pid, signal.SIGKILL if len(due) % 2 else signal.SIGTERM)
    for worker in pool:
        worker.process.kill()
        worker.process.join()
    return check(root, answers, exits)


def check(root, answers, exits):
    notes = [line.split() for line in (root / "handlers.log").read_text().splitlines()]
    began = Counter(mark for what, mark, _ in notes if what == "began")
    ended = {mark for what, mark, _ in notes if what == "ended"}
    cut = [(mark, exits.get(int(pid))) for _, mark, pid in notes if mark not in ended]
    problems = [f"{mark} ran {times} times" for mark, times in began.items() if times > 1]
    problems += [f"{mark} was cut, with status {code}" for mark, code in cut if code != -9]
    problems += [f"a worker ended with {code}" for code in exits.values() if code not in (-9, -15)]
    for mark, outcome, output in answers:
        if outcome == "ok" and (mark not in ended or output != mark):
            problems.append(f"{mark} was reported as done, with the output {output!r}")
        if outcome == "skipped" and mark in began:
            problems.append(f"{mark} ran, and was reported as skipped")
    counts = Counter(f"workers ended by {signal.Signals(-code).name}" for code in exits.values())
    counts.update({"writes begun": began.total(), "writes cut by SIGKILL": len(cut)})
    for turn in Store(root / "store").records():
        counts["stored results given again"] += sum(call.reused for call in turn.calls)
        counts["turns replayed"] += 1
        if replay(turn).status != "identical":
            problems.append(f"turn {turn.id} does not replay as identical")
    return problems, counts


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--responses", type=int, default=2000)
    parser.add_argument("--workers", type=int, default=4)
    parser.add_argument("--signals", type=int, default=200)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--no-once", dest="once", action="store_false", help="see the check fail")
    return run_stress(stress, parser.parse_args())


if __name__ == "__main__":
    sys.exit(main())
