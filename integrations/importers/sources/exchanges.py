"""Converts a response and its results, as `wire` has paired them, to an observed turn."""

import re
from collections.abc import Callable
from typing import Final

from ....wire import Exchange, HistoryResult
from ..observed import ObservedCall, ObservedResult, ObservedTurn, result_of

RESPONSES_HELD: Final = 1000
"""How many later responses a reader reads before it stops waiting for a call's result."""
# What agents put in place of an old result to save context, such as LangChain's `[cleared]`.
_CLEARED: Final = re.compile(r"\[[\w ]{0,40}\bcleared\b[\w ]{0,40}\]")


def observed_result(result: HistoryResult, at: int | None = None) -> ObservedResult:
    observed = result_of(result.content, result.failed, at)
    if _CLEARED.fullmatch(observed.output or ""):
        observed.output = None
    match result.part.get("status"):
        case "success":
            observed.failed = bool(observed.failed)
        case "denied":
            observed.refused = "denied"
        case "skipped":
            observed.refused = "interrupted"
        case "cancelled":
            observed.cancelled = True
        case _:
            pass
    return observed


def fill_turn(
    turn: ObservedTurn, exchange: Exchange, observe: Callable[[HistoryResult], ObservedResult]
) -> None:
    turn.format, turn.faults, turn.ended = exchange.format, list(exchange.faults), exchange.ended
    turn.response_id = exchange.response_id or turn.response_id
    turn.model = exchange.model or turn.model
    turn.calls = calls = [
        ObservedCall("" if call.kind == "legacy" else call.id, call.name, call.arguments, call)
        for call in exchange.calls
    ]
    turn.running = tuple(exchange.running)
    turn.answered = [at for at, result in exchange.answers.items() if not result.running]
    for position in turn.answered:
        calls[position].result = observe(exchange.answers[position])
