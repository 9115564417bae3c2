"""What an import did, and what it could not read."""

from typing import Literal

from msgspec import Struct


class Problem(Struct, frozen=True):
    file: str
    line: int | None
    message: str
    severity: Literal["warning", "error"]
    """A warning costs one line or turn; an error, the file or the rest of it."""


class Imported(Struct):
    """What an import did. `added`, `updated` and `unchanged` count turns."""

    added: int = 0
    updated: int = 0
    unchanged: int = 0
    calls: int = 0
    """In all the turns read, except those of merged stores and journals."""
    files: dict[str, int] = {}
    """How many of each kind."""
    skipped_files: int = 0
    """In folders, and of no known kind."""
    bad_lines: int = 0
    unknown_modes: list[str] = []
    """The tools whose mode nothing gave."""
    unused_modes: list[str] = []
    """The tools that were given a mode by name, and that no observed call is to."""
    problems: list[Problem] = []
    """The first twenty of each file."""
    unjudged: list[str] = []
    """The tools whose `failed` function raised on an output, which then counts as a success."""

    @property
    def failed(self) -> bool:
        return any(problem.severity == "error" for problem in self.problems)
