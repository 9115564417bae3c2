"""Finds what a vendor would refuse in a history, by the rules of the history's format."""

from collections import deque
from collections.abc import Iterator
from functools import partial
from typing import Any, Final

from ..model import HistoryFault
from ..model.messages import Message
from ..model.wording import shorten
from .arguments import as_text, parsed_or_empty, sendable
from .exchange import Exchange
from .flaws import Checkup, Flaw, remove
from .format import Field, Format, HistoryResult, legal_name
from .history import Entry, HistoryReader, as_message
from .reader import Draft, WireCall, derived_id
from .registry import PLAIN
from .shapes import Json

_PLAIN_MESSAGES_HELD: Final = 100


class Doctor(HistoryReader):
    """A reader that adds each fault that it finds to `faults` of the response nearest to it."""

    def __init__(self, wire: Format | None = None, *, every_response: bool = False) -> None:
        super().__init__(wire, every_response=every_response)
        self.judging = True
        """Turn it off for messages that were converted, and never sent in this format."""
        self._latest: Exchange | None = None
        self._checkup = Checkup()
        self._known = wire
        self._unjudged: deque[tuple[int, Json]] = deque(maxlen=_PLAIN_MESSAGES_HELD)
        """Plain messages wait here until another message shows the history's format."""
        self._doubtful: list[tuple[Flaw, HistoryFault, Exchange | None]] = []
        self._first_result: int | None = None

    def read_message(self, given: object) -> list[Entry]:
        message = as_message(given)
        entries = super().read_message(message)
        self._checkup.request = self._request
        if self._doubtful and self._doubtful[-1][0].lapses == "if_the_model_goes_on":
            flaw, fault, _ = self._doubtful.pop()
            if self._last_role != "assistant":
                self._confirm(flaw, fault, None)
        self._judge_entries(entries)
        self._known = self._last_wire or self._known
        if "model" not in message and (self._last_wire or "role" in message):  # no saved response
            self._unjudged.append((self.count - 1, message))
        while self._known and self._unjudged:
            index, message = self._unjudged.popleft()
            for flaw in self._known.message_flaws(message, self._checkup):
                self._report(flaw, index)
        return entries + self._take_entries()

    def flush(self) -> list[Entry]:
        entries = super().flush()
        self._judge_entries(entries)
        for doubt in self._doubtful:
            self._confirm(*doubt)
        self._doubtful.clear()
        return entries + self._take_entries()

    def _report(self, flaw: Flaw, index: int, position: int | None = None) -> None:
        if not self.judging:
            return
        fault = _fault(flaw, index, position)
        if flaw.lapses:
            self._doubtful.append((flaw, fault, self._latest))
        else:
            self._confirm(flaw, fault, self._latest)

    def _confirm(self, flaw: Flaw, fault: HistoryFault, exchange: Exchange | None) -> None:
        if (exchange := exchange or self._latest) is None:
            exchange = self._latest = Exchange(self._known or PLAIN, fault.message_index or 0)
            self._entries.append(exchange)
        exchange.faults.append(fault)
        if flaw.mend:
            exchange.mends.append(flaw.mend)

    def _judge_entries(self, entries: list[Entry]) -> None:
        for entry in entries:
            if isinstance(entry, Exchange):
                self._latest, self._first_result = entry, None
                if entry.said and entry.calls:
                    self._judge_response(entry)
            elif isinstance(entry, HistoryResult) and entry.in_place:
                self._judge_split(entry)
            elif isinstance(entry, Message) and entry.role == "user":
                self._doubtful.clear()

    def _judge_split(self, result: HistoryResult) -> None:
        if self._first_result is None:
            self._first_result = result.index
        is_apart = result.index != self._first_result
        if is_apart and (
            refuses := (self._last_wire or PLAIN).refuses_split_results(self._checkup)
        ):
            problem = "has results that belong in one message with those before it"
            # No message changes in place: results are brought together when they are paired.
            flaw = Flaw("split_results", problem, lambda: None, _vendor(refuses), result.call_id)
            self._report(flaw, self.count - 1)

    def _judge_response(self, exchange: Exchange) -> None:
        drafts, position = exchange.reader.drafts, -1
        for draft in drafts:
            position += not draft.duplicate
            index, message = exchange.said[draft.message]
            if draft.duplicate:
                problem = f"has the call {_quoted(draft.id)} twice"
                drop = partial(remove, message, draft.sent)
                self._report(Flaw("repeated_call", problem, drop, call_id=draft.id), index)
                continue
            for flaw in self._call_flaws(exchange, draft, exchange.calls[position]):
                self._report(flaw._replace(call_id=draft.id or None), index, position)
        said = [message for _, message in exchange.said]
        for flaw in exchange.wire.response_flaws(said, drafts, self._checkup):
            self._report(flaw, exchange.said[drafts[0].message][0], 0)

    def _call_flaws(self, exchange: Exchange, draft: Draft, call: WireCall) -> Iterator[Flaw]:
        """The rules that every format has. A format says where the fields are, and what fits."""
        wire = exchange.wire
        fields = wire.call_fields(draft.sent)
        if fields.name and not wire.tool_name.fullmatch(draft.name):
            rename = partial(_set, exchange, call, "name", fields.name, legal_name(draft.name))
            yield Flaw(
                "illegal_name", f"calls a tool by the illegal name {_quoted(draft.name)}", rename
            )
        if fields.arguments and _has_bad_arguments(fields.arguments, call, wire):
            problem = f"has a call to {_quoted(call.name)} whose arguments are not a JSON object"
            yield Flaw("bad_arguments", problem, partial(_mend_arguments, fields.arguments, wire))
        takes = wire.takes_call_id(call.sent_id, self._checkup) if fields.id else True
        if fields.id and (takes is not True or call.original_id not in (None, "", "null")):
            fresh = derived_id(f"{call.sent_id}:{exchange.index}:{call.id}")
            renumber = partial(_set, exchange, call, "id", fields.id, fresh)
            if takes is True:
                yield Flaw(
                    "duplicate_call_id", f"gives two calls the ID {_quoted(draft.id)}", renumber
                )
            else:
                problem = f"has the illegal call ID {_quoted(draft.id)}"
                yield Flaw("illegal_call_id", problem, renumber, _vendor(takes))


def _has_bad_arguments(field: Field, call: WireCall, wire: Format) -> bool:
    holder, key = field
    return bool(call.defect) if wire.parts_field is None else type(holder.get(key)) is not dict


def _mend_arguments(field: Field, wire: Format) -> None:
    holder, key = field
    text = as_text(holder.get(key))
    holder[key] = parsed_or_empty(text) if wire.parts_field else sendable(text)


def _set(exchange: Exchange, call: WireCall, name: str, field: Field, value: Any) -> None:
    """Change the ID or the name of a call, and of its results."""
    results = (result for result in exchange.results if result.call is call)
    theirs = (getattr(exchange.wire.result_fields(result.part), name) for result in results)
    for holder, key in filter(None, (field, *theirs)):
        holder[key] = value


def _vendor(verdict: bool | str) -> str | None:
    return verdict if isinstance(verdict, str) else None


def _quoted(text: str | None) -> str:
    return f'"{shorten(text or "", 80)}"'


def _fault(flaw: Flaw, index: int, position: int | None) -> HistoryFault:
    refusal = f"{flaw.vendor or 'The API'} refuses that {flaw.condition}".rstrip()
    detail = f"Message {index + 1} (index {index}) {flaw.problem}. {refusal}"
    about = flaw.call_id, position, index, flaw.cause, flaw.vendor, flaw.item_id
    return HistoryFault(None, flaw.rule, detail, *about)
