"""A bundle: whole stored turns in one file, for a colleague to import and replay.

It is JSON lines: a header, one line for each turn's log, and a count that shows it is whole.
"""

import codecs
import re
from collections.abc import Iterable, Iterator
from functools import partial
from typing import BinaryIO, Final

import msgspec
from msgspec import Struct

from ..model import Event, TurnOpened, TurnRecord, TurnscopeError

FORMAT: Final = 1
MAX_LINE_BYTES: Final = 512 * 2**20

_START: Final = re.compile(rb'\s*\{\s*"turnscope_bundle"\s*:')


class BundleError(TurnscopeError):
    """A bundle is damaged, or a later release wrote it."""


class _Frame(Struct, omit_defaults=True):
    """The header or the count."""

    turnscope_bundle: int | None = None
    turns: int | None = None


_decode_line: Final = msgspec.json.Decoder(_Frame | list[Event]).decode


def write_bundle(records: Iterable[TurnRecord], file: BinaryIO) -> int:
    """Write the turns as they are stored, content included, and return how many there were."""
    file.write(msgspec.json.encode(_Frame(turnscope_bundle=FORMAT)) + b"\n")
    count = 0
    for record in records:
        file.write(msgspec.json.encode(record.events) + b"\n")
        count += 1
    file.write(msgspec.json.encode(_Frame(turns=count)) + b"\n")
    return count


def is_bundle(head: bytes) -> bool:
    """Whether a file that starts with these bytes is a bundle."""
    return _START.match(head.removeprefix(codecs.BOM_UTF8)) is not None


def read_bundle(file: BinaryIO) -> Iterator[list[Event]]:
    """Each turn's log. The turns before any damage come out ahead of the `BundleError`."""
    count: int | None = None
    for number, line in enumerate(iter(partial(file.readline, MAX_LINE_BYTES + 1), b""), 1):
        match _parse(line.removeprefix(codecs.BOM_UTF8), number):
            case None:
                pass
            case _Frame(turnscope_bundle=int(version)) if version > FORMAT:
                raise BundleError(
                    f"the bundle has format {version}, and this release reads up to {FORMAT}; "
                    "upgrade turnscope"
                )
            case _Frame(turnscope_bundle=int()) if count is None:
                count = 0
            case _Frame(turns=int(promised)) if promised == count:
                count = None
            case [TurnOpened(), *_] as log if count is not None:
                count += 1
                yield log
            case _:
                raise BundleError(f"the bundle is damaged: lines are missing before line {number}")
    if count is not None:
        raise BundleError(f"the bundle is cut short: it ends after {count:,} of its turns")


def _parse(line: bytes, number: int) -> _Frame | list[Event] | None:
    if len(line) > MAX_LINE_BYTES:
        raise BundleError(f"line {number} of the bundle is over {MAX_LINE_BYTES // 2**20} MiB")
    if line.strip() == b"{":
        raise BundleError("the bundle was pretty-printed; restore its lines with `jq -c .`")
    try:
        parsed = _decode_line(line) if line.strip() else None
        if isinstance(parsed, list):
            TurnRecord.from_events(parsed)  # the store would refuse every turn of its batch
    except (ValueError, LookupError, RecursionError) as error:
        raise BundleError(f"line {number} of the bundle is damaged: {error}") from None
    return parsed
