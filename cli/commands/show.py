import sys
import time
from collections.abc import Iterator
from typing import Annotated, Any

from cyclopts import Parameter

from ...model import CallRecord, TurnRecord
from ...model.report.markdown import markdown_report
from ...model.report.narration import narrate, story
from ...model.report.verdict import Verdict, effect_of, stored_verdict
from ...model.wording import Names
from ...storage import Store
from ..options import FullOption, JsonOption, StoreOption, UsageError
from ..output import print_json
from ..pasting import pasteable


def run(
    turn: Annotated[str, Parameter(name="ID")],
    /,
    *,
    markdown: Annotated[bool, Parameter(show_default=False)] = False,
    full: FullOption = False,
    store: StoreOption = None,
    json: JsonOption = False,
) -> int:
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
        print_json(_report(record, verdict) | {"next_steps": next_steps})
    elif markdown:
        replay = [pasteable("replay", record.id, store=store)] if record.policy else []
        sys.stdout.buffer.write(markdown_report(record, verdict, replay + next_steps).encode())
    else:
        from ..reports.page import Page
        from ..reports.verdict import print_verdict

        print_verdict(Page(full=full), record, verdict, next_steps)
    return 0


def _next_steps(turn: TurnRecord, verdict: Verdict) -> Iterator[tuple[str, ...]]:
    if verdict.policy_to_try:
        yield "whatif", turn.id, "--policy", verdict.policy_to_try
    if verdict.blocked_by:
        yield "show", verdict.blocked_by.turn_id
    if verdict.sub_turns and verdict.sub_turns[0].findings:
        yield "show", verdict.sub_turns[0].turn_id


def _report(turn: TurnRecord, verdict: Verdict) -> dict[str, Any]:
    opened, names = turn.opened, Names(turn)
    return {
        "turn_id": turn.id,
        "response_id": turn.response_id,
        "conversation_id": opened.conversation,
        "model": turn.response.model,
        "policy": turn.policy and turn.policy.name,
        "origin": opened.origin,
        "status": turn.status,
        "error": turn.error,
        "started_at_us": opened.started_at,
        "duration_us": turn.duration,
        "attributes": opened.attributes,
        **{field: getattr(verdict, field) for field in Verdict.__struct_fields__},
        "calls": [_call(turn, call) for call in turn.calls],
        "emitted": turn.emitted,
        "context": turn.context,
        "timeline": [{"at_us": e.at, "event": narrate(e, turn, names)} for e in story(turn)],
    }


def _call(turn: TurnRecord, call: CallRecord) -> dict[str, Any]:
    return {
        "position": call.position,
        "call_id": call.id,
        "tool": call.name,
        "mode": call.tags.mode,
        "group": call.group,
        "outcome": call.outcome,
        "reason": call.reason,
        "effect": effect_of(turn, call),
        "arguments": call.arguments,
        "output": call.output,
        "error": call.error,
        "traceback": call.finish and call.finish.traceback,
        "started_us": call.started_at,
        "duration_us": call.duration,
        "decisions": [
            {"at_us": d.at, "decision": d.action, "rule": d.rule, "blockers": d.blockers}
            for d in call.decisions
        ],
    }
