"""Starts a helper process, so that work on the store does not use this one's GIL or memory."""

import os
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any


def can_start() -> bool:
    """In a frozen program or an embedding server, `sys.executable` is the application itself."""
    return not hasattr(sys, "frozen") and Path(sys.executable or "").name.startswith("python")


def start(main: Callable[[], None], *arguments: object, **options: Any) -> subprocess.Popen[Any]:
    """Unlike `multiprocessing`, it neither forks nor runs the user's main module again."""
    code = f"from {main.__module__} import {main.__name__}; {main.__name__}()"
    command = [sys.executable, "-P", "-c", code, *map(str, arguments)]
    search_path = os.pathsep.join(map(str, filter(None, sys.path)))
    return subprocess.Popen(command, env=os.environ | {"PYTHONPATH": search_path}, **options)
