"""Measures the speed targets beside the peers: `python -m benchmarks [SUITE ...]`."""

import multiprocessing
import os
import platform
import sys

from .harness import HEADER, print_rows

# Each suite is a module here whose `measure()` yields `harness.Row`s.
SUITES = [
    "executor",
    "redaction",
    "guards",
    "store",
    "importing",
    "debugger",
    "adapters",
    "export",
    "receiving",
    "tui",
]


def main(suites):
    if unknown := [suite for suite in suites if suite not in SUITES]:
        sys.exit(f"no suite named {unknown[0]}; use any of {', '.join(SUITES)}")
    print(f"Python {platform.python_version()}, {platform.machine()}, {os.cpu_count()} cores")
    for suite in suites or SUITES:
        print(f"\n### {suite}\n\n{HEADER}", flush=True)
        # A process of its own, so that no suite inherits another's heap or peak memory.
        process = multiprocessing.get_context("spawn").Process(target=print_rows, args=[suite])
        process.start()
        process.join()
        if process.exitcode:
            sys.exit(f"the {suite} suite failed")


if __name__ == "__main__":
    main(sys.argv[1:])
