"""The ways to export turns. Each says what it did. The exporters load when they are used."""

import os
from collections.abc import Callable, Generator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO, Final, NamedTuple

from ..model import TurnscopeError
from ..model.wording import count
from ..storage import Store, TurnFilter

_PATIENCE_SECONDS: Final = 5


@contextmanager
def _new_file(path: Path) -> Generator[BinaryIO]:
    """Private like the store, never in place of another file, and gone if it is not whole."""
    with open(path, "xb", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
        try:
            yield file
        except BaseException:
            file.close()
            path.unlink()
            raise


def _bundle(store: Store, turns: TurnFilter, path: Path) -> str:
    from ..integrations.bundle import write_bundle

    with _new_file(path) as file:
        return count(write_bundle(store.records(turns), file), "turn")


def _spans(store: Store, turns: TurnFilter, path: Path) -> str:
    from ..integrations.backends.export import write_otlp_json

    with _new_file(path) as file:
        return count(write_otlp_json(store.records(turns), file), "span")


def _parquet(store: Store, turns: TurnFilter, path: Path) -> str:
    with _new_file(path) as file:
        file.close()
        return count(store.export_parquet(path, turns), "row")


class FileFormat(NamedTuple):
    note: str
    file: str
    write: Callable[[Store, TurnFilter, Path], str]


FORMATS: Final = {
    "Bundle": FileFormat("whole turns, to import and replay", "turns.bundle", _bundle),
    "OTLP/JSON": FileFormat("spans, without arguments or outputs", "spans.jsonl", _spans),
    "Parquet": FileFormat("a row for each call", "calls.parquet", _parquet),
}


def has_endpoint() -> bool:
    return any(os.environ.get(f"OTEL_EXPORTER_OTLP_{kind}ENDPOINT") for kind in ("", "TRACES_"))


def send(store: Store, turns: TurnFilter) -> str:
    """To the endpoint that the environment names."""
    from ..integrations.backends.export import export
    from ..tracer.spans.otlp.destination import Destination

    report = export(store, Destination.of(), turns, patience=_PATIENCE_SECONDS)
    said = f"{report.destination} accepted {report.accepted:,} of {count(report.spans, 'span')}"
    if not report.ok:
        raise TurnscopeError(". ".join([said, *report.problems]))
    earlier = f"; {count(report.already_sent, 'turn')} went before" if report.already_sent else ""
    return said + earlier
