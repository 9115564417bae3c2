"""Conversations made to order, as an import would store them."""

import json
import os
from itertools import count

from turnscope.model import (
    CallArrived,
    CallFinished,
    CallRef,
    Message,
    ResponseEnded,
    ResponseStarted,
    Tags,
    TurnClosed,
    TurnOpened,
    TurnRecord,
)
from turnscope.model.events import RequestRead

_ticks = count(1_800_000_000_000_000, 1_000_000)
_ENDINGS = {
    "ok": {"outcome": "ok"},
    "error": {"outcome": "error", "effect": "none"},
    "timeout": {"outcome": "timeout", "effect": "unknown"},
}


def read(name, result="fine", ending="ok", tags=None, /, **arguments):
    return name, arguments, tags or Tags.of("read"), ending, result


def write(name, result="done", ending="ok", tags=None, /, **arguments):
    return read(name, result, ending, tags or Tags.of("write"), **arguments)


def turn(*calls, user=None, says=None, under=None, conversation="c", model=None, usage=None):
    """`under` is the turn whose first call ran this one. `user` may be a text or a `Message`."""
    parent = under and CallRef(under.id, 0)
    opened = TurnOpened(
        None, os.urandom(16).hex(), next(_ticks), None, conversation=conversation, parent=parent
    )
    events = [opened]
    if user:
        message = Message("user", user) if isinstance(user, str) else user
        events.append(RequestRead(None, (message,)))
    events.append(ResponseStarted(None, None, model=model))
    for at, (name, arguments, tags, _, _) in enumerate(calls):
        events.append(CallArrived(None, at, os.urandom(6).hex(), name, json.dumps(arguments), tags))
    events.append(ResponseEnded(None, message=says and Message("assistant", says), usage=usage))
    for at, (*_, ending, result) in enumerate(calls):
        text = result if isinstance(result, str | None) else json.dumps(result)
        said = {"output": text} if ending == "ok" else {"error": text}
        events.append(CallFinished(None, at, **_ENDINGS[ending], **said))
    return TurnRecord.from_events([*events, TurnClosed(None)])
