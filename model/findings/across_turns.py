"""Rules that span a conversation. They read the facts of its turns, oldest first."""

from collections import Counter
from collections.abc import Iterator, Sequence

from ..wording import short_id
from .facts import TurnFacts
from .rule import Case, rule


@rule(
    "warning",
    scope="facts",
    fix="Give the write an idempotency key, and check that the model saw the first result.",
)
def repeated_write(turns: Sequence[TurnFacts]) -> Iterator[Case]:
    """The same write succeeded twice in a conversation."""
    firsts: dict[int, tuple[str, int]] = {}
    for turn in turns:
        for at, call in enumerate(turn.calls):
            if not call.wrote or call.key is None:
                continue
            turn_id, first = firsts.setdefault(call.key, (turn.turn_id, at))
            if (turn_id, first) != (turn.turn_id, at):
                here = turn_id == turn.turn_id
                where = f"as call #{first}" if here else f"in turn {short_id(turn_id)}"
                message = f"{call.tool} had already succeeded with the same arguments {where}"
                yield Case((at,), message, turn_id=turn.turn_id)


@rule(
    "warning",
    scope="facts",
    fix="Tell the model in its prompt to send deferred calls again, or make the exclusive tool "
    "a plain write so that nothing is deferred.",
)
def never_reemitted(turns: Sequence[TurnFacts]) -> Iterator[Case]:
    """A deferred call was not sent again, though the conversation went on."""
    # Arguments are not compared, since a model often amends them with what it has learned.
    later: Counter[str] = Counter()
    went_on = False
    for turn in reversed(turns):
        needed: dict[str, int] = {}
        for at, call in enumerate(turn.calls):
            if call.deferred and went_on:
                needed[call.tool] = needed.get(call.tool, 0) + 1
                if needed[call.tool] > later[call.tool]:
                    message = f"The model went on, but never sent the deferred {call.tool} again"
                    yield Case((at,), message, turn_id=turn.turn_id)
        for call in turn.calls:
            later[call.tool] += 1
        went_on = went_on or not turn.running  # a running turn may be about to send them
