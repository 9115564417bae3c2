"""Measures the speed targets beside the peers: `python -m benchmarks [SUITE ...]`."""

import importlib
import os
import platform
import sys

from .harness import HEADER

# Each suite is a module here whose `measure()` yields `harness.Row`s.
SUITES = [
    "executor",
    "store",
    "importing",
    "debugger",
    "adapters",
    "export",
    "tui",
]


def main(suites):
    if unknown := [suite for suite in suites if suite not in SUITES]:
        sys.exit(f"no suite named {unknown[0]}; use any of {', '.join(SUITES)}")
    print(f"Python {platform.python_version()}, {platform.machine()}, {os.cpu_count()} cores")
    for suite in suites or SUITES:
        print(f"\n### {suite}\n\n{HEADER}")
        for row in importlib.import_module(f".{suite}", __package__).measure():
            print(row, flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
