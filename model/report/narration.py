"""A turn's log in plain words: one sentence for each event. Sentences hold recorded text."""

from typing import Final

from ..events import (
    ApprovalDecided,
    CallArrived,
    CallChecked,
    CallFinished,
    CallStarted,
    Decision,
    EarlierRun,
    Event,
    HistoryFault,
    Interrupted,
    KeysReleased,
    LateOutcome,
    RequestRead,
    ResponseEnded,
    ResponseStarted,
    RulesChecked,
    StraysChanged,
    TurnClosed,
    TurnOpened,
)
from ..labels import gist
from ..text import format_duration
from ..turn import CallRecord, TurnRecord
from ..wording import Names, count, failure_of, listing, shorten

# What each rule means. {} stands for the decision's blockers, and {other} for another turn's call.
_BECAUSE: Final = {
    "safe": "it may overlap other safe calls",
    "alone": "nothing else is running",
    "unchecked": "this policy checks nothing",
    "response_open": "the response is still streaming",
    "unsafe_running": "{} must run alone",
    "needs_idle": "it must run alone, after {}",
    "shared_key": "it shares a resource with {}",
    "cap": "the concurrency cap is taken up by {}",
    "order": "it is queued behind {}",
    "truncated": "the response ended inside its arguments",
    "withdrawn": "the model that made it declined, and another model took over",
    "interrupted": "the turn was interrupted",
    "model_error": "the response broke",
    "sibling_failed": "{} failed, which stops its siblings",
    "prior_write_failed": "{}, an earlier write, failed",
    "exclusive_collapsed": "{} is exclusive, so the model must send this call again",
    "invalid_arguments": "its arguments are invalid",
    "unknown_tool": "there is no such tool",
    "too_many_calls": "the turn has too many calls",
    "unconfirmed_retry": "an unchecked earlier attempt may have taken effect ({other})",
    "requirement_not_met": "it requires {tool}, whose latest call is not known to have succeeded",
    "requirement_running": "it requires {}, which is still running",
    "approval": "it needs approval",
    "denied": "approval was denied",
    "awaiting_approval": "the turn is paused until {} is approved",
    "other_turn": "it shares a resource with {other} of another turn",
    "key_unavailable": "{other} of another turn holds its resource, and may never let go",
    "earlier_run": "the same response is being run elsewhere",
    "already_ran": "it ran when the same response came before",
}
_VERBS: Final = {
    "start": "starts",
    "wait": "waits",
    "skip": "is skipped",
    "reject": "is rejected",
    "cancel": "is cancelled",
    "reuse": "gives its stored result",
}


def why(decision: Decision, names: Names) -> str:
    """The reason for a decision, as a clause that names its blockers."""
    if decision.stray:
        made = names.strays.get(decision.stray)
        write = names.anywhere(made) if made else shorten(decision.stray, 80)
        return f"{write}, a stray write, is still running"
    return _BECAUSE.get(decision.rule or "", "").format(
        names.of(decision.blockers) or "it",
        other=f"call {shorten(decision.other_call or '', 80)}",
        tool=shorten(decision.requirement or "", 64),
    )


def ending(call: CallRecord, names: Names) -> str:
    """How a call ended, or how far it has got, as a clause with no subject."""
    if call.outcome is None:
        return "is still running" if call.started else "has not started"
    if call.outcome == "lost":
        return "started, but has no result" if call.started else "has no result"
    evidence = call.finish and call.finish.evidence
    if call.outcome == "ok":
        went = "returned no error" if evidence == "no_error" else "succeeded"
        return "had succeeded in an earlier run" if call.reused else went
    verb = "was skipped" if call.outcome == "skipped" else failure_of(call)
    if call.reason == "exclusive_collapsed":
        verb = "was deferred"
    elif evidence == "inferred":
        verb += " (read from its text)"
    if call.stopped_by and call.reason and not (call.outcome == "error" and call.error):
        said = f" ({shorten(call.error, 120)})" if call.reason == "denied" and call.error else ""
        return f"{verb}: {why(call.stopped_by, names)}{said}"
    if call.late and call.late.at is not None and call.started_at is not None:
        took = format_duration(call.late.at - call.started_at)
        ended = "succeeded" if call.late.outcome == "ok" else "failed"
        return f"{verb}, but ran on and {ended} after {took}"
    said = shorten(gist(call.error or "", failed=True), 120)
    if said.lower().startswith(f"{verb} "):  # as in "Timed out after 3 s."
        return verb + said[len(verb) :].removesuffix(".")
    return f"{verb}: {said}" if said else verb


