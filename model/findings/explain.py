"""The cases of each rule, in plain words."""

from collections.abc import Callable
from itertools import chain
from typing import Final

from ..text import format_duration
from ..turn import TurnRecord
from ..wording import Names, count, failure_of, listing, shorten
from .detect import Case, changed_keys, detect, time_behind_others
from .fixes import break_behind_cut, fitting_fix
from .rules import Finding, worst_first


def check_turn(turn: TurnRecord) -> list[Finding]:
    """The findings that need no other turn, the most serious first."""
    found = detect(turn)
    if not found:
        return []
    names = Names(turn)
    return worst_first(
        Finding.of(
            rule, chain(*cases), _message(rule, turn, names, cases), fitting_fix(rule, turn, cases)
        )
        for rule, cases in found.items()
    )


def _message(rule: str, turn: TurnRecord, names: Names, cases: list[Case]) -> str:
    if rule in _EXPLAINERS:
        return _EXPLAINERS[rule](turn, names, cases)
    details = [shorten(fault.detail, 200) for fault in turn.faults if fault.rule == rule]
    return details[0] + _and_more(len(details) - 1, "such result")


def _and_more(others: int, noun: str) -> str:
    return f" (and {count(others, f'more {noun}')})" if others else ""


def _subjects(cases: list[Case]) -> list[int]:
    return list(dict.fromkeys(case[0] for case in cases))


def _write_after_failure(turn: TurnRecord, names: Names, cases: list[Case]) -> str:
    write, failed = (turn.calls[position] for position in cases[0])
    failure = f"{names[failed.position]} {failure_of(failed)}"
    if write.started_at is None or failed.ended_at is None or write.started_at == failed.ended_at:
        when = f"ran although {failure}"
    else:
        gap = write.started_at - failed.ended_at
        when = f"started {format_duration(abs(gap))} {'after' if gap > 0 else 'before'} {failure}"
    return f"{names[write.position]} {when}{_and_more(len(cases) - 1, 'such write')}"


def _unknown_effect(turn: TurnRecord, names: Names, cases: list[Case]) -> str:
    call = turn.calls[cases[0][0]]
    more = _and_more(len(cases) - 1, "such write")
    if call.outcome == "lost" and turn.status == "lost":
        died = f"The process died during {names[call.position]}"
        return f"{died}, which may or may not have taken effect{more}"
    ending = "has no result" if call.outcome == "lost" else failure_of(call)
    if call.late and call.late.effect != "unknown":
        truth = "took effect" if call.late.effect == "done" else "changed nothing"
        doubt = f"but ran on and {truth}, which the model was not told"
    else:
        doubt = "and may or may not have taken effect"
    return f"{names[call.position]} {ending}, {doubt}{more}"


def _missing_result(turn: TurnRecord, names: Names, cases: list[Case]) -> str:
    calls = [f"{names[at]} ({shorten(turn.calls[at].id, 80)})" for at in _subjects(cases)]
    cause = ": the process ended in mid-turn" if turn.status == "lost" else ""
    return f"{listing(calls)} got no result{cause}"


def _overlapping_writes(turn: TurnRecord, names: Names, cases: list[Case]) -> str:
    subjects = _subjects(cases)
    return f"The writes {names.of(subjects)} overlapped"


def _read_during_write(turn: TurnRecord, names: Names, cases: list[Case]) -> str:
    read, write = cases[0]
    more = _and_more(len(cases) - 1, "such read")
    return f"{names[read]} read while {names[write]} was writing{more}"


def _truncated_call(turn: TurnRecord, names: Names, cases: list[Case]) -> str:
    cut = names.of(_subjects(cases))
    if error := break_behind_cut(turn):
        return f"The response broke inside the arguments of {cut}: {shorten(error, 120)}"
    reason = turn.ended and turn.ended.stop_reason
    why = f" (stop reason: {shorten(reason, 40)})" if reason else ""
    return f"The response ended inside the arguments of {cut}{why}"


def _bad_call_id(turn: TurnRecord, names: Names, cases: list[Case]) -> str:
    call = turn.calls[cases[0][0]]
    original = call.arrival.original_id
    came = f"the unusable ID {shorten(original, 80)}" if original else "no ID"
    more = _and_more(len(cases) - 1, "such call")
    return f"{names[call.position]} came with {came} and was given {call.id}{more}"


def _context_conflict(turn: TurnRecord, names: Names, cases: list[Case]) -> str:
    winner, loser = cases[0]
    lost = set(changed_keys(turn.calls[loser]))
    keys = listing([shorten(key, 40) for key in changed_keys(turn.calls[winner]) if key in lost])
    return (
        f"{names[loser]} and {names[winner]} both changed {keys} in the context, and "
        f"{names[winner]} won by ending later{_and_more(len(set(cases)) - 1, 'such pair')}"
    )


def _sibling_abort(turn: TurnRecord, names: Names, cases: list[Case]) -> str:
    culprit = names.of(cases[0][1:]) or "a sibling"
    return f"The failure of {culprit} stopped {names.of(_subjects(cases))}"


def _result_order(turn: TurnRecord, names: Names, cases: list[Case]) -> str:
    order = listing([f"#{position}" for position in cases[0]])
    return f"Results went back in the order {order}, not in call order"


def _slow_queue(turn: TurnRecord, names: Names, cases: list[Case]) -> str:
    waited, position = max((time_behind_others(turn, turn.calls[at]), at) for (at,) in cases)
    return (
        f"{names[position]} waited {format_duration(waited)} behind other calls to run for "
        f"{format_duration(turn.calls[position].duration)}{_and_more(len(cases) - 1, 'such call')}"
    )


_EXPLAINERS: Final[dict[str, Callable[[TurnRecord, Names, list[Case]], str]]] = {
    "write_after_failure": _write_after_failure,
    "unknown_effect": _unknown_effect,
    "missing_result": _missing_result,
    "overlapping_writes": _overlapping_writes,
    "read_during_write": _read_during_write,
    "truncated_call": _truncated_call,
    "bad_call_id": _bad_call_id,
    "context_conflict": _context_conflict,
    "sibling_abort": _sibling_abort,
    "result_order": _result_order,
    "slow_queue": _slow_queue,
}
