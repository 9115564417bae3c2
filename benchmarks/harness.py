"""What the suites share: a row of the table, clocks, and realistic text."""

import importlib
import os
import random
import time
from typing import NamedTuple

HEADER = "| Job | Turnscope | Peer | Ratio | Target | |\n|---|---|---|---|---|---|"


class Row(NamedTuple):
    """A measurement, where less is better unless `at_least`. With a peer, `target` is a ratio."""

    job: str
    value: float
    unit: str
    target: float | None = None
    peer: tuple[str, float] | None = None
    at_least: bool = False

    def __str__(self):
        judged, peer, ratio, unit = self.value, "", "", self.unit
        if self.peer:
            judged, unit = self.value / self.peer[1], "x"
            peer, ratio = f"{self.peer[0]} {_round(self.peer[1])} {self.unit}", f"{judged:.2f}"
        target = verdict = ""
        if self.target is not None:
            target = f"{'≥' if self.at_least else '≤'} {_round(self.target)} {unit}"
            met = judged >= self.target if self.at_least else judged <= self.target
            verdict = "met" if met else "**missed**"
        cells = (self.job, f"{_round(self.value)} {self.unit}", peer, ratio, target, verdict)
        return f"| {' | '.join(cells)} |"


def print_rows(suite):
    for row in importlib.import_module(f".{suite}", __package__).measure():
        print(row, flush=True)


def _round(value):
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def all_cpu():
    """CPU seconds of every thread, and of the child processes that have ended."""
    times = os.times()
    return time.process_time() + times.children_user + times.children_system


def best_of(repeats, job, clock=time.perf_counter):
    """The least seconds that `job` took, as other load on a machine only ever adds time."""

    def once():
        start = clock()
        job()
        return clock() - start

    return min(once() for _ in range(repeats))


_PHRASES = (
    "The order {n} shipped from warehouse {w} and should arrive within {w} days.",
    'def handle_{w}(request):\n    return {{"status": {w}, "max_tokens": {n}}}\n',
    "See https://docs.example.com/guide/{n}?page={w} for details.",
    "customer-{n}@example.com asked about invoice INV-{n}-{w}.",
    "2027-01-02T10:{w}:07Z INFO worker={w} finished job {n} in {w} ms\n",
    "Seat {w}A on flight TS{w} costs {n} cents, taxes included.",
    "The token bucket refills at {w} requests a second; the author is unknown.",
    "src/module_{w}/service.py:{w}: warning: unused variable 'total_{n}'\n",
)


def realistic_texts(size, count, seed=0):
    """Different texts of `size` characters, with the URLs, code and numbers that tools return."""
    chance = random.Random(seed)
    texts = []
    for _ in range(count):
        phrases, length = [], 0
        while length < size:
            phrase = chance.choice(_PHRASES)
            phrases.append(phrase.format(n=chance.randrange(10**7), w=chance.randrange(10, 60)))
            length += len(phrases[-1]) + 1
        texts.append(" ".join(phrases)[:size])
    return texts
