"""`turnscope status`: whether the record is whole."""

from collections.abc import Iterator
from datetime import datetime

from msgspec import structs

from ...integrations.backends.backlog import Backlog, export_backlog
from ...model.text import printable
from ...model.wording import count
from ...storage import Status, Store
from ..columns import format_size
from ..options import JsonOption, StoreOption
from ..output import print_json


def run(*, store: StoreOption = None, json: JsonOption = False) -> int:
    """Show the store's size and health. Exits with 1 if part of the record may be missing."""
    opened = Store(store)
    status = opened.status()
    exports = export_backlog(opened) if status.contents else []
    if json:
        print_json(structs.asdict(status) | {"healthy": status.healthy, "exports": exports})
    else:
        for label, text in _lines(status, exports):
            print(f"{label:<11}{printable(text)}")
    return 0 if status.healthy else 1


def _lines(status: Status, exports: list[Backlog]) -> Iterator[tuple[str, str]]:
    yield "Store", status.folder + ("" if status.writable else " (read-only: nothing can record)")
    sizes = map(format_size, (status.database_bytes, status.journal_bytes, status.free_bytes))
    yield "Size", "{} database, {} journal, {} free".format(*sizes)
    if status.busy:
        yield "Busy", status.busy
    if held := status.contents:
        period = f", {_time(held.oldest)} to {_time(held.newest)}" if held.turns else ""
        yield "Holds", f"{count(held.turns, 'turn')}, {count(held.calls, 'call')}{period}"
        if held.running:
            yield "Running", count(held.running, "turn")
        if held.lost:
            yield "Lost", f"{count(held.lost, 'turn')} whose process died: ls --status lost"
        if held.incomplete:
            yield "Incomplete", f"{count(held.incomplete, 'turn')}: ls --status incomplete"
        if held.pruned:
            yield "Pruned", f"{count(held.pruned, 'turn')}, up to {_time(held.pruned_until)}"
    yield "Recording", ", ".join(f"process {pid}" for pid in status.recorders) or "no process"
    if status.unfolded_journals:
        yield "Unfolded", count(status.unfolded_journals, "journal")
    for path in status.damaged:
        yield "Damaged", path
    for failure in status.failures:
        who = f"process {failure.pid} failed to write {count(failure.turns, 'turn')}"
        yield "Failure", f"{who}, last at {_time(failure.last_at)}: {failure.cause}"
    for export in exports:
        where = export.destination + (" (with content)" if export.content else "")
        said = f"{where}: {count(export.sent, 'turn')} sent, {export.unsent:,} not sent"
        if export.rejected_spans:
            said += f"; it rejected {count(export.rejected_spans, 'span')}: export --again"
        yield "Export", said
    yield "Verdict", _verdict(status)


def _verdict(status: Status) -> str:
    if not status.healthy:
        return "A missing turn may have run: part of the record was not written, or is damaged."
    if status.contents is None:
        return "Unknown until the database can be read."
    since = status.contents.pruned_until
    return (
        "No recorder reported a failure: a missing turn did not run with this store"
        f"{f' after {_time(since)}' if since else ''}."
    )


def _time(moment: datetime | None) -> str:
    return f"{moment:%Y-%m-%d %H:%M:%S} UTC"
