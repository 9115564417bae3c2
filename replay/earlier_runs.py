"""A response that runs again gives the stored results of its writes. A change may alter those."""

from collections.abc import Hashable, Mapping

from msgspec import structs

from ..model import CallFinished, CallRecord, EarlierRun, TurnRecord
from ..model.conversation import rerun_key

AlteredResults = Mapping[Hashable, CallFinished | None]
"""The writes that a simulated run leaves with another stored result, or `None` for none."""


def altered_by(
    before: AlteredResults, recorded: TurnRecord, simulated: TurnRecord
) -> AlteredResults:
    """`before`, and what one more simulated turn adds to it."""
    if recorded is simulated:
        return before
    altered = {
        _key(recorded, was): _stored_result(now)
        for was, now in zip(recorded.calls, simulated.calls, strict=True)
        if now.tags.writes
        and not now.reused
        and (
            _stored_result(was) != _stored_result(now) or (before and _key(recorded, was) in before)
        )
    }
    return {**before, **altered} if altered else before


def altered_in(record: TurnRecord, altered: AlteredResults) -> dict[int, CallFinished | None]:
    """By position. It is empty unless the record shows that the turn looked for stored results."""
    if not altered or not (
        any(call.tags.needs_approval for call in record.calls)
        or any(type(event) is EarlierRun for event in record.events)
    ):
        return {}
    keys = ((call.position, _key(record, call)) for call in record.calls)
    return {position: altered[key] for position, key in keys if key in altered}


def _key(turn: TurnRecord, call: CallRecord) -> Hashable:
    return turn.response_id, call.position, rerun_key(call)


def _stored_result(call: CallRecord) -> CallFinished | None:
    if not call.started:
        return None
    finish = call.finish or CallFinished(None, call.position, "error", effect="unknown")
    runs_again = finish.effect == "unknown" and call.tags.idempotent
    return None if runs_again else structs.replace(finish, at=None)
