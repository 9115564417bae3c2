"""Keeps apart the turns of two histories that began alike.

A turn's ID cannot depend on its results, or a history that has grown could not complete it. So
two runs of one prompt can claim the same ID, and only their results tell that they are two.
"""

from collections.abc import Sequence
from typing import Any, Final, NamedTuple, cast

import msgspec

from ....model import CallFinished, TurnRecord
from ....storage import Store, TurnRedactor
from ....storage.db.copies import ALL_SHIELDS, MASKED_PATTERNS
from ....storage.db.schema import as_json, listed
from ....wire.arguments import parsed_or_empty
from ..observed import ObservedTurn, digest
from ..own_results import own_result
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


class _Claim(NamedTuple):
    """What a history says of a turn, in its stored, redacted form."""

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
    holders: dict[str, _Claim | ObservedTurn] = {**_stored(store, turns, privacy)}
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
            old = holder if isinstance(holder, _Claim) else _claim_of(holder, privacy, {})
            new = _claim_of(turn, privacy, old.attributes)
            came_late = any(fault.rule == "misplaced_result" for fault in turn.faults)
            forked = _differ(old, new, came_late) and _differ(_today(old, privacy), new, came_late)
            if forked:
                turn.id = digest(turn.id, _claim_of(turn, privacy, {}).calls, key=privacy.key)
            else:
                turn.response_id = turn.response_id or old.response_id
                grown = new._replace(response_id=turn.response_id)
                holders[turn.id] = grown if new.answers > old.answers else old
        if lineage:
            if forked or lineage.first_turn is None:
                lineage.first_turn = turn.id
            turn.conversation = f"history-{lineage.first_turn[:12]}"


def _differ(old: _Claim, new: _Claim, came_late: bool) -> bool:
    for before, now in zip(old.calls, new.calls, strict=False):
        if before.arguments is None:  # it was stored without content
            now = now._replace(arguments=None)
        if before.tool != now.tool or not _same_arguments(before.arguments, now.arguments):
            return True
        if before.outcome == "lost":
            differs = now.outcome != "lost" and old.final and not came_late
        elif now.outcome == "lost":
            differs = new.final
        else:
            # Such a result spells its outcome out, however that was stored.
            same_outcome = before.outcome == now.outcome or own_result(before.result)
            differs = not same_outcome or not _same_result(before.result, now.result)
        if differs:
            return True
    return False


def _today(claim: _Claim, privacy: Privacy) -> _Claim:
    """Under today's redaction, which may find more than did the release that stored it."""
    texts = [CallFinished(None, 0, "ok", c.arguments, error=c.result) for c in claim.calls]
    redacted = cast("Sequence[CallFinished]", TurnRedactor(key=privacy.key).redact(texts))
    calls = [
        call._replace(arguments=now.output, result=now.error)
        for call, now in zip(claim.calls, redacted, strict=True)
    ]
    return claim._replace(calls=calls)


def _same_result(one: str | None, other: str | None) -> bool:
    """As far as is known: one may have been cleared from its history."""
    return one == other or None in (one, other)


def _same_arguments(one: str | None, other: str | None) -> bool:
    return one == other or parsed_or_empty(one) == parsed_or_empty(other)


def _claim_of(turn: ObservedTurn, privacy: Privacy, rival: dict[str, Any]) -> _Claim:
    """Without what its rival's attributes say was kept out of that one."""
    shields = {shield: rival[shield] for shield in ALL_SHIELDS if shield in rival}
    calls = [
        _Call(c.name, c.arguments, c.outcome, c.error if c.output is None else c.output)
        for c in TurnRecord.from_events(privacy.log_of(turn, shields)).calls
    ]
    return _Claim(turn.response_id, turn.attributes | shields, calls)


def _stored(store: Store, turns: Sequence[ObservedTurn], privacy: Privacy) -> dict[str, _Claim]:
    claims: dict[str, _Claim] = {}
    ids = as_json([turn.id for turn in turns])
    rows: list[Any] = store.sql(_STORED, [ids])[1] if turns else []
    for turn_id, response_id, attributes, *call in rows:
        if turn_id not in claims:
            claims[turn_id] = _Claim(response_id, msgspec.json.decode(attributes), [])
        claim, known = claims[turn_id], _Call(*call)
        if (
            claim.attributes.get(MASKED_PATTERNS, privacy.pattern_digests)
            != privacy.pattern_digests
        ):
            # Without the patterns that masked them, its texts cannot be compared.
            known = known._replace(arguments=None, result=None)
        claim.calls.append(known)
    return claims
