"""Which spans a destination has taken, kept in the store so that none is sent twice.

A ledger is a file of JSON lines that any process may append to. The first names the destination.
The others hold the marks of a request that it took, and then how many of those spans it rejected.
"""

import contextlib
import hashlib
from collections import defaultdict
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Final, Self

import msgspec
from msgspec import Struct

from ....storage.layout import Layout
from .. import names
from ..span import Span
from .destination import Destination

Marks = dict[str, list[int]]
"""The marks of some spans, by turn. In a ledger, no marks stand for all of a turn's."""
Editions = Mapping[str, str]
"""By turn, a text that changes when its spans do. Live spans are noted without, and so for good."""

_FOLDER: Final = "exports"


def mark_of(span: Span) -> int:
    """A call's position. The turn's own span counts them all, as a negative number."""
    position = span.attributes.get(names.POSITION)
    return -1 - span.attributes[names.CALLS] if position is None else position


class Heading(Struct, frozen=True, array_like=True):
    destination: str
    content: bool


class Sent(Struct):
    turns: set[str] = set()
    """Those of which every span was taken."""
    parts: dict[str, set[int]] = {}
    rejected: int = 0
    """Spans thrown away from requests whose turns have not all been sent again since."""

    def add(self, turn_id: str, marks: list[int]) -> None:
        known = self.parts.pop(turn_id, set[int]()).union(marks)
        if not marks or _are_all(known):
            self.turns.add(turn_id)
        else:
            self.parts[turn_id] = known


_Line = Heading | Marks | int
_decode_line: Final = msgspec.json.Decoder(_Line).decode


class Ledger:
    def __init__(self, path: Path, heading: Heading) -> None:
        self.heading = heading
        self._path = path

    @classmethod
    def of(cls, store: Path, destination: Destination, *, content: bool) -> Self:
        # A header can choose the account, as Honeycomb's key does; a bearer token only expires.
        account = [header for header in destination.headers if header[0] != "authorization"]
        identity = msgspec.json.encode([str(destination), account, content])
        name = hashlib.sha256(identity).hexdigest()[:16]
        return cls(store / _FOLDER / f"{name}.sent", Heading(str(destination), content))

    @classmethod
    def all_in(cls, store: Path) -> Iterator[Self]:
        for path in sorted((store / _FOLDER).glob("*.sent")):
            heading = next((line for line in _lines(path) if isinstance(line, Heading)), None)
            if heading:
                yield cls(path, heading)

    def note(self, marks: Marks, rejected: int = 0, editions: Editions | None = None) -> None:
        """Record that the destination took these spans. With none, only that it is one."""
        taken = {
            f"{turn}@{editions.get(turn, '') if editions else ''}": [] if _are_all(own) else own
            for turn, own in marks.items()
        }
        line: list[_Line] = [taken, rejected] if rejected > 0 else [taken]
        if not self._path.exists():
            self._path.parent.mkdir(0o700, exist_ok=True)
            (self._path.parent / ".gitignore").write_text("*\n")
            self._path.touch()
            for made in (self._path.parent, self._path.parent / ".gitignore", self._path):
                Layout(self._path.parents[1]).hand_to_owner(made)
            line.insert(0, self.heading)
        elif not marks:
            return
        with self._path.open("ab", buffering=0) as file:
            # The line break goes first, to end a line that a killed process left torn.
            file.write(b"\n" + msgspec.json.Encoder().encode_lines(line))

    def read(self, editions: Editions) -> Sent:
        """What it took of these turns, as they are now."""
        sent = Sent()
        request: list[str] = []
        # A receiver does not say which spans it rejects, so each turn of the request is in doubt.
        doubts: defaultdict[str, dict[int, int]] = defaultdict(dict)
        for number, line in enumerate(_lines(self._path)):
            if isinstance(line, int):
                for turn_id in request:
                    doubts[turn_id][number] = line
            request = []
            for key, marks in line.items() if isinstance(line, dict) else ():
                turn_id, _, edition = key.rpartition("@")
                if turn_id in editions and edition in ("", editions[turn_id]):
                    request.append(turn_id)
                    sent.add(turn_id, marks)
                    if not marks:
                        doubts.pop(turn_id, None)
        by_line = {number: count for own in doubts.values() for number, count in own.items()}
        sent.rejected = sum(by_line.values())
        return sent


def _are_all(marks: list[int] | set[int]) -> bool:
    return min(marks) == -len(marks)


def _lines(path: Path) -> Iterator[_Line]:
    with contextlib.suppress(FileNotFoundError), path.open("rb") as file:
        for line in file:
            with contextlib.suppress(msgspec.DecodeError, UnicodeDecodeError):
                yield _decode_line(line)
