"""What the suites share: a row of the table, clocks, and real text."""

import importlib
import os
import random
import sysconfig
import time
from functools import cache
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import msgspec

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


def run_stress(stress, options):
    """Run a stress script in a scratch folder, print what it found, and give the exit code."""
    with TemporaryDirectory() as root:
        problems, counts = stress(Path(root), **vars(options))
    print(*(f"{number:,} {what}" for what, number in sorted(counts.items())), sep="\n")
    print(*problems[:20], f"{len(problems):,} problems", sep="\n")
    return 1 if problems else 0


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


@cache
def real_files():
    """The source and JSON files of the standard library and of the installed packages."""
    packages = Path(msgspec.__file__).parents[1]
    library = Path(sysconfig.get_path("stdlib"))
    paths = [path for path in library.rglob("*.py") if "site-packages" not in path.parts]
    return sorted([*paths, *packages.rglob("*.py"), *packages.rglob("*.json")])


def whole_files(count, smallest=1000, largest=60_000, seed=0):
    """The texts of that many real files, each of a size within the bounds, in bytes."""
    paths = random.Random(seed).sample(real_files(), len(real_files()))
    fitting = (path for path in paths if smallest <= path.stat().st_size <= largest)
    return [path.read_text("utf-8", "replace") for path in islice(fitting, count)]


def real_texts(size, count, seed=0):
    """Different texts of exactly `size` characters: a part of one real file, or several joined."""
    chance = random.Random(seed)
    texts = []
    for _ in range(count):
        parts, length = [], 0
        while length < size:
            text = chance.choice(real_files()).read_text("utf-8", "replace")
            start = chance.randrange(max(len(text) - size, 0) + 1)
            parts.append(text[start : start + size - length])
            length += len(parts[-1])
        texts.append("".join(parts))
    return texts
