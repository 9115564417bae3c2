"""Rules that span a conversation. They read the facts of its turns, oldest first."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Final

from msgspec import Struct

from ..wording import listing, short_id
from .definition import Case, rule
from .facts import CallFacts, TurnFacts

_LOOP_LENGTH: Final = 3


class _Place(Struct, frozen=True, gc=False):
    turn_id: str
    position: int

    def case(self, message: str, series: "_Place | None" = None) -> Case:
        return Case((self.position,), message, turn_id=self.turn_id, series=series)

    def seen_from(self, later: "_Place") -> str:
        same_turn = self.turn_id == later.turn_id
        return f"as call #{self.position}" if same_turn else f"in turn {short_id(self.turn_id)}"


def _calls(turns: Sequence[TurnFacts]) -> Iterator[tuple[_Place, CallFacts]]:
    for turn in turns:
        for position, call in enumerate(turn.calls):
            yield _Place(turn.turn_id, position), call


@rule(
    "error",
    scope="facts",
    fix="Check whether it happened twice. Have the tool take an IdempotencyKey and pass that to "
    "the service. Without one, the planned policy holds a retry back only for five minutes or "
    "until the user speaks, and in another process only if it is given the history.",
)
def retry_after_unknown_effect(turns: Sequence[TurnFacts]) -> Iterator[Case]:
    """A write ran again after an attempt whose effect is unknown, with no check between."""
    unconfirmed: dict[int, _Place] = {}
    for here, call in _calls(turns):
        if call.ending == "ok" and not call.writes:  # a call of unknown mode may be a read
            unconfirmed.clear()
        if call.write_key is None or call.idempotent:
            continue
        if attempt := unconfirmed.get(call.write_key):
            doubt = f"it may already have taken effect {attempt.seen_from(here)}"
            yield here.case(f"{call.tool} ran again with no check, although {doubt}")
        if call.unconfirmed:
            unconfirmed[call.write_key] = here


@rule(
    "error",
    scope="facts",
    fix="Run it under the planned policy, which skips a call whose requirement is not met.",
)
def unmet_requirement(turns: Sequence[TurnFacts]) -> Iterator[Case]:
    """A call ran although the latest call to a tool that it requires had not succeeded."""
    succeeded: dict[str, bool] = {}
    for here, call in _calls(turns):
        if unmet := call.unproven and [tool for tool in call.unproven if not succeeded.get(tool)]:
            how = "had not succeeded" if succeeded.keys() >= {*unmet} else "had no recorded success"
            yield here.case(f"{call.tool} ran although {listing(unmet)}, which it requires, {how}")
        succeeded[call.tool] = call.ending == "ok"


@rule(
    "warning",
    scope="facts",
    fix="Check that the model saw the first result. Have the service refuse a repeat, by a key "
    "made from the arguments: an IdempotencyKey is new after each success.",
)
def repeated_write(turns: Sequence[TurnFacts]) -> Iterator[Case]:
    """The same write succeeded twice in a conversation."""
    firsts: dict[int, tuple[_Place, CallFacts]] = {}
    for here, call in _calls(turns):
        # The retry of an unconfirmed idempotent write is the same write, not a second one.
        retried_safely = call.unconfirmed and call.idempotent
        if call.effect != "done" or call.write_key is None or retried_safely:
            continue
        place, first = firsts.setdefault(call.write_key, (here, call))
        if place != here:
            same = "arguments" if call.call_key and call.call_key == first.call_key else "identity"
            where = place.seen_from(here)
            yield here.case(f"{call.tool} had already succeeded with the same {same} {where}")


@rule(
    "warning",
    scope="facts",
    fix="Have the error say what to do instead, and end the run after a few failures.",
)
def repeated_failure(turns: Sequence[TurnFacts]) -> Iterator[Case]:
    """The same call, or one write tool, failed twice with no successful write between."""
    failures: dict[int | str, list[_Place]] = {}
    for here, call in _calls(turns):
        if call.effect == "done" and call.ending == "ok":
            failures.clear()
        elif call.ending == "failed" and (key := call.tool if call.writes else call.call_key):
            places = failures.setdefault(key, [])
            places.append(here)
            if (times := len(places)) > 1:
                how = "no successful write between" if call.writes else "the same arguments"
                yield here.case(f"{call.tool} has failed {times:,} times with {how}", places[0])


@rule(
    "warning",
    scope="facts",
    fix="Have the result say what to do next, and end the run on this finding with on_finding. "
    "If the tool is meant to be polled, silence the rule for it.",
)
def loop(turns: Sequence[TurnFacts]) -> Iterator[Case]:
    """The same call gave the same result three times, with no write or user message between."""
    repeats: dict[tuple[int, int], list[_Place]] = {}
    messages: set[int | None] = {None}
    for turn in turns:
        if turn.user_message not in messages:  # another process may record an old one again
            messages.add(turn.user_message)
            repeats.clear()
        for position, call in enumerate(turn.calls):
            if call.effect == "done":
                repeats.clear()
            elif call.call_key is not None and call.result_key is not None:
                places = repeats.setdefault((call.call_key, call.result_key), [])
                places.append(_Place(turn.turn_id, position))
                if (times := len(places)) >= _LOOP_LENGTH:
                    message = f"{call.tool} got the same arguments and result {times:,} times"
                    yield places[-1].case(message, places[0])


@rule(
    "warning",
    scope="facts",
    fix="Tell the model in its prompt to send deferred calls again, or make the exclusive tool "
    "a plain write so that nothing is deferred.",
)
def never_reemitted(turns: Sequence[TurnFacts]) -> Iterator[Case]:
    """A deferred call was not sent again, though the conversation went on."""
    # Arguments are not compared, since a model often amends them with what it has learned.
    if not any(call.ending == "deferred" for turn in turns for call in turn.calls):
        return
    later: Counter[str] = Counter()
    went_on = False
    for turn in reversed(turns):
        needed: dict[str, int] = {}
        for at, call in enumerate(turn.calls):
            if call.ending == "deferred" and went_on:
                needed[call.tool] = needed.get(call.tool, 0) + 1
                if needed[call.tool] > later[call.tool]:
                    message = f"The model went on, but never sent the deferred {call.tool} again"
                    yield Case((at,), message, turn_id=turn.turn_id)
        for call in turn.calls:
            later[call.tool] += 1
        went_on = went_on or not turn.running  # a running turn may be about to send them
