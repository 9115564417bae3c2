"""Keeps apart the turns of two histories that began alike.

A turn's ID cannot depend on its results, or a history that has grown could not complete it. So
two runs of one prompt can get the same ID, and only their results tell that they are two.
"""

from collections.abc import Sequence
from typing import Any, Final, NamedTuple, cast

import msgspec

from ....model import CallFinished, TurnRecord
from ....model.failure import read_failure
from ....storage import Store, TurnRedactor
from ....storage.db.copies import ALL_SHIELDS, MASKED_PATTERNS
from ....storage.db.schema import as_json, listed
from ....wire.arguments import parsed_or_empty
from ..observed import ObservedTurn, digest
from ..privacy import Privacy

_LEFT_UNANSWERED: Final = "left_unanswered"
# A history's own failures have an unknown effect. The others were found by an app's `failed`.
_STORED: Final = f"""
    SELECT turn_id, response_id, attributes, tool, arguments,
        if(outcome = 'error' AND effect = 'none', 'ok', outcome), coalesce(output, calls.error)
    FROM turns JOIN calls USING (turn_id)
    WHERE turn_id IN ({listed("?")}) ORDER BY position
"""


class _Call(NamedTuple):
    tool: str
    arguments: str | None
    outcome: str | None
    result: str | None


class _Version(NamedTuple):
    """One history's version of a turn, redacted as the store would hold it."""

    response_id: str | None
    attributes: dict[str, Any]
    calls: list[_Call]

    @property
    def final(self) -> bool:
        """Whether its history went on without the results that it lacks."""
        return _LEFT_UNANSWERED in self.attributes

    @property
    def answers(self) -> int:
        return sum(call.outcome != "lost" for call in self.calls)


def tell_apart(turns: Sequence[ObservedTurn], store: Store, privacy: Privacy) -> None:
    """Settle the ID and conversation of each of a history's turns, which come in order."""
    holders: dict[str, _Version | ObservedTurn] = {**_stored(store, turns, privacy)}
    response_ids = {turn.id: turn.response_id for turn in turns if turn.response_id}
    for turn in turns:
        turn.response_id = turn.response_id or response_ids.get(turn.id)
        # A saved response is no history: its results may well be in the next request.
        lineage = turn.lineage if turn.lineage and turn.lineage.named else None
        if lineage and turn.went_on and len(turn.answered) < len(turn.calls):
            turn.attributes[_LEFT_UNANSWERED] = True
        holder = holders.setdefault(turn.id, turn)
        forked = False
        if holder is not turn:
            old = holder if isinstance(holder, _Version) else _version_of(holder, privacy, {})
            new = _version_of(turn, privacy, old.attributes)
            came_late = any(fault.rule == "misplaced_result" for fault in turn.faults)
            forked = _differ(old, new, came_late) and _differ(_today(old, privacy), new, came_late)
            if forked:
                turn.id = digest(turn.id, _version_of(turn, privacy, {}).calls, key=privacy.key)
            else:
                turn.response_id = turn.response_id or old.response_id
                grown = new._replace(response_id=turn.response_id)
                holders[turn.id] = grown if new.answers > old.answers else old
        if lineage:
            if forked or lineage.first_turn is None:
                lineage.first_turn = turn.id
            turn.conversation = f"history-{lineage.first_turn[:12]}"


def _differ(old: _Version, new: _Version, came_late: bool) -> bool:
    for before, now in zip(old.calls, new.calls, strict=False):
        # A text is `None` if it was stored without content or cleared from its history.
        same_arguments = before.arguments in (None, now.arguments) or (
            parsed_or_empty(before.arguments) == parsed_or_empty(now.arguments)
        )
        if before.tool != now.tool or not same_arguments:
            return True
        if before.outcome == "lost":
            differs = now.outcome != "lost" and old.final and not came_late
        elif now.outcome == "lost":
            differs = new.final
        else:
            # A result that Turnscope wrote states its own outcome, so equal texts are enough.
            same_outcome = before.outcome == now.outcome or read_failure(before.result)
            differs = not same_outcome or len({before.result, now.result} - {None}) > 1
        if differs:
            return True
    return False


def _today(version: _Version, privacy: Privacy) -> _Version:
    """Redacts a stored version again, as this release may find more than the one that stored it."""
    texts = [CallFinished(None, 0, "ok", c.arguments, error=c.result) for c in version.calls]
    redacted = cast("Sequence[CallFinished]", TurnRedactor(key=privacy.key).redact(texts))
    calls = [
        call._replace(arguments=now.output, result=now.error)
        for call, now in zip(version.calls, redacted, strict=True)
    ]
    return version._replace(calls=calls)


def _version_of(turn: ObservedTurn, privacy: Privacy, rival: dict[str, Any]) -> _Version:
    """Leaves out what was kept out of the other version, whose attributes are `rival`."""
    shields = {shield: rival[shield] for shield in ALL_SHIELDS if shield in rival}
    calls = [
        _Call(c.name, c.arguments, c.outcome, c.error if c.output is None else c.output)
        for c in TurnRecord.from_events(privacy.log_of(turn, shields)).calls
    ]
    return _Version(turn.response_id, turn.attributes | shields, calls)


def _stored(store: Store, turns: Sequence[ObservedTurn], privacy: Privacy) -> dict[str, _Version]:
    versions: dict[str, _Version] = {}
    ids = as_json([turn.id for turn in turns])
    rows: list[Any] = store.sql(_STORED, [ids])[1] if turns else []
    for turn_id, response_id, attributes, *call in rows:
        if turn_id not in versions:
            versions[turn_id] = _Version(response_id, msgspec.json.decode(attributes), [])
        version, known = versions[turn_id], _Call(*call)
        if version.attributes.get(MASKED_PATTERNS) not in (None, privacy.pattern_digests):
            # Without the patterns that masked them, its texts cannot be compared.
            known = known._replace(arguments=None, result=None)
        version.calls.append(known)
    return versions
