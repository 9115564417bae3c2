"""Rules about what passed between the model and the program: calls, results and their order."""

from collections.abc import Iterator

from ..turn import TurnRecord
from ..wording import Names, listing, shorten
from .definition import Case, rule

MEND_THE_HISTORY = "pass the history through normalize before it is sent again"


@rule(
    "error",
    fix="Answer every call, with an error result if need be: providers refuse a history in "
    "which one is unanswered.",
)
def missing_result(turn: TurnRecord) -> Iterator[Case]:
    """A call has no result."""
    if lost := [call for call in turn.calls if call.outcome == "lost"]:
        names, died = Names(turn), turn.status == "lost"
        calls = listing([f"{names[call.position]} ({shorten(call.id, 80)})" for call in lost])
        message = f"{calls} got no result{': the process ended in mid-turn' if died else ''}"
        if turn.policy is None:  # an imported trace may only have been cut short
            message = f"The trace holds no result for {calls}"
        fix = f"Find out why the process died, and {MEND_THE_HISTORY}." if died else None
        yield from (Case((call.position,), message, fix) for call in lost)


@rule(
    "error",
    fix="When the history is trimmed or summarised, keep or drop a call and its result together.",
)
def orphan_result(turn: TurnRecord) -> list[Case]:
    """A result answers no call."""
    return _faults(turn, "orphan_result")


@rule("error", fix="Append each result once; look for a retry or a resume that appends it again.")
def duplicate_result(turn: TurnRecord) -> list[Case]:
    """A call has more than one result."""
    return _faults(turn, "duplicate_result")


@rule("error", fix="Put all of a turn's results straight after its calls, ahead of any text.")
def misplaced_result(turn: TurnRecord) -> list[Case]:
    """A result is not where the provider expects it."""
    return _faults(turn, "misplaced_result")


@rule("error", fix="Pass the history through normalize, or run `turnscope repair` on it.")
def invalid_history(turn: TurnRecord) -> list[Case]:
    """A history holds what its vendor answers with a 400."""
    return _faults(turn, "invalid_history")


def _faults(turn: TurnRecord, name: str) -> list[Case]:
    return [
        Case(
            () if fault.position is None else (fault.position,),
            shorten(fault.detail, 300),
            severity="warning" if fault.vendor else None,
        )
        for fault in turn.faults
        if fault.rule == name
    ]


@rule("warning", fix="Raise the output token limit, or ask for smaller arguments.")
def truncated_call(turn: TurnRecord) -> Iterator[Case]:
    """The response ended in the middle of a call."""
    if not (cut := [call.position for call in turn.calls if call.arrival.defect == "truncated"]):
        return
    where, ended, fix = f"inside the arguments of {Names(turn).of(cut)}", turn.ended, None
    # Format 1 recorded no cause. There, a response with no stop reason is one that broke.
    if ended and ended.error and (ended.cause == "other" if ended.cause else not ended.stop_reason):
        message = f"The response broke {where}: {shorten(ended.error, 120)}"
        fix = (
            "The call did not run. Append turn.messages to the history, so that the model knows "
            "which calls did, and send the request again."
        )
    else:
        reason = ended and ended.stop_reason and f" (stop reason: {shorten(ended.stop_reason, 40)})"
        message = f"The response ended {where}{reason or ''}"
    if turn.interrupts:
        fix = "The call did not run. If it is still wanted, have the model send it again."
    yield from (Case((position,), message, fix) for position in cut)


@rule(
    "warning",
    fix="Append turn.messages to the history, not the raw response: it has the replaced IDs.",
)
def bad_call_id(turn: TurnRecord) -> Iterator[Case]:
    """The provider sent an empty, placeholder or repeated call ID."""
    names = Names(turn)
    for at, call in enumerate(turn.calls):
        if (original := call.arrival.original_id) is not None:
            came = f"the unusable ID {shorten(original, 80)}" if original else "no ID"
            yield Case((at,), f"{names[at]} came with {came} and was given {call.id}")


@rule("info", fix="Return results in call order, which keeps the prompt cache's prefix stable.")
def result_order(turn: TurnRecord) -> Iterator[Case]:
    """Results went back in another order than the calls."""
    # A history has a format. Spans tell only when calls ended, not how their results went back.
    known = turn.policy.result_order == "completion" if turn.policy else turn.response.format
    if known and turn.emitted != (expected := sorted(turn.emitted)):
        moved = tuple(at for at, due in zip(turn.emitted, expected, strict=True) if at != due)
        order = listing([f"#{position}" for position in moved])
        yield Case(moved, f"The results of {order} went back in that order, not in call order")


@rule(
    "info",
    fix="Only append to the history, and trim or summarise it seldom, so that the prompt cache "
    "can serve its start.",
)
def history_rewritten(turn: TurnRecord) -> Iterator[Case]:
    """A request's history does not begin with the previous one."""
    if turn.history_rewritten:
        yield Case((), "The history does not begin with the previous request's")
