"""What commands print: JSON for programs, Rich for people."""

import sys
from typing import TYPE_CHECKING, Any

import msgspec

if TYPE_CHECKING:
    from rich.console import Console


def print_json(value: Any) -> None:
    encoded = msgspec.json.encode(value, enc_hook=str)
    sys.stdout.flush()
    sys.stdout.buffer.write(msgspec.json.format(encoded) + b"\n")
    sys.stdout.buffer.flush()


def console(*, stderr: bool = False) -> "Console":
    """A console that takes strings as text, never as markup. Pass recorded text to `printable`."""
    from rich.console import Console  # here, so that `--json` does not pay for importing it

    return Console(stderr=stderr, markup=False, emoji=False, highlight=False)
