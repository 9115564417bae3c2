"""Sends stored turns to an OTLP endpoint, or writes them as OTLP/JSON."""

import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from dataclasses import replace
from itertools import islice
from typing import BinaryIO, Final

from msgspec import Struct

from ...model import TurnRecord
from ...model.wording import count
from ...storage import Store, TurnFilter, TurnSummary
from ...storage.query.filters import as_datetime
from ...tracer.spans import Span, names, spans_of
from ...tracer.spans.otlp.delivery import deliver, transport_for
from ...tracer.spans.otlp.destination import Destination
from ...tracer.spans.otlp.encoding import Batch, Batcher, configured_resource, otlp_json
from ...tracer.spans.otlp.ledger import Editions, Ledger, Sent, mark_of
from ...tracer.spans.otlp.reply import Reply

_SPANS_PER_LINE: Final = 256


class ExportReport(Struct):
    destination: str
    turns: int = 0
    """How many had spans to send."""
    spans: int = 0
    accepted: int = 0
    rejected: int = 0
    """Spans that the receiver threw away in a partial success. They are not sent again."""
    retries: int = 0
    already_sent: int = 0
    """Turns that an earlier export, or a live one, has already delivered."""
    running: int = 0
    """Turns left for a later export, as they have not ended."""
    problems: list[str] = []

    @property
    def unsent(self) -> int:
        """Spans that the next export will send."""
        return self.spans - self.accepted - self.rejected

    @property
    def ok(self) -> bool:
        return self.accepted == self.spans

    def sentences(self) -> Iterator[str]:
        spans = f"{count(self.spans, 'span')} of {count(self.turns, 'turn')}"
        accepted = spans if self.ok else f"{self.accepted:,} of the {spans}"
        yield f"{self.destination} accepted {accepted}." if self.spans else "Nothing to send."
        yield from self.problems
        if self.rejected:
            yield f"It rejected {count(self.rejected, 'span')}; only --again resends those."
        if self.unsent:
            yield f"The same command will send the {count(self.unsent, 'span')} left."
        if self.already_sent:
            yield f"Already sent: {count(self.already_sent, 'turn')}; --again resends them."
        if self.running:
            yield f"Left for later, as still running: {count(self.running, 'turn')}."

    def note(self, problem: str) -> None:
        if problem and problem not in self.problems:
            self.problems.append(problem)


Watcher = Callable[[ExportReport, str | None], None]
"""Called after each batch, and before a retry with a text that says why the export waits."""


def export(
    store: Store,
    destination: Destination,
    turns: TurnFilter | None = None,
    *,
    content: bool = False,
    service: str | None = None,
    again: bool = False,
    patience: float = 60,
    watch: Watcher = lambda report, waiting: None,
) -> ExportReport:
    """Send what the destination has not taken yet, or with `again` everything.

    A batch is retried for `patience` seconds. If it still fails, the export stops there.
    """
    ledger = Ledger.of(store.folder, destination, content=content)
    # Versions are read before records, so a turn that changes in between is sent again later.
    chosen, editions = store.turns(turns), store.revisions(content=content)
    sent = Sent() if again else ledger.read(editions)
    if not (again or content):  # a turn that was sent with content need not go again without
        fuller = Ledger.of(store.folder, destination, content=True)
        sent.turns |= fuller.read(store.revisions(content=True)).turns
    report = ExportReport(str(destination))
    due = _due(chosen, sent, report)
    spans = (
        span
        for turn in _records(store, turns, due)
        for span in _spans([turn], content, service)
        if turn.id not in sent.parts or mark_of(span) not in sent.parts[turn.id]
    )

    def wait(reply: Reply, seconds: float) -> None:
        report.retries += 1
        watch(report, f"{reply.message}; trying again in {seconds:.0f} s")
        time.sleep(seconds)

    with closing(transport_for(destination)) as transport:
        for batch in _batches(spans):
            reply = deliver(transport, batch.readable(), patience, wait)
            _record_reply(batch, reply, report, ledger, editions)
            watch(report, None)
            if reply.status not in ("accepted", "bad_batch"):
                break
    return report


def write_otlp_json(
    turns: Iterable[TurnRecord],
    file: BinaryIO,
    *,
    content: bool = False,
    service: str | None = None,
) -> int:
    """Write one request on each line, like the Collector's file exporter. Counts the spans."""
    spans, resource, total = _spans(turns, content, service), configured_resource(), 0
    while line := list(islice(spans, _SPANS_PER_LINE)):
        file.write(otlp_json(line, resource) + b"\n")
        total += len(line)
    if not total:
        file.write(otlp_json((), resource) + b"\n")
    return total


def _due(chosen: list[TurnSummary], sent: Sent, report: ExportReport) -> list[TurnSummary]:
    ended = [turn for turn in chosen if turn.status != "running"]
    due = [turn for turn in ended if turn.turn_id not in sent.turns]
    report.running, report.already_sent = len(chosen) - len(ended), len(ended) - len(due)
    report.turns = len(due)
    report.spans = sum(len(t.tools) + 1 - len(sent.parts.get(t.turn_id, ())) for t in due)
    return due


def _records(
    store: Store, turns: TurnFilter | None, due: list[TurnSummary]
) -> Iterator[TurnRecord]:
    if not due:
        return
    starts = [turn.started_at for turn in due if turn.started_at is not None]
    if len(starts) == len(due):  # a regular export then reads only what is new
        turns = replace(turns or TurnFilter(), since=as_datetime(min(starts)))
    wanted = {turn.turn_id for turn in due}
    yield from (turn for turn in store.records(turns) if turn.id in wanted)


def _spans(turns: Iterable[TurnRecord], content: bool, service: str | None) -> Iterator[Span]:
    for turn in turns:
        for span in spans_of(turn, content=content):
            if service:
                span.resource = span.resource | {names.SERVICE: service}
            yield span


def _batches(spans: Iterable[Span]) -> Iterator[Batch]:
    batcher = Batcher(configured_resource())
    yield from filter(None, map(batcher.add, spans))
    if last := batcher.finish():
        yield last


def _record_reply(
    batch: Batch, reply: Reply, report: ExportReport, ledger: Ledger, editions: Editions
) -> None:
    report.note(reply.message)
    if reply.status != "accepted":
        return
    rejected = min(max(reply.rejected, 0), len(batch.spans))
    report.rejected += rejected
    report.accepted += len(batch.spans) - rejected
    try:
        ledger.note(batch.marks, rejected, editions)
    except OSError as error:
        report.note(f"spans may be sent twice, as the store cannot record them: {error.strerror}")
