"""What an import did, and what it could not read."""

from typing import Literal

from msgspec import Struct


class Problem(Struct, frozen=True):
    file: str
    line: int | None
    message: str
    severity: Literal["warning", "error"]
    """After a warning one line or turn is left out; after an error, the rest of the file."""


class Imported(Struct):
    """What an import did. `added`, `updated` and `unchanged` count turns."""

    added: int = 0
    updated: int = 0
    unchanged: int = 0
    calls: int = 0
    """How many calls the turns hold. Those of merged stores and journals are not counted."""
    files: dict[str, int] = {}
    """How many files of each kind were read."""
    unchanged_files: int = 0
    """How many of those had not changed since an earlier import, and so were not read again."""
    skipped_files: int = 0
    """How many files in folders were of no known kind."""
    bad_lines: int = 0
    unknown_modes: list[str] = []
    """The tools that were called and whose mode is unknown."""
    unused_modes: list[str] = []
    """The tools that were given a mode by name, but were never called."""
    problems: list[Problem] = []
    """The first twenty of each file."""
    unjudged: list[str] = []
    """The tools whose `failed` function raised on an output, which then counts as a success."""

    @property
    def failed(self) -> bool:
        return any(problem.severity == "error" for problem in self.problems)