def narrate(event: Event, turn: TurnRecord, names: Names) -> str:
    """`turn` and `names` are of the record that holds the event."""
    match event:
        case Decision(action="emit"):
            return f"{names[event.position]}'s result is handed out"
        case Decision():
            verb = _VERBS[event.action]
            return f"{names[event.position]} {verb} [{event.rule}]: {why(event, names)}"
        case CallArrived():
            return f"{names[event.position]} arrives ({event.tags.mode or 'mode unknown'})"
        case CallStarted():
            return f"{names[event.position]} starts"
        case CallFinished():
            return f"{names[event.position]} {_finish(event, turn)}"
        case LateOutcome():
            return f"{names[event.finish.position]}, a stray write, {_finish(event.finish, turn)}"
        case StraysChanged():
            writes = listing([names.anywhere(stray.call) for stray in event.strays])
            return f"Stray writes still running: {writes or 'none'}"
        case CallChecked():
            return f"{names[event.position]} is checked against other turns: {_answers(event)}"
        case KeysReleased():
            return f"The call that {names[event.position]} waited for lets go of its resource"
        case ApprovalDecided(verdict="deferred"):
            return f"{names[event.position]} is left for approval in a later request"
        case ApprovalDecided():
            said = f": {shorten(event.message, 120)}" if event.message else ""
            return f"{names[event.position]} is {event.verdict}{said}"
        case EarlierRun(pending=True):
            return "Another run of this response is under way"
        case EarlierRun():
            return f"An earlier run of this response ran {count(len(event.positions), 'write')}"
        case RequestRead():
            return f"The request has {count(len(event.messages), 'new message')}"
        case RulesChecked():
            return f"The user's own rules give {count(len(event.findings), 'finding')}"
        case HistoryFault():
            return f"[{event.rule}]: {shorten(event.detail, 200)}"
        case _:
            return _narrate_turn(event)


def _answers(checked: CallChecked) -> str:
    said = {
        "it requires {}, which succeeded": listing(checked.met),
        "call {} may have done the same": checked.unconfirmed,
        "call {} holds its resource": checked.held_by,
        "its idempotency key is {}": checked.idempotency_key,
    }
    return "; ".join(words.format(shorten(fact, 80)) for words, fact in said.items() if fact)


def _finish(event: CallFinished, turn: TurnRecord) -> str:
    start = turn.calls[event.position].started_at
    took = None if start is None or event.at is None else event.at - start
    after = f" after {format_duration(took)}" if took else ""
    verb = {"ok": "succeeds", "error": "fails", "timeout": "times out", "cancelled": "stops"}
    # The executor's own timeout has no more to say than its limit.
    said = f": {shorten(event.error, 120)}" if event.error and event.time_limit is None else ""
    return f"{verb[event.outcome]}{after}{said}"


def _narrate_turn(
    event: TurnOpened | ResponseStarted | ResponseEnded | Interrupted | TurnClosed,
) -> str:
    match event:
        case TurnOpened():
            return f"The turn opens{f' under {event.policy.name}' if event.policy else ''}"
        case ResponseStarted():
            return "The response starts to stream" if event.streamed else "The response is read"
        case ResponseEnded(error=str(error)):
            return f"The response breaks: {shorten(error, 120)}"
        case ResponseEnded():
            return "The response ends"
        case Interrupted(paused=True):
            return "The framework pauses the run"
        case Interrupted():
            return f"The turn is interrupted{' by force' if event.force else ''}"
        case TurnClosed():
            return f"The turn closes{', with events missing' if event.incomplete else ''}"


def timeline_events(turn: TurnRecord) -> list[Event]:
    """The events worth telling: what is left once routine bookkeeping is taken out."""
    routine: tuple[type[Event], ...] = (TurnOpened, RequestRead, ResponseStarted, TurnClosed)
    routine += (RulesChecked,)
    if not (turn.response.streamed and turn.policy):
        routine += (CallArrived,) if turn.error else (CallArrived, ResponseEnded)
    return [
        event
        for event in turn.events
        if not isinstance(event, routine)
        and not (isinstance(event, Decision) and event.action == "emit")
    ]
