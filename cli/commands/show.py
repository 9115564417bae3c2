"""`turnscope show`: the verdict on a conversation or a turn, as text, JSON or Markdown."""

import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Literal

from cyclopts import Parameter

from ...model import CallRef, TurnRecord
from ...model.conversation import Conversation
from ...model.findings import ACROSS_TURNS
from ...model.labels import call_label
from ...model.report.conversation_verdict import conversation_verdict
from ...model.report.json_form import conversation_as_data, turn_as_data
from ...model.report.markdown import conversation_markdown, markdown_report
from ...model.report.origins import origins_of
from ...model.report.story import story_of
from ...model.report.verdict import Verdict, stored_verdict
from ...storage import Store
from ..options import FullOption, JsonOption, StoreOption, TurnId, UsageError
from ..output import print_json
from ..pasting import pasteable
from ..reports.conversation import print_conversation, print_origins
from ..reports.page import Page
from ..reports.verdict import print_verdict

Form = Literal["text", "json", "markdown"]


def run(
    wanted: TurnId,
    /,
    *,
    markdown: Annotated[bool, Parameter(show_default=False)] = False,
    origins: Annotated[bool, Parameter(show_default=False)] = False,
    full: FullOption = False,
    store: StoreOption = None,
    json: JsonOption = False,
) -> None:
    """Say what went wrong in a conversation or a turn, which writes happened, and what to try.

    Parameters
    ----------
    wanted
        A conversation, turn, response, call or trace ID, the start of one, or an API error that
        quotes one.
    markdown
        Print Markdown for a post-mortem.
    origins
        For a turn, say where each argument's value came from, and what was written since.
    """
    if markdown and (json or origins):
        raise UsageError(f"give either --markdown or {'--json' if json else '--origins'}")
    source, page = Store(store), Page(full=full)
    form: Form = "json" if json else "markdown" if markdown else "text"
    found = source.look_up(wanted)
    if not isinstance(found, Conversation):
        if origins:
            _show_origins(source, found, page, form)
        else:
            _show_turn(source, found, page, form, store)
    elif origins:
        raise UsageError(f"--origins takes the ID of a turn or a call, and {found.id} is neither")
    else:
        _show_conversation(found, page, form, store)


def _show_turn(source: Store, turn: TurnRecord, page: Page, form: Form, store: Path | None) -> None:
    verdict = stored_verdict(source, turn, time.time_ns() // 1000)
    next_steps = [pasteable(*words, store=store) for words in _next_steps(turn, verdict)]
    if form == "json":
        print_json(turn_as_data(turn, verdict) | {"next_steps": next_steps})
    elif form == "markdown":
        replay = [pasteable("replay", turn.id, store=store)] if turn.policy else []
        sys.stdout.buffer.write(markdown_report(turn, verdict, replay + next_steps).encode())
    else:
        print_verdict(page, turn, verdict, next_steps)


def _show_conversation(found: Conversation, page: Page, form: Form, store: Path | None) -> None:
    story = story_of(found)
    verdict = conversation_verdict(found, story)
    next_steps = [pasteable("show", verdict.worst.turn_id, store=store)] if verdict.worst else []
    if form == "json":
        print_json(conversation_as_data(found) | {"next_steps": next_steps})
    elif form == "markdown":
        sys.stdout.buffer.write(conversation_markdown(found, next_steps, full=page.full).encode())
    else:
        print_conversation(page, found, story, verdict, next_steps)


def _show_origins(source: Store, turn: TurnRecord, page: Page, form: Form) -> None:
    name = turn.opened.conversation
    conversation = Conversation(None, [turn]) if name is None else source.conversation(name)
    traced = [
        (call, origins_of(conversation, CallRef(turn.id, call.position))) for call in turn.calls
    ]
    if form == "json":
        print_json([{"position": c.position, "tool": c.name, "origins": of} for c, of in traced])
        return
    if not traced:
        page.say("The turn has no calls.", 0)
    for call, origins in traced:
        print_origins(page, call_label(call.name, call.arguments), origins)


def _next_steps(turn: TurnRecord, verdict: Verdict) -> Iterator[tuple[str, ...]]:
    if verdict.policy_to_try:
        yield "whatif", turn.id, "--policy", verdict.policy_to_try
    if verdict.blocked_by:
        yield "show", verdict.blocked_by.turn_id
    if verdict.sub_turns and verdict.sub_turns[0].findings:
        yield "show", verdict.sub_turns[0].turn_id
    if turn.opened.conversation and any(f.rule in ACROSS_TURNS for f in verdict.findings):
        yield "show", turn.opened.conversation
