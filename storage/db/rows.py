"""A turn as table rows, and back. Each text is stored once."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from hashlib import blake2b
from typing import Any, Final

import msgspec
from msgspec.structs import force_setattr, replace

from ...model import CallArrived, CallFinished, Decision, Event, ResponseEnded, TurnRecord
from ...model.findings import Finding, check_turn
from ...model.findings.conversation import deferred_calls, repeated_write, successful_writes
from ...model.text import printable
from ...model.wording import shorten
from ..errors import DamagedTurnError
from .schema import Connection, Row, among, as_json

LONG_TEXT: Final = 8192
_LATEST_TIME: Final = 253_402_300_799_000_000  # the end of the year 9999

decode_events: Final = msgspec.json.Decoder(list[Event]).decode


class Rows:
    """The rows of many turns, by table."""

    def __init__(self) -> None:
        self.tables: defaultdict[str, list[Row]] = defaultdict(list)
        self.conversations: set[str] = set()
        self.writers: set[int] = set()
        """The turns in a conversation that made a successful write."""

    def add(self, seq: int, turn: TurnRecord, stored_at: int, segment: str | None) -> None:
        opened = turn.opened
        size = self._add_calls(seq, turn) + self._add_log(seq, turn)
        started_at = opened.started_at if 0 <= (opened.started_at or 0) < _LATEST_TIME else None
        self.tables["turns"].append((
            seq, turn.id, None if turn.trace_id == turn.id else turn.trace_id,
            turn.response_id, opened.conversation, turn.response.model,
            turn.response.format, turn.policy and turn.policy.name, opened.origin, opened.host,
            turn.status, started_at, stored_at if started_at is None else started_at,
            turn.duration, len(turn.calls), turn.ended and turn.ended.stop_reason, turn.error,
            as_json(opened.attributes), opened.parent and opened.parent.turn_id,
            opened.parent and opened.parent.position,
            segment if turn.status == "running" else None, len(turn.events), size,
        ))  # fmt: skip
        self.tables["findings"] += (finding_row(seq, finding) for finding in check_turn(turn))
        if opened.conversation is not None:
            self.conversations.add(opened.conversation)
            self.tables["deferrals"] += ((seq, *call) for call in deferred_calls(turn))

    def _add_calls(self, seq: int, turn: TurnRecord) -> int:
        write_keys = self._write_keys(seq, turn)
        short, long = self.tables["calls"], self.tables["long_calls"]
        total = 0
        for call in turn.calls:
            arrival, finish = call.arrival, call.finish
            arguments = arrival.arguments
            if finish:
                output, error, traceback = finish.output, finish.error, finish.traceback
            else:
                output, error, traceback = None, call.error, None
            size = len(arguments or "") + len(output or "") + len(error or "")
            size += len(traceback or "")
            total += size
            (long if size > LONG_TEXT else short).append((
                seq, call.position, call.id, arrival.original_id, call.name, call.tags.mode,
                call.group, call.outcome, call.reason, call.effect, arrival.at, call.started_at,
                call.ended_at, write_keys.get(call.position), arguments, output, error, traceback,
            ))  # fmt: skip
        return total

    def _write_keys(self, seq: int, turn: TurnRecord) -> dict[int, int]:
        writes = successful_writes(turn)
        if not writes:
            return {}
        if repeated := repeated_write(writes, {}):
            self.tables["findings"].append(finding_row(seq, repeated))
        if turn.opened.conversation is None:
            return {}
        self.writers.add(seq)
        scope = blake2b(turn.opened.conversation.encode(), digest_size=8).digest()
        return {write.position: write.key ^ int.from_bytes(scope, signed=True) for write in writes}

    def _add_log(self, seq: int, turn: TurnRecord) -> int:
        decisions = self.tables["decisions"]
        bare = turn.events.copy()
        assistant = None
        for step, event in enumerate(bare):
            if type(event) is Decision:
                decisions.append(
                    (seq, step, event.position, event.action, event.rule, event.blockers, event.at)
                )
            elif type(event) is CallArrived:
                bare[step] = replace(event, call_id="", name="", arguments=None)
            elif type(event) is CallFinished and event is turn.calls[event.position].finish:
                bare[step] = replace(event, output=None, error=None, traceback=None)
            elif type(event) is ResponseEnded and event is turn.ended:
                assistant = None if event.assistant is None else as_json(event.assistant)
                bare[step] = replace(event, assistant=None)
        events = as_json(bare)
        size = len(events) + len(assistant or "")
        self.tables["long_logs" if size > LONG_TEXT else "logs"].append((seq, assistant, events))
        return size


def finding_row(seq: int, finding: Finding) -> Row:
    return (seq, finding.rule, finding.severity, finding.positions, finding.message, finding.fix)


class StoredTurns:
    """Some turns as fetched. They are decoded later, when the database is free for others."""

    def __init__(self, db: Connection, seqs: Sequence[int]) -> None:
        self._logs = {row[0]: row for row in _fetch(db, "logs", "assistant, events", seqs)}
        self._calls: defaultdict[int, dict[int, Row]] = defaultdict(dict)
        columns = (
            "position, ifnull(call_id, ''), ifnull(tool, ''), arguments, output, error, traceback"
        )
        for row in _fetch(db, "calls", columns, seqs):
            self._calls[row[0]][row[1]] = row

    def record(self, turn_id: str, seq: int, status: str) -> TurnRecord:
        try:
            record = TurnRecord.from_events(self._events(seq))
        except LookupError as error:
            raise DamagedTurnError(turn_id, "its log, or a call in it, is missing") from error
        except (ValueError, TypeError, RecursionError) as error:
            raise DamagedTurnError(turn_id, printable(shorten(str(error), 200))) from error
        if status == "lost":
            record.mark_recorder_gone()
        return record

    def _events(self, seq: int) -> list[Event]:
        _, assistant, log = self._logs[seq]
        calls = self._calls[seq]
        events = decode_events(log)
        finishes: dict[int, CallFinished] = {}
        ended = None
        # These events are not yet shared, so filling them in place is safe and saves a copy.
        for event in events:
            if type(event) is CallArrived:
                row = calls[event.position]
                force_setattr(event, "call_id", row[2])
                force_setattr(event, "name", row[3])
                force_setattr(event, "arguments", row[4])
            elif type(event) is CallFinished:
                finishes[event.position] = event
            elif type(event) is ResponseEnded:
                ended = event
        for position, event in finishes.items():
            row = calls[position]
            force_setattr(event, "output", row[5])
            if row[6] is not None or row[7] is not None:
                force_setattr(event, "error", row[6])
                force_setattr(event, "traceback", row[7])
        if ended and assistant is not None:
            force_setattr(ended, "assistant", msgspec.json.decode(assistant))
        return events


def _fetch(db: Connection, table: str, columns: str, seqs: Sequence[int]) -> Iterator[Any]:
    wanted = among("seq", seqs)
    yield from db.execute(f"SELECT seq, {columns} FROM data.{table} WHERE {wanted}").fetchall()
    # Only a plain range is tested before the texts are read, so fetch long ones range by range.
    long = db.execute(f"SELECT DISTINCT seq FROM data.long_{table} WHERE {wanted}").fetchall()
    for run in _runs(seqs, {seq for (seq,) in long}):
        query = f"SELECT seq, {columns} FROM data.long_{table} WHERE {among('seq', run)}"
        yield from db.execute(query).fetchall()


def _runs(numbers: Iterable[int], holding: set[int]) -> Iterator[list[int]]:
    """The runs of consecutive numbers that hold one of the given ones."""
    runs: defaultdict[int, list[int]] = defaultdict(list)
    for index, number in enumerate(sorted(numbers)):
        runs[number - index].append(number)
    return (run for run in runs.values() if not holding.isdisjoint(run))
