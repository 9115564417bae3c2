"""Which spans a destination has taken, kept in the store so that none is sent twice.

A ledger is a file of JSON lines that any process may append to. The first names the destination.
Each request that it accepted adds a line that lists its spans and, if it rejected some of them, a
line with their number.
"""

import contextlib
import os
import shutil
from collections import defaultdict
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping
from pathlib import Path
from typing import BinaryIO, Final, Self

import msgspec
from msgspec import Struct

from .layout import Layout
from .locks import LockableFile

Marks = dict[str, list[int]]
"""Some spans, by turn ID. A call's span is marked by its position, and the turn's own by -1 less
its number of calls. In the file, an empty list means that the whole turn was sent."""
Editions = Mapping[str, str]
"""What `Store.revisions` gives. Live spans are noted without one, and count for every revision."""

_LOCK_SECONDS: Final = 10
_BATCH_BYTES: Final = 2**20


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


class ExportLedger:
    def __init__(self, path: Path, heading: Heading) -> None:
        self.heading = heading
        self._path = path

    @classmethod
    def all_in(cls, store: Path) -> Iterator[Self]:
        for path in sorted(Layout(store).exports.glob("*.sent")):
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
        with self._locked(), self._path.open("ab", buffering=0) as file:
            # The line break goes first, to end a line that a killed process left torn.
            file.write(b"\n" + msgspec.json.Encoder().encode_lines(line))

    def read(self, editions: Editions) -> Sent:
        """Which spans of these revisions of the turns the destination has accepted."""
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

    def size(self) -> int:
        return self._path.stat().st_size

    def prune(self, end: int, stored: Callable[[list[str]], set[str]]) -> None:
        """In the first `end` bytes, keep only the turns that `stored` gives back.

        Later lines stay whole, since their turns may not have reached the database yet.
        """
        draft = self._path.with_suffix(".draft")
        with self._path.open("rb") as old, draft.open("wb") as new:
            is_request_kept = False
            for lines in _line_batches(old, end):
                keys = (key for line in lines if isinstance(line, dict) for key in line)
                kept = stored([key.rpartition("@")[0] for key in keys])
                for line in lines:
                    if isinstance(line, dict):
                        line = {k: v for k, v in line.items() if k.rpartition("@")[0] in kept}
                        is_request_kept = bool(line)
                    if is_request_kept or isinstance(line, Heading):
                        new.write(msgspec.json.encode(line) + b"\n")
            with self._locked():
                shutil.copyfileobj(old, new)
                old.close()
                new.close()
                Layout(self._path.parents[1]).hand_to_owner(draft)
                draft.replace(self._path)

    @contextlib.contextmanager
    def _locked(self) -> Generator[None]:
        """Keeps a line from being added to a file that `prune` is about to replace."""
        with LockableFile(self._path.with_name(".gitignore"), os.O_RDONLY | os.O_CREAT) as file:
            file.wait_for_lock(_LOCK_SECONDS)  # after that, at worst some spans are sent twice
            yield


def _are_all(marks: list[int] | set[int]) -> bool:
    return min(marks) == -len(marks)


def _lines(path: Path) -> Iterator[_Line]:
    with contextlib.suppress(FileNotFoundError), path.open("rb") as file:
        yield from _decoded(file)


def _line_batches(file: BinaryIO, end: int) -> Iterator[list[_Line]]:
    """Whole lines, up to the one that holds the byte before `end`."""
    while file.tell() < end and (text := file.read(min(end - file.tell(), _BATCH_BYTES))):
        rest = b"" if text.endswith(b"\n") else file.readline()
        yield [*_decoded((text + rest).splitlines())]


def _decoded(lines: Iterable[bytes]) -> Iterator[_Line]:
    for line in lines:
        with contextlib.suppress(msgspec.DecodeError, UnicodeDecodeError):
            yield _decode_line(line)
