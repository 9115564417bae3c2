"""Joins a response to its tools' spans when an earlier import had only the one or the other."""

from collections.abc import Iterator, Mapping, Sequence

from ....model import CallRecord, TurnRecord
from ....storage import Store
from ..observed import ObservedCall, ObservedResult, ObservedTurn
from ..privacy import Privacy
from ..spans.matching import SOURCE
from .stored_turns import StoredCopy


class SplitTraces:
    def __init__(self, earlier: Mapping[str, StoredCopy], store: Store, privacy: Privacy) -> None:
        self._store, self._privacy = store, privacy
        self._by_trace: dict[str, dict[str, StoredCopy]] = {}
        for turn_id, stored in earlier.items():
            if stored.attributes.get("source") == SOURCE:
                self._by_trace.setdefault(stored.trace_id, {})[turn_id] = stored
        self._revived: dict[str, ObservedTurn | None] = {}

    def joined(self, turns: Sequence[ObservedTurn]) -> list[ObservedTurn]:
        """The turns, with the stored responses that take over some of their calls."""
        present = {turn.id for turn in turns}
        taken = {
            (call.name, call.started_at) for t in turns if not t.only_tools for call in t.calls
        }
        completed: dict[str, ObservedTurn] = {}
        kept: list[ObservedTurn] = []
        for turn in turns:
            stored = self._by_trace.get(turn.trace.trace_id, {}) if turn.trace else {}
            if stored and turn.only_tools:
                waiting = [
                    id_
                    for id_, copy in stored.items()
                    if len(copy.runs) < copy.call_count and id_ not in present
                ]
                if (response := self._give_spans(turn, waiting)) is not None:
                    completed[response.id] = response
                    continue
            elif stored and any(call.started_at is None for call in turn.calls):
                sources = [
                    id_ for id_, copy in stored.items() if copy.runs and _may_hold(id_, copy, turn)
                ]
                self._take_spans(turn, sources, taken)
            kept.append(turn)
        return [*kept, *completed.values()]

    def _give_spans(self, fragment: ObservedTurn, waiting: list[str]) -> ObservedTurn | None:
        """The latest stored response that asked for all of the fragment's calls, now with them."""
        for response in sorted(self._revive(waiting), key=lambda t: t.seen_at or 0, reverse=True):
            places: dict[int, ObservedCall] = {}
            for ran in fragment.calls:
                fitting = (
                    position
                    for position, asked in enumerate(response.calls)
                    if position not in places
                    and asked.started_at in (None, ran.started_at)
                    and _is_run_of(ran, asked)
                )
                places.update((position, ran) for position in [*fitting][:1])
            if len(places) == len(fragment.calls):
                for position, ran in places.items():
                    _fill(response, position, ran)
                response.file = fragment.file
                return response
        return None

    def _take_spans(
        self, turn: ObservedTurn, sources: list[str], taken: set[tuple[str, int | None]]
    ) -> None:
        runs = [call for old in self._revive(sources) for call in old.calls if call.started_at]
        for ran in sorted(runs, key=lambda call: call.started_at or 0):
            for position, asked in enumerate(turn.calls):
                free = asked.started_at is None and (ran.name, ran.started_at) not in taken
                if free and _is_run_of(ran, asked):
                    taken.add((ran.name, ran.started_at))
                    _fill(turn, position, ran)

    def _revive(self, turn_ids: list[str]) -> Iterator[ObservedTurn]:
        for turn_id in turn_ids:
            if turn_id not in self._revived:
                record = self._store.load(turn_id)
                usable = self._privacy.has_patterns_of(record)
                self._revived[turn_id] = _as_observed(record) if usable else None
            if turn := self._revived[turn_id]:
                yield turn


def _may_hold(turn_id: str, stored: StoredCopy, turn: ObservedTurn) -> bool:
    """Whether the stored turn is tools alone, or an earlier copy of this response."""
    return (
        stored.only_tools or turn_id == turn.id or any(c.id in stored.call_ids for c in turn.calls)
    )


def _is_run_of(ran: ObservedCall, asked: ObservedCall) -> bool:
    same_id = ran.id == asked.id or not (ran.id and asked.id)
    return same_id and ran.name == asked.name and (ran.started_at or 0) >= (asked.arrived_at or 0)


def _fill(turn: ObservedTurn, position: int, ran: ObservedCall) -> None:
    call = turn.calls[position]
    call.started_at, call.result = ran.started_at, ran.result
    call.tags = call.tags if call.tags.mode else ran.tags
    turn.running = tuple(at for at in turn.running if at != position)
    turn.sort_results_by_time()


def _as_observed(record: TurnRecord) -> ObservedTurn:
    opened, zero = record.opened, record.opened.started_at or 0

    def when(offset: int | None) -> int | None:
        return None if offset is None else zero + offset

    turn = ObservedTurn(record.id, SOURCE, conversation=opened.conversation, host=opened.host)
    turn.response_id, turn.model = record.response_id, record.response.model
    turn.parent, turn.trace, turn.seen_at = opened.parent, opened.trace, opened.started_at
    turn.attributes, turn.request = dict(opened.attributes), record.request
    turn.ended = record.ended or turn.ended
    turn.running = record.closed.running if record.closed else ()
    for call in record.calls:
        times, result = (
            (when(call.arrival.at), when(call.started_at)),
            _result_of(call, when(call.ended_at)),
        )
        turn.calls.append(
            ObservedCall(call.id, call.name, call.arguments, None, *times, result, call.tags)
        )
    turn.sort_results_by_time()
    return turn


def _result_of(call: CallRecord, at: int | None) -> ObservedResult | None:
    if (finish := call.finish) is None:
        return ObservedResult(call.error, at=at, refused=call.reason) if call.reason else None
    output = finish.error if finish.output is None else finish.output
    failed = None if finish.evidence == "no_error" else call.failed
    inferred = finish.evidence == "inferred"
    return ObservedResult(
        output, finish.output_type, failed, finish.effect if failed else None, at, inferred=inferred
    )
