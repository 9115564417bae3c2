"""Turn records made to order on the real engine, with no event loop."""

import json
import os

from turnscope.model import (
    CallArrived,
    CallFinished,
    CallRef,
    CallStarted,
    LateOutcome,
    Policy,
    ResponseEnded,
    ResponseStarted,
    Stray,
    StraysChanged,
    Tags,
    TurnClosed,
    TurnOpened,
    TurnRecord,
)
from turnscope.tracer.core.engine import Engine
from turnscope.tracer.core.results import results_digest

TAGS = {
    "R": Tags.of("read"),
    "W": Tags.of("write"),
    "X": Tags.of("exclusive"),
    "S": Tags("write", safe=True),
    "A": Tags("write", safe=True, aborts_siblings=True),
    "U": Tags(None),
}


def arrivals(plan, at):
    """`"R W! S:a"`: a read, a write that fails, and a safe write that touches `a`."""
    for position, word in enumerate(plan.split()):
        name, _, key = word.rstrip("!").partition(":")
        base = TAGS[name]
        tags = Tags(base.mode, base.safe, base.on_interrupt, tuple(key), base.aborts_siblings)
        yield CallArrived(at, position, f"id{position}", name, json.dumps({"n": position}), tags)


def finish(plan, position, at):
    if plan.split()[position].endswith("!"):
        return CallFinished(at, position, "error", effect="none", error="declined")
    return CallFinished(at, position, "ok", f"output {position}")


def opened(plan, policy="planned", edit=lambda event: event):
    """An engine that has been given the whole response."""
    engine = Engine(TurnOpened(0, os.urandom(16).hex(), 1_800_000_000_000_000, Policy.of(policy)))
    for event in (ResponseStarted(0, "anthropic", "msg_1"), *arrivals(plan, 0), ResponseEnded(0)):
        engine.feed(edit(event))
    return engine


def executed(plan, policy="planned", order=(), *, step=1000, edit=lambda event: event):
    """A call ends every `step`: the running one first in `order`, or else the first to start."""
    engine = opened(plan, policy, edit)
    turn, now = engine.record, 0
    running = [call.position for call in turn.calls if call.started]
    while running:
        position = next((at for at in order if at in running), running[0])
        running.remove(position)
        now += step
        ending = finish(plan, position, now)
        if turn.calls[position].stopped_by:
            ending = CallFinished(now, position, "cancelled", effect="unknown")
        running += [d.position for d in engine.feed(edit(ending)) if d.action == "start"]
    turn.apply(TurnClosed(now, results_digest(turn)))
    return turn


def observed(plan, times, *extra):
    """An imported turn. `times` has each call's start and end, or `None` for no result."""
    events = [TurnOpened(None, os.urandom(16).hex(), None, None, origin="imported")]
    events += arrivals(plan, None)
    timed = []
    for position, span in enumerate(times):
        if span:
            start, end = span
            timed += [] if start is None else [CallStarted(start, position)]
            timed.append(finish(plan, position, end))
    timed.sort(key=lambda event: event.at or 0)
    return TurnRecord.from_events([*events, *timed, *extra, TurnClosed(None)])


def fates(turn):
    return [" ".join(filter(None, (call.outcome, call.reason))) for call in turn.calls]


def timed_out(plan, *, ran_until=None):
    """The first call times out at 1 ms. With `ran_until`, its thread runs on and then succeeds."""
    engine = opened(plan)
    turn = engine.record
    if ran_until:
        engine.feed(StraysChanged(1000, (Stray(CallRef(turn.id, 0), "id0", TAGS["W"]),)))
    error = "Timed out after 0.001 s."
    engine.feed(CallFinished(1000, 0, "timeout", effect="unknown", error=error))
    turn.apply(TurnClosed(1000))
    if ran_until:
        turn.apply(LateOutcome(ran_until, finish(plan, 0, ran_until)))
    return turn
