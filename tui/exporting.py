"""Writing turns to a file."""

from pathlib import Path
from typing import Final, NamedTuple

from ..storage import Store, TurnFilter


class FileFormat(NamedTuple):
    note: str
    file: str


FORMATS: Final = {
    "bundle": FileFormat("whole turns, to import and replay elsewhere", "turns.bundle.jsonl"),
}


def export(store: Store, turns: TurnFilter | list[str], kind: str, path: Path) -> int:
    """Returns how many turns were written. A file that exists is left as it is."""
    from ..integrations.bundle import write_bundle

    records = store.records(turns) if isinstance(turns, TurnFilter) else map(store.load, turns)
    with path.open("xb") as file:
        return write_bundle(records, file)
