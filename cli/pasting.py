"""Commands for the user to paste into a shell."""

import os
import shlex
import subprocess
from pathlib import Path


def pasteable(*arguments: str, store: Path | None) -> str:
    """Another command, on the store that this one was given."""
    return shell_line(
        ["turnscope", *arguments, *(() if store is None else ("--store", str(store)))]
    )


def shell_line(words: list[str]) -> str:
    return subprocess.list2cmdline(words) if os.name == "nt" else shlex.join(words)
