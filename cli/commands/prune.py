"""`turnscope prune`: retention by age or size."""

import sys

from pydantic import ByteSize, TypeAdapter, ValidationError

from ...model import TurnscopeError
from ...model.wording import count
from ...storage import Retention, Store
from ...storage.query.filters import parse_duration
from ..columns import format_size
from ..options import JsonOption, StoreOption
from ..output import print_json


def run(
    *,
    older_than: str | None = None,
    max_size: str | None = None,
    store: StoreOption = None,
    json: JsonOption = False,
) -> int:
    """Delete the oldest turns for good, and give their disk space back. Running turns stay.

    Parameters
    ----------
    older_than
        Delete turns older than this: 12h, 30d, 4w.
    max_size
        Delete the oldest turns until the database is no larger than this: 500MB, 2GB. At least 1MB.
    """
    if older_than is None and max_size is None:
        raise TurnscopeError("say what to keep, with --older-than 30d, --max-size 2GB or both")
    try:
        retention = Retention(
            max_age=None if older_than is None else parse_duration(older_than),
            max_bytes=None if max_size is None else _parse_size(max_size),
        )
    except ValueError as error:
        raise TurnscopeError(f"{error}; nothing was deleted") from None
    pruned = Store(store).prune(retention)
    if json:
        print_json(pruned)
    else:
        before, after = format_size(pruned.bytes_before), format_size(pruned.bytes_after)
        print(f"Deleted {count(pruned.turns, 'turn')}. The database went from {before} to {after}.")
    if retention.max_bytes is not None and pruned.bytes_after > retention.max_bytes:
        print(f"Running turns keep the database above {max_size}.", file=sys.stderr)
        return 1
    return 0


def _parse_size(text: str) -> int:
    problem = TurnscopeError(f"cannot read the size {text!r}; write it like 500MB or 2GB")
    # A forgotten unit would delete nearly everything, and the parser reads `1,5GB` as one byte.
    number = text.rstrip("BKMGTIbkmgti ")
    if number == text or not number.replace(".", "", 1).isdigit():
        raise problem
    try:
        return int(TypeAdapter(ByteSize).validate_python(text))
    except ValidationError:
        raise problem from None
