"""Stores filled to order, and processes that record into them."""

import subprocess
import sys
import textwrap
from unittest import mock

from msgspec.structs import replace

from turnscope.model import CallArrived, ResponseStarted, TurnRecord
from turnscope.storage import Recorder
from turnscope.storage.background_fold import BackgroundFold

from .turns import executed

START = 1_800_000_000_000_000


def made(plan="R W", policy="planned", *, second=0, response="msg_1", ids="id", **opened):
    """An executed turn that started so many seconds after `START`."""

    def edit(event):
        if isinstance(event, ResponseStarted):
            return replace(event, response_id=response, model="model-a")
        if isinstance(event, CallArrived):
            return replace(event, call_id=f"{ids}{event.position}")
        return event

    first, *rest = executed(plan, policy, edit=edit).events
    opened = {"started_at": START + second * 10**6} | opened
    return TurnRecord.from_events([replace(first, **opened), *rest])


def record(recorder, turn, pieces=1):
    log, size = recorder.open_turn(turn.id), -(-len(turn.events) // pieces)
    for start in range(0, len(turn.events), size):
        log.write(turn.events[start : start + size])
    return log


def leave_journal(folder, *logs):
    """What a process leaves that dies after writing these logs. Returns the journal's path."""
    recorder = Recorder(folder)
    before = set(folder.glob("journals/*"))
    with mock.patch.object(BackgroundFold, "notice_write"):
        for events in logs:
            turn = recorder.open_turn(events[0].turn_id)
            for event in events:
                turn.write([event])
    recorder.close()
    (path,) = set(folder.glob("journals/*")) - before
    return path


def start_python(code, *arguments):
    """A process that the test talks to through its standard input and output."""
    command = [sys.executable, "-c", textwrap.dedent(code), *map(str, arguments)]
    return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)


def files_in(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}
