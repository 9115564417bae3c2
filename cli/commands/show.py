"""`turnscope show`: the verdict on a turn, as text, JSON or Markdown."""

import sys
import time
from collections.abc import Iterator
from typing import Annotated

from cyclopts import Parameter

from ...model import TurnRecord
from ...model.report.json_form import turn_as_data
from ...model.report.markdown import markdown_report
from ...model.report.verdict import Verdict, stored_verdict
from ...storage import Store
from ..options import FullOption, JsonOption, StoreOption, UsageError
from ..output import print_json
from ..pasting import pasteable
from ..reports.page import Page
from ..reports.verdict import print_verdict


def run(
    turn: Annotated[str, Parameter(name="ID")],
    /,
    *,
    markdown: Annotated[bool, Parameter(show_default=False)] = False,
    full: FullOption = False,
    store: StoreOption = None,
    json: JsonOption = False,
) -> None:
    """Say what went wrong in a turn, which writes happened, what to try, and why each call waited.

    Parameters
    ----------
    turn
        A turn, response, call or trace ID, the start of one, or an API error that quotes one.
    markdown
        Print Markdown for a post-mortem.
    """
    if markdown and json:
        raise UsageError("give either --markdown or --json")
    source = Store(store)
    record = source.resolve(turn)
    verdict = stored_verdict(source, record, time.time_ns() // 1000)
    next_steps = [pasteable(*words, store=store) for words in _next_steps(record, verdict)]
    if json:
        print_json(turn_as_data(record, verdict) | {"next_steps": next_steps})
    elif markdown:
        replay = [pasteable("replay", record.id, store=store)] if record.policy else []
        sys.stdout.buffer.write(markdown_report(record, verdict, replay + next_steps).encode())
    else:
        print_verdict(Page(full=full), record, verdict, next_steps)


def _next_steps(turn: TurnRecord, verdict: Verdict) -> Iterator[tuple[str, ...]]:
    if verdict.policy_to_try:
        yield "whatif", turn.id, "--policy", verdict.policy_to_try
    if verdict.blocked_by:
        yield "show", verdict.blocked_by.turn_id
    if verdict.sub_turns and verdict.sub_turns[0].findings:
        yield "show", verdict.sub_turns[0].turn_id
