"""A turn as table rows, and back. Each text is stored once."""

import gc
from collections import defaultdict
from collections.abc import Generator, Sequence
from contextlib import contextmanager
from typing import Final

import msgspec
from msgspec.structs import astuple, force_setattr, replace

from ...model import (
    CallArrived,
    CallFinished,
    Decision,
    Event,
    Message,
    RequestRead,
    ResponseEnded,
    TurnRecord,
    Usage,
)
from ...model.conversation import title_of
from ...model.effects import effect_of
from ...model.findings import Finding, check_across_turns, check_turn, facts_of
from ...model.text import printable
from ...model.wording import shorten
from ...wire import references
from ..errors import DamagedTurnError
from .messages import message_key
from .schema import Connection, Row, among, as_json, insert

_BYTES_PER_ROW: Final = 1024
"""A longer text is followed by a padding row for each further so many bytes. See tables.sql."""
_LATEST_TIME: Final = 253_402_300_799_000_000  # the end of the year 9999

decode_events: Final = msgspec.json.Decoder(list[Event]).decode


@contextmanager
def without_gc() -> Generator[None]:
    """Turns are many objects with no cycles, and looking for some takes a fifth of the time."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


class Rows:
    """The rows of many turns, by table."""

    def __init__(self) -> None:
        self.tables: defaultdict[str, list[Row]] = defaultdict(list)
        self.conversations: set[str] = set()

    def insert(self, db: Connection, schema: str = "data") -> None:
        for table, rows in self.tables.items():
            insert(db, f"{'data' if table == 'findings' else schema}.{table}", rows)

    def add(self, seq: int, turn: TurnRecord, listed_at: int, segment: str | None) -> None:
        opened, ended, facts = turn.opened, turn.ended, facts_of(turn)
        size = self._add_calls(seq, turn) + self._add_log(seq, turn) + self._add_messages(seq, turn)
        self.tables["turns"].append((
            seq, turn.id, None if turn.trace_id == turn.id else turn.trace_id,
            turn.response_id, opened.conversation, turn.response.model,
            turn.response.format, turn.policy and turn.policy.name, opened.origin, opened.host,
            turn.status, start_of(turn), listed_at,
            turn.duration, len(turn.calls), ended and ended.stop_reason, turn.error,
            as_json(opened.attributes), opened.parent and opened.parent.turn_id,
            opened.parent and opened.parent.position,
            segment if turn.status == "running" else None, len(turn.events), size,
            *astuple((ended and ended.usage) or Usage()), ended and ended.latency,
            title_of(turn.request), None if opened.conversation is None else as_json(facts),
        ))  # fmt: skip
        mentioned = [*references(turn), *(fault.call_id for fault in turn.faults)]
        self.tables["mentions"] += ((seq, id_) for id_ in mentioned if id_)
        findings = check_turn(turn)
        if opened.conversation is None:
            findings += check_across_turns([facts]).get(turn.id, ())
        else:
            self.conversations.add(opened.conversation)
        self.tables["findings"] += (finding_row(seq, finding) for finding in findings)

    def _add_calls(self, seq: int, turn: TurnRecord) -> int:
        rows = self.tables["calls"]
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
            rows.append((
                seq, call.position, call.id, arrival.original_id, call.name, call.tags.mode,
                call.group, call.outcome, call.reason, effect_of(turn, call), call.reused,
                arrival.at, call.started_at, call.ended_at, arguments, output, error, traceback,
            ))  # fmt: skip
            if size > _BYTES_PER_ROW:
                rows += _padding(size, rows[-1], kept=2)
        return total

    def _add_messages(self, seq: int, turn: TurnRecord) -> int:
        total = 0
        for position, message in enumerate(turn.messages):
            row = (seq, position, message.role, message_key(turn, message), message.text)
            self.tables["messages"] += (row, *_padding(len(message.text), row, kept=1))
            total += len(message.text)
        return total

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
                message = event.message and replace(event.message, text="")
                bare[step] = replace(event, assistant=None, message=message)
            elif type(event) is RequestRead:
                messages = tuple(replace(message, text="") for message in event.messages)
                bare[step] = replace(event, messages=messages)
        events = as_json(bare)
        size = len(events) + len(assistant or "")
        row = (seq, assistant, events)
        self.tables["logs"] += (row, *_padding(size, row, kept=1))
        return size


def start_of(turn: TurnRecord) -> int | None:
    """When it started, if that is known and can be written as a date."""
    started_at = turn.opened.started_at
    return started_at if 0 <= (started_at or 0) < _LATEST_TIME else None


def _padding(size: int, row: Row, *, kept: int) -> list[Row]:
    """The padding rows for a row with so much text. They repeat its first `kept` columns."""
    return [row[:kept] + (None,) * (len(row) - kept)] * (size // _BYTES_PER_ROW)


def finding_row(seq: int, finding: Finding) -> Row:
    return (seq, finding.rule, finding.severity, finding.positions, finding.message, finding.fix)


class StoredTurns:
    """The rows of some turns. They are decoded on demand, after the database is released."""

    def __init__(self, db: Connection, seqs: Sequence[int], *, format_1: bool = False) -> None:
        wanted, prefix = among("seq", seqs), "store.data.all_" if format_1 else "data."
        self._texts: dict[tuple[int, int], str] = {}
        if not format_1:
            query = f"SELECT seq, position, text FROM data.messages WHERE {wanted} AND role NOTNULL"
            self._texts = {row[:2]: row[2] for row in db.execute(query).fetchall()}
        query = f"SELECT seq, assistant, events FROM {prefix}logs WHERE {wanted} AND events NOTNULL"
        self._logs = {row[0]: row for row in db.execute(query).fetchall()}
        self._calls: defaultdict[int, dict[int, Row]] = defaultdict(dict)
        for row in db.execute(f"""
            SELECT seq, position, ifnull(call_id, ''), tool, arguments, output, error, traceback
            FROM {prefix}calls WHERE {wanted} AND tool NOTNULL
        """).fetchall():
            self._calls[row[0]][row[1]] = row

    def record(self, turn_id: str, seq: int, status: str) -> TurnRecord:
        try:
            record = TurnRecord.from_events(self._events(seq))
        except LookupError as error:
            raise DamagedTurnError(turn_id, "its log, a call or a message is missing") from error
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
        messages: list[Message] = []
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
            elif type(event) is RequestRead:
                messages += event.messages
        if ended and ended.message:
            messages.append(ended.message)
        for position, message in enumerate(messages):
            force_setattr(message, "text", self._texts[seq, position])
        for position, event in finishes.items():
            row = calls[position]
            force_setattr(event, "output", row[5])
            if row[6] is not None or row[7] is not None:
                force_setattr(event, "error", row[6])
                force_setattr(event, "traceback", row[7])
        if ended and assistant is not None:
            force_setattr(ended, "assistant", msgspec.json.decode(assistant))
        return events
