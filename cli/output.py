"""What commands print: JSON for programs, Rich for people."""

import sys
from typing import TYPE_CHECKING, Any

from ..model.report.json_form import json_text

if TYPE_CHECKING:
    from rich.console import Console


def print_json(value: Any) -> None:
    sys.stdout.flush()
    sys.stdout.buffer.write(json_text(value).encode() + b"\n")
    sys.stdout.buffer.flush()


def console(*, stderr: bool = False) -> "Console":
    """A console that takes strings as text, never as markup. Pass recorded text to `printable`."""
    from rich.console import Console  # here, so that `--json` does not pay for importing it

    return Console(stderr=stderr, markup=False, emoji=False, highlight=False)
